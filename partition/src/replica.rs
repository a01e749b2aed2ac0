//! A partition's replica on this broker.

use std::{sync::Arc, time::Duration};

use alluvion_metadata::{controller::OFFSETS_TOPIC_ID, partition::Log};
use alluvion_protocol::{LeaderEpoch, Offset, PartitionId};
use alluvion_replication::{CallError, Group, Node, Replicated};
use alluvion_runtime::Allowance;
use alluvion_storage::StoreError;
use metrics::counter;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::{sync::Notify, time::timeout};

use crate::machine::Machine;

/// When inline batches have filled their share of memory, a partition may still have this much.
const MIN_INLINE_BYTES: usize = 4 << 10;
const EPOCHS_AHEAD: u64 = 1000;
const CATCH_UP_FOR: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub start: Offset,
    pub stable: Offset,
    pub end: Offset,
}

pub struct Replica {
    pub id: PartitionId,
    pub group: Arc<Group>,
    pub(crate) node: Arc<Node>,
    pub(crate) machine: Arc<Machine>,

    loss: Mutex<Option<String>>,
    /// Why the reconciler cannot get past the oldest of its runs.
    pub stuck: Mutex<Option<StoreError>>,
}

impl Replica {
    pub(crate) fn new(
        id: PartitionId,
        group: Arc<Group>,
        machine: Arc<Machine>,
        node: Arc<Node>,
    ) -> Self {
        Self { id, group, node, machine, loss: Mutex::default(), stuck: Mutex::default() }
    }

    /// Whether it stands for a partition of the offsets topic, which only coordinators write to.
    pub fn is_internal(&self) -> bool {
        self.id.topic == OFFSETS_TOPIC_ID
    }

    /// `None` unless this replica leads.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.group.leading().map(LeaderEpoch::of_term)
    }

    /// Whether this replica leads in an epoch after `epoch`, which is another cluster's. If it leads in any
    /// other, it calls an election for one that does, with room for that cluster's next elections.
    pub async fn outranks(&self, epoch: LeaderEpoch) -> bool {
        let Some(own) = self.leader_epoch() else { return false };
        if own <= epoch {
            self.group.leap_past(epoch.0 as u64 + EPOCHS_AHEAD).await;
        }
        own > epoch
    }

    /// `None` unless this replica follows a live leader, and that counts it as in sync.
    pub fn followed_epoch(&self) -> Option<LeaderEpoch> {
        let node = &self.node;
        let leader = node
            .leader(self.group.id)
            .filter(|it| it.node != node.id && it.in_sync.contains(&node.id));
        leader.map(|leader| LeaderEpoch::of_term(leader.term))
    }

    pub(crate) fn has_leader(&self) -> bool {
        self.node.leader(self.group.id).is_some()
    }

    /// The partition's log, wherever that is led.
    pub(crate) fn leader(&self) -> Replicated<Log> {
        Replicated::new(&self.node, self.group.id)
    }

    /// Returns once this replica has all that was committed before the call.
    pub async fn confirm(&self) -> Result<(), CallError> {
        if self.followed_epoch().is_none() {
            return self.group.confirm().await.map(drop);
        }
        let catch_up = async {
            let index = self.leader().read_index().await?;
            self.group.await_applied(index).await.then_some(()).ok_or(CallError::NoLeader)
        };
        timeout(CATCH_UP_FOR, catch_up).await.unwrap_or(Err(CallError::NoLeader))
    }

    pub fn has_inline_room(&self, bytes: usize) -> bool {
        !self.has_filled(&self.machine.inline)
            || self.log().inline_bytes + bytes <= MIN_INLINE_BYTES
    }

    /// Whether this partition is to take no more of a share of memory. What this broker only follows holds
    /// up no partition that it leads.
    pub(crate) fn has_filled(&self, share: &Allowance) -> bool {
        share.leaders_exceed(share.limit_bytes)
            || (share.used_bytes() > share.limit_bytes && self.leader_epoch().is_none())
    }

    /// How long the oldest batch has been here that is still inline.
    pub fn inline_age(&self) -> Duration {
        let oldest = self.machine.state.lock().arrivals.of(Offset(0));
        oldest.map_or(Duration::ZERO, |at| at.elapsed())
    }

    pub fn log(&self) -> MappedMutexGuard<'_, Log> {
        MutexGuard::map(self.machine.state.lock(), |state| &mut state.log)
    }

    /// At most so many bytes lie between an offset and the end.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        let log = self.log();
        match self.is_internal() {
            true => u64::MAX,
            false => log.l0_bytes + if offset < log.reconciled_offset { log.l1_bytes } else { 0 },
        }
    }

    pub fn bounds(&self) -> Bounds {
        if let Some(end) = self.machine.offsets.get().and_then(|store| store.journal_end()) {
            return Bounds { start: Offset(0), stable: end, end };
        }
        let log = self.log();
        Bounds { start: log.start_offset, stable: log.stable_offset(), end: log.end_offset }
    }

    /// Wakes `watcher` once, at the next change.
    pub fn watch(&self, watcher: &Arc<Notify>) {
        self.machine.state.lock().watchers.add(watcher);
    }

    /// Logs a damaged or missing object, and keeps its name for `storage status`.
    pub fn report_loss(&self, error: &StoreError) {
        counter!("alluvion_damaged_reads_total").increment(1);
        let text = error.to_string();
        if self.loss.lock().replace(text.clone()) != Some(text) {
            tracing::error!(topic = %self.id.topic, partition = self.id.index, %error, "cannot read records");
        }
    }

    pub fn clear_loss(&self) {
        (*self.loss.lock(), *self.stuck.lock()) = (None, None);
    }

    pub fn last_loss(&self) -> Option<String> {
        self.loss.lock().clone()
    }
}
