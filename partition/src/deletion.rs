//! Deleting a partition's oldest records.

use std::sync::Arc;

use alluvion_metadata::{
    metastore::{self, Tip},
    partition::Command,
};
use alluvion_protocol::{ClusterEpoch, Offset};
use alluvion_replication::CallError;

use crate::Partition;

impl Partition {
    /// Returns the new start offset. The partition stops serving the records first, so no reader is
    /// sent to an extent that has gone. After an error, calling again finishes the job.
    pub async fn delete_before(self: &Arc<Self>, offset: Offset) -> Result<Offset, CallError> {
        self.submit(Command::Start(offset)).await?;
        let (services, start) = (&self.services, self.bounds().start);
        let shard = services.controller.read().shard_group(self.id);
        let command = metastore::Command::Start {
            partition: self.id,
            start,
            now_ms: services.runtime.now_ms(),
        };
        let tip = loop {
            if let Some(tip) = services.change_metastore::<Option<Tip>>(shard, &command).await? {
                break tip;
            }
        };
        let (offset, l1_bytes, floor) = (tip.next_offset, tip.bytes, ClusterEpoch(0));
        self.submit(Command::Reconciled {
            offset,
            l1_bytes,
            floor,
            forget_before_ms: services.forget_before_ms(),
        })
        .await?;
        Ok(start)
    }
}
