//! Takes the next records of a topic from L1 into a table's files.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use alluvion_columns::{
    L1Reader,
    committed::{KEPT, Stretch},
};
use alluvion_protocol::{Offset, PartitionId, TopicId, batch::Batch, records::Record};
use alluvion_registry::{Registry, Source};
use alluvion_runtime::Runtime;
use alluvion_storage::l1::Extent;
use futures::future::join_all;

use super::{Written, holes::holes_in, index::NOWHERE, values::Fault};
pub use super::{outputs::TooManyFiles, sink::Sink, values::Values};

/// A job ends at any of these, and the next one follows at once.
const MAX_BYTES: usize = 512 << 20;
const MAX_RECORDS: u64 = 4 << 20;
pub const MAX_FILES: usize = 1000;
const MAX_UNKNOWN_NAMES: usize = 100;
/// So few records never have [`TooManyFiles`].
const CAUTIOUS_RECORDS: u64 = 2000;
const MAX_CAUSE_CHARS: usize = 500;

pub struct Intake {
    pub values: Values,
    pub rows: Sink,
    pub rejects: Sink,
    pub tally: Tally,
    /// Set after a job has failed with [`TooManyFiles`], which shows only once rows are written.
    pub is_cautious: bool,
}

#[derive(Default)]
pub struct Tally {
    /// For each partition that has moved, the next offset to take.
    pub offsets: BTreeMap<i32, Offset>,
    pub records: u64,
    /// For each partition, the offsets among those that had no record, though they should.
    pub missed: BTreeMap<i32, i64>,
    bytes: usize,
    pub is_full: bool,
    /// Why one of the partitions cannot go on.
    pub problem: Option<String>,
}

impl Intake {
    fn take(
        &mut self,
        partition: i32,
        record: &Record,
        cut_from: Option<&Batch<'_>>,
    ) -> Result<(), Fault> {
        let too_large = "it is larger than 8 MiB or has more than 10,000 headers, so `value` is its whole batch";
        let (cause, bytes) = match cut_from {
            Some(batch) => (too_large.to_owned(), Some(batch.bytes)),
            None => match self.values.take(&mut self.rows, partition, record) {
                Err(Fault::Rejected(cause)) => {
                    (format!("{cause:.MAX_CAUSE_CHARS$}"), record.value.as_deref())
                }
                result => return result,
            },
        };
        self.rejects.values.children()[0].push_bytes(bytes);
        self.rejects.values.children()[1].push_bytes(Some(cause.as_bytes()));
        self.rejects.values.end_row(true);
        self.rejects.end_row(partition, record).map_err(Fault::Failed)
    }

    /// Returns how far it came, and why the partition has to wait there. Blocks.
    pub(super) fn scan(
        &mut self,
        partition: i32,
        stretch: &Stretch,
    ) -> anyhow::Result<(Offset, Option<String>)> {
        let (mut fault, mut next) = (None, stretch.offsets.start);
        let max_records = if self.is_cautious { CAUTIOUS_RECORDS } else { MAX_RECORDS };
        let scanned = stretch.scan(KEPT, |record, cut_from| {
            if self.tally.records >= max_records {
                return false;
            }
            fault = self.take(partition, &record, cut_from).err();
            if fault.is_none() {
                next = record.offset + 1;
                self.tally.records += 1;
                self.tally.bytes += [&record.key, &record.value]
                    .iter()
                    .map(|it| it.as_ref().map_or(0, Vec::len))
                    .sum::<usize>();
            }
            fault.is_none()
        });
        self.tally.is_full = self.tally.bytes >= MAX_BYTES
            || self.tally.records >= max_records
            || self.rows.outputs.count() + self.rejects.outputs.count() >= MAX_FILES;
        match (scanned, fault) {
            (_, Some(Fault::Failed(error))) => Err(error),
            (_, Some(Fault::Waiting(cause) | Fault::Rejected(cause))) => Ok((next, Some(cause))),
            (Err(error), None) => {
                Ok((next, Some(format!("a stored batch cannot be read: {error}"))))
            }
            (Ok(end), None) => Ok((end, None)),
        }
    }

