//! Collects L1: drops deleted topics from the metastore, and deletes the files that it calls dead.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use alluvion_cluster::{Controller, Hosted, MetastoreClient};
use alluvion_config::Settings;
use alluvion_metadata::{
    controller,
    metastore::{Command, FileState, Metastore},
};
use alluvion_protocol::{RaftGroupId, TopicId};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, l1::L1Id};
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
            delete(&self.bucket, &dead).await?;
            self.runtime.step("collect-l1-deleted");
            shard.propose(&Command::Purge(dead)).await?;
        }
        Ok(())
    }
}

pub(crate) async fn delete(bucket: &Bucket, files: &[L1Id]) -> Result<(), Error> {
    bucket.delete(&files.iter().map(L1Id::to_string).collect::<Vec<_>>()).await?;
    let fragments = files.iter().filter(|file| file.is_fragment()).count();
    for (tier, count) in [("l1", files.len() - fragments), ("search", fragments)] {
        counter!("alluvion_collected_objects_total", "tier" => tier).increment(count as u64);
    }
    Ok(())
}
