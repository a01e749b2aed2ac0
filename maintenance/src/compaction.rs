//! Compaction, where this broker leads the metastore: by key, by size, and of files that are mostly
//! dead. It runs one job at a time.

mod cleaning;
mod keys;

mod tiers;

use std::{collections::BTreeSet, io, sync::Arc};

use alluvion_cluster::{Clock, Controller, Hosted, MetastoreClient};
use alluvion_config::Settings;
use alluvion_metadata::metastore::{FileState, Metastore};
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::{
    StoreError,
    l1::{self, L1Id},
};
use metrics::counter;
use tokio::time::Instant;

use crate::{
    Error, Pace, Task,
    rewrite::{Rewrite, RewriteInputs, Rewriter, Verbatim},
    scheduler::Schedule,
};

/// An extent that is followed by no other for this many rounds has no more coming.
const QUIET_ROUNDS: u32 = 20;

pub struct Compactor {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub shards: Arc<Hosted<Metastore>>,
    pub rewriter: Rewriter,
    pub pace: Pace,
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
            for partition in Vec::from_iter(compacted.map(|(id, _)| id)) {
                result = result.and(self.clean(&metastore, partition).await);
            }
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
    async fn merge(&self, metastore: &Arc<Metastore>) -> Result<(), Error> {
        let (cluster, metastore, now_ms) =
            (self.controller.image(), metastore.clone(), self.clock.now_ms());
        let quiet_ms = (self.settings.reconciler_interval * QUIET_ROUNDS).as_millis() as i64;
        let plan = move || {
            let mut rewrites = Vec::new();
            for (partition, config) in cluster.partitions_in(metastore.shard) {
                let extents = metastore.extents_while(partition, |_| true)?;
                rewrites.extend(tiers::merges(&extents, config, now_ms, quiet_ms));
                if rewrites.iter().map(|it| it.inputs.len()).sum::<usize>()
                    > tiers::MAX_INPUTS_PER_PASS
                {
                    break;
                }
            }
            io::Result::Ok(rewrites)
        };
        self.copy(self.runtime.blocking(plan).await?).await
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
                match l1::read_directory(&self.rewriter.bucket, &file.to_string()).await {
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
        for job in tiers::pack(rewrites, self.settings.l1_file_min_bytes) {
            let (began, bytes) = (Instant::now(), job.iter().map(Rewrite::size).sum());
            let inputs =
                self.rewriter.load(job.iter().flat_map(|it| it.inputs.clone()).collect()).await?;
            let check = move || sound(&inputs, job).map(|job| (inputs, job));
            let (inputs, job) = self.runtime.blocking(check).await?;
            if !job.is_empty() {
                self.rewriter.run(inputs, &job, Verbatim).await?;
            }
            self.pace.rest(began, bytes).await;
        }
        Ok(())
    }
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

#[cfg(test)]
mod tests;