    /// Gives the index the tombstones among records that the table has taken already. Returns how far it came. Blocks.
    fn recall(&mut self, partition: i32, stretch: &Stretch) -> anyhow::Result<Offset> {
        let mut tombstones = Vec::new();
        let end = stretch.scan(KEPT, |record, cut_from| {
            if cut_from.is_none() && self.values.deletes(&record) {
                tombstones.extend(self.rows.slot(partition, &record, NOWHERE));
            }
            true
        })?;
        if let Some(index) = &mut self.rows.index {
            index.recall(tombstones, &self.rows.outputs.workspace)?;
        }
        Ok(end)
    }

    /// The files of the rows, and those of the rejects. Blocks.
    pub fn finish(&mut self) -> anyhow::Result<[Vec<Written>; 2]> {
        Ok([self.rows.finish()?, self.rejects.finish()?])
    }
}

/// The earliest time at which one of its batches begins.
fn oldest_ms(stretch: &Stretch) -> Option<i64> {
    let batches = Batch::all(&stretch.batches).filter(|it| !it.info.is_empty());
    let first_ms = |it: Batch<'_>| match it.info.has_append_time() {
        true => it.info.max_timestamp,
        false => it.base_timestamp.min(it.info.max_timestamp),
    };
    batches.map(first_ms).min()
}

/// Reads the partitions' extents from the oldest on, so that a backfill goes through time in order. A partition
/// that cannot be read holds up no other.
pub struct Feed<'a> {
    pub runtime: &'a Runtime,
    pub l1: &'a L1Reader,
    pub registry: &'a Registry,
    /// The registry whose ids the records have, while a mirror follows it.
    pub source: Option<Source>,
    pub topic: TopicId,
    /// Whether it is mirrored and not compacted, so that an offset with no record is a loss.
    pub counts_holes: bool,
    /// What is left of each partition.
    pub backlog: BTreeMap<i32, Range<Offset>>,
    /// For each partition, the end of what earlier jobs have taken.
    pub taken: Vec<Offset>,
}

