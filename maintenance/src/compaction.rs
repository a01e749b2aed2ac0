//! Plans compaction, where this broker leads the metastore: by key, by size, and of files that are mostly
//! dead. Any broker may run the jobs.

mod cleaning;
mod keys;
mod tiers;
pub(crate) mod worker;

use std::{
    collections::{BTreeSet, VecDeque},
    io,
    sync::Arc,
};

use alluvion_cluster::{Clock, Controller, Hosted};
use alluvion_config::Settings;
use alluvion_metadata::metastore::{FileState, Metastore};
use alluvion_protocol::PartitionId;
use alluvion_runtime::Runtime;
use alluvion_storage::{
    Bucket, StoreError,
    l1::{self, L1Id},
};
use futures::{StreamExt, future::BoxFuture, stream};
use metrics::counter;

use crate::{CompactionWorker, Error, Task, Workers, rewrite::Rewrite, scheduler::Schedule};
use worker::Request;

/// About what a plan holds for each extent that it merges.
const PLANNED_INPUT_BYTES: usize = 256;

/// An extent that is followed by no other for this many rounds has no more coming.
const QUIET_ROUNDS: u32 = 20;

pub struct Compactor {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,

    pub controller: Arc<Controller>,
    pub clock: Clock,

    pub shards: Arc<Hosted<Metastore>>,
    pub bucket: Arc<Bucket>,
    pub workers: Workers,
    /// Takes this broker's share of the jobs, for as long as it is held.
    pub worker: Arc<CompactionWorker>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    schedule: Schedule,
    /// The files that the last pass found mostly dead.
    sparse: BTreeSet<L1Id>,
}

impl Task for Compactor {
    const NAME: &'static str = "compact";

    async fn step(&mut self) -> Result<(), Error> {
        if !self.state.schedule.is_due(&self.settings) {
            return Ok(());
        }
        let (mut result, was_sparse) = (Ok(()), std::mem::take(&mut self.state.sparse));
        for (_, metastore) in self.shards.led() {
            self.controller.refresh().await?;
            let cluster = self.controller.image();
            let compacted = cluster.partitions_in(metastore.shard).filter(|(_, it)| it.compacts);
            let partitions = Vec::from_iter(compacted.map(|(id, _)| id));
            result = result.and(self.each(partitions, |id| self.clean(&metastore, id)).await);
            result = result.and(self.merge(&metastore).await);
            result = result.and(self.repack(&metastore, &was_sparse).await);
        }
        result
    }
}

fn report(error: &StoreError) {
    counter!("alluvion_damaged_reads_total").increment(1);
    tracing::error!(%error, "cannot compact; `alluvion storage verify` shows what is lost");
}

impl Compactor {
    /// Keeps every worker busy. An error stops no other item. Boxed, or the compiler cannot prove it `Send`.
    fn each<'a, T: Send + 'a, F: Future<Output = Result<(), Error>> + Send + 'a>(
        &self,
        items: Vec<T>,
        work: impl FnMut(T) -> F + Send + 'a,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let results = stream::iter(items).map(work).buffer_unordered(self.workers.count());
        Box::pin(results.fold(Ok(()), |all, result| std::future::ready(all.and(result))))
    }

    /// Compacts a partition by key.
    async fn clean(&self, metastore: &Arc<Metastore>, partition: PartitionId) -> Result<(), Error> {
        // Passes follow each other until they have done what the first set out to.
        let mut goal = None;
        loop {
            let config = self.controller.image().config(partition.topic).copied();
            let Some(config) = config.filter(|config| config.compacts) else { return Ok(()) };
            let (store, now_ms) = (metastore.clone(), self.clock.now_ms());
            let held_from = self.controller.image().held_from(partition);
            let planned = move || {
                cleaning::plan(&store, partition, &config, now_ms, held_from, goal.is_some())
            };
            let Some(plan) = self.runtime.blocking(planned).await? else { return Ok(()) };
            let end = *goal.get_or_insert(plan.dirty.end);
            let pass = |outcome| Request::Clean(partition, Box::new(plan), outcome);
            if self.workers.run(pass).await?.is_none_or(|reached| reached >= end) {
                return Ok(());
            }
        }
    }

    /// Goes through all the partitions, as many at a time as a plan may hold.
    async fn merge(&self, metastore: &Arc<Metastore>) -> Result<(), Error> {
        let quiet_ms = (self.settings.reconciler_interval * QUIET_ROUNDS).as_millis() as i64;
        let max_inputs = self.worker.budget.key_map_bytes / PLANNED_INPUT_BYTES;
        let cluster = self.controller.image();
        let partitions = cluster.partitions_in(metastore.shard).map(|(id, config)| (id, *config));
        let (mut left, mut result) = (VecDeque::from_iter(partitions), Ok(()));
        while !left.is_empty() {
            let (metastore, now_ms) = (metastore.clone(), self.clock.now_ms());
            let plan = move || {
                let (mut rewrites, mut inputs) = (Vec::new(), 0);
                while inputs <= max_inputs
                    && let Some((partition, config)) = left.pop_front()
                {
                    let extents = metastore.extents_while(partition, |_| true)?;
                    let merges = tiers::merges(&extents, &config, now_ms, quiet_ms);
                    inputs += merges.iter().map(|it| it.inputs.len()).sum::<usize>();
                    rewrites.extend(merges);
                }
                io::Result::Ok((rewrites, left))
            };
            let rewrites;
            (rewrites, left) = self.runtime.blocking(plan).await?;
            result = result.and(self.copy(rewrites).await);
        }
        result
    }

    /// Moves the live extents out of files that are mostly dead, and were so a pass ago. A file that
    /// is still emptying is thereby left to die.
    async fn repack(
        &mut self,
        metastore: &Metastore,
        was_sparse: &BTreeSet<L1Id>,
    ) -> Result<(), Error> {
        let (mut rewrites, mut from) = (Vec::new(), 0);
        while let files @ [.., (last, _)] = &metastore.look(|it| it.live_files(from))?[..] {
            from = last.number + 1;
            for (file, state) in files {
                let FileState::Live { bytes, size, .. } = *state else { continue };
                if 2 * bytes >= size
                    || (self.state.sparse.insert(*file) && !was_sparse.contains(file))
                {
                    continue;
                }
                match l1::read_directory(&self.bucket, &file.to_string()).await {
                    Err(error) if error.is_loss() => report(&error),
                    extents => {
                        for extent in extents? {
                            let is_live = metastore.look(|it| it.is_live(&extent))?;
                            let rewrite = Rewrite { inputs: vec![extent], merges: extent.merges };
                            rewrites.extend(is_live.then_some(rewrite));
                        }
                    }
                }
            }
            tokio::task::yield_now().await;
        }
        self.copy(rewrites).await
    }

    async fn copy(&self, rewrites: Vec<Rewrite>) -> Result<(), Error> {
        let jobs = tiers::pack(rewrites, self.settings.l1_file_min_bytes);
        self.each(jobs, |job| self.workers.run(|outcome| Request::Copy(job, outcome))).await
    }
}

#[cfg(test)]
mod tests;
