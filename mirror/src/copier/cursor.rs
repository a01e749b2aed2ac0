//! One partition's place in its source, and what an answer to a fetch does to it.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_cluster::Image;
use alluvion_metadata::partition::Log;
use alluvion_partition::Partition;
use alluvion_protocol::{
    LeaderEpoch, Offset, PartitionId,
    batch::{Batch, HEADER_BYTES},
    builder, legacy,
    transaction::{IN_DOUBT, ProducerIdAndEpoch},
};
use alluvion_runtime::Reservation;
use anyhow::Context;
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{fetch_request::FetchPartition, fetch_response::PartitionData},
};

use super::{tombstones::SafeSince, vanished};
use crate::{
    Importer,
    import::{Stretch, placed},
    kafka::{Kafka, Layout, Lead, Name},
};

/// Leaves room for our own leader epochs above it.
const MAX_EPOCH: i32 = i32::MAX - (1 << 20);

pub(super) enum Fault {
    Retry(String),
    /// To go on would mix two histories.
    Stop(String),
}

/// Batches, with the memory that they count against.
struct Counted(Bytes, #[expect(dead_code)] Arc<Reservation>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) struct Cursor {
    pub partition: Arc<Partition>,
    term: Option<LeaderEpoch>,
    pub name: Name,
    pub source: String,
    /// As it will be once all that has been fetched is committed.
    log: Log,
    /// The start that the partition has, or has been sent.
    start: Offset,
    pub source_start: Offset,
    pub source_end: Option<Offset>,
    /// `None` while it is not to be fetched.
    pub lead: Option<Lead>,
    pub trouble: Option<String>,
    safe_since: SafeSince,
}

impl Cursor {
    pub async fn open(
        importer: &Importer,
        cluster: Arc<Image>,
        partition: Arc<Partition>,
    ) -> anyhow::Result<Self> {
        let (id, term) = (partition.id, partition.leader_epoch());
        let source =
            cluster.mirrored(id.topic).context("the topic has been promoted")?.source.to_owned();
        let (name, log) = (
            (cluster.topics[&id.topic].descriptor.name.clone(), id.index),
            importer.end(id).await?,
        );
        // The last leader may have committed an extent, and got no further.
        if log.end_offset > partition.bounds().end {
            importer.reach(id, log.clone()).await?;
        }
        let start = partition.bounds().start;
        Ok(Self {
            partition,
            term,
            name,
            source,
            log,
            start,
            source_start: start,
            source_end: None,
            lead: None,
            trouble: None,
            safe_since: SafeSince::default(),
        })
    }

    /// Whether no other broker has led the partition since this was opened.
    pub fn is_of(&self, partition: &Arc<Partition>) -> bool {
        Arc::ptr_eq(&self.partition, partition) && partition.leader_epoch() == self.term
    }

    pub fn position(&self) -> Offset {
        self.log.end_offset.max(self.source_start)
    }

    pub fn lag(&self) -> i64 {
        self.source_end.map_or(0, |end| (end.0 - self.position().0).max(0))
    }

    /// The start that the partition is to be given, once its records up to there are committed.
    pub fn new_start(&mut self, held_from: Offset) -> Option<Offset> {
        let start = self.source_start.min(self.log.end_offset).min(held_from);
        (start > self.start).then(|| self.start = start).map(|()| start)
    }

    pub fn look_up(&mut self, layout: &Layout) {
        // A leader from before our last batch may lack that batch, and would call the log truncated.
        let epochs = self.log.leader_epoch().0..=MAX_EPOCH;
        self.lead = layout.leads.get(&self.name).copied().filter(|it| epochs.contains(&it.epoch));
        if self.lead.is_none() {
            // A topic that the source has deleted is no trouble.
            let is_there = layout.topics.contains_key(&self.name.0);
            self.trouble = is_there.then(|| {
                format!("it has no leader at the source in epoch {} or later", epochs.start())
            });
        }
    }

