//! New fragments' way into the bucket: each is registered and uploaded, and one edit takes them all.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_cluster::Clock;
use alluvion_maintenance::{Body, Job, Jobs, Pace, Steps};
use alluvion_metadata::metastore::{
    Command,
    fragments::{Change, Edit, Fragment},
};
use alluvion_protocol::{Shard, TopicId, search::Layout};
use alluvion_runtime::{Budget, Runtime};
use arrow_array::RecordBatch;
use bytes::Bytes;
use metrics::counter;
use serde::{Deserialize, Serialize};

use super::merge::Merge;
use crate::{Error, Result, fragment::Writer};

const PART_BYTES: usize = 8 << 20;
const MAX_GROUP_BYTES: usize = 2 << 20;
/// A merge holds up to two for each of 16 inputs, and a few for its output.
const GROUPS_IN_MEMORY: usize = 40;
/// Rows reach the writer in pieces of a row group, so a group is full to within one of them.
const PIECES_PER_GROUP: usize = 8;

const STEPS: Steps = Steps {
    registered: "search-registered",
    uploaded: "search-uploaded",
    committed: "search-committed",
};

/// What a row group's rows may take in memory.
pub fn group_bytes(budget: &Budget) -> usize {
    MAX_GROUP_BYTES.min(budget.key_map_bytes / GROUPS_IN_MEMORY)
}

/// One fragment's bytes, made of the next rows of a merge.
struct Output<'a> {
    job: &'a FragmentJob<'a>,
    merge: &'a mut Merge,
    max_rows: u64,
    /// The writer and the rows that it gets next, until the last row has been written.
    writing: Option<(Writer, RecordBatch)>,
    written: Option<Fragment>,
    /// What the writer had left when it finished.
    rest: Bytes,
}

impl Body for Output<'_> {
    type Error = Error;

    async fn next_part(mut self, size: usize) -> Result<(Self, Bytes)> {
        let runtime = &self.job.worker.runtime;
        while let Some((mut writer, batch)) = self.writing.take() {
            if writer.output.len() >= size {
                let rest = writer.output.split_off(size);
                let part = std::mem::replace(&mut writer.output, rest).into();
                return Ok((Self { writing: Some((writer, batch)), ..self }, part));
            }
            writer = runtime.blocking(move || writer.write(&batch).map(|()| writer)).await?;
            match self.merge.next(self.max_rows - writer.rows, self.job.piece_bytes()).await? {
                Some(batch) => self.writing = Some((writer, batch)),
                None => {
                    let generations = self.job.basis.generations.clone();
                    let (fragment, rest) =
                        runtime.blocking(move || writer.finish(&generations)).await?;
                    (self.written, self.rest) = (Some(fragment), rest.into());
                }
            }
        }
        let part = self.rest.split_to(size.min(self.rest.len()));
        Ok((self, part))
    }

    fn is_done(&self) -> bool {
        self.writing.is_none() && self.rest.is_empty()
    }
}

/// All that a job uses of the broker that runs it.
pub struct FragmentWorker {
    pub runtime: Runtime,
    pub budget: Budget,
    pub clock: Clock,
    pub l1: alluvion_columns::L1Reader,
    pub jobs: Jobs,
    pub pace: Pace,
    pub registry: Arc<alluvion_registry::Registry>,
}

/// The state of a topic's slice that a job was planned on.
#[derive(Serialize, Deserialize)]
pub struct Basis {
    pub shard: Shard,
    pub topic: TopicId,
    pub layout: Arc<Layout>,
    /// The catalog's.
    pub version: u64,
    /// Each partition's.
    pub generations: Arc<BTreeMap<i32, u64>>,
}

pub struct FragmentJob<'a> {
    pub worker: &'a FragmentWorker,
    pub basis: Basis,
    job: Job,
    written: Vec<Fragment>,
}

impl<'a> FragmentJob<'a> {
    pub fn new(worker: &'a FragmentWorker, basis: Basis) -> Self {
        Self { worker, job: worker.jobs.begin(basis.shard, STEPS), basis, written: Vec::new() }
    }

    fn piece_bytes(&self) -> usize {
        group_bytes(&self.worker.budget) / PIECES_PER_GROUP
    }

    /// Uploads all the rows of a merge.
    pub async fn write(
        &mut self,
        mut merge: Merge,
        level: u8,
        indexed_ms: i64,
        max_rows: u64,
    ) -> Result<()> {
        while let Some(first) = merge.next(max_rows, self.piece_bytes()).await? {
            let file = self.job.register_fragment().await?;
            let writer =
                Writer::new(file, self.basis.layout.clone(), group_bytes(&self.worker.budget))?;
            let (merge, writing, rest) = (&mut merge, Some((writer, first)), Bytes::new());
            let output = Output { job: self, merge, max_rows, writing, written: None, rest };
            // The writer's buffer grows by doubling.
            let written = self.job.upload(file, output, PART_BYTES, 2 * PART_BYTES).await?.written;
            let written_ms = self.worker.clock.now_ms();
            self.written.extend(written.map(|it| Fragment { level, indexed_ms, written_ms, ..it }));
        }
        Ok(())
    }

    /// Adds what has been written to the edit, or gives it up. Returns whether the edit was made,
    /// which it is not if another has come between.
    pub async fn commit(self, edit: Result<Edit>) -> Result<bool> {
        let Self { basis: Basis { topic, version, .. }, job, written: added, .. } = self;
        let rows = added.iter().map(|fragment| fragment.rows).sum();
        let is_merge = edit.as_ref().is_ok_and(|it| it.covered.is_empty());
        let kind = if is_merge { "compacted" } else { "indexed" };
        let edit = edit.map(|edit| Edit { topic, version, added, ..edit });
        let is_made =
            job.commit(edit.map(|edit| |to| Command::Fragments(Change::Edit(edit, to)))).await?;
        counter!("alluvion_search_written_rows_total", "kind" => kind).increment(rows);
        Ok(is_made)
    }
}
