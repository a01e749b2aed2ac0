//! Reads all that the bucket has of one incarnation, and works out the state that it adds up to.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use alluvion_config::{Settings, Stage};
use alluvion_coordinator::RestoredOffsets;
use alluvion_maintenance::Error;
use alluvion_metadata::{
    controller::{Configured, Inheritance, Recorded, schemas},
    metastore::Metastore,
    partition::{Command, Log},
};
use alluvion_protocol::{Incarnation, Offset, PartitionId, ProducerId, Shard};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, StoreError, checkpoint::Series, l1::Extent};
use bytes::Bytes;
use serde::Serialize;

use super::topics::Topics;
use crate::replay::{
    objects::{Objects, Tail},
    strays::{Strays, Taken},
    tail::{self, Decisions},
};

/// What a restore brings back, and where that falls short.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub l0_objects: usize,
    pub groups: usize,
    pub topics: Vec<TopicReport>,
    /// Transactions that were aborted, offsets that have moved or are left empty, and files that nothing
    /// accounts for.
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
    /// The settings of groups and subscriptions.
    pub(super) named: Vec<(Configured, BTreeMap<String, String>)>,
    pub(super) schemas: Vec<(schemas::Key, schemas::Value)>,
    /// Each with whether it has been deleted.
    pub(super) tables: Vec<(alluvion_metadata::controller::tables::Table, bool)>,
    pub(super) topics: Topics,
    pub(super) shards: Vec<BTreeMap<Bytes, Bytes>>,
    pub(super) restored: RestoredOffsets,
    /// For each partition, the offset before which L0 has filled in all that L1 lacks.
    sound_ends: BTreeMap<PartitionId, Offset>,
    /// The log of each partition that has been written to.
    pub logs: Vec<(PartitionId, Log)>,
}

impl Findings {
    /// It writes nothing.
    pub async fn read(
        bucket: &Bucket,
        shards: u32,
        of: Incarnation,
        settings: &Settings,
        runtime: &Runtime,
    ) -> Result<Self, Error> {
        let damaged = |series: Series| {
            move |reason| StoreError::damaged(format!("meta/{of}/{series}"), reason)
        };
        // A gap in the controller's series stops the restore, since older users and ACLs are a risk.
        let controller = Series::Controller.replay(bucket, of).await?.unwrap_or_default();
        let replay = async |series: Series| series.replay_to_gap(bucket, of).await;
        let mut gaps = Vec::new();
        let recorded = Recorded::read(&controller.records).map_err(damaged(Series::Controller))?;
        let (mut findings, mut stores) = (
            Self {
                inheritance: recorded.inheritance,
                named: recorded.named,
                schemas: recorded.schemas,
                tables: recorded.tables,
                ..Self::default()
            },
            Vec::new(),
        );
        for shard in (0..shards).map(Shard) {
            let (replayed, gap) = replay(Series::Metastore(shard)).await?;
            gaps.extend(gap);
            let store = Metastore::of_records(shard, &replayed.records)?;
            stores.push((Strays::read(bucket, &store, of).await?, store));
        }
        for series in Series::written(bucket, of)
            .await?
            .into_iter()
            .filter(|it| matches!(it, Series::Offsets(_)))
        {
            let (replayed, gap) = replay(series).await?;
            gaps.extend(gap);
            findings.restored.add(&replayed.records).map_err(damaged(series))?;
        }
        let passed_over = |gap| format!("{gap}, so the checkpoints after it are not used");
        findings.report.warnings.extend(gaps.into_iter().map(passed_over));
        // Last, so that every object which the checkpoints do not cover is listed.
        let keys = bucket.list(&format!("l0/{of}")).await?;
        findings.report.l0_objects = keys.len();
        let mut objects = Objects::read(bucket, keys, runtime).await?;
        if let Some(error) = objects.damaged.pop() {
            return Err(error.into());
        }
        findings.topics = Topics::new(recorded.topics, controller.index, &objects.topics);
        findings.find_lost_topics(&stores, controller.records.is_empty())?;

        let mut tails = objects.into_tails();
        let mut decisions = findings.decisions(&stores, &tails)?;
        for (strays, store) in &stores {
            let exists = |id: PartitionId| {
                id.shard(shards) == store.shard && findings.topics.live.contains_key(&id.topic)
            };
            let is_mirrored = |id: PartitionId| findings.topics.stage(id.topic).is_some();
            let taken = strays.take_back(bucket, store, &mut tails, exists, is_mirrored).await?;
            findings.report_taken(&taken);
            decisions.in_l1.extend(taken.decisions);
        }
        let (expiration_ms, now_ms) =
            (settings.producer_expiration.as_millis() as i64, runtime.now_ms());
        let finish = move || {
            findings.rebuild(&stores, &tails, decisions, expiration_ms, now_ms)?;
            findings.keep_the_rest(&stores, &tails)?;
            Ok(findings)
        };
        runtime.blocking(finish).await
    }

