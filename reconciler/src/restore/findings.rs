//! Reads all that the bucket has of one incarnation, and works out the state that it adds up to.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use alluvion_config::Settings;
use alluvion_coordinator::Salvage;
use alluvion_metadata::{
    controller::{Inheritance, Recorded},
    metastore::Metastore,
    partition::{Command, Log},
};
use alluvion_protocol::{Incarnation, Offset, PartitionId, ProducerId, Shard, TopicId};
use alluvion_runtime::Runtime;
use alluvion_storage::{
    Bucket, StoreError,
    checkpoint::{self, Series},
    l0::{Sections, TopicDescriptor},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::Serialize;

use super::{
    objects::{Objects, Tail},
    tail::{self, Decisions},
};

const FETCHES_AT_ONCE: usize = 16;

/// What a restore brings back, and where that falls short.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub l0_objects: usize,
    pub groups: usize,
    pub topics: Vec<TopicReport>,
    /// Transactions that were aborted, offsets that have moved, and offsets left empty.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct TopicReport {
    pub name: String,
    pub partitions: i32,
    /// These count offsets, whether or not compaction has left a record there.
    pub from_l1: i64,
    pub from_l0: i64,
}

#[derive(Default)]
pub struct Findings {
    pub report: Report,
    pub(super) inheritance: Inheritance,
    pub(super) topics: BTreeMap<TopicId, TopicDescriptor>,
    pub(super) shards: Vec<BTreeMap<Bytes, Bytes>>,
    pub(super) salvage: Salvage,
    /// Of the partitions that have been written to.
    pub logs: Vec<(PartitionId, Log)>,
}

pub(super) async fn written_series(
    bucket: &Bucket,
    of: Incarnation,
) -> Result<BTreeSet<Series>, StoreError> {
    let keys = bucket.list(&format!("meta/{of}")).await?;
    Ok(keys.iter().filter_map(|key| Some(checkpoint::parse_key(key)?.1)).collect())
}

async fn read_objects(
    bucket: &Bucket,
    of: Incarnation,
    runtime: &Runtime,
) -> Result<(usize, Objects), StoreError> {
    let read = |key: String| async move {
        let bytes = match bucket.get(&key).await {
            // The old cluster has just collected it, so the checkpoints have all that it held.
            Err(StoreError::Missing { .. }) => return Ok(None),
            bytes => bytes?,
        };
        let open =
            move || Sections::open(&bytes).map(|sections| Some((sections, bytes.len() as u32)));
        runtime.blocking(open).await.map_err(|reason| StoreError::damaged(key, reason))
    };
    let (keys, mut objects) = (bucket.list(&format!("l0/{of}")).await?, Objects::default());
    let (count, mut reads) = (keys.len(), stream::iter(keys).map(read).buffered(FETCHES_AT_ONCE));
    while let Some(read) = reads.next().await {
        read?.into_iter().for_each(|(sections, size)| objects.add(sections, size));
    }
    Ok((count, objects))
}

/// The checkpoint's topics, as changed by what was written after it. Of two with one name, the later
/// has replaced the other.
fn topics(
    recorded: Vec<TopicDescriptor>,
    index: u64,
    objects: &Objects,
) -> BTreeMap<TopicId, TopicDescriptor> {
    let mut later: Vec<_> =
        objects.topics.values().filter(|(version, _)| *version > index).collect();
    later.sort_by_key(|(version, _)| *version);
    let all = recorded.into_iter().chain(later.into_iter().map(|(_, topic)| topic.clone()));
    let by_name: BTreeMap<_, _> = all.map(|topic| (topic.name.replace('.', "_"), topic)).collect();
    by_name.into_values().map(|topic| (topic.id, topic)).collect()
}

impl Findings {
    /// It writes nothing.
    pub async fn read(
        bucket: &Bucket,
        (shards, of): (u32, Incarnation),
        settings: &Settings,
        runtime: &Runtime,
    ) -> Result<Self, StoreError> {
        let damaged = |series: Series| {
            move |reason| StoreError::damaged(format!("meta/{of}/{series}"), reason)
        };
        let replay = async |series: Series| {
            Ok::<_, StoreError>(series.replay(bucket, of).await?.unwrap_or_default())
        };
        let controller = replay(Series::Controller).await?;
        let recorded = Recorded::read(&controller.records).map_err(damaged(Series::Controller))?;
        let mut findings = Self { inheritance: recorded.inheritance, ..Self::default() };
        for shard in 0..shards {
            findings.shards.push(replay(Series::Metastore(Shard(shard))).await?.records);
        }
        for series in written_series(bucket, of)
            .await?
            .into_iter()
            .filter(|it| matches!(it, Series::Offsets(_)))
        {
            findings.salvage.add(&replay(series).await?.records).map_err(damaged(series))?;
        }
        // Last, so that every object which the checkpoints do not cover is listed.
        let objects;
        (findings.report.l0_objects, objects) = read_objects(bucket, of, runtime).await?;
        findings.topics = topics(recorded.topics, controller.index, &objects);
        let times = (settings.producer_expiration.as_millis() as i64, runtime.now_ms());
        let rebuild = move || findings.rebuild(objects.into_tails(), times).map(|()| findings);
        let rebuilt = runtime.blocking(rebuild).await;
        rebuilt.map_err(|_| {
            damaged(Series::Metastore(Shard(0)))(
                alluvion_protocol::envelope::FormatError::Malformed,
            )
        })
    }

