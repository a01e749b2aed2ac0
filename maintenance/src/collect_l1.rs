//! Collects L1: drops deleted topics from the metastore, and deletes the files that it calls dead.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use alluvion_cluster::{Controller, Hosted, MetastoreClient};
use alluvion_config::Settings;
use alluvion_metadata::{
    controller,
    metastore::{Command, FileState, Metastore, Standing},
};
use alluvion_protocol::{Incarnation, RaftGroupId, TopicId};
use alluvion_runtime::Runtime;
use alluvion_storage::{
    Bucket, StoreError,
    l1::{self, L1Id},
};
use futures::{StreamExt, TryStreamExt, stream};
use metrics::counter;
use tokio::time::Instant;

use crate::{Chains, Error, Task, checkpoints::chains::Heads};

pub struct L1Collector {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
    pub metastore: MetastoreClient,
    pub shards: Arc<Hosted<Metastore>>,
    pub bucket: Arc<Bucket>,
    pub chains: Chains,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    last_sweeps: BTreeMap<RaftGroupId, Instant>,
    unsettled: BTreeMap<RaftGroupId, Unsettled>,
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
        if self.controller.is_led_here() {
            result = self.drop_topics().await;
        }
        let led = self.shards.led();
        self.state.unsettled.retain(|group, _| led.iter().any(|(led, _)| led == group));
        for (group, metastore) in led {
            result = result.and(self.collect(group, &metastore).await);
            let interval = self.settings.gc_sweep_interval;
            if self.state.last_sweeps.get(&group).is_none_or(|at| at.elapsed() >= interval) {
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
/// Their entries share fsyncs.
const TOPICS_AT_ONCE: usize = 64;

impl L1Collector {
    /// A topic is dropped only once a checkpoint has its deletion: a restore must not find it without files.
    /// The controller forgets it only once checkpoints have the drop, so that one of them always says so.
    async fn drop_topics(&mut self) -> Result<(), Error> {
        let cluster = self.controller.image();
        let checkpointed =
            cluster.deleted.iter().filter(|(_, at)| **at <= cluster.checkpoints.index);
        let mut topics = Vec::from_iter(checkpointed.map(|(topic, _)| *topic));
        self.state.dropped.retain(|topic, _| topics.binary_search(topic).is_ok());
        let new = Vec::from_iter(
            topics.iter().copied().filter(|topic| !self.state.dropped.contains_key(topic)),
        );
        let (metastore, runtime, controller) = (&self.metastore, &self.runtime, &self.controller);
        let drops = stream::iter(new.clone()).map(|topic| async move {
            for shard in metastore.shards() {
                while !shard.propose_for(|returns| Command::DropTopic { topic, returns }).await? {}
            }
            runtime.step("collect-topic-dropped");
            Ok::<_, Error>(())
        });
        drops.buffer_unordered(TOPICS_AT_ONCE).try_collect::<()>().await?;
        if !topics.is_empty() {
            let heads = self.chains.heads().await?;
            self.state.dropped.extend(new.into_iter().map(|topic| (topic, heads.clone())));
            topics.retain(|topic| heads.cover(&self.state.dropped[topic]));
            let forget = |topic| async move {
                controller.change(&controller::Command::ForgetTopic(topic)).await
            };
            stream::iter(topics)
                .map(forget)
                .buffer_unordered(TOPICS_AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
        Ok(())
    }

    async fn collect(
        &mut self,
        group: RaftGroupId,
        metastore: &Arc<Metastore>,
    ) -> Result<(), Error> {
        let (shard, head) = (self.metastore.shard(metastore.shard), metastore.head());
        let unsettled = self.state.unsettled.entry(group).or_default();
        if unsettled.applied != head.applied {
            let (old, metastore, now) =
                (std::mem::take(unsettled), metastore.clone(), Instant::now());
            *unsettled = self.runtime.blocking(move || old.update(&metastore, now)).await?;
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
                && age >= self.settings.gc_grace
        });
        let expired = due(&|state, age| {
            matches!(state, FileState::Registered { writer }
                if age >= REGISTRATION_LIFE || !self.controller.image().members.contains_key(&writer.node))
        });
        if !expired.is_empty() {
            shard.propose(&Command::Abandon { files: expired }).await?;
        }
        if !dead.is_empty() {
            self.delete(&dead).await?;
            self.runtime.step("collect-l1-deleted");
            shard.propose(&Command::Purge(dead)).await?;
        }
        Ok(())
    }

    /// Finds uploads that landed after their file had been given up and forgotten.
    async fn sweep(&mut self, group: RaftGroupId, metastore: &Metastore) -> Result<(), Error> {
        let (current, mut late) = (self.controller.image().incarnation, Vec::new());
        for incarnation in (1..=current.0).map(Incarnation) {
            let mut keys = Vec::new();
            for folder in l1::folders(incarnation, metastore.shard) {
                keys.extend(self.bucket.list(&folder).await?);
            }
            // A replica that is behind would not know the files that a restore has brought back.
            self.metastore.shard(metastore.shard).local()?.confirm().await?;
            for file in keys.iter().filter_map(|key| L1Id::parse(key)) {
                let standing = metastore.look(|it| it.standing(file, incarnation < current))?;
                if standing == Standing::Forgotten && self.is_superseded(metastore, file).await? {
                    late.push(file);
                }
            }
        }
        self.delete(&late).await?;
        self.state.last_sweeps.insert(group, Instant::now());
        Ok(())
    }

    /// That the metastore does not know a file is no reason to delete it. It must have all the file's offsets
    /// elsewhere, or have dropped their topics. A file of which that can never be said is kept for good.
    async fn is_superseded(&self, metastore: &Metastore, file: L1Id) -> Result<bool, Error> {
        if file.is_fragment() {
            return Ok(true);
        }
        let mut is_pending = false;
        match l1::read_directory(&self.bucket, &file.to_string()).await {
            Err(StoreError::Missing { .. }) => return Ok(false),
            Err(StoreError::Damaged { .. }) => {}
            extents => {
                let extents = extents?;
                let Some(left) = metastore.look(|it| it.first_unaccounted(&extents))? else {
                    return Ok(true);
                };
                // A round or a drop that is still to come will see to it.
                let (cluster, topic) = (self.controller.image(), &left.partition.topic);
                is_pending = cluster.deleted.contains_key(topic)
                    || (cluster.topics.contains_key(topic)
                        && file.incarnation == cluster.incarnation);
            }
        }
        if !is_pending && self.controller.is_at_version_2() {
            tracing::warn!(%file, "nothing accounts for this file, so it is kept");
            self.metastore.shard(file.shard).propose(&Command::Keep(file)).await?;
        }
        Ok(false)
    }

    async fn delete(&self, files: &[L1Id]) -> Result<(), Error> {
        self.bucket.delete(&files.iter().map(L1Id::to_string).collect::<Vec<_>>()).await?;
        let fragments = files.iter().filter(|file| file.is_fragment()).count();
        for (tier, count) in [("l1", files.len() - fragments), ("search", fragments)] {
            counter!("alluvion_collected_objects_total", "tier" => tier).increment(count as u64);
        }
        Ok(())
    }
}
