//! Collects L0, on the controller's leader. An epoch goes once it is fenced, checkpoints hold all
//! that was accepted in it, and the grace period has passed.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use alluvion_metadata::{
    controller::Command,
    metastore::{Head, Query},
};
use alluvion_partition::Services;
use alluvion_protocol::ClusterEpoch;
use alluvion_storage::{checkpoint, l0};
use metrics::counter;
use tokio::time::Instant;

use crate::{Error, Task};

/// The fence stays this far behind the epoch, so that a partition which is just asking for its
/// grant is not given a floor above its first upload.
const FENCE_DELAY: Duration = Duration::from_secs(1);
/// More epochs than this are listed with one request for all of L0.
const MAX_FOLDERS: u64 = 8;

/// Fenced epochs on their way out.
struct Doomed {
    before: ClusterEpoch,
    /// The entry that the checkpoints must reflect, for the controller and then each shard.
    needs: Option<Vec<u64>>,
    since: Instant,
}

pub(crate) struct L0Collector {
    services: Arc<Services>,
    /// An epoch that is not fenced yet, and when it was first seen to be current.
    seen: (ClusterEpoch, Instant),
    doomed: VecDeque<Doomed>,
    last_sweep: Option<Instant>,
}

impl Task for L0Collector {
    const NAME: &'static str = "collect-l0";

    async fn step(&mut self) -> Result<(), Error> {
        if self.services.controller_group.leading().is_none() {
            self.doomed.clear();
            return Ok(());
        }
        self.fence().await?;
        self.collect().await?;
        if self.last_sweep.is_none_or(|at| at.elapsed() >= self.services.settings.gc_sweep_interval)
        {
            self.sweep().await?;
        }
        Ok(())
    }
}

impl L0Collector {
    pub fn new(services: Arc<Services>) -> Self {
        Self {
            services,
            seen: (ClusterEpoch(0), Instant::now()),
            doomed: VecDeque::new(),
            last_sweep: None,
        }
    }

    async fn fence(&mut self) -> Result<(), Error> {
        if self.seen.1.elapsed() < FENCE_DELAY {
            return Ok(());
        }
        let (current, movable) = {
            let epochs = &self.services.controller.read().epochs;
            (epochs.current, self.seen.0 > epochs.fenced && epochs.unheld() > epochs.fenced)
        };
        if movable {
            self.services.control(&Command::Fence(self.seen.0)).await?;
            self.services.runtime.step("collect-fenced");
        }
        if current > self.seen.0 {
            self.seen = (current, Instant::now());
        }
        Ok(())
    }

    /// For the controller and each shard: its last change, and the last that is checkpointed.
    async fn heads(&self) -> Result<Vec<(u64, u64)>, Error> {
        let (mut heads, shards) = {
            let cluster = self.services.controller.read();
            (vec![(cluster.changed, cluster.checkpoints.index)], cluster.shards.clone())
        };
        for shard in shards {
            let head: Head = self.services.ask_metastore(shard, &Query::Head).await?;
            heads.push((head.changed, head.checkpoints.index));
        }
        Ok(heads)
    }

    async fn collect(&mut self) -> Result<(), Error> {
        let (incarnation, fenced, collected) = {
            let cluster = self.services.controller.read();
            (cluster.incarnation, cluster.epochs.fenced, cluster.epochs.collected)
        };
        self.doomed.retain(|doomed| doomed.before > collected);
        let is_new = fenced > self.doomed.back().map_or(collected, |doomed| doomed.before);
        if is_new || self.doomed.iter().any(|doomed| doomed.needs.is_some()) {
            // Read after the fence, so these include every commit that let it move.
            let heads = self.heads().await?;
            if is_new {
                let needs = Some(heads.iter().map(|(changed, _)| *changed).collect());
                self.doomed.push_back(Doomed { before: fenced, needs, since: Instant::now() });
            }
            for doomed in &mut self.doomed {
                doomed.needs.take_if(|needs| {
                    needs.iter().zip(&heads).all(|(needed, (_, has))| has >= needed)
                });
            }
        }
        let grace = self.services.settings.gc_grace;
        let ripe = self
            .doomed
            .iter()
            .rfind(|doomed| doomed.needs.is_none() && doomed.since.elapsed() >= grace);
        let Some(before) = ripe.map(|doomed| doomed.before) else { return Ok(()) };
        if before.0 - collected.0 > MAX_FOLDERS {
            self.delete_before(before, "l0").await?;
        } else {
            for epoch in collected.0..before.0 {
                self.delete_before(before, &l0::folder(incarnation, ClusterEpoch(epoch))).await?;
            }
        }
        self.services.runtime.step("collect-deleted");
        self.services.control(&Command::Collected(before)).await?;
        Ok(())
    }

    /// Deletes the objects in `folder` from before an epoch of this incarnation. Returns the newest
    /// epoch among those that it left.
    async fn delete_before(
        &self,
        before: ClusterEpoch,
        folder: &str,
    ) -> Result<Option<ClusterEpoch>, Error> {
        let incarnation = self.services.controller.read().incarnation;
        let epoch_of = |key: &String| {
            l0::parse_key(key).filter(|(of, _)| *of == incarnation).map(|(_, epoch)| epoch)
        };
        let keys = self.services.bucket.list(folder).await?.into_iter();
        let (dead, left): (Vec<_>, Vec<_>) = keys.partition(|key| {
            l0::parse_key(key).is_some_and(|written| written < (incarnation, before))
        });
        self.services.runtime.step("collect-listed");
        self.services.bucket.delete(&dead).await?;
        counter!("alluvion_collected_objects_total", "tier" => "l0").increment(dead.len() as u64);
        Ok(left.iter().filter_map(epoch_of).max())
    }

    /// Finds uploads that landed after their epoch was collected, and those of a broker that died
    /// before it could end their epoch.
    async fn sweep(&mut self) -> Result<(), Error> {
        let (collected, current) = {
            let epochs = &self.services.controller.read().epochs;
            (epochs.collected, epochs.current)
        };
        if self.delete_before(collected, "l0").await? >= Some(current) {
            self.services.control(&Command::RaiseEpoch { from: current }).await?;
        }
        self.sweep_checkpoints().await?;
        self.last_sweep = Some(Instant::now());
        Ok(())
    }

    /// Of each series of an earlier incarnation, the fence and the checkpoint before it stay for good:
    /// if that cluster came back and found either number free, it would go on deleting.
    async fn sweep_checkpoints(&self) -> Result<(), Error> {
        let (bucket, incarnation) =
            (&self.services.bucket, self.services.controller.read().incarnation);
        for earlier in 1..incarnation.0 {
            let keys = bucket.list(&format!("meta/{earlier}")).await?;
            let series = |key: &String| checkpoint::parse_key(key).map(|(_, series, _)| series);
            for keys in keys.chunk_by(|a, b| series(a).is_some() && series(a) == series(b)) {
                bucket.delete(&keys[..keys.len().saturating_sub(2)]).await?;
            }
        }
        Ok(())
    }
}
