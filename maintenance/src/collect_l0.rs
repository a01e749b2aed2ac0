//! Collects L0, on the controller's leader. An epoch goes once it is fenced, checkpoints hold all
//! that was accepted in it, and the grace period has passed.

mod sieve;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_config::Settings;
use alluvion_metadata::controller::{Cluster, Command, Epochs, Owner};
use alluvion_protocol::ClusterEpoch;
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, checkpoint, l0, stamps};
use metrics::counter;
use tokio::time::Instant;

use crate::{Chains, Error, Since, Task, checkpoints::chains::Heads};
use sieve::{Passed, Sieve};

/// The fence stays this far behind the epoch, so that a partition which is just asking for its
/// grant is not given a floor above its first upload.
const FENCE_DELAY: Duration = Duration::from_secs(1);
/// More epochs than this are listed with one request for all of L0.
const MAX_FOLDERS: u64 = 8;

/// The fence passes a partition that has held an epoch for this many rounds, and this long besides.
const PATIENCE_ROUNDS: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(6);

/// Fenced epochs on their way out.
struct Doomed {
    /// All objects from before this go, and those up to the fence that no partition which it has passed needs.
    before: ClusterEpoch,
    fenced: ClusterEpoch,
    passed: Passed,
    /// What the checkpoints must reflect first.
    needs: Option<Heads>,
    since: Instant,
}

impl Doomed {
    fn new(cluster: &Cluster) -> Self {
        let epochs = &cluster.epochs;
        let passed = epochs.holds.iter().filter(|(_, hold)| hold.floor < epochs.fenced);
        let passed =
            passed.filter_map(|(group, hold)| match cluster.placements.get(group)?.owner {
                Owner::Partition(partition) => Some((partition, hold.floor)),
                _ => None,
            });
        let (before, fenced, since) = (epochs.unneeded(), epochs.fenced, Instant::now());
        Self { before, fenced, passed: passed.collect(), needs: None, since }
    }
}

pub struct L0Collector {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    pub chains: Chains,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// An epoch that is not fenced yet, and when it was first seen to be current.
    seen: (ClusterEpoch, Since),
    /// The epoch up to which the fence passes slow partitions once patience runs out, and since when.
    awaited: (ClusterEpoch, Since),
    doomed: VecDeque<Doomed>,
    sieve: Sieve,
    last_sweep: Option<Instant>,
}

impl Task for L0Collector {
    const NAME: &'static str = "collect-l0";

    async fn step(&mut self) -> Result<(), Error> {
        if !self.controller.is_led_here() {
            self.state.doomed.clear();
            self.state.sieve = Sieve::default();
            return Ok(());
        }
        self.fence().await?;
        self.fence_past().await?;
        self.collect().await?;
        if self.state.last_sweep.is_none_or(|at| at.elapsed() >= self.settings.gc_sweep_interval) {
            self.sweep().await?;
        }
        Ok(())
    }
}

impl L0Collector {
    async fn fence(&mut self) -> Result<(), Error> {
        if self.state.seen.1.0.elapsed() < FENCE_DELAY {
            return Ok(());
        }
        let epochs = &self.controller.image().epochs;
        if self.state.seen.0 > epochs.fenced && epochs.unheld() > epochs.fenced {
            self.controller.change(&Command::Fence(self.state.seen.0)).await?;
            self.runtime.step("collect-fenced");
        }
        if epochs.current > self.state.seen.0 {
            self.state.seen = (epochs.current, Since::default());
        }
        Ok(())
    }

    async fn fence_past(&mut self) -> Result<(), Error> {
        let (awaited, Since(since)) = self.state.awaited;
        if since.elapsed() < self.settings.reconciler_interval * PATIENCE_ROUNDS + PATIENCE {
            return Ok(());
        }
        if awaited > self.controller.image().epochs.fenced && self.controller.is_at_version_2() {
            self.controller.change(&Command::FencePast(awaited)).await?;
        }
        self.state.awaited = (self.controller.image().epochs.current, Since::default());
        Ok(())
    }

    async fn collect(&mut self) -> Result<(), Error> {
        let cluster = self.controller.image();
        let (new, collected) = (Doomed::new(&cluster), cluster.epochs.collected);
        self.state.doomed.retain(|doomed| doomed.fenced > collected);
        let is_new = self.state.doomed.back().map_or(new.fenced > collected, |last| {
            (last.fenced, &last.passed) != (new.fenced, &new.passed)
        });
        if is_new || self.state.doomed.iter().any(|doomed| doomed.needs.is_some()) {
            // Read after the fence, so these include every commit that let it move.
            let heads = self.chains.heads().await?;
            self.state.doomed.extend(is_new.then(|| Doomed { needs: Some(heads.clone()), ..new }));
            for doomed in &mut self.state.doomed {
                doomed.needs.take_if(|needs| heads.cover(needs));
            }
        }
        let grace = self.settings.gc_grace;
        let is_ripe = |doomed: &Doomed| doomed.needs.is_none() && doomed.since.elapsed() >= grace;
        let Some(ripe) = self.state.doomed.iter().rposition(is_ripe) else { return Ok(()) };
        self.state.doomed.drain(..ripe);
        if self.state.doomed[0].before > collected {
            self.delete_epochs(collected, self.state.doomed[0].before).await?;
        }
        self.sift().await
    }

