//! A partition's replica on this broker.

use std::{
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use alluvion_metadata::{
    controller::OFFSETS_TOPIC_ID,
    partition::{Command, Log, Run, Source},
};
use alluvion_protocol::{LeaderEpoch, Offset, PartitionId, envelope};
use alluvion_replication::{Applied, Call, CallError, Group, StateMachine};
use alluvion_storage::StoreError;
use bytes::Bytes;
use metrics::counter;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use crate::{Services, extents::Extents, queue::Queue};

/// How many of the runs that were last reconciled stay readable from the tail cache.
const RECENT_RUNS: usize = 32;
/// When inline batches have filled their share of memory, a partition may still have this much.
const MIN_INLINE_BYTES: usize = 4 << 10;
const CATCH_UP_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct State {
    pub log: Log,
    /// So that a tailing reader that is a moment behind the reconciler makes no GET.
    pub recent: Vec<Arc<Run>>,
    watchers: Vec<Weak<Notify>>,
    /// When an entry last opened the partition to L0, or appended from there.
    last_upload: Option<Instant>,
}

/// The [`Log`] under Raft, with the readers that wait on it.
pub(crate) struct Machine {
    pub state: Mutex<State>,
    pub extents: Mutex<Extents>,
    backlog_bytes: Arc<AtomicUsize>,
    inline_bytes: Arc<AtomicUsize>,
}

impl Machine {
    pub fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            state: Default::default(),
            extents: Default::default(),
            backlog_bytes: services.backlog_bytes.clone(),
            inline_bytes: services.inline_bytes.clone(),
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = (state.log.backlog_bytes, state.log.inline_bytes);
        let result = change(&mut state);
        self.backlog_bytes
            .fetch_add(state.log.backlog_bytes.wrapping_sub(before.0), Ordering::Relaxed);
        self.inline_bytes
            .fetch_add(state.log.inline_bytes.wrapping_sub(before.1), Ordering::Relaxed);
        state
            .watchers
            .drain(..)
            .filter_map(|watcher| watcher.upgrade())
            .for_each(|watcher| watcher.notify_one());
        result
    }

    /// For a replica that has been removed: frees its backlog and wakes its readers.
    pub fn clear(&self) {
        self.change(|state| (state.log.backlog_bytes, state.log.inline_bytes) = (0, 0));
    }

    pub fn last_upload(&self) -> Option<Instant> {
        self.state.lock().last_upload
    }
}

impl StateMachine for Machine {
    fn apply(&self, _: u64, command: &[u8]) -> io::Result<Applied> {
        let command = envelope::decode(command)?;
        Ok(self.change(|State { log, recent, last_upload, .. }| {
            let (reconciled, inline_bytes) = (log.reconciled_offset, log.inline_bytes);
            match &command {
                Command::Reconciled { offset, .. } if *offset > reconciled => {
                    let end = log.runs.partition_point(|run| run.end_offset() <= *offset);
                    // Inline batches would stay in memory, outside the budget.
                    let last = log.runs.range(..end).rev().take(RECENT_RUNS);
                    *recent = last
                        .take_while(|run| !matches!(run.source, Source::Inline(_)))
                        .cloned()
                        .collect();
                    recent.reverse();
                }
                Command::Append { placeholders, .. }
                    if placeholders.iter().all(|it| matches!(it.source, Source::Inline(_))) => {}
                Command::Append { .. } | Command::Open(_) => *last_upload = Some(Instant::now()),
                Command::Close => *recent = Vec::new(),
                Command::Rewritten { .. } => {
                    *recent = Vec::new();
                    self.extents.lock().clear();
                }
                _ => {}
            }
            let reply = envelope::encode(&log.apply(command));
            let kept_bytes = log.inline_bytes.saturating_sub(inline_bytes);
            Applied { reply, trim_log: log.reconciled_offset > reconciled, kept_bytes }
        }))
    }

    fn begin_term(&self, term: u64) {
        self.change(|state| state.log.begin_epoch(LeaderEpoch::of_term(term)));
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        let log = self.state.lock().log.clone();
        Ok(envelope::encode(&log))
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        let log = envelope::decode(snapshot)?;
        self.change(|state| (state.log, state.recent) = (log, Vec::new()));
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub start: Offset,
    pub stable: Offset,
    pub end: Offset,
}

pub struct Partition {
    pub id: PartitionId,
    pub group: Arc<Group>,
    pub(crate) services: Arc<Services>,
    pub(crate) machine: Arc<Machine>,
    pub(crate) queue: Mutex<Queue>,
    loss: Mutex<Option<String>>,
}

impl Partition {
    pub(crate) fn new(
        id: PartitionId,
        group: Arc<Group>,
        machine: Arc<Machine>,
        services: Arc<Services>,
    ) -> Self {
        Self { id, group, services, machine, queue: Default::default(), loss: Default::default() }
    }

    /// Whether it only stands for a partition of the offsets topic, and so is empty for good.
    pub fn is_internal(&self) -> bool {
        self.id.topic == OFFSETS_TOPIC_ID
    }

    /// `None` unless this replica leads.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.group.leading().map(LeaderEpoch::of_term)
    }

    /// `None` unless this replica follows a live leader, and that counts it as in sync.
    pub fn followed_epoch(&self) -> Option<LeaderEpoch> {
        let node = &self.services.node;
        let leader = node
            .leader(self.group.id)
            .filter(|it| it.node != node.id && it.in_sync.contains(&node.id));
        leader.map(|leader| LeaderEpoch::of_term(leader.term))
    }

    /// Returns once this replica has all that was committed before the call.
    pub async fn confirm(&self) -> Result<(), CallError> {
        if self.followed_epoch().is_none() {
            return self.group.confirm().await.map(drop);
        }
        let catch_up = async {
            let answer = self.services.node.call(self.group.id, Call::Query(Bytes::new())).await?;
            self.group.await_applied(answer.index).await.then_some(()).ok_or(CallError::NoLeader)
        };
        timeout(CATCH_UP_FOR, catch_up).await.unwrap_or(Err(CallError::NoLeader))
    }

    pub fn has_inline_room(&self, bytes: usize) -> bool {
        self.services.inline_bytes.load(Ordering::Relaxed) < self.services.budget.inline_bytes
            || self.log().inline_bytes + bytes <= MIN_INLINE_BYTES
    }

    pub fn log(&self) -> MappedMutexGuard<'_, Log> {
        MutexGuard::map(self.machine.state.lock(), |state| &mut state.log)
    }

    pub fn bounds(&self) -> Bounds {
        let log = self.log();
        Bounds { start: log.start_offset, stable: log.stable_offset(), end: log.end_offset }
    }

    /// Wakes `watcher` once, at the next change.
    pub fn watch(&self, watcher: &Arc<Notify>) {
        let (watchers, new) = (&mut self.machine.state.lock().watchers, Arc::downgrade(watcher));
        watchers.retain(|old| old.strong_count() > 0 && !old.ptr_eq(&new));
        watchers.push(new);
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
        *self.loss.lock() = None;
    }

    pub fn last_loss(&self) -> Option<String> {
        self.loss.lock().clone()
    }
}
