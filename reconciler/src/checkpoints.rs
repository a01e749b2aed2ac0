//! Writes checkpoints of the controller, the metastore and the offsets topic, where this broker
//! leads.

use std::{collections::BTreeMap, io, sync::Arc};

use alluvion_metadata::{
    checkpoints::{Chain, Written},
    controller, metastore,
};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::envelope;
use alluvion_replication::{Call, CallError};
use alluvion_storage::checkpoint::{Checkpoint, Series};
use bytes::Bytes;
use tokio::time::Instant;

use crate::{Error, Task};

type Records = Vec<(Bytes, Option<Bytes>)>;

pub(crate) struct Checkpointer {
    replicas: Arc<Replicas>,
    services: Arc<Services>,
    last_written: BTreeMap<Series, Instant>,
    /// For each series, the full checkpoint before which all have been deleted.
    pruned: BTreeMap<Series, u64>,
    /// The number, index and contents of the controller's last checkpoint, if this broker made it.
    controller_base: Option<(u64, u64, BTreeMap<Bytes, Bytes>)>,
}

impl Task for Checkpointer {
    const NAME: &'static str = "checkpoint";
    const RESTORES: bool = true;

    async fn step(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        if self.services.controller_group.leading().is_some()
            && !self.services.controller.read().is_restoring
        {
            result = self.checkpoint_controller().await;
        }
        for (_, metastore) in self.replicas.led_shards() {
            let (head, series) = (metastore.head(), Series::Metastore(metastore.shard));
            let capture = move || {
                metastore.capture().map(|(head, records)| (head.checkpoints, head.applied, records))
            };
            result = result
                .and(self.checkpoint(series, (head.changed, head.checkpoints), capture).await);
        }
        for (_, (index, store)) in self.replicas.led_offsets() {
            let (head, series) = (store.head(), Series::Offsets(index));
            let capture = move || {
                let (head, records) = store.capture();
                Ok((head.checkpoints, head.version, records))
            };
            result = result
                .and(self.checkpoint(series, (head.version, head.checkpoints), capture).await);
        }
        result
    }
}

/// Tells a state machine of its next checkpoint, or with `None` that its series is broken.
pub(crate) async fn record(
    services: &Services,
    series: Series,
    written: Option<Written>,
) -> Result<(), Error> {
    match series {
        Series::Controller => {
            _ = services.control(&controller::Command::Checkpointed(written)).await?
        }
        Series::Metastore(shard) => {
            let group = services.controller.read().shards.get(shard.0 as usize).copied();
            let command = metastore::Command::Checkpointed(written);
            services.change_metastore::<()>(group.ok_or(CallError::NoLeader)?, &command).await?;
        }
        Series::Offsets(index) => {
            let group = services.controller.read().offsets.get(index as usize).copied();
            let command = envelope::encode(&alluvion_coordinator::Command::Checkpointed(written));
            services.node.call(group.ok_or(CallError::NoLeader)?, Call::Propose(command)).await?;
        }
    }
    Ok(())
}

impl Checkpointer {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        let (services, (last_written, pruned, controller_base)) =
            (replicas.services.clone(), Default::default());
        Self { replicas, services, last_written, pruned, controller_base }
    }

    fn is_due(&self, series: Series, changed: u64, chain: Chain) -> bool {
        let interval = self.services.settings.checkpoint_interval;
        let has_waited = self.last_written.get(&series).is_none_or(|at| at.elapsed() >= interval);
        !chain.covers(changed) && (has_waited || self.services.controller.read().is_restoring)
    }

    async fn checkpoint_controller(&mut self) -> Result<(), Error> {
        let (chain, capture) = {
            let cluster = self.services.controller.read();
            let due = self.is_due(Series::Controller, cluster.changed, cluster.checkpoints);
            (cluster.checkpoints, due.then(|| (cluster.applied, cluster.records())))
        };
        if let Some((index, records)) = capture {
            let base = self.controller_base.take();
            let base = base.filter(|base| {
                (base.0, base.1) == (chain.number, chain.index) && !chain.wants_full()
            });
            let (full, base) = (base.is_none(), base.unwrap_or_default().2);
            let changed = records.iter().filter(|(key, value)| base.get(*key) != Some(value));
            let changed = changed.map(|(key, value)| (key.clone(), Some(value.clone())));
            let deleted = base
                .keys()
                .filter(|key| !records.contains_key(*key))
                .map(|key| (key.clone(), None));
            let changes = changed.chain(deleted).collect();
            self.write(Series::Controller, (chain, index, full), changes).await?;
            self.controller_base = Some((chain.number + 1, index, records));
        }
        self.prune(Series::Controller, chain).await
    }

    /// `capture` gives the chain, the entry that its records reflect, and those that the chain wants.
    async fn checkpoint(
        &mut self,
        series: Series,
        (changed, chain): (u64, Chain),
        capture: impl FnOnce() -> io::Result<(Chain, u64, Records)> + Send + 'static,
    ) -> Result<(), Error> {
        if self.is_due(series, changed, chain) {
            let (chain, index, records) = self.services.runtime.blocking(capture).await?;
            self.write(series, (chain, index, chain.wants_full()), records).await?;
        }
        self.prune(series, chain).await
    }

    /// If the number is taken by this cluster, by an earlier leader or by an attempt whose reply was
    /// lost, that checkpoint is as good as ours, and is the one to record.
    async fn write(
        &mut self,
        series: Series,
        (chain, index, full): (Chain, u64, bool),
        records: Records,
    ) -> Result<(), Error> {
        let services = &self.services;
        let (cluster, incarnation) = {
            let cluster = services.controller.read();
            (cluster.id, cluster.incarnation)
        };
        let number = chain.number + 1;
        let checkpoint = Checkpoint { cluster, incarnation, series, number, index, full, records };
        let stored = checkpoint.create(&services.bucket, incarnation).await?;
        if (stored.cluster, stored.incarnation) != (cluster, incarnation) {
            let (key, owner) = (series.key(incarnation, number), stored.cluster);
            services.runtime.fail(format!(
                "{key} was written by incarnation {} of cluster {owner}, which now owns the store",
                stored.incarnation
            ));
            std::future::pending::<()>().await;
        }
        services.runtime.step("checkpoint-written");
        self.last_written.insert(series, Instant::now());
        record(services, series, Some((&stored).into())).await
    }

    async fn prune(&mut self, series: Series, chain: Chain) -> Result<(), Error> {
        if chain.full_number > 1 && self.pruned.get(&series) != Some(&chain.full_number) {
            let incarnation = self.services.controller.read().incarnation;
            series.prune(&self.services.bucket, incarnation, chain.full_number).await?;
            self.pruned.insert(series, chain.full_number);
        }
        Ok(())
    }
}