    /// Sifts a few of the fenced epochs that partitions which the fence has passed still hold.
    async fn sift(&mut self) -> Result<(), Error> {
        let Doomed { before, fenced, passed, .. } = &self.state.doomed[0];
        if self.state.sieve.passed.is_empty() || self.state.sieve.is_outdated_by(passed) {
            self.state.sieve = Sieve::new(passed.clone(), *before);
        }
        self.state.sieve.passed.clone_from(passed);
        let incarnation = self.controller.image().incarnation;
        for _ in (self.state.sieve.next.0..fenced.0).take(MAX_FOLDERS as usize) {
            let unneeded = self.state.sieve.sift(&self.bucket, incarnation).await?;
            self.delete(&unneeded).await?;
            self.state.sieve.next = self.state.sieve.next.next();
        }
        Ok(())
    }

    async fn delete(&self, keys: &[String]) -> Result<(), Error> {
        self.bucket.delete(keys).await?;
        counter!("alluvion_collected_objects_total", "tier" => "l0").increment(keys.len() as u64);
        Ok(())
    }

    async fn delete_epochs(
        &self,
        collected: ClusterEpoch,
        before: ClusterEpoch,
    ) -> Result<(), Error> {
        let incarnation = self.controller.image().incarnation;
        if before.0 - collected.0 > MAX_FOLDERS {
            self.delete_before(before, "l0").await?;
        } else {
            for epoch in collected.0..before.0 {
                self.delete_before(before, &l0::folder(incarnation, ClusterEpoch(epoch))).await?;
            }
        }
        self.runtime.step("collect-deleted");
        self.controller.change(&Command::Collected(before)).await?;
        Ok(())
    }

    /// Deletes the objects in `folder` from before an epoch of this incarnation. Returns the newest
    /// epoch among those that it left.
    async fn delete_before(
        &self,
        before: ClusterEpoch,
        folder: &str,
    ) -> Result<Option<ClusterEpoch>, Error> {
        let incarnation = self.controller.image().incarnation;
        let epoch_of = |key: &String| {
            l0::parse_key(key).filter(|(of, _)| *of == incarnation).map(|(_, epoch)| epoch)
        };
        let keys = self.bucket.list(folder).await?.into_iter();
        let (dead, left): (Vec<_>, Vec<_>) = keys.partition(|key| {
            l0::parse_key(key).is_some_and(|written| written < (incarnation, before))
        });
        self.runtime.step("collect-listed");
        self.delete(&dead).await?;
        Ok(left.iter().filter_map(epoch_of).max())
    }

    /// Finds uploads that landed after their epoch was collected, and those of a broker that died
    /// before it could end their epoch.
    async fn sweep(&mut self) -> Result<(), Error> {
        let Epochs { collected, current, .. } = self.controller.image().epochs;
        if self.delete_before(collected, "l0").await? >= Some(current) {
            self.controller.change(&Command::RaiseEpoch { from: current }).await?;
        }
        if self.state.doomed.front().is_none_or(|doomed| self.state.sieve.next >= doomed.fenced) {
            self.state.sieve = Sieve::default();
        }
        self.sweep_checkpoints().await?;
        self.state.last_sweep = Some(Instant::now());
        Ok(())
    }

    /// Of each series of an earlier incarnation, the fence and the checkpoint before it stay for good:
    /// if that cluster came back and found either number free, it would go on deleting.
    async fn sweep_checkpoints(&self) -> Result<(), Error> {
        let (bucket, incarnation) = (&self.bucket, self.controller.image().incarnation);
        for earlier in 1..incarnation.0 {
            let keys = bucket.list(&format!("meta/{earlier}")).await?;
            let series = |key: &String| checkpoint::parse_key(key).map(|(_, series, _)| series);
            for keys in keys.chunk_by(|a, b| series(a) == series(b)) {
                let dead = match series(&keys[0]) {
                    Some(_) => keys[..keys.len().saturating_sub(2)].to_vec(),
                    None => keys
                        .iter()
                        .filter(|key| stamps::parse_key(key).is_some())
                        .cloned()
                        .collect(),
                };
                bucket.delete(&dead).await?;
            }
        }
        Ok(())
    }
}