impl Feed<'_> {
    async fn look_up(&self, index: i32) -> (i32, anyhow::Result<Vec<Extent>>) {
        let (partition, offsets) =
            (PartitionId { topic: self.topic, index }, &self.backlog[&index]);
        (
            index,
            if offsets.is_empty() {
                Ok(Vec::new())
            } else {
                self.l1.extents(partition, offsets).await.map_err(Into::into)
            },
        )
    }

    pub async fn run(mut self, mut intake: Intake) -> anyhow::Result<Intake> {
        let (mut queue, mut fetched) = (BTreeMap::new(), BTreeSet::new());
        let mut unknown = Vec::from_iter(self.backlog.keys().copied());
        while !intake.tally.is_full {
            for some in std::mem::take(&mut unknown).chunks(L1Reader::PREFETCHES) {
                for (index, extents) in
                    join_all(Vec::from_iter(some.iter().map(|it| self.look_up(*it)))).await
                {
                    match extents.as_deref() {
                        Ok([first, ..]) => drop(queue.insert((first.appended_ms.0, index), *first)),
                        Ok([]) => {}
                        Err(error) => {
                            intake.tally.problem = Some(format!("partition {index}: {error}"))
                        }
                    }
                }
            }
            if queue.first_key_value().is_some_and(|((_, index), _)| !fetched.contains(index)) {
                let next = queue
                    .iter()
                    .take(L1Reader::PREFETCHES)
                    .filter(|((_, index), _)| fetched.insert(*index));
                join_all(Vec::from_iter(
                    next.map(|((_, index), it)| self.l1.prefetch(*it, self.backlog[index].start)),
                ))
                .await;
            }
            let Some(((_, index), extent)) = queue.pop_first() else { break };
            let problem;
            (intake, problem) = self.read(index, extent.end_offset, intake).await?;
            fetched.remove(&index);
            match problem {
                Some(problem) => {
                    intake.tally.problem = Some(format!(
                        "partition {index}, at offset {}: {problem}",
                        self.backlog[&index].start
                    ))
                }
                None => unknown.push(index),
            }
        }
        Ok(intake)
    }

    /// Reads the [tombstones](super::tombstones) since a time again. Of a partition that cannot be read, they stay unknown.
    async fn recall(&self, since_ms: i64, mut intake: Intake) -> anyhow::Result<Intake> {
        let mut ends = BTreeMap::from_iter((0..).zip(self.taken.iter().copied()));
        ends.extend(self.backlog.iter().map(|(index, left)| (*index, left.start)));
        if ends.len() == 1 {
            return Ok(intake);
        }
        for (index, end) in ends.into_iter().filter(|(_, end)| end.0 > 0) {
            let partition = PartitionId { topic: self.topic, index };
            let mut offsets = self.l1.first_since(partition, since_ms).await?.unwrap_or(end)..end;
            while !offsets.is_empty()
                && let extents @ [_, ..] = &self.l1.extents(partition, &offsets).await?[..]
            {
                let stretch = match self.l1.read(extents, offsets.clone()).await {
                    Err(alluvion_maintenance::Error::Store(error)) if error.is_loss() => {
                        intake.tally.problem = Some(format!("partition {index}: {error}"));
                        break;
                    }
                    stretch => stretch?,
                };
                let recall = move || intake.recall(index, &stretch).map(|end| (intake, end));
                (intake, offsets.start) = self.runtime.blocking(recall).await?;
            }
        }
        Ok(intake)
    }

    /// Reads a partition until `end`, or until it has a problem.
    async fn read(
        &mut self,
        index: i32,
        end: Offset,
        mut intake: Intake,
    ) -> anyhow::Result<(Intake, Option<String>)> {
        while self.backlog[&index].start < end && !intake.tally.is_full {
            // The extents are looked up for each read, since compaction may replace them.
            let stretch = match self.look_up(index).await.1 {
                Ok(extents) if extents.is_empty() => break,
                Ok(extents) => {
                    self.l1.read(&extents, self.backlog[&index].clone()).await.map_err(Into::into)
                }
                Err(error) => Err(error),
            };
            let stretch = match stretch {
                Ok(stretch) => stretch,
                Err(error) => return Ok((intake, Some(error.to_string()))),
            };
            let horizon = intake.rows.index.as_mut().map(|it| &mut it.horizon);
            if let Some(since_ms) = horizon.and_then(|it| it.meet(oldest_ms(&stretch)?)) {
                intake = self.recall(since_ms, intake).await?;
            }
            let counts_holes = self.counts_holes;
            let (next, mut problem);
            let scan = move || {
                let (next, problem) = intake.scan(index, &stretch)?;
                if let holes @ 1.. = if counts_holes { holes_in(&stretch, next) } else { 0 } {
                    *intake.tally.missed.entry(index).or_default() += holes;
                }
                anyhow::Ok((intake, next, problem))
            };
            (intake, next, problem) = self.runtime.blocking(scan).await?;
            let Values { decoder, vouched, state, .. } = &mut intake.values;
            if let (Some(source), Some(vouched), Some(name)) =
                (&self.source, vouched, state.doubted.take())
            {
                let asked = self.registry.vouch(source, name, decoder).await;
                problem =
                    asked.map(|()| vouched.insert(name)).err().map(|error| format!("{error:#}"));
                let unknown = vouched.iter().filter(|it| decoder.id_of(**it).is_none());
                intake.tally.is_full |= unknown.count() >= MAX_UNKNOWN_NAMES;
            }
            self.backlog.entry(index).and_modify(|it| it.start = next);
            intake.tally.offsets.insert(index, next);
            if problem.is_some() {
                return Ok((intake, problem));
            }
        }
        Ok((intake, None))
    }
}
