//! Retention by time and size, where this broker leads the metastore. It goes by whole extents.

use std::{io, sync::Arc};

use alluvion_cluster::{Clock, Controller, Hosted, MetastoreClient};
use alluvion_config::{Settings, TopicConfig};
use alluvion_metadata::metastore::Metastore;
use alluvion_protocol::{Offset, PartitionId};
use alluvion_runtime::Runtime;
use futures::{StreamExt, stream};

use crate::{Error, Task, scheduler::Schedule};

const PARTITIONS_AT_ONCE: usize = 64;

pub struct Retention {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub shards: Arc<Hosted<Metastore>>,
    pub state: Schedule,
}

impl Task for Retention {
    const NAME: &'static str = "retention";

    async fn step(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        if !self.state.is_due(&self.settings) {
            return Ok(());
        }
        for (_, metastore) in self.shards.led() {
            // A retention that has just been raised must not be missed.
            self.controller.refresh().await?;
            let (cluster, now_ms) = (self.controller.image(), self.clock.now_ms());
            let plan = move || {
                let starts = cluster.partitions_in(metastore.shard).map(|(id, config)| {
                    Ok(new_start(&metastore, id, config, now_ms, cluster.held_from(id))?
                        .map(|at| (id, at)))
                });
                starts.filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()
            };
            let deletions = stream::iter(self.runtime.blocking(plan).await?)
                .map(|(partition, start)| self.metastore.delete_before(partition, start));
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
    held_from: Offset,
) -> io::Result<Option<Offset>> {
    let l1 = metastore.look(|it| it.l1_state(partition))?;
    let mut left = l1.bytes;
    let expired = metastore.extents_while(partition, |extent| {
        left = left.saturating_sub(extent.size);
        let is_spent =
            config.retention_ms.is_some_and(|ms| now_ms.saturating_sub(extent.latest_ms()) > ms)
                || config.retention_bytes.is_some_and(|bytes| left >= bytes);
        extent.end_offset <= l1.start_offset || (is_spent && extent.end_offset <= held_from)
    })?;
    // Records that went during the scan would have been counted as still there.
    let after = metastore.look(|it| it.l1_state(partition))?;
    if after.generation != l1.generation
        || after.trimmed_offset != l1.trimmed_offset
        || after.bytes < l1.bytes
    {
        return Ok(None);
    }
    let start = expired.last().map_or(l1.start_offset, |last| last.end_offset.max(l1.start_offset));
    Ok((!expired.is_empty() || start > l1.trimmed_offset).then_some(start))
}
