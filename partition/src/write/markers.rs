//! Writes transaction markers, from whichever broker coordinates.
//!
//! A marker goes straight to the partition's log, past the uploads in its queue, so that ending a
//! transaction never waits for the store. A batch that it overtakes is rejected on apply.

use std::sync::Arc;

use alluvion_cluster::{Clock, Controller, MarkerWriter};
use alluvion_metadata::partition::{Command, Verdict};
use alluvion_protocol::{PartitionId, transaction::Marker};
use alluvion_replication::CallError;
use alluvion_runtime::Allowance;
use alluvion_storage::l0::Outcome;
use futures::future::BoxFuture;

use crate::Outcomes;

pub struct Markers {
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub backlog: Allowance,
    pub outcomes: Arc<Outcomes>,
}

impl MarkerWriter for Markers {
    fn mark(&self, partition: PartitionId, marker: Marker) -> BoxFuture<'_, Result<(), CallError>> {
        Box::pin(async move {
            // A marker needs no upload, so nothing else would bound them while the store is down.
            if self.backlog.used_bytes() > 2 * self.backlog.limit_bytes {
                return Err(CallError::NoLeader);
            }
            if self.controller.partition(partition).is_none() {
                self.controller.refresh().await?;
            }
            let Some(log) = self.controller.partition(partition) else { return Ok(()) };
            let command = Command::Mark { marker, now_ms: self.clock.now_ms() };
            if let [Verdict::Marked(offset, batches)] = log.propose(&command).await?.body[..] {
                let epoch = self.controller.image().epochs.current;
                self.outcomes.record(epoch, Outcome::Marked { partition, offset, marker, batches });
            }
            Ok(())
        })
    }
}
