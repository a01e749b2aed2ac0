//! Compaction removes a tombstone `delete.retention.ms` after the value that it hides. A mirror that has copied
//! that value, and is then held up for longer, would keep a deleted key for good. So it stops at the first gap.

use alluvion_cluster::MetastoreClient;
use alluvion_config::TopicConfig;
use alluvion_metadata::{metastore::Query, partition::Log};
use alluvion_protocol::{Offset, PartitionId, batch::Batch};
use bytes::Bytes;

use super::cursor::Fault;

/// A topic that keeps its tombstones for less could never be mirrored, so a delay this short is always taken.
const LEAST_DELAY_MS: i64 = 600_000;

/// A time at which the source still had each tombstone that the mirror needs and lacks, or had yet to get it.
#[derive(Default)]
pub(super) struct SafeSince(i64);

/// Whether offsets from `end` on have no record, between these batches or within one.
fn has_gap(batches: &[Bytes], mut end: Offset) -> bool {
    batches.iter().filter_map(|it| Batch::first(it)).any(|batch| {
        let before = std::mem::replace(&mut end, batch.end_offset());
        end.0 - before.0 > i64::from(batch.record_count)
    })
}

impl SafeSince {
    /// The mirror has all that the source had at this time, or has nothing.
    pub fn reach(&mut self, time_ms: i64) {
        self.0 = self.0.max(time_ms);
    }

    /// Refuses batches that are to follow `log` if a tombstone may be missing from them.
    pub async fn check(
        &mut self,
        metastore: &MetastoreClient,
        (partition, config): (PartitionId, &TopicConfig),
        log: &Log,
        batches: &[Bytes],
        now_ms: i64,
    ) -> Result<(), Fault> {
        let limit_ms = now_ms.saturating_sub(config.delete_retention_ms.max(LEAST_DELAY_MS));
        if !config.compacts || self.0 >= limit_ms || !has_gap(batches, log.end_offset) {
            return Ok(());
        }
        let extent_at = async |offset| {
            let found =
                metastore.of(partition).query(|to| Query::Extents(partition, offset, to)).await;
            let (_, extents) = found.map_err(|error| Fault::Retry(error.to_string()))?;
            Ok(extents.first().copied())
        };
        // No value was copied before the first extent, and no tombstone that is missing was written before the last.
        let (first, last) =
            (extent_at(Offset(0)).await?, extent_at(Offset(log.end_offset.0 - 1)).await?);
        self.reach(first.map_or(now_ms, |it| it.appended_ms.0));
        self.reach(last.map_or(0, |it| it.max_timestamp.min(it.appended_ms.1)));
        if self.0 >= limit_ms {
            return Ok(());
        }
        Err(Fault::Stop(format!(
            "it has been behind for longer than the topic's delete.retention.ms, so the source may have compacted away tombstones after offset {}",
            log.end_offset
        )))
    }
}
