//! Retention by time and size, where this broker leads the metastore. It goes by whole extents.

use std::{io, sync::Arc};

use alluvion_config::TopicConfig;
use alluvion_metadata::metastore::Metastore;
use alluvion_partition::Replicas;
use alluvion_protocol::{Offset, PartitionId};
use futures::{StreamExt, stream};

use crate::{
    Error, Task,
    survey::{self, Schedule},
};

const PARTITIONS_AT_ONCE: usize = 64;

pub(crate) struct Retention {
    replicas: Arc<Replicas>,
    schedule: Schedule,
}

impl Retention {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        Self { schedule: Schedule::new(&replicas.services), replicas }
    }
}

impl Task for Retention {
    const NAME: &'static str = "retention";

    async fn step(&mut self) -> Result<(), Error> {
        let (services, mut result) = (&self.replicas.services, Ok(()));
        if !self.schedule.is_due(services) {
            return Ok(());
        }
        for (_, metastore) in self.replicas.led_shards() {
            // A retention that has just been raised must not be missed.
            services.refresh().await?;
            let (partitions, now_ms) =
                (survey::partitions(services, metastore.shard), services.now_ms());
            let plan = move || {
                let starts = partitions.iter().map(|(id, config)| {
                    Ok(new_start(&metastore, *id, config, now_ms)?.map(|at| (*id, at)))
                });
                starts.filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()
            };
            let deletions = stream::iter(services.runtime.blocking(plan).await?)
                .map(|(partition, start)| services.delete_before(partition, start));
            let results: Vec<_> = deletions.buffer_unordered(PARTITIONS_AT_ONCE).collect().await;
            result = results.into_iter().fold(result, Result::and);
        }
        Ok(result?)
    }
}

/// Where the partition is to start, unless there is nothing to delete. It takes in a deletion that
/// was begun and not finished.
pub(crate) fn new_start(
    metastore: &Metastore,
    partition: PartitionId,
    config: &TopicConfig,
    now_ms: i64,
) -> io::Result<Option<Offset>> {
    let tip = metastore.look(|it| it.tip(partition))?;
    let mut left = tip.bytes;
    let expired = survey::extents_while(metastore, partition, |extent| {
        left = left.saturating_sub(extent.size);
        extent.end_offset <= tip.start_offset
            || config.retention_ms.is_some_and(|ms| now_ms.saturating_sub(extent.latest_ms()) > ms)
            || config.retention_bytes.is_some_and(|bytes| left >= bytes)
    })?;
    // Records that went during the scan would have been counted as still there.
    let after = metastore.look(|it| it.tip(partition))?;
    if after.generation != tip.generation
        || after.trimmed_offset != tip.trimmed_offset
        || after.bytes < tip.bytes
    {
        return Ok(None);
    }
    let start =
        expired.last().map_or(tip.start_offset, |last| last.end_offset.max(tip.start_offset));
    Ok((!expired.is_empty() || start > tip.trimmed_offset).then_some(start))
}
