//! Another Alluvion cluster's bucket as a source. Each broker keeps that cluster's metastore in memory, as
//! its checkpoints have it, and reads its L1 files in place. Nothing is written there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_config::{Mirrored, Stage};
use alluvion_metadata::{controller::Recorded, metastore::Metastore};
use alluvion_partition::{Borrowed, Lender, Partition, Partitions};
use alluvion_protocol::{
    ClusterId, Incarnation, Offset, PartitionId, Shard, TopicId, pattern::Regex,
};
use alluvion_runtime::Runtime;
use alluvion_storage::{
    Bucket, ObjectReader,
    checkpoint::{Place, Series, parse_key},
    l0::TopicDescriptor,
    marker::Marker,
};
use anyhow::Context;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep};

use crate::{
    Importer,
    mirror::{led_by, stop},
    progress::{Part, Progress},
    topics::{SourceTopic, may_be_mirrored, source_of},
};

const LIST_EVERY: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const PARTITIONS_AT_ONCE: usize = 64;

/// One incarnation of the source.
#[derive(Clone, Default)]
struct View {
    cluster: ClusterId,
    incarnation: Incarnation,
    /// The last checkpoint of each series that it reflects.
    places: BTreeMap<Series, Place>,
    controller: BTreeMap<Bytes, Bytes>,
    topics: Vec<TopicDescriptor>,
    shards: Vec<Arc<Metastore>>,
}

pub(crate) struct OtherBucket {
    runtime: Runtime,
    bucket: Arc<Bucket>,
    objects: Arc<ObjectReader>,
    view: RwLock<Arc<View>>,
    /// When the last reading that succeeded began. It is held during each.
    read: tokio::sync::Mutex<Option<Instant>>,
}

impl OtherBucket {
    pub fn new(runtime: Runtime, bucket: Arc<Bucket>, own: &ObjectReader) -> Self {
        let (objects, (view, read)) = (own.beside(bucket.clone()), Default::default());
        Self { runtime, bucket, objects, view, read }
    }

    /// Afterwards it has every checkpoint that was there `age` before the call.
    pub async fn refresh(&self, age: Duration) -> anyhow::Result<()> {
        let (asked, mut read) = (Instant::now(), self.read.lock().await);
        if read.is_none_or(|at| at + age < asked) {
            let (began, view) = (Instant::now(), self.next_view().await?);
            (*self.view.write(), *read) = (Arc::new(view), Some(began));
        }
        Ok(())
    }

    async fn next_view(&self) -> anyhow::Result<View> {
        let (bucket, mut view) = (&self.bucket, View::clone(&self.view.read()));
        let listed =
            Vec::from_iter(bucket.list("meta").await?.iter().filter_map(|key| parse_key(key)));
        if view.shards.is_empty() || listed.iter().any(|(of, ..)| *of > view.incarnation) {
            let marker = Marker::read(bucket).await?.filter(|it| !it.is_missing());
            let marker = marker.context("no Alluvion cluster has its marker there")?;
            let incarnation = marker.restorable(bucket).await?;
            if incarnation != view.incarnation {
                let shards = (0..marker.shards)
                    .map(|it| Metastore::of_records(Shard(it), &BTreeMap::new()).map(Arc::new));
                view = View {
                    cluster: marker.cluster,
                    incarnation,
                    shards: shards.collect::<Result<_, _>>()?,
                    ..View::default()
                };
            }
        }
        let mut newest = BTreeMap::new();
        for (_, series, number) in listed.into_iter().filter(|(of, ..)| *of == view.incarnation) {
            newest.entry(series).and_modify(|it| *it = number.max(*it)).or_insert(number);
        }
        for (series, listed) in
            newest.into_iter().filter(|(series, _)| !matches!(series, Series::Offsets(_)))
        {
            let known = view.places.get(&series).copied().unwrap_or_default();
            let changes = series.changes_after(bucket, view.incarnation, known, listed).await?;
            view.places.insert(series, changes.reached);
            match series {
                _ if changes.records.is_empty() => {}
                Series::Metastore(shard) => {
                    let store = view
                        .shards
                        .get_mut(shard.0 as usize)
                        .context("a checkpoint is of no shard")?;
                    if changes.is_full {
                        *store = Arc::new(Metastore::of_records(shard, &BTreeMap::new())?);
                    }
                    let store = store.clone();
                    self.runtime.blocking(move || store.follow(changes.records)).await?;
                }
                _ => {
                    view.controller
                        .retain(|key, _| !changes.is_full && !changes.records.contains_key(key));
                    view.controller.extend(
                        changes.records.into_iter().filter_map(|(key, value)| Some((key, value?))),
                    );
                    view.topics = Recorded::read(&view.controller)
                        .context("the source runs a later release")?
                        .topics;
                }
            }
        }
        Ok(view)
    }

