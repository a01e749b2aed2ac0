//! Writes checkpoints of the controller, the metastore and the offsets topic, where this broker
//! leads.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_coordinator::Store;
use alluvion_metadata::{
    checkpoints::{Chain, Written},
    controller,
    metastore::{self, Metastore},
};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::{GroupId, envelope};
use alluvion_replication::Call;
use alluvion_storage::checkpoint::{Checkpoint, Series};
use bytes::Bytes;
use tokio::time::Instant;

use crate::{Error, Task};

pub(crate) struct Checkpointer {
    replicas: Arc<Replicas>,
    services: Arc<Services>,
    last_written: BTreeMap<GroupId, Instant>,
    /// For each group, the full checkpoint before which all have been deleted.
    pruned: BTreeMap<GroupId, u64>,
    /// The number, index and contents of the controller's last checkpoint, if this broker made it.
    controller_base: Option<(u64, u64, BTreeMap<Bytes, Bytes>)>,
}

impl Task for Checkpointer {
    const NAME: &'static str = "checkpoint";

    async fn step(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        if self.services.controller_group.leading().is_some() {
            result = self.checkpoint_controller().await;
        }
        for (group, metastore) in self.replicas.led_shards() {
            result = result.and(self.checkpoint_shard(group, metastore).await);
        }
        for (group, (index, store)) in self.replicas.led_offsets() {
            result =
                result.and(self.checkpoint_offsets(group, Series::Offsets(index), store).await);
        }
        result
    }
}

impl Checkpointer {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        let (services, (last_written, pruned, controller_base)) =
            (replicas.services.clone(), Default::default());
        Self { replicas, services, last_written, pruned, controller_base }
    }

    fn is_due(&self, group: GroupId, changed: u64, chain: Chain) -> bool {
        let interval = self.services.settings.checkpoint_interval;
        changed > chain.index
            && self.last_written.get(&group).is_none_or(|at| at.elapsed() >= interval)
    }

    async fn checkpoint_controller(&mut self) -> Result<(), Error> {
        let (chain, capture) = {
            let cluster = self.services.controller.read();
            let due = self.is_due(controller::GROUP, cluster.changed, cluster.checkpoints);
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
            let written = self
                .write(controller::GROUP, Series::Controller, (chain, index, full), changes)
                .await?;
            self.services.control(&controller::Command::Checkpointed(written)).await?;
            self.controller_base = Some((chain.number + 1, index, records));
        }
        self.prune(controller::GROUP, Series::Controller, chain).await
    }

    async fn checkpoint_shard(
        &mut self,
        group: GroupId,
        metastore: Arc<Metastore>,
    ) -> Result<(), Error> {
        let (head, series) = (metastore.head(), Series::Metastore(metastore.shard));
        if self.is_due(group, head.changed, head.checkpoints) {
            let (head, records) =
                self.services.runtime.blocking(move || metastore.capture()).await?;
            let chain = head.checkpoints;
            let written = self
                .write(group, series, (chain, head.applied, chain.wants_full()), records)
                .await?;
            self.services
                .change_metastore::<()>(group, &metastore::Command::Checkpointed(written))
                .await?;
        }
        self.prune(group, series, head.checkpoints).await
    }

    async fn checkpoint_offsets(
        &mut self,
        group: GroupId,
        series: Series,
        store: Arc<Store>,
    ) -> Result<(), Error> {
        let head = store.head();
        if self.is_due(group, head.version, head.checkpoints) {
            let (head, records) = self.services.runtime.blocking(move || store.capture()).await;
            let chain = head.checkpoints;
            let written = self
                .write(group, series, (chain, head.version, chain.wants_full()), records)
                .await?;
            let command = envelope::encode(&alluvion_coordinator::Command::Checkpointed(written));
            self.services.node.call(group, Call::Propose(command)).await?;
        }
        self.prune(group, series, head.checkpoints).await
    }

    /// If the number is taken by this cluster, by an earlier leader or by an attempt whose reply was
    /// lost, that checkpoint is as good as ours, and is the one to record.
    async fn write(
        &mut self,
        group: GroupId,
        series: Series,
        (chain, index, full): (Chain, u64, bool),
        records: Vec<(Bytes, Option<Bytes>)>,
    ) -> Result<Written, Error> {
        let services = &self.services;
        let (cluster, incarnation) = {
            let cluster = services.controller.read();
            (cluster.id, cluster.incarnation)
        };
        let number = chain.number + 1;
        let checkpoint = Checkpoint { cluster, incarnation, series, number, index, full, records };
        let stored = checkpoint.create(&services.bucket).await?;
        if (stored.cluster, stored.incarnation) != (cluster, incarnation) {
            let (key, owner) = (series.key(number), stored.cluster);
            services.runtime.fail(format!(
                "{key} was written by incarnation {} of cluster {owner}, which now owns the store",
                stored.incarnation
            ));
            std::future::pending::<()>().await;
        }
        services.runtime.step("checkpoint-written");
        self.last_written.insert(group, Instant::now());
        Ok((&stored).into())
    }

    async fn prune(&mut self, group: GroupId, series: Series, chain: Chain) -> Result<(), Error> {
        if chain.full_number > 1 && self.pruned.get(&group) != Some(&chain.full_number) {
            series.prune(&self.services.bucket, chain.full_number).await?;
            self.pruned.insert(group, chain.full_number);
        }
        Ok(())
    }
}