    /// Takes in the partitions that have records and no place in any topic, unless that has been deleted.
    fn find_lost_topics(
        &mut self,
        stores: &[(Strays, Metastore)],
        lacks_controller: bool,
    ) -> io::Result<()> {
        let (deleted, warnings) = (&mut self.inheritance.deleted, &mut self.report.warnings);
        deleted.extend(&self.topics.replaced);
        if lacks_controller {
            warnings.push("the controller has no checkpoint, so there are no users, ACLs, quotas or altered defaults".to_owned());
        }
        for (strays, store) in stores {
            // A shared file can outlive all word of a topic that was deleted long ago.
            let in_files = strays
                .partitions()
                .filter(|it| lacks_controller || self.topics.live.contains_key(&it.topic));
            for partition in
                Vec::from_iter(store.look(|it| it.partitions())?.into_iter().chain(in_files))
            {
                let is_dropped =
                    |(_, store): &(Strays, Metastore)| store.look(|it| it.is_dropped(partition));
                if stores.iter().map(is_dropped).collect::<io::Result<Vec<_>>>()?.contains(&true) {
                    deleted.insert(partition.topic);
                }
                if !deleted.contains(&partition.topic)
                    && let Some(name) = self.topics.take_in(partition)
                {
                    warnings.push(format!("no checkpoint has the name or the settings of a topic, which comes back as {name}"));
                }
            }
        }
        self.topics.live.retain(|id, _| !deleted.contains(id));
        Ok(())
    }

    fn report_taken(&mut self, Taken { holes, starts, .. }: &Taken) {
        let (topics, warnings) = (&self.topics, &mut self.report.warnings);
        warnings.extend(holes.iter().map(|(partition, hole)| {
        let (name, first, last) = (topics.name_of(*partition), hole.start, hole.end.0 - 1);
        format!("{name}: no file has offsets {first} to {last}; consumers stop there until `alluvion storage repair`")
    }));
        for (partition, start) in starts {
            let name = topics.name_of(*partition);
            warnings.push(format!(
                "{name}: no checkpoint says where it starts, and its first file does at {start}"
            ));
        }
    }

    fn keep_the_rest(
        &mut self,
        stores: &[(Strays, Metastore)],
        tails: &BTreeMap<PartitionId, Tail>,
    ) -> Result<(), Error> {
        for (strays, store) in stores {
            let is_accounted_for = |extent: &Extent| {
                let (id, end) = (extent.partition, extent.end_offset);
                self.inheritance.deleted.contains(&id.topic)
                    || store
                        .look(|it| it.first_unaccounted(&[*extent]))
                        .is_ok_and(|it| it.is_none())
                    || self.sound_ends.get(&id).is_some_and(|sound_end| end <= *sound_end)
                    || (self.sound_ends.contains_key(&id)
                        && tails.get(&id).is_some_and(|tail| tail.has_all(extent.base_offset..end)))
            };
            let is_mirrored = |id: PartitionId| self.topics.stage(id.topic).is_some();
            let kept = strays.keep_the_rest(store, is_accounted_for, is_mirrored)?;
            self.report.warnings.extend(kept);
            self.shards.push(store.records()?);
        }
        Ok(())
    }

    /// What the checkpoints and L0 say of how transactions ended.
    fn decisions(
        &self,
        stores: &[(Strays, Metastore)],
        tails: &BTreeMap<PartitionId, Tail>,
    ) -> io::Result<Decisions> {
        let mut decisions = Decisions::default();
        let marked = tails.values().flat_map(|tail| tail.markers.values());
        decisions.known.extend(marked.map(|it| (it.marker.producer.id, it.marker.decision)));
        decisions
            .known
            .extend(self.restored.producers.iter().map(|(id, (_, decision))| (*id, *decision)));
        for (_, store) in stores {
            for partition in store.look(|it| it.partitions())? {
                let resume = store.look(|it| it.resume_state(partition))?;
                decisions.known.extend(
                    resume.producers.last_markers().map(|it| (it.producer.id, it.decision)),
                );
            }
        }
        Ok(decisions)
    }

