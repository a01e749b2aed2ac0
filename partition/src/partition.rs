//! A partition's replica on this broker.

use std::{
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use alluvion_metadata::{
    controller::OFFSETS_TOPIC_ID,
    partition::{Command, Log, Run},
};
use alluvion_protocol::{LeaderEpoch, Offset, PartitionId, envelope};
use alluvion_replication::{Applied, Group, StateMachine};
use alluvion_storage::StoreError;
use bytes::Bytes;
use metrics::counter;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{Services, extents::Extents, queue::Queue};

/// How many of the runs that were last reconciled stay readable from the tail cache.
const RECENT_RUNS: usize = 32;

#[derive(Default)]
pub(crate) struct State {
    pub log: Log,
    /// So that a tailing reader that is a moment behind the reconciler makes no GET.
    pub recent: Vec<Arc<Run>>,
    watchers: Vec<Weak<Notify>>,
}

/// The [`Log`] under Raft, with the readers that wait on it.
pub(crate) struct Machine {
    pub state: Mutex<State>,
    pub extents: Mutex<Extents>,
    backlog_bytes: Arc<AtomicUsize>,
}

impl Machine {
    pub fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            state: Default::default(),
            extents: Default::default(),
            backlog_bytes: services.backlog_bytes.clone(),
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.log.backlog_bytes;
        let result = change(&mut state);
        self.backlog_bytes
            .fetch_add(state.log.backlog_bytes.wrapping_sub(before), Ordering::Relaxed);
        state
            .watchers
            .drain(..)
            .filter_map(|watcher| watcher.upgrade())
            .for_each(|watcher| watcher.notify_one());
        result
    }

    /// For a replica that has been removed: frees its backlog and wakes its readers.
    pub fn clear(&self) {
        self.change(|state| state.log.backlog_bytes = 0);
    }
}

impl StateMachine for Machine {
    fn apply(&self, _: u64, command: &[u8]) -> io::Result<Applied> {
        let command = envelope::decode(command)?;
        Ok(self.change(|State { log, recent, .. }| {
            let reconciled = log.reconciled_offset;
            match command {
                Command::Reconciled { offset, .. } if offset > reconciled => {
                    let end = log.runs.partition_point(|run| run.end_offset() <= offset);
                    *recent =
                        log.runs.range(end.saturating_sub(RECENT_RUNS)..end).cloned().collect();
                }
                Command::Close => *recent = Vec::new(),
                Command::Rewritten { .. } => {
                    *recent = Vec::new();
                    self.extents.lock().clear();
                }
                _ => {}
            }
            let reply = envelope::encode(&log.apply(command));
            Applied { reply, trim_log: log.reconciled_offset > reconciled }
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
