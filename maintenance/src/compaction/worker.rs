//! Runs the jobs of compaction, for whichever broker has planned them. It runs one at a time.

use std::{io, sync::Arc};

use alluvion_cluster::{Clock, Controller, MetastoreClient};
use alluvion_config::Settings;
use alluvion_metadata::metastore::Command;
use alluvion_protocol::{Offset, PartitionId, RaftGroupId};
use alluvion_replication::{CallError, Node, Rpc, Service};
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::l1::Extent;
use bytes::Bytes;
use metrics::counter;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::Instant};

use super::{
    cleaning::Plan,
    keys::{KeyFilter, KeyMap},
    report,
};
use crate::{
    Error, Outcome, Pace, Workers,
    rewrite::{Rewrite, RewriteInputs, Rewriter, Verbatim},
};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Copies extents, as they are, into one file.
    Copy(Vec<Rewrite>, Outcome<()>),
    /// One pass of key compaction. Answered with how far it came, or `None` if it was overtaken.
    Clean(PartitionId, Box<Plan>, Outcome<Option<Offset>>),
}

impl Rpc for Request {
    const SERVICE: Service = Service::Compaction;
}

pub struct CompactionWorker {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub rewriter: Rewriter,
    pub pace: Pace,
    /// Held during a job.
    pub state: Mutex<()>,
}

/// The rewrites whose inputs can all be read. One damaged file holds up no other partition.
fn sound(inputs: &RewriteInputs, job: Vec<Rewrite>) -> io::Result<Vec<Rewrite>> {
    let mut sound = Vec::new();
    for rewrite in job {
        match rewrite.inputs.iter().find_map(|input| inputs.loss(input).transpose()).transpose()? {
            Some((error, _)) => report(&error),
            None => sound.push(rewrite),
        }
    }
    Ok(sound)
}

impl CompactionWorker {
    pub fn start(self, node: &Node) -> Arc<Self> {
        let this = Arc::new(self);
        node.provide(&this, Self::answer);
        this
    }

    async fn answer(self: Arc<Self>, _: RaftGroupId, request: Request) -> Result<Bytes, CallError> {
        let _turn = self.state.lock().await;
        match request {
            Request::Copy(job, outcome) => Workers::answer(outcome, self.copy(job).await),
            Request::Clean(partition, plan, outcome) => {
                Workers::answer(outcome, self.pass(partition, *plan).await)
            }
        }
    }

    async fn copy(&self, job: Vec<Rewrite>) -> Result<(), Error> {
        let (began, bytes) = (Instant::now(), job.iter().map(Rewrite::size).sum());
        let inputs =
            self.rewriter.load(job.iter().flat_map(|it| it.inputs.clone()).collect()).await?;
        let check = move || sound(&inputs, job).map(|job| (inputs, job));
        let (inputs, job) = self.runtime.blocking(check).await?;
        if !job.is_empty() {
            self.rewriter.run(inputs, &job, Verbatim).await?;
        }
        self.pace.rest(began, bytes).await;
        Ok(())
    }

    /// Fails if any of the extents is damaged or missing.
    async fn load(&self, extents: Vec<Extent>) -> Result<Arc<RewriteInputs>, Error> {
        let inputs = self.rewriter.load(extents.clone()).await?;
        let check = move || match extents.iter().find_map(|it| inputs.loss(it).transpose()) {
            Some(loss) => Err(loss?.0.into()),
            None => Ok(inputs),
        };
        self.runtime.blocking(check).await
    }

    async fn pass(&self, partition: PartitionId, plan: Plan) -> Result<Option<Offset>, Error> {
        let aborted_in = |group: &Rewrite| self.metastore.aborted_in(partition, group.offsets());
        let _turn = self.budget.key_map_turn.lock().await;
        // The job may have waited long, and a change of policy must not be missed.
        self.controller.refresh().await?;
        if !self.controller.image().config(partition.topic).is_some_and(|it| it.compacts) {
            return Ok(None);
        }
        let memory_bytes = self.budget.key_map_bytes.min(self.settings.dedupe_buffer_bytes);
        let (max_plain_bytes, salt) =
            (self.budget.key_map_bytes as u64 / 2, self.runtime.random_u128());
        let mut map = KeyMap::new(plan.dirty.clone(), memory_bytes, max_plain_bytes, salt);
        for group in plan.groups.iter().filter(|group| group.offsets().end > plan.dirty.start) {
            if group.offsets().start >= map.end {
                break;
            }
            let mut new = group.inputs.clone();
            new.retain(|it| it.end_offset > plan.dirty.start);
            let (began, bytes) = (Instant::now(), new.iter().map(|it| it.size).sum());
            let (inputs, aborted) = (self.load(new.clone()).await?, aborted_in(group).await?);
            map = self
                .runtime
                .blocking(move || map.add(&inputs, &new, &aborted).map(|()| map))
                .await?;
            self.pace.rest(began, bytes).await;
        }

        let mut filter =
            KeyFilter::new(map, plan.expired_before, plan.last, plan.producers.clone());
        for group in &plan.groups {
            if group.offsets().start >= filter.map.end {
                break;
            }
            let (began, swapped);
            began = Instant::now();
            filter.begin(&aborted_in(group).await?);
            let inputs = self.load(group.inputs.clone()).await?;
            (filter, swapped) =
                self.rewriter.run(inputs, std::slice::from_ref(group), filter).await?;
            // A tombstone may only go after all that it hides.
            if swapped != [true] {
                return Ok(None);
            }
            self.pace.rest(began, group.size()).await;
        }

        let cleaned = plan.outcome(&filter, self.clock.now_ms());
        self.metastore.of(partition).propose(&Command::Cleaned(partition, cleaned)).await?;
        counter!("alluvion_key_compaction_passes_total").increment(1);
        self.metastore.report_rewrite(partition, self.metastore.l1_state(partition).await?).await?;
        Ok(Some(filter.map.end))
    }
}
