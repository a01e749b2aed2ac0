//! Compaction removes a transaction's marker some time after the last of its records. A mirror that has
//! copied those records, and was then held up, would take the producer's next marker for theirs. So before
//! it crosses a gap with a transaction open, it looks whether the source still has any of that transaction.

use alluvion_client::{check, only};
use alluvion_metadata::partition::Log;
use alluvion_protocol::{
    Offset, ProducerId,
    batch::Batch,
    records::MAX_PLAIN_BYTES,
    transaction::{ProducerIdAndEpoch, is_abort},
};
use anyhow::Context;
use bytes::Bytes;
use kafka_protocol::messages::{
    FetchRequest,
    fetch_request::{FetchPartition, FetchTopic},
};

use crate::kafka::{Kafka, Lead, Name, text};

const LOOK_BYTES: i32 = 256 << 10;

/// How many offsets from `end` on have no record, up to the batch's first.
pub(super) fn gap_before(batch: &Batch<'_>, end: Offset) -> i64 {
    (if batch.info.is_empty() { batch.end_offset() } else { batch.base_offset }).0 - end.0
}

fn is_of(batch: &Batch<'_>, producer: ProducerId) -> bool {
    !batch.info.is_empty() && batch.info.producer.is_some_and(|it| it.id == producer)
}

/// The transactions that are open in `log` and at the first gap in `batches`, and of which the source has no
/// record left before that gap. To abort them here hides just what it hides.
pub(super) async fn find(
    kafka: &mut Kafka,
    place: (&Name, Lead),
    log: &Log,
    source_start: Offset,
    batches: &[Bytes],
) -> anyhow::Result<Vec<ProducerIdAndEpoch>> {
    let (mut open, mut end, mut vanished) =
        (Vec::from_iter(log.producers.all_open()), log.end_offset, Vec::new());
    let has_gap = batches.iter().filter_map(|it| Batch::first(it)).any(|batch| {
        let is_after_gap = gap_before(&batch, std::mem::replace(&mut end, batch.end_offset())) > 0;
        open.retain(|(producer, _)| is_after_gap || !is_of(&batch, producer.id));
        is_after_gap
    });
    for (producer, open) in open.into_iter().filter(|_| has_gap) {
        if !has_any(kafka, place, producer.id, open.first_offset.max(source_start)..log.end_offset)
            .await?
        {
            vanished.push(producer);
        }
    }
    Ok(vanished)
}

/// Orders the transactions that have `vanished` so that, taking the offsets of the gaps in turn, each is aborted
/// before its producer's next batch. One whose next batch is an abort is left out. `None` if the gaps are too small.
pub(super) fn fit(
    vanished: Vec<ProducerIdAndEpoch>,
    end: Offset,
    batches: &[Bytes],
) -> Option<Vec<ProducerIdAndEpoch>> {
    let with_room = |producer: ProducerIdAndEpoch| {
        let (mut end, mut room, mut aborts) = (end, 0, false);
        for batch in batches.iter().filter_map(|it| Batch::first(it)) {
            room += gap_before(&batch, std::mem::replace(&mut end, batch.end_offset()));
            if is_of(&batch, producer.id) {
                if batch.info.is_control() {
                    let _ = batch.scan(MAX_PLAIN_BYTES, |record| aborts = is_abort(&record));
                }
                break;
            }
        }
        (!aborts).then_some((room, producer))
    };
    let mut all = Vec::from_iter(vanished.into_iter().filter_map(with_room));
    all.sort_by_key(|(room, _)| *room);
    (1..).zip(all).map(|(nth, (room, producer))| (nth <= room).then_some(producer)).collect()
}

async fn has_any(
    kafka: &mut Kafka,
    ((topic, index), lead): (&Name, Lead),
    producer: ProducerId,
    mut offsets: std::ops::Range<Offset>,
) -> anyhow::Result<bool> {
    while !offsets.is_empty() {
        let partition =
            FetchPartition::default().with_partition(*index).with_current_leader_epoch(lead.epoch);
        let partition =
            partition.with_fetch_offset(offsets.start.0).with_partition_max_bytes(LOOK_BYTES);
        let asked =
            FetchTopic::default().with_topic(text(topic).into()).with_partitions(vec![partition]);
        let response = kafka
            .call(Some(lead.broker), 12, &FetchRequest::default().with_topics(vec![asked]))
            .await?;
        let data = only(only(response.responses, "topic")?.partitions, "partition")?;
        check(data.error_code, None)?;
        let records = data.records.unwrap_or_default();
        if Batch::all(&records).any(|it| it.base_offset < offsets.end && is_of(&it, producer)) {
            return Ok(true);
        }
        let next = Batch::all(&records)
            .last()
            .map(|it| it.end_offset())
            .filter(|next| *next > offsets.start);
        offsets.start = next.context("the source has sent no records")?;
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use alluvion_protocol::{
        LeaderEpoch, TransactionNumber,
        transaction::{Decision, Marker},
    };

    use super::*;
    use crate::import::placed;

    /// The log ends at 10, with producers 1 and 2 open. Each marker is an offset, a producer and whether it commits.
    fn order(markers: &[(i64, i64, bool)]) -> Option<Vec<i64>> {
        let producer = |id| ProducerIdAndEpoch { id: ProducerId(id), epoch: Default::default() };
        let batches = markers.iter().map(|&(offset, id, commits)| {
            let decision = Decision::only(TransactionNumber(1), commits);
            let marker = Marker { producer: producer(id), decision, coordinator_epoch: 0 };
            placed(&marker.batch(0), Offset(offset), LeaderEpoch(0))
        });
        let fitted = fit(vec![producer(1), producer(2)], Offset(10), &Vec::from_iter(batches))?;
        Some(fitted.iter().map(|it| it.id.0).collect())
    }

    #[test]
    fn each_abort_gets_an_offset_before_its_producers_next_batch() {
        assert_eq!(order(&[(12, 3, true)]), Some(vec![1, 2]));
        assert_eq!(order(&[(11, 2, true), (13, 1, true)]), Some(vec![2, 1]));
        assert_eq!(order(&[(11, 1, false), (12, 2, true)]), Some(vec![2]));
        assert_eq!(order(&[(11, 2, true), (12, 1, true), (20, 3, true)]), None);
        assert_eq!(order(&[(11, 3, true)]), None);
    }
}
