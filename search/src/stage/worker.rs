//! Runs the jobs on fragments, for whichever broker has planned them. It runs one at a time.

use std::{ops::Range, sync::Arc, time::Duration};

use alluvion_maintenance::{Outcome, Workers};
use alluvion_metadata::metastore::{Query, fragments::Edit};
use alluvion_protocol::{Offset, PartitionId, RaftGroupId};
use alluvion_replication::{CallError, Node, Rpc, Service};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{
    index,
    job::{Basis, FragmentJob, FragmentWorker},
    merge::Merge,
};
use crate::{Result, inventory::Source};

/// A pass of key compaction can hold it for long. The job is then planned again, perhaps for another broker.
const AWAIT_MEMORY_FOR: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Indexes as much of these offsets as memory holds.
    Index { backlog: Vec<(i32, Range<Offset>)>, fragment_rows: u64 },
    /// The fragments of each run are disjoint and in order.
    Merge { runs: Vec<Vec<Source>>, level: u8, rows_each: u64, indexed_ms: i64 },
    /// A change that needs no new file.
    Edit(Box<Edit>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    /// False if the worker was busy, or if another edit or retention has come between.
    pub is_made: bool,
    /// The last partition that was indexed.
    pub reached: Option<i32>,
}

#[derive(Serialize, Deserialize)]
pub struct Request(pub Basis, pub Work, pub Outcome<Done>);

impl Rpc for Request {
    const SERVICE: Service = Service::Fragments;
}

impl FragmentWorker {
    pub fn start(self, node: &Node) -> Arc<Self> {
        let this = Arc::new(self);
        node.provide(&this, Self::answer);
        this
    }

    async fn answer(self: Arc<Self>, _: RaftGroupId, request: Request) -> Result<Bytes, CallError> {
        let Request(basis, work, outcome) = request;
        Workers::answer(outcome, self.run(basis, work).await)
    }

    /// Whether no pass of key compaction has changed the partitions since the job was planned.
    async fn is_current(&self, Basis { shard, topic, generations, .. }: &Basis) -> Result<bool> {
        let ids = generations.keys().map(|&index| PartitionId { topic: *topic, index }).collect();
        let now = self.jobs.metastore.shard(*shard).query(|to| Query::L1States(ids, to)).await?;
        Ok(now.iter().map(|l1| l1.generation).eq(generations.values().copied()))
    }

    async fn run(&self, basis: Basis, work: Work) -> Result<Done> {
        let Ok(memory) = timeout(AWAIT_MEMORY_FOR, self.budget.key_map_turn.lock()).await else {
            return Ok(Done::default());
        };
        let (began, mut job) = (Instant::now(), FragmentJob::new(self, basis));
        match work {
            Work::Edit(edit) => Ok(Done { is_made: job.commit(Ok(*edit)).await?, reached: None }),
            Work::Index { .. } if !self.is_current(&job.basis).await? => Ok(Done::default()),
            Work::Index { backlog, fragment_rows } => {
                let edit = index::run(&mut job, &backlog, fragment_rows).await;
                let reached = edit.as_ref().ok().and_then(|edit| Some(edit.covered.last()?.0));
                if edit.is_ok() && reached.is_none() {
                    return Ok(Done::default());
                }
                Ok(Done { is_made: job.commit(edit).await?, reached })
            }
            Work::Merge { runs, level, rows_each, indexed_ms } => {
                let bytes = runs.iter().flatten().map(|source| source.size).sum();
                let removed = runs.iter().flatten().map(|source| source.file).collect();
                let merge = Merge::of_runs(&self.jobs, job.basis.layout.clone(), runs);
                let written = job.write(merge, level, indexed_ms, rows_each).await;
                let is_made =
                    job.commit(written.map(|()| Edit { removed, ..Edit::default() })).await;
                // Only compaction rests: until records are indexed, every search pays for them.
                drop(memory);
                self.pace.rest(began, bytes).await;
                Ok(Done { is_made: is_made?, reached: None })
            }
        }
    }
}