    fn rebuild(
        &mut self,
        tails: BTreeMap<PartitionId, Tail>,
        (expiration_ms, now_ms): (i64, i64),
    ) -> io::Result<()> {
        let stores = (0..)
            .zip(&self.shards)
            .map(|(shard, records)| Metastore::of_records(Shard(shard), records).map(Arc::new));
        let stores = stores.collect::<io::Result<Vec<_>>>()?;
        let mut decisions = Decisions::default();
        let marked = tails.values().flat_map(|tail| tail.markers.values());
        decisions.known.extend(marked.map(|it| (it.marker.producer.id, it.marker.decision)));
        decisions
            .known
            .extend(self.salvage.producers.iter().map(|(id, (_, decision))| (*id, *decision)));
        for store in &stores {
            for partition in store.look(|it| it.partitions())? {
                let carried = store.look(|it| it.carried(partition))?;
                decisions.known.extend(
                    carried.producers.last_markers().map(|it| (it.producer.id, it.decision)),
                );
                if !self.topics.contains_key(&partition.topic) {
                    self.inheritance.deleted.insert(partition.topic);
                }
            }
        }
        let replay = |id: PartitionId, decisions: &Decisions| {
            let (tip, carried, aborts) =
                stores[id.shard(stores.len() as u32).0 as usize].look(|it| {
                    Ok((it.tip(id)?, it.carried(id)?, it.aborted(id, Offset(0), Offset(i64::MAX))?))
                })?;
            let (sources, tail) =
                (carried.sources.clone(), tails.get(&id).cloned().unwrap_or_default());
            let mut log = Log::resume(tip, carried, !aborts.aborted.is_empty());
            let doubts = tail::replay(&mut log, tail, &sources, (decisions, expiration_ms), now_ms);
            io::Result::Ok((tip, log, doubts))
        };
        // A trial run finds the commits that lack batches, which went inline or whose object has gone.
        let mut in_l1 = BTreeSet::new();
        for (id, tail) in tails
            .iter()
            .filter(|(id, tail)| self.topics.contains_key(&id.topic) && !tail.markers.is_empty())
        {
            let (tip, _, doubts) = replay(*id, &decisions)?;
            decisions.vetoed.extend(doubts.incomplete);
            in_l1.extend(
                tail.markers
                    .range(..tip.next_offset)
                    .map(|(_, it)| (it.marker.producer.id, it.marker.decision.number)),
            );
        }
        self.report.warnings.extend(decisions.vetoed.iter().map(|within @ (producer, number)| {
            let fate = if in_l1.contains(within) {
                "is torn, since L1 has part of it as committed"
            } else {
                "is aborted"
            };
            format!("transaction {number} of producer {producer} has lost records, and {fate}")
        }));
        let mut aborted = BTreeMap::<ProducerId, Vec<String>>::new();
        for topic in self.topics.values() {
            let mut report = TopicReport {
                name: topic.name.clone(),
                partitions: topic.partitions,
                from_l1: 0,
                from_l0: 0,
            };
            for index in 0..topic.partitions {
                let (id, name) =
                    (PartitionId { topic: topic.id, index }, format!("{}-{index}", topic.name));
                let (tip, mut log, doubts) = replay(id, &decisions)?;
                log.skip_to(tip.start_offset, now_ms);
                log.apply(Command::Start(tip.start_offset));
                let warnings = &mut self.report.warnings;
                warnings.extend(doubts.moved_from.map(|at| {
                    format!(
                        "{name}: the records from offset {at} on may have moved to later offsets"
                    )
                }));
                warnings.extend(doubts.gaps.iter().map(|it| {
                    format!(
                        "{name}: nothing was found for offsets {} to {}",
                        it.start,
                        it.end.0 - 1
                    )
                }));
                doubts
                    .aborted
                    .into_iter()
                    .for_each(|producer| aborted.entry(producer).or_default().push(name.clone()));
                report.from_l1 += (tip.next_offset.0 - log.start_offset.0).max(0);
                report.from_l0 += log.end_offset.0 - tip.next_offset.max(log.start_offset).0;
                self.logs.extend((log.end_offset.0 > 0).then_some((id, log)));
            }
            self.report.topics.push(report);
        }
        self.report.topics.sort_by(|a, b| a.name.cmp(&b.name));
        self.report.warnings.extend(aborted.into_iter().map(|(producer, partitions)| {
            let id = self.salvage.producers.get(&producer).map(|(id, _)| format!(" ({id:?})")).unwrap_or_default();
            format!("aborted a transaction of producer {producer}{id} in {}: no commit had reached the bucket", partitions.join(", "))
        }));
        self.salvage.resolve(|within| decisions.of(within).is_some_and(|it| it.commits()));
        self.clamp_offsets();
        Ok(())
    }

    fn clamp_offsets(&mut self) {
        let ends: BTreeMap<_, _> =
            self.logs.iter().map(|(id, log)| (*id, log.end_offset.0)).collect();
        self.salvage.offsets.retain(|(_, _, index), committed| {
            let end = ends
                .get(&PartitionId { topic: committed.topic_id, index: *index })
                .copied()
                .unwrap_or(0);
            if committed.offset > end {
                (committed.offset, committed.leader_epoch) = (end, -1);
            }
            self.topics.get(&committed.topic_id).is_some_and(|topic| *index < topic.partitions)
        });
        self.report.groups =
            BTreeSet::from_iter(self.salvage.offsets.keys().map(|(group, ..)| group)).len();
    }
}
