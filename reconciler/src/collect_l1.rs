//! Collects L1: drops deleted topics from the metastore, and deletes the files that it calls dead.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use alluvion_metadata::{
    controller,
    metastore::{Command, FileState, Metastore, Standing},
};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::{GroupId, Incarnation, TopicId};
use alluvion_replication::CallError;
use alluvion_storage::{
    StoreError,
    l1::{self, L1Id},
};
use metrics::counter;
use tokio::time::Instant;

use crate::{Error, Task, checkpoints::Heads};

pub(crate) struct L1Collector {
    replicas: Arc<Replicas>,
    services: Arc<Services>,
    last_sweeps: BTreeMap<GroupId, Instant>,
    unsettled: BTreeMap<GroupId, Unsettled>,
    /// The deleted topics that the metastore has dropped, each with how far that had come by then.
    dropped: BTreeMap<TopicId, Heads>,
}

/// A shard's registered and dead files, and since when this leader has seen each in its state. The
/// waits go by that, since a wall clock may jump and another broker's may differ.
#[derive(Default)]
struct Unsettled {
    applied: u64,
    files: BTreeMap<L1Id, (FileState, Instant)>,
}

impl Unsettled {
    fn update(self, metastore: &Metastore, now: Instant) -> io::Result<Self> {
        let (applied, mut files, mut from) = (metastore.head().applied, BTreeMap::new(), 0);
        while let page @ [.., (last, _)] = &metastore.look(|it| it.unsettled_files(from))?[..] {
            from = last.number + 1;
            for (file, state) in page {
                let known = self.files.get(file).filter(|known| known.0 == *state);
                files.insert(*file, known.copied().unwrap_or((*state, now)));
            }
        }
        Ok(Self { applied, files })
    }
}

impl Task for L1Collector {
    const NAME: &'static str = "collect-l1";

    async fn step(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        if self.services.controller_group.leading().is_some() {
            result = self.drop_topics().await;
        }
        let led = self.replicas.led_shards();
        self.unsettled.retain(|group, _| led.iter().any(|(led, _)| led == group));
        for (group, metastore) in led {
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
const REGISTRATION_LIFE: Duration = Duration::from_secs(3600);
const FILES_PER_STEP: usize = 1000;

impl L1Collector {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        let (last_sweeps, unsettled, dropped) = Default::default();
        Self { services: replicas.services.clone(), replicas, last_sweeps, unsettled, dropped }
    }

    /// Only once a checkpoint has the deletion: a restore must not find the topic without its files.
    /// The controller forgets it only once checkpoints have the drop, so that one of them always says so.
    async fn drop_topics(&mut self) -> Result<(), Error> {
        let services = &self.services;
        let (topics, shards): (Vec<_>, _) = {
            let cluster = services.controller.read();
            let checkpointed =
                cluster.deleted.iter().filter(|(_, index)| **index <= cluster.checkpoints.index);
            (checkpointed.map(|(topic, _)| *topic).collect(), cluster.shards.clone())
        };
        self.dropped.retain(|topic, _| topics.binary_search(topic).is_ok());
        let new = Vec::from_iter(
            topics.iter().copied().filter(|topic| !self.dropped.contains_key(topic)),
        );
        for &topic in &new {
            for shard in &shards {
                let command = Command::DropTopic { topic };
                while !services.change_metastore::<bool>(*shard, &command).await? {}
            }
            services.runtime.step("collect-topic-dropped");
        }
        if !topics.is_empty() {
            let heads = Heads::read(services).await?;
            self.dropped.extend(new.into_iter().map(|topic| (topic, heads.clone())));
            for topic in topics.into_iter().filter(|topic| heads.cover(&self.dropped[topic])) {
                services.control(&controller::Command::ForgetTopic(topic)).await?;
            }
        }
        Ok(())
    }

    async fn collect(&mut self, group: GroupId, metastore: &Arc<Metastore>) -> Result<(), Error> {
        let (services, head) = (&self.services, metastore.head());
        let unsettled = self.unsettled.entry(group).or_default();
        if unsettled.applied != head.applied {
            let (old, metastore, now) =
                (std::mem::take(unsettled), metastore.clone(), Instant::now());
            *unsettled = services.runtime.blocking(move || old.update(&metastore, now)).await?;
        }
        let due = |is_due: &dyn Fn(FileState, Duration) -> bool| {
            let due = unsettled
                .files
                .iter()
                .filter(|(_, (state, since))| is_due(*state, since.elapsed()));
            due.map(|(file, _)| *file).take(FILES_PER_STEP).collect::<Vec<_>>()
        };
        let dead = due(&|state, age| {
            matches!(state, FileState::Dead { index } if index <= head.checkpoints.index)
                && age >= services.settings.gc_grace
        });
        let expired = due(&|state, age| {
            matches!(state, FileState::Registered { writer }
                if age >= REGISTRATION_LIFE || !services.controller.read().members.contains_key(&writer.node))
        });
        if !expired.is_empty() {
            services.change_metastore::<()>(group, &Command::Abandon { files: expired }).await?;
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
            let mut keys = Vec::new();
            for folder in l1::folders(incarnation, metastore.shard) {
                keys.extend(self.services.bucket.list(&folder).await?);
            }
            // A replica that is behind would not know the files that a restore has brought back.
            let confirmed =
                self.services.node.group(group).ok_or(CallError::NoLeader)?.confirm().await;
            confirmed?;
            for file in keys.iter().filter_map(|key| L1Id::parse(key)) {
                let standing = metastore.look(|it| it.standing(file, incarnation < current))?;
                if standing == Standing::Forgotten
                    && self.is_superseded(group, metastore, file).await?
                {
                    late.push(file);
                }
            }
        }
        self.delete(&late).await?;
        self.last_sweeps.insert(group, Instant::now());
        Ok(())
    }

    /// That the metastore does not know a file is no reason to delete it. It must have all the file's offsets
    /// elsewhere, or have dropped their topics. A file of which that can never be said is kept for good.
    async fn is_superseded(
        &self,
        group: GroupId,
        metastore: &Metastore,
        file: L1Id,
    ) -> Result<bool, Error> {
        let services = &self.services;
        if file.is_fragment() {
            return Ok(true);
        }
        let mut is_pending = false;
        match l1::read_directory(&services.bucket, &file.to_string()).await {
            Err(StoreError::Missing { .. }) => return Ok(false),
            Err(StoreError::Damaged { .. }) => {}
            extents => {
                let extents = extents?;
                let Some(left) = metastore.look(|it| it.first_unaccounted(&extents))? else {
                    return Ok(true);
                };
                // A round or a drop that is still to come will see to it.
                let (cluster, topic) = (services.controller.read(), &left.partition.topic);
                is_pending = cluster.deleted.contains_key(topic)
                    || (cluster.topics.contains_key(topic)
                        && file.incarnation == cluster.incarnation);
            }
        }
        if !is_pending && services.is_at_version_2() {
            tracing::warn!(%file, "nothing accounts for this file, so it is kept");
            services.change_metastore::<()>(group, &Command::Keep(file)).await?;
        }
        Ok(false)
    }

    async fn delete(&self, files: &[L1Id]) -> Result<(), Error> {
        self.services.bucket.delete(&files.iter().map(L1Id::to_string).collect::<Vec<_>>()).await?;
        let fragments = files.iter().filter(|file| file.is_fragment()).count();
        for (tier, count) in [("l1", files.len() - fragments), ("search", fragments)] {
            counter!("alluvion_collected_objects_total", "tier" => tier).increment(count as u64);
        }
        Ok(())
    }
}