    /// Each with its bytes. Those that the source itself borrows are left out.
    pub fn topics(&self, pattern: &Regex) -> Vec<(SourceTopic, Option<u64>)> {
        let view = self.view.read().clone();
        let is_own = |it: &TopicDescriptor| {
            Mirrored::of(&it.configs).is_none_or(|it| it.stage != Stage::Borrowed)
        };
        let wanted = view
            .topics
            .iter()
            .filter(|it| pattern.is_match(&it.name) && may_be_mirrored(&it.name) && is_own(it));
        let topics = wanted.map(|topic| {
            let source = source_of(&view.cluster.to_base64(), topic.id.0);
            let bytes = (0..topic.partitions).map(|index| {
                let Borrowed { id, metastore, .. } = self.partition(&source, index)?;
                Some(metastore.look(|it| it.l1_state(id)).ok()?.bytes)
            });
            let (bytes, settings) =
                (bytes.sum(), topic.configs.iter().filter(|(key, _)| !Mirrored::is_key(key)));
            let settings =
                settings.map(|(key, value)| (key.clone(), value.clone(), true)).collect();
            (
                SourceTopic {
                    name: topic.name.clone(),
                    source,
                    partitions: topic.partitions,
                    settings,
                },
                bytes,
            )
        });
        topics.collect()
    }

    pub fn cluster(&self) -> String {
        self.view.read().cluster.to_base64()
    }

    /// Whether the source's controller has a checkpoint, and in it no topic of which this is the [`source_of`].
    pub fn has_deleted(&self, source: &str) -> bool {
        let (view, cluster) = (self.view.read().clone(), self.cluster());
        let id = source.strip_prefix(&cluster).and_then(|it| it.strip_prefix('/')?.parse().ok());
        !view.controller.is_empty()
            && id.is_some_and(|id| view.topics.iter().all(|it| it.id != TopicId(id)))
    }

    /// Keeps the ends of the partitions that this broker leads at the source's.
    pub async fn follow(
        &self,
        mirror: &str,
        partitions: &Partitions,
        importer: &Importer,
        progress: &Progress,
    ) {
        loop {
            let settings = importer.controller.settings();
            let mut result = self.refresh(LIST_EVERY.min(settings.checkpoint_interval)).await;
            let led = led_by(partitions, &importer.controller.image(), mirror);
            let reached = stream::iter(led)
                .map(|it| async move { (it.id, self.reach(&it, importer).await) }.boxed());
            let mut sources = BTreeMap::new();
            for (id, reached) in
                reached.buffer_unordered(PARTITIONS_AT_ONCE).collect::<Vec<_>>().await
            {
                result =
                    result.and(reached.map(|bounds| sources.extend(bounds.map(|it| (id, it)))));
            }
            *progress.sources.lock() = sources;
            let pause = if result.is_ok() { LOOK_EVERY } else { 4 * LOOK_EVERY };
            progress.set(mirror, Part::Records, result);
            sleep(pause).await;
        }
    }

    /// Returns the source's start and end, once the partition has them too.
    async fn reach(
        &self,
        partition: &Partition,
        importer: &Importer,
    ) -> anyhow::Result<Option<(Offset, Offset)>> {
        let (cluster, PartitionId { topic, index }, bounds) =
            (importer.controller.image(), partition.id, partition.bounds());
        let look = || {
            let Borrowed { id, metastore, .. } =
                self.partition(cluster.mirrored(topic)?.source, index)?;
            Some((id, metastore.look(|it| it.l1_state(id)).ok()?, metastore))
        };
        if look().is_some_and(|(_, l1, _)| l1.next_offset < bounds.end) {
            self.refresh(Duration::ZERO).await?;
        }
        let Some((id, l1, metastore)) = look() else { return Ok(None) };
        if l1.next_offset < bounds.end {
            return stop(
                &importer.controller,
                topic,
                Some(index),
                "the source no longer has records that it had",
            )
            .await
            .map(|()| None);
        }
        let start = l1.start_offset.min(l1.next_offset);
        partition.reader.reach_generation(l1.generation);
        if l1.next_offset > bounds.end
            || start > bounds.start
            || l1.bytes != partition.log().l1_bytes
        {
            let (mut log, _) = metastore.look(|it| it.end(id))?;
            if !partition.outranks(log.leader_epoch()).await {
                return Ok(None);
            }
            log.start_offset = start;
            importer.reach(partition.id, log).await?;
        }
        Ok(Some((start, l1.next_offset)))
    }
}

impl Lender for OtherBucket {
    fn partition(&self, source: &str, index: i32) -> Option<Borrowed> {
        let view = Some(self.view.read().clone()).filter(|it| !it.shards.is_empty())?;
        let id = PartitionId { topic: TopicId(source.rsplit('/').next()?.parse().ok()?), index };
        let metastore = view.shards[id.shard(view.shards.len() as u32).0 as usize].clone();
        Some(Borrowed { id, metastore, objects: self.objects.clone() })
    }

    fn catch_up(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { self.refresh(Duration::ZERO).await.is_ok() })
    }
}
