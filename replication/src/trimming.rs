//! Sees to it that a snapshot which is wanted is taken, and that the log behind it goes entirely.
//! openraft drops all but the last few entries at once. Those few spare a follower that is a moment
//! behind from being sent the snapshot, but they may hold records, so they must not stay for good.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::Instant;

use crate::{machine::Raft, types::LogId};

/// The entries that outlast a snapshot.
pub(crate) const TAIL_ENTRIES: u64 = 8;
/// How long they do so: longer than a follower that is in sync can lag.
const KEEP_TAIL_FOR: Duration = Duration::from_secs(10);

pub(crate) enum Trim {
    Snapshot,
    /// Drops the entries up to and including this one.
    Purge(u64),
}

#[derive(Default)]
pub(crate) struct Trimming {
    /// The last entry that a snapshot has been wanted for.
    wanted: Option<u64>,
    /// The last entry that openraft has been told to drop.
    purged: Option<u64>,
    /// When the next purge is due, and its last entry.
    planned: Option<(Instant, u64)>,
}

impl Trimming {
    /// What is to be done now.
    pub fn review(&mut self, raft: &Raft, applied: Option<u64>, wants_snapshot: bool) -> Vec<Trim> {
        let (snapshot, purged) = {
            let (metrics, index) = (raft.metrics(), |id: LogId| id.index);
            let metrics = metrics.borrow_watched();
            (metrics.snapshot.map(index), metrics.purged.map(index))
        };
        let (now, mut steps) = (Instant::now(), Vec::new());
        let due = self.planned.take_if(|(when, _)| *when <= now).map(|(_, last)| last);
        // openraft ignores a request for a snapshot while it is building an earlier one.
        let was_ignored = due > snapshot;
        if wants_snapshot {
            self.wanted = applied;
        }
        if wants_snapshot || was_ignored {
            steps.push(Trim::Snapshot);
        }
        if let Some(last) = due.filter(|_| !was_ignored) {
            self.purged = Some(last);
            steps.push(Trim::Purge(last));
        }
        let covered = self.wanted.max(snapshot);
        if self.planned.is_none() && covered > self.purged.max(purged) {
            self.planned = covered.map(|last| (now + KEEP_TAIL_FOR, last));
        }
        steps
    }

    pub fn next_review(&self) -> Option<Instant> {
        self.planned.map(|(when, _)| when)
    }
}
