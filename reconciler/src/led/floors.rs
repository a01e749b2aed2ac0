//! The end of a round: each partition drops what is now in L1 and raises its floor, or closes if it
//! is drained and idle. The controller then learns what each still holds.

use std::{sync::Arc, time::Duration};

use alluvion_maintenance::Error;
use alluvion_metadata::{
    controller,
    metastore::L1State,
    partition::{Command, Grant},
};
use alluvion_partition::Partition;
use alluvion_protocol::ClusterEpoch;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::LedPartitions;
use crate::L1States;

const PARTITIONS_AT_ONCE: usize = 256;

/// How long other brokers' uploads are given, before a floor fences their epoch.
const AWAIT_WRITERS_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Floors {
    /// An epoch and when it was seen to be current, and the one that was seen before.
    seen: Option<(ClusterEpoch, Instant)>,
    aged: ClusterEpoch,
}

impl Floors {
    /// This broker's own windows are ahead of a floor in each queue. Where there are zones, followers
    /// write too, and theirs are not.
    pub fn next(&mut self, current: ClusterEpoch, has_zones: bool) -> ClusterEpoch {
        if let Some((epoch, _)) = self.seen.take_if(|(_, at)| at.elapsed() >= AWAIT_WRITERS_FOR) {
            self.aged = epoch;
        }
        self.seen.get_or_insert((current, Instant::now()));

        if has_zones { self.aged } else { current }
    }
}

impl LedPartitions {
    pub(super) async fn advance(
        &self,
        floor: ClusterEpoch,
        partitions: &[Arc<Partition>],
        l1_states: &L1States,
    ) -> Result<(), Error> {
        let hold_of = |partition: &Partition| {
            self.controller.image().epochs.holds.get(&partition.group.id).copied()
        };
        let mut steps = Vec::new();
        for partition in partitions {
            // A restore begins new terms, which may be behind the epochs of a log that was once mirrored.
            let epoch = partition.log().leader_epoch();
            if partition.leader_epoch().is_some_and(|own| own < epoch) {
                partition.outranks(epoch).await;
            }
            let (hold, l1) = (hold_of(partition), l1_states.get(&partition.id).copied());
            if hold.is_some() || l1.is_some() {
                steps.push(self.advance_one(partition, hold, l1, floor));
            }
        }
        stream::iter(steps).buffer_unordered(PARTITIONS_AT_ONCE).collect::<()>().await;
        let reports = partitions.iter().filter_map(|partition| {
            let (hold, log) = (hold_of(partition)?, partition.log());
            let news =
                log.ticket == hold.ticket && log.holds().is_none_or(|oldest| oldest > hold.floor);
            news.then(|| (partition.group.id, log.ticket, log.holds()))
        });
        let reports: Vec<_> = reports.collect();
        if !reports.is_empty() {
            self.runtime.step("reconcile-advanced");
            self.controller.change(&controller::Command::Report(reports)).await?;
            self.runtime.step("collect-reported");
        }
        Ok(())
    }

    /// An entry that fails leaves the partition as it was, and what is reported is read from its log.
    async fn advance_one(
        &self,
        partition: &Arc<Partition>,
        hold: Option<Grant>,
        l1: Option<L1State>,
        floor: ClusterEpoch,
    ) {
        // A grant that was made but never taken up would hold collection back for ever.
        if let Some(grant) = hold.filter(|hold| hold.ticket > partition.log().ticket) {
            let _ = partition.queue.submit(Command::Open(grant)).await;
        }
        let idle = partition.queue.is_idle_for(self.settings.reconciler_interval);
        let reconciled = {
            let log = partition.log();
            let l1 = l1.filter(|l1| l1.next_offset > log.reconciled_offset);
            let (offset, l1_bytes) =
                l1.map_or((log.reconciled_offset, log.l1_bytes), |l1| (l1.next_offset, l1.bytes));
            let raises = log.floor.is_some_and(|old| old < floor) && !(idle && log.is_drained());
            let forget_before_ms = self.clock.forget_before_ms();
            let command = Command::Reconciled { offset, l1_bytes, floor, forget_before_ms };
            (l1.is_some() || raises).then_some(command)
        };
        if let Some(command) = reconciled {
            let _ = partition.queue.submit(command).await;
        }
        let closes = idle && {
            let log = partition.log();
            log.floor.is_some() && log.is_drained()
        };
        if closes {
            let _ = partition.queue.submit(Command::Close).await;
        }
    }
}
