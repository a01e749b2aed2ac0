//! The partitions that this broker leads, as the reconciler's source. It also moves the cluster epoch,
//! since that goes at the pace of the rounds.

mod floors;

use std::{collections::BTreeMap, sync::Arc};

use alluvion_cluster::{Clock, Controller};
use alluvion_config::Settings;
use alluvion_maintenance::Error;
use alluvion_metadata::{controller::Command, partition::Run};
use alluvion_partition::{Partition, Partitions, Writer};
use alluvion_protocol::{ClusterEpoch, PartitionId};
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::StoreError;

use crate::{L1States, Placeholders, Waiting};

pub struct LedPartitions {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub partitions: Arc<Partitions>,
    pub writer: Arc<Writer>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// The writer's bytes, and the cluster epoch, when the last round began.
    sealed_bytes: u64,
    epoch: Option<ClusterEpoch>,
    /// The partitions of the round that is under way.
    led: BTreeMap<PartitionId, Arc<Partition>>,
    floors: floors::Floors,
}

impl Placeholders for LedPartitions {
    fn is_pressing(&self) -> bool {
        let Budget { inline, backlog, .. } = &self.budget;
        self.controller.image().is_restoring
            || (inline.leaders_exceed(inline.limit_bytes / 3) && !self.writer.copies_keep_up())
            || backlog.leaders_exceed(backlog.limit_bytes / 2)
            || self.writer.sealed_bytes() - self.state.sealed_bytes
                >= self.settings.reconciler_round_bytes
    }

    /// Ends an epoch that this broker has written in, unless another has ended one since the last
    /// round. So the epoch moves at the pace of one reconciler, and not at all while nobody writes.
    async fn begin_round(&mut self) -> Result<(), Error> {
        self.state.sealed_bytes = self.writer.sealed_bytes();
        let from = self.writer.safe_floor();
        if from == self.state.epoch.unwrap_or(self.writer.first_epoch)
            && self.writer.newest_epoch() >= from
        {
            self.controller.change(&Command::RaiseEpoch { from }).await?;
            self.runtime.step("collect-epoch-raised");
        }
        self.state.epoch = Some(self.writer.safe_floor());
        Ok(())
    }

    fn waiting(&mut self) -> BTreeMap<PartitionId, Waiting> {
        self.state.led = self.partitions.led().into_iter().map(|it| (it.id, it)).collect();
        // L1 does not hold the number of a batch's transaction, so a restore needs its copy in L0.
        let has_copies = self.controller.is_at_version_2();
        let awaits_copy = |run: &Arc<Run>| {
            has_copies
                && run.is_inline()
                && run.batches.iter().any(|it| it.info.transaction.is_some())
        };
        let waiting = |partition: &Partition| {
            let mut waiting = Waiting::of(&partition.log())?;
            waiting.runs.truncate(waiting.runs.iter().position(awaits_copy).unwrap_or(usize::MAX));
            Some(waiting)
        };
        self.state.led.iter().filter_map(|(id, it)| Some((*id, waiting(it)?))).collect()
    }

    fn set_stuck(&self, partition: PartitionId, cause: Option<&StoreError>) {
        let partition = &self.state.led[&partition];
        *partition.stuck.lock() = cause.cloned();
        cause.filter(|error| error.is_loss()).inspect(|error| partition.report_loss(error));
    }

    async fn end_round(&mut self, l1_states: &L1States) -> Result<(), Error> {
        let has_zones = self.controller.image().has_zones();
        let floor = self.state.floors.next(self.writer.safe_floor(), has_zones);
        let partitions = Vec::from_iter(std::mem::take(&mut self.state.led).into_values());
        self.advance(floor, &partitions, l1_states).await
    }
}