    pub fn request(&self, lead: Lead) -> FetchPartition {
        let goes_on = self.log.end_offset > self.source_start;
        FetchPartition::default()
            .with_partition(self.name.1)
            .with_current_leader_epoch(lead.epoch)
            .with_last_fetched_epoch(if goes_on { self.log.leader_epoch().0 } else { -1 })
            .with_fetch_offset(self.position().0)
    }

    /// Whether the answer may change or stop the partition.
    pub fn has_news(&self, data: &PartitionData) -> bool {
        data.records.as_ref().is_some_and(|it| !it.is_empty())
            || data.log_start_offset > self.source_start.0
            || data.error_code == ResponseError::OffsetOutOfRange.code()
            || data.diverging_epoch.end_offset >= 0
    }

    /// Judges an answer. `bounds` are the source's start and end, if it has said that the position is outside
    /// them. Returns the batches to append, of which the last may be empty.
    pub fn read(
        &mut self,
        data: &PartitionData,
        bounds: Option<(Offset, Offset)>,
        memory: &Arc<Reservation>,
    ) -> Result<Vec<Bytes>, Fault> {
        let position = self.position();
        let truncated = |at: i64| {
            Err(Fault::Stop(format!(
                "the source's log was truncated at offset {at}, and has been copied up to {position}"
            )))
        };
        let (start, end) = match (bounds, ResponseError::try_from_code(data.error_code)) {
            (Some((start, end)), _) if start > position => (start, end),
            (Some((_, end)), _) if end < position => return truncated(end.0),
            (_, Some(error)) => return Err(Fault::Retry(format!("the source answers {error}"))),
            _ if data.diverging_epoch.end_offset >= 0 => {
                return truncated(data.diverging_epoch.end_offset);
            }
            _ => (Offset(data.log_start_offset).min(position), Offset(data.high_watermark)),
        };
        let damaged = || {
            Fault::Retry(format!("the source has a damaged batch at or after offset {position}"))
        };
        let fetched =
            Bytes::from_owner(Counted(data.records.clone().unwrap_or_default(), memory.clone()));
        let mut batches = legacy::into_batches(&fetched, position).ok_or_else(damaged)?;
        (self.source_start, self.source_end) = (start.max(self.source_start), Some(end));
        let last = match batches.last().and_then(|it| Batch::first(it)) {
            Some(last) => last.info.is_empty().then(|| (last.end_offset(), last.leader_epoch)),
            None => (end <= self.source_start && self.source_start > self.log.end_offset)
                .then(|| (self.source_start, self.log.leader_epoch())),
        };
        batches.retain(|it| it.len() > HEADER_BYTES);
        batches.extend(last.map(|(end, epoch)| placed(&builder::gap(1), Offset(end.0 - 1), epoch)));
        Ok(batches)
    }

    /// Refuses what [`Self::read`] has returned if a tombstone may be missing from it.
    pub async fn check_tombstones(
        &mut self,
        importer: &Importer,
        batches: &[Bytes],
        now_ms: i64,
    ) -> Result<(), Fault> {
        let (cluster, id) = (importer.controller.image(), self.partition.id);
        if self.source_start >= self.log.end_offset {
            self.safe_since.reach(now_ms);
        }
        let Some(config) = cluster.config(id.topic) else { return Ok(()) };
        self.safe_since.check(&importer.metastore, (id, config), &self.log, batches, now_ms).await
    }

    /// For open transactions that have no room for their aborts: their records go, whatever holds them.
    async fn delete_all(&mut self, importer: &Importer) -> Result<(), Fault> {
        let end = self.log.end_offset;
        if self.partition.bounds().end < end {
            return Err(Fault::Retry("its last records are still being committed".to_owned()));
        }
        let deleted = importer.metastore.delete_before(self.partition.id, end).await;
        deleted.map(|()| self.start = end).map_err(|error| Fault::Retry(error.to_string()))
    }

