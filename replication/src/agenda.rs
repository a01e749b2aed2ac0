//! The groups that the supervisor has to look at, and when.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use alluvion_protocol::RaftGroupId;
use alluvion_runtime::Runtime;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

const GROUPS_PER_TURN: usize = 128;
/// How often a group that is being written to is looked at.
pub(crate) const BUSY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Due {
    by_time: BTreeSet<(Instant, RaftGroupId)>,
    by_group: BTreeMap<RaftGroupId, Instant>,
    snapshots: BTreeSet<RaftGroupId>,
}

pub(crate) struct Agenda {
    pub runtime: Runtime,
    due: Mutex<Due>,
    wake: Notify,
}

impl Agenda {
    pub fn new(runtime: Runtime) -> Arc<Self> {
        Arc::new(Self { runtime, due: Default::default(), wake: Notify::new() })
    }

    pub fn now(&self, group: RaftGroupId) {
        self.at(group, Instant::now());
    }

    pub fn soon(&self, group: RaftGroupId) {
        self.at(group, Instant::now() + BUSY_INTERVAL);
    }

    pub fn snapshot(&self, group: RaftGroupId) {
        self.due.lock().snapshots.insert(group);
        self.now(group);
    }

    pub fn at(&self, group: RaftGroupId, when: Instant) {
        let mut due = self.due.lock();
        if due.by_group.get(&group).is_some_and(|earlier| *earlier <= when) {
            return;
        }
        if let Some(later) = due.by_group.insert(group, when) {
            due.by_time.remove(&(later, group));
        }
        due.by_time.insert((when, group));
        if due.by_time.first() == Some(&(when, group)) {
            self.wake.notify_one();
        }
    }

    pub fn fail(&self, group: RaftGroupId, error: &io::Error) {
        self.runtime.fail(format!("the local state of Raft group {group} is unusable: {error}"));
    }

    /// Waits for groups that are due, and says of each whether it wants a snapshot.
    pub async fn next(&self) -> Vec<(RaftGroupId, bool)> {
        loop {
            let first = {
                let (mut due, now) = (self.due.lock(), Instant::now());
                let mut groups = Vec::new();
                while groups.len() < GROUPS_PER_TURN
                    && let Some(&(_, group)) = due.by_time.first().filter(|(when, _)| *when <= now)
                {
                    due.by_time.pop_first();
                    due.by_group.remove(&group);
                    groups.push((group, due.snapshots.remove(&group)));
                }
                if !groups.is_empty() {
                    return groups;
                }
                due.by_time.first().copied()
            };
            match first {
                Some((when, _)) => drop(timeout_at(when, self.wake.notified()).await),
                None => self.wake.notified().await,
            }
        }
    }
}