    fn rebuild(
        &mut self,
        stores: &[(Strays, Metastore)],
        tails: &BTreeMap<PartitionId, Tail>,
        mut decisions: Decisions,
        expiration_ms: i64,
        now_ms: i64,
    ) -> io::Result<()> {
        let replay = |id: PartitionId, decisions: &Decisions| {
            let (_, store) = &stores[id.shard(stores.len() as u32).0 as usize];
            let (l1, (mut log, resume)) = store.look(|it| Ok((it.l1_state(id)?, it.end(id)?)))?;
            let tail = tails.get(&id).cloned().unwrap_or_default();
            let doubts = match self.topics.stage(id.topic) {
                // It has no tail, and only its source may end its transactions.
                Some(_) => Default::default(),
                None => {
                    tail::replay(&mut log, tail, &resume.sources, decisions, expiration_ms, now_ms)
                }
            };
            io::Result::Ok((l1, log, doubts))
        };
        // A trial run finds the commits that lack batches, which went inline or whose object has gone.
        let mut in_l1 = BTreeSet::new();
        for (id, tail) in tails.iter().filter(|(id, tail)| {
            self.topics.live.contains_key(&id.topic) && !tail.markers.is_empty()
        }) {
            let (l1, _, doubts) = replay(*id, &decisions)?;
            decisions.vetoed.extend(doubts.incomplete);
            let markers = tail.markers.range(..l1.next_offset).map(|(_, it)| it.marker);
            in_l1.extend(markers.map(|it| (it.producer.id, it.decision.number)));
        }
        self.report.warnings.extend(decisions.vetoed.iter().map(|within @ (producer, number)| {
            let fate = match in_l1.contains(within) {
                true => "is torn, since L1 has part of it as committed",
                false => "is aborted",
            };
            format!("transaction {number} of producer {producer} has lost records, and {fate}")
        }));
        let mut aborted = BTreeMap::<ProducerId, Vec<String>>::new();
        for topic in self.topics.live.values() {
            let (name, partitions) = (topic.name.clone(), topic.partitions);
            let mut report = TopicReport { name, partitions, from_l1: 0, from_l0: 0 };
            for index in 0..topic.partitions {
                let id = PartitionId { topic: topic.id, index };
                let (name, (l1, mut log, doubts)) =
                    (self.topics.name_of(id), replay(id, &decisions)?);
                self.sound_ends
                    .insert(id, doubts.gaps.first().map_or(log.end_offset, |gap| gap.start));
                log.skip_to(l1.start_offset, now_ms);
                log.apply(Command::Start(l1.start_offset));
                let warnings = &mut self.report.warnings;
                if let Some(at) = doubts.moved_from {
                    let doubt = "may have moved to later offsets";
                    warnings.push(format!("{name}: the records from offset {at} on {doubt}"));
                }
                warnings.extend(doubts.unnumbered.iter().map(|producer| {
                    format!("{name}: the last transaction of producer {producer} is torn if it was the one that committed elsewhere")
                }));
                for (first, last) in doubts.gaps.iter().map(|it| (it.start, it.end.0 - 1)) {
                    warnings
                        .push(format!("{name}: nothing was found for offsets {first} to {last}"));
                }
                doubts
                    .aborted
                    .into_iter()
                    .for_each(|producer| aborted.entry(producer).or_default().push(name.clone()));
                report.from_l1 += (l1.next_offset.0 - log.start_offset.0).max(0);
                report.from_l0 += log.end_offset.0 - l1.next_offset.max(log.start_offset).0;
                self.logs.extend((log.end_offset.0 > 0).then_some((id, log)));
            }
            self.report.topics.push(report);
        }
        self.report.topics.sort_by(|a, b| a.name.cmp(&b.name));
        self.report.warnings.extend(aborted.into_iter().map(|(producer, partitions)| {
            let id = self.restored.producers.get(&producer).map(|(id, _)| format!(" ({id:?})")).unwrap_or_default();
            format!("aborted a transaction of producer {producer}{id} in {}: no commit had reached the bucket", partitions.join(", "))
        }));
        self.restored.resolve(|within| decisions.of(within).is_some_and(|it| it.commits()));
        self.clamp_offsets();
        Ok(())
    }

    fn clamp_offsets(&mut self) {
        let ends: BTreeMap<_, _> =
            self.logs.iter().map(|(id, log)| (*id, log.end_offset.0)).collect();
        // The records of a borrowed topic are all still there.
        let end_of = |id: PartitionId| match self.topics.stage(id.topic) {
            Some(Stage::Borrowed) => i64::MAX / 2,
            _ => ends.get(&id).copied().unwrap_or(0),
        };
        self.restored.offsets.retain(|(_, _, index), committed| {
            let end = end_of(PartitionId { topic: committed.topic_id, index: *index });
            if committed.offset > end {
                (committed.offset, committed.leader_epoch) = (end, -1);
            }
            self.topics.live.get(&committed.topic_id).is_some_and(|topic| *index < topic.partitions)
        });
        for ((_, partition), saved) in &mut self.restored.shares {
            saved.truncate(end_of(*partition));
        }
        self.restored
            .shares
            .retain(|(_, partition), _| self.topics.live.contains_key(&partition.topic));
        self.report.groups = self.restored.groups().len();
    }
}