    /// Appends what [`Self::read`] has returned. `stable` is the source's last stable offset.
    pub async fn take(
        &mut self,
        (kafka, importer): (&mut Kafka, &Importer),
        batches: Vec<Bytes>,
        stable: Offset,
        now_ms: i64,
        stretches: &mut BTreeMap<PartitionId, Stretch>,
    ) -> Result<(), Fault> {
        let written_ms = batches.last().and_then(|it| Some(Batch::first(it)?.info.max_timestamp));
        if !batches.is_empty() {
            let (id, end) = (self.partition.id, self.log.end_offset);
            let room = Batch::first(&batches[0]).map_or(0, |it| vanished::gap_before(&it, end));
            let is_trimmed = self.source_start > end && room > 0;
            let vanished = match self.lead {
                // The markers of what is open may have been deleted. A table can keep its records here.
                _ if is_trimmed => Ok(self.log.producers.all_open().map(|it| it.0).collect()),
                Some(lead) => {
                    vanished::find(
                        kafka,
                        (&self.name, lead),
                        &self.log,
                        self.source_start,
                        &batches,
                    )
                    .await
                }
                None => Ok(Vec::new()),
            };
            let mut vanished = vanished.map_err(|error| Fault::Retry(format!("{error:#}")))?;
            if let Some(first) = self.log.producers.first_unstable().filter(|_| is_trimmed) {
                let (topic, partition) = &self.name;
                tracing::warn!(topic, partition, %first, "the source has deleted records of open transactions, so their copies are hidden");
            }
            let forgets = is_trimmed && room < vanished.len() as i64;
            if forgets {
                self.delete_all(importer).await?;
                vanished.clear();
            }
            let no_room = || {
                Fault::Stop(format!(
                    "the source has compacted away the end of a transaction that is open at offset {end}"
                ))
            };
            if !is_trimmed {
                vanished = vanished::fit(vanished, end, &batches).ok_or_else(no_room)?;
            }
            let mut stretch =
                stretches.remove(&id).unwrap_or_else(|| Stretch::after(id, &self.log));
            if forgets {
                stretch.log.producers = Default::default();
            }
            let to_abort = vanished.len();
            let pushed = batches
                .into_iter()
                .try_for_each(|bytes| push(&mut stretch, bytes, &mut vanished, now_ms));
            self.log = stretch.log.clone();
            stretches.extend((!stretch.is_empty()).then_some((id, stretch)));
            // Another fetch would not see the gap that the others were found at.
            if (1..to_abort).contains(&vanished.len()) {
                return Err(no_room());
            }
            pushed?;
        }
        let copied_until_ms =
            if self.lag() == 0 { now_ms } else { written_ms.unwrap_or(0).min(now_ms) };
        self.safe_since.reach(copied_until_ms);
        let is_all_stable = Some(stable) >= self.source_end && self.position() >= stable;
        match self.log.producers.first_unstable().filter(|_| is_all_stable) {
            Some(first) => Err(Fault::Retry(format!(
                "the source no longer has the end of the transaction at offset {first}"
            ))),
            None => Ok(()),
        }
    }
}

/// As many of the transactions that have `vanished` as fit are aborted in the gap before the batch.
fn push(
    stretch: &mut Stretch,
    bytes: Bytes,
    vanished: &mut Vec<ProducerIdAndEpoch>,
    now_ms: i64,
) -> Result<(), Fault> {
    let end = stretch.log.end_offset;
    let retry = |error| Fault::Retry(format!("after offset {end}: {error}"));
    let batch = Batch::first(&bytes).filter(|it| it.base_offset >= end);
    let batch = batch.ok_or_else(|| {
        Fault::Stop(format!("the source has other batches around offset {end} than it had"))
    })?;
    let room = vanished::gap_before(&batch, end) as usize;
    vanished
        .drain(..room.min(vanished.len()))
        .try_for_each(|producer| stretch.abort(producer, IN_DOUBT, batch.leader_epoch, now_ms))
        .map_err(retry)?;
    match batch.end_offset() > stretch.log.end_offset {
        true => stretch.push(bytes, now_ms).map_err(retry),
        false => Ok(()),
    }
}
