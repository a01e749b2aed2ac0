//! Typed calls to the metastore's partitions, wherever they are led.

use std::{ops::Range, sync::Arc};

use alluvion_metadata::{
    metastore::{Command, L1State, Metastore, Query},
    partition::{self, Aborted},
};
use alluvion_protocol::{Offset, PartitionId, Shard};
use alluvion_replication::{CallError, Replicated};
use alluvion_runtime::Runtime;

use crate::Controller;

#[derive(Clone)]
pub struct MetastoreClient {
    pub runtime: Runtime,
    pub controller: Arc<Controller>,
}

impl MetastoreClient {
    pub fn shard(&self, shard: Shard) -> Replicated<Metastore> {
        Replicated::new(&self.controller.node, self.controller.image().shards[shard.0 as usize])
    }

    pub fn shard_count(&self) -> u32 {
        self.controller.image().shards.len() as u32
    }

    pub fn shards(&self) -> Vec<Replicated<Metastore>> {
        (0..self.shard_count()).map(|shard| self.shard(Shard(shard))).collect()
    }

    /// The shard that holds a partition's extents.
    pub fn of(&self, partition: PartitionId) -> Replicated<Metastore> {
        self.shard(partition.shard(self.shard_count()))
    }

    pub async fn l1_state(&self, partition: PartitionId) -> Result<L1State, CallError> {
        let mut l1_states =
            self.of(partition).query(|to| Query::L1States(vec![partition], to)).await?;
        l1_states.pop().ok_or(CallError::Unknown)
    }

    /// The aborted transactions that overlap `offsets`.
    pub async fn aborted_in(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Result<Vec<Aborted>, CallError> {
        let (shard, mut all, mut next) = (self.of(partition), Vec::new(), Some(offsets.start));
        while let Some(from) = next {
            let page = shard.query(|to| Query::Aborted(partition, from, offsets.end, to)).await?;
            all.extend(page.aborted);
            next = page.next;
        }
        Ok(all)
    }

    /// Deletes a partition's oldest records. The metastore hears of it first, so that retention finishes
    /// the job after any error. The partition then stops serving the records, before their extents go.
    pub async fn delete_before(
        &self,
        partition: PartitionId,
        start: Offset,
    ) -> Result<(), CallError> {
        let Some(log) = self.controller.partition(partition) else { return Ok(()) };
        let shard = self.of(partition);
        shard.propose(&Command::Start(partition, start)).await?;
        self.runtime.step("trim-recorded");
        log.propose(&partition::Command::Start(start)).await?;
        self.runtime.step("trim-started");
        loop {
            let trim = |returns| Command::Trim { partition, start, returns };
            if let Some(l1) = shard.propose_for(trim).await? {
                return self.report_rewrite(partition, l1).await;
            }
        }
    }

    /// Tells a partition that records have left its L1.
    pub async fn report_rewrite(
        &self,
        partition: PartitionId,
        l1: L1State,
    ) -> Result<(), CallError> {
        let Some(log) = self.controller.partition(partition) else { return Ok(()) };
        let command = partition::Command::Rewritten { offset: l1.next_offset, l1_bytes: l1.bytes };
        log.propose(&command).await.map(drop)
    }
}
