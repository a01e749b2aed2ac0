//! A partition's log under Raft, with the readers that wait on it.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use alluvion_metadata::partition::{Command, Log, Run, Source};
use alluvion_protocol::{LeaderEpoch, envelope};
use alluvion_replication::{Applied, StateMachine};
use alluvion_runtime::{Allowance, Budget, Held};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{arrivals::Arrivals, extents::Extents, watchers::Watchers};

/// How many of the runs that were last reconciled stay readable from the tail cache.
const RECENT_RUNS: usize = 32;

#[derive(Default)]
pub(crate) struct State {
    pub log: Log,
    /// So that a tailing reader that is a moment behind the reconciler makes no GET.
    pub recent: Vec<Arc<Run>>,
    pub watchers: Watchers,
    /// When an entry last opened the partition to L0, or appended from there.
    last_upload: Option<Instant>,
    pub arrivals: Arrivals,
    is_led: bool,
}

impl State {
    /// Of the memory for placeholders, and of that for inline batches.
    fn held(&self) -> [Held; 2] {
        let is_led = self.is_led;
        [self.log.backlog_bytes, self.log.inline_bytes].map(|bytes| Held { bytes, is_led })
    }
}

/// One that is made by `default` counts against no budget.
#[derive(Default)]
pub struct Machine {
    /// For a partition of the offsets topic, whose log stays empty: the store that has its records.
    pub(crate) offsets: OnceLock<Arc<alluvion_coordinator::Store>>,
    pub(crate) state: Mutex<State>,
    pub(crate) extents: Mutex<Extents>,
    backlog: Allowance,
    pub(crate) inline: Allowance,
    /// Is told how many more bytes the log has inline.
    on_inline: OnceLock<Box<dyn Fn(usize) + Send + Sync>>,
}

impl Machine {
    pub fn new(budget: &Budget) -> Self {
        Self { backlog: budget.backlog.clone(), inline: budget.inline.clone(), ..Self::default() }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let [backlog, inline] = state.held();
        let end = state.log.end_offset;
        let result = change(&mut state);
        self.backlog.change(backlog, state.held()[0]);
        self.inline.change(inline, state.held()[1]);
        state.watchers.wake();
        let State { log, arrivals, .. } = &mut *state;
        if let Some(grown @ 1..) = log.inline_bytes.checked_sub(inline.bytes) {
            arrivals.add(end, Instant::now());
            drop(state);
            self.on_inline.get().inspect(|tell| tell(grown));
        } else if log.inline_bytes < inline.bytes {
            arrivals.prune(log);
        }
        result
    }

    /// For a replica that has joined its partition. It tells of what it has inline now, too.
    pub(crate) fn report_inline(&self, tell: impl Fn(usize) + Send + Sync + 'static) {
        let tell = self.on_inline.get_or_init(|| Box::new(tell));
        let bytes = self.state.lock().log.inline_bytes;
        (bytes > 0).then(|| tell(bytes));
    }

    pub(crate) fn wake_readers(&self) {
        self.state.lock().watchers.wake();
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
                Command::Append { .. } | Command::Open(_) | Command::Copied { .. } => {
                    *last_upload = Some(Instant::now())
                }
                Command::Close => *recent = Vec::new(),
                Command::Rewritten { .. } => {
                    *recent = Vec::new();
                    self.extents.lock().clear();
                }
                _ => {}
            }
            let has_records = matches!(&command, Command::Append { placeholders, .. }
                if placeholders.iter().any(|it| matches!(it.source, Source::Inline(_))));
            let reply = envelope::encode(&log.apply(command));
            let kept_bytes = log.inline_bytes.saturating_sub(inline_bytes);
            // No round is to come that would take refused or repeated records out of the Raft log.
            let is_stranded = has_records && log.runs.is_empty();
            let trim_log = log.reconciled_offset > reconciled || is_stranded;
            let freed_bytes = inline_bytes.saturating_sub(log.inline_bytes);
            Applied { reply, trim_log, kept_bytes, freed_bytes }
        }))
    }

    fn begin_term(&self, term: u64) {
        self.change(|state| state.log.begin_epoch(LeaderEpoch::of_term(term)));
    }

    fn set_leading(&self, is_led: bool) {
        self.change(|state| state.is_led = is_led);
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        let log = self.state.lock().log.clone();
        Ok(envelope::encode(&log))
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        let log: Log = envelope::decode(snapshot)?;
        let first = log.reconciled_offset;
        self.change(|state| (state.log, state.recent) = (log, Vec::new()));
        let State { log, arrivals, .. } = &mut *self.state.lock();
        *arrivals = Arrivals::default();
        arrivals.add(first, Instant::now());
        arrivals.prune(log);
        Ok(())
    }
}
