//! Writes transaction markers, from whichever broker coordinates.
//!
//! A marker goes straight to the partition's log, past the uploads in its queue, so that ending a
//! transaction never waits for the store. A batch that it overtakes is rejected on apply.

use std::sync::atomic::Ordering;

use alluvion_metadata::partition::{Command, Verdict};
use alluvion_protocol::{PartitionId, transaction::Marker};
use alluvion_replication::CallError;
use alluvion_storage::l0::Outcome;

use crate::Services;

impl Services {
    /// Safe to repeat. A partition whose topic has been deleted needs no marker.
    pub async fn mark(&self, partition: PartitionId, marker: Marker) -> Result<(), CallError> {
        // A marker needs no upload, so nothing else would bound them while the store is down.
        if self.backlog_bytes.load(Ordering::Relaxed) > 2 * self.budget.backlog_bytes {
            return Err(CallError::NoLeader);
        }
        if self.controller.read().partition_group(partition).is_none() {
            self.refresh().await?;
        }
        let Some(group) = self.controller.read().partition_group(partition) else { return Ok(()) };
        let command = Command::Mark { marker, now_ms: self.now_ms() };
        if let [Verdict::Marked(offset, batches)] =
            self.change_partition(group, &command).await?[..]
        {
            let epoch = self.controller.read().epochs.current;
            self.outcomes.record(epoch, Outcome::Marked { partition, offset, marker, batches });
        }
        Ok(())
    }
}
