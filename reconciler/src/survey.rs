//! What the leader of a metastore partition looks after, read from its own replica.

use std::{io, ops::Range, sync::Arc};

use alluvion_config::TopicConfig;
use alluvion_metadata::{metastore::Metastore, partition::Aborted};
use alluvion_partition::Services;
use alluvion_protocol::{Offset, PartitionId, Shard};
use alluvion_storage::l1::Extent;
use tokio::time::Instant;

/// A lookup holds up the metastore's changes, so a long scan is made of several.
const FIRST_PAGE: usize = 4;
const MAX_PAGE: usize = 1024;

/// When retention or compaction is next due.
pub(crate) struct Schedule(Instant);

impl Schedule {
    pub fn new(services: &Services) -> Self {
        let settings = &services.settings;
        Self(Instant::now() + settings.initial_task_delay.min(settings.retention_check_interval))
    }

    pub fn is_due(&mut self, services: &Services) -> bool {
        let is_due = self.0 <= Instant::now();
        if is_due {
            self.0 = Instant::now() + services.settings.retention_check_interval;
        }
        is_due
    }
}

pub(crate) fn partitions(
    services: &Services,
    shard: Shard,
) -> Vec<(PartitionId, Arc<TopicConfig>)> {
    let (cluster, mut all) = (services.controller.read(), Vec::new());
    for topic in cluster.topics.values().filter(|topic| !topic.is_internal()) {
        let config = Arc::new(services.topic_config(&topic.descriptor));
        let ids = (0..topic.descriptor.partitions)
            .map(|index| PartitionId { topic: topic.descriptor.id, index });
        let ids = ids.filter(|id| id.shard(cluster.shards.len() as u32) == shard);
        all.extend(ids.map(|id| (id, config.clone())));
    }
    all
}

/// A partition's extents, oldest first, for as long as `wanted` says. Blocks.
pub(crate) fn extents_while(
    metastore: &Metastore,
    partition: PartitionId,
    mut wanted: impl FnMut(&Extent) -> bool,
) -> io::Result<Vec<Extent>> {
    let (mut all, mut size) = (Vec::<Extent>::new(), FIRST_PAGE);
    loop {
        let (from, before) = (all.last().map_or(Offset(0), |last| last.end_offset), all.len());
        let page = metastore.look(|it| it.extents(partition, from, size))?;
        all.extend(page.into_iter().take_while(&mut wanted));
        if all.len() - before < size {
            return Ok(all);
        }
        size = MAX_PAGE.min(4 * size);
    }
}

/// The aborted transactions that overlap `offsets`. Blocks.
pub fn aborted(
    metastore: &Metastore,
    partition: PartitionId,
    offsets: Range<Offset>,
) -> io::Result<Vec<Aborted>> {
    let (mut all, mut next) = (Vec::new(), Some(offsets.start));
    while let Some(from) = next {
        let page = metastore.look(|it| it.aborted(partition, from, offsets.end))?;
        all.extend(page.aborted);
        next = page.next;
    }
    Ok(all)
}
