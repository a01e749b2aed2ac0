//! Collects L1: drops deleted topics from the metastore, and deletes the files that it calls dead.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_metadata::{
    controller,
    metastore::{Command, FileState, Metastore, Standing},
};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::{GroupId, Incarnation};
use alluvion_replication::CallError;
use alluvion_storage::l1::{self, L1Id};
use metrics::counter;
use tokio::time::Instant;

use crate::{Error, Task};

pub(crate) struct L1Collector {
    replicas: Arc<Replicas>,
    services: Arc<Services>,
    last_sweeps: BTreeMap<GroupId, Instant>,
}

impl Task for L1Collector {
    const NAME: &'static str = "collect-l1";

    async fn step(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        if self.services.controller_group.leading().is_some() {
            result = self.drop_topics().await;
        }
        for (group, metastore) in self.replicas.led_shards() {
            result = result.and(self.collect(group, &metastore).await);
            let interval = self.services.settings.gc_sweep_interval;
            if self.last_sweeps.get(&group).is_none_or(|at| at.elapsed() >= interval) {
                result = result.and(self.sweep(group, &metastore).await);
            }
        }
        result
    }
}

/// A registration that is this old has lost its writer. Should that be wrong, the commit is refused
/// and the next round writes the file again.
const REGISTRATION_LIFE_MS: i64 = 3_600_000;

impl L1Collector {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        Self { services: replicas.services.clone(), replicas, last_sweeps: BTreeMap::new() }
    }

    /// Only once a checkpoint has the deletion: a restore must not find the topic without its files.
    async fn drop_topics(&self) -> Result<(), Error> {
        let services = &self.services;
        let (topics, shards): (Vec<_>, _) = {
            let cluster = services.controller.read();
            let checkpointed =
                cluster.deleted.iter().filter(|(_, index)| **index <= cluster.checkpoints.index);
            (checkpointed.map(|(topic, _)| *topic).collect(), cluster.shards.clone())
        };
        for topic in topics {
            for shard in &shards {
                let command = Command::DropTopic { topic, now_ms: services.runtime.now_ms() };
                while !services.change_metastore::<bool>(*shard, &command).await? {}
            }
            services.runtime.step("collect-topic-dropped");
            services.control(&controller::Command::ForgetTopic(topic)).await?;
        }
        Ok(())
    }

    async fn collect(&self, group: GroupId, metastore: &Metastore) -> Result<(), Error> {
        let (services, checkpointed) = (&self.services, metastore.head().checkpoints.index);
        let (now_ms, grace_ms) =
            (services.runtime.now_ms(), services.settings.gc_grace.as_millis() as i64);
        let (mut dead, mut expired) = (Vec::new(), Vec::new());
        for (file, state) in metastore.look(|it| it.unsettled_files(0))? {
            match state {
                FileState::Dead { index, at_ms }
                    if index <= checkpointed && now_ms - at_ms >= grace_ms =>
                {
                    dead.push(file)
                }
                FileState::Registered { at_ms, .. } if now_ms - at_ms >= REGISTRATION_LIFE_MS => {
                    expired.push(file)
                }
                _ => {}
            }
        }
        if !expired.is_empty() {
            services
                .change_metastore::<()>(group, &Command::Abandon { files: expired, now_ms })
                .await?;
        }
        if !dead.is_empty() {
            self.delete(&dead).await?;
            services.runtime.step("collect-l1-deleted");
            services.change_metastore::<()>(group, &Command::Purge(dead)).await?;
        }
        Ok(())
    }

    /// Finds uploads that landed after their file had been given up and forgotten.
    async fn sweep(&mut self, group: GroupId, metastore: &Metastore) -> Result<(), Error> {
        let (current, mut late) = (self.services.controller.read().incarnation, Vec::new());
        for incarnation in (1..=current.0).map(Incarnation) {
            let keys = self.services.bucket.list(&l1::folder(incarnation, metastore.shard)).await?;
            // A replica that is behind would not know the files that a restore has brought back.
            let confirmed =
                self.services.node.group(group).ok_or(CallError::NoLeader)?.confirm().await;
            confirmed?;
            for file in keys.iter().filter_map(|key| L1Id::parse(key)) {
                let standing = metastore.look(|it| it.standing(file, incarnation < current))?;
                late.extend((standing == Standing::Forgotten).then_some(file));
            }
        }
        self.delete(&late).await?;
        self.last_sweeps.insert(group, Instant::now());
        Ok(())
    }

    async fn delete(&self, files: &[L1Id]) -> Result<(), Error> {
        self.services.bucket.delete(&files.iter().map(L1Id::to_string).collect::<Vec<_>>()).await?;
        counter!("alluvion_collected_objects_total", "tier" => "l1").increment(files.len() as u64);
        Ok(())
    }
}
