//! Compaction, where this broker leads the metastore: by key, by size, and of files that are mostly
//! dead. It runs one job at a time.

mod cleaning;
mod keys;
mod pace;
mod tiers;

use std::{collections::BTreeSet, io, sync::Arc};

use alluvion_metadata::metastore::{FileState, Metastore};
use alluvion_partition::{Replicas, Services};
use alluvion_storage::{
    StoreError,
    l1::{self, L1Id},
};
use metrics::counter;

use crate::{
    Error, Task,
    rewrite::{self, Rewrite, Verbatim},
    spool::Spool,
    survey::{self, Schedule},
};
pub use pace::Pace;

/// An extent that is followed by no other for this many rounds has no more coming.
const QUIET_ROUNDS: u32 = 20;

pub(crate) struct Compactor {
    replicas: Arc<Replicas>,
    services: Arc<Services>,
    schedule: Schedule,
    /// The files that the last pass found mostly dead.
    sparse: BTreeSet<L1Id>,
}

impl Task for Compactor {
    const NAME: &'static str = "compact";

    async fn step(&mut self) -> Result<(), Error> {
        if !self.schedule.is_due(&self.services) {
            return Ok(());
        }
        let (mut result, was_sparse) = (Ok(()), std::mem::take(&mut self.sparse));
        for (_, metastore) in self.replicas.led_shards() {
            self.services.refresh().await?;
            for (partition, config) in survey::partitions(&self.services, metastore.shard) {
                if config.compacts {
                    result = result.and(cleaning::run(&self.services, &metastore, partition).await);
                }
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
    pub fn new(replicas: Arc<Replicas>) -> Self {
        let (services, sparse) = (replicas.services.clone(), BTreeSet::new());
        Self { schedule: Schedule::new(&services), services, replicas, sparse }
    }

    async fn merge(&self, metastore: &Arc<Metastore>) -> Result<(), Error> {
        let (services, metastore) = (&self.services, metastore.clone());
        let (partitions, now_ms) =
            (survey::partitions(services, metastore.shard), services.now_ms());
        let quiet_ms = (services.settings.reconciler_interval * QUIET_ROUNDS).as_millis() as i64;
        let plan = move || {
            let mut rewrites = Vec::new();
            for (partition, config) in partitions {
                let extents = survey::extents_while(&metastore, partition, |_| true)?;
                rewrites.extend(tiers::merges(&extents, &config, (now_ms, quiet_ms)));
                if rewrites.iter().map(|it| it.inputs.len()).sum::<usize>()
                    > tiers::MAX_INPUTS_PER_PASS
                {
                    break;
                }
            }
            io::Result::Ok(rewrites)
        };
        self.copy(services.runtime.blocking(plan).await?).await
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
                if 2 * bytes >= size || (self.sparse.insert(*file) && !was_sparse.contains(file)) {
                    continue;
                }
                match l1::read_directory(&self.services.bucket, &file.to_string()).await {
                    Err(error) if error.is_loss() => report(&error),
                    extents => {
                        for extent in extents? {
                            let is_live = metastore.look(|it| it.is_live(&extent))?;
                            rewrites.extend(
                                is_live.then(|| Rewrite {
                                    inputs: vec![extent],
                                    merges: extent.merges,
                                }),
                            );
                        }
                    }
                }
            }
            tokio::task::yield_now().await;
        }
        self.copy(rewrites).await
    }

    async fn copy(&self, rewrites: Vec<Rewrite>) -> Result<(), Error> {
        let services = &self.services;
        for job in tiers::pack(rewrites, services.settings.l1_file_min_bytes) {
            let pace = Pace::begin(job.iter().map(Rewrite::size).sum());
            let spool =
                Spool::load(services, job.iter().flat_map(|it| it.inputs.clone()).collect())
                    .await?;
            let (spool, job) = services
                .runtime
                .blocking(move || sound(&spool, job).map(|job| (spool, job)))
                .await?;
            if !job.is_empty() {
                rewrite::run(services, spool, &job, Verbatim).await?;
            }
            pace.end(services).await;
        }
        Ok(())
    }
}

/// The rewrites whose inputs can all be read. One damaged file holds up no other partition.
fn sound(spool: &Spool, job: Vec<Rewrite>) -> io::Result<Vec<Rewrite>> {
    let mut sound = Vec::new();
    for rewrite in job {
        match rewrite.inputs.iter().find_map(|input| spool.loss(input).transpose()).transpose()? {
            Some((error, _)) => report(&error),
            None => sound.push(rewrite),
        }
    }
    Ok(sound)
}

#[cfg(test)]
mod tests;
