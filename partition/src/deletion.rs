//! Deleting a partition's oldest records, from any broker.

use alluvion_metadata::{
    metastore::{self, Tip},
    partition::Command,
};
use alluvion_protocol::{Offset, PartitionId};
use alluvion_replication::CallError;

use crate::Services;

impl Services {
    /// The metastore hears of it first, so that retention finishes the job after any error. The
    /// partition then stops serving the records, before the extents that hold them go.
    pub async fn delete_before(
        &self,
        partition: PartitionId,
        start: Offset,
    ) -> Result<(), CallError> {
        let (shard, group) = {
            let cluster = self.controller.read();
            (cluster.shard_group(partition), cluster.partition_group(partition))
        };
        let Some(group) = group else { return Ok(()) };
        self.change_metastore::<()>(shard, &metastore::Command::Start(partition, start)).await?;
        self.runtime.step("trim-recorded");
        self.change_partition(group, &Command::Start(start)).await?;
        self.runtime.step("trim-started");
        let trim = metastore::Command::Trim { partition, start };
        loop {
            if let Some(tip) = self.change_metastore::<Option<Tip>>(shard, &trim).await? {
                return self.report_rewrite(partition, tip).await;
            }
        }
    }

    /// Tells a partition that records have left its L1.
    pub async fn report_rewrite(&self, partition: PartitionId, tip: Tip) -> Result<(), CallError> {
        let Some(group) = self.controller.read().partition_group(partition) else { return Ok(()) };
        let command = Command::Rewritten { offset: tip.next_offset, l1_bytes: tip.bytes };
        self.change_partition(group, &command).await.map(drop)
    }
}
