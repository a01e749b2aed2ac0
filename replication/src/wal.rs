//! The write-ahead log that all groups share: whatever is waiting goes to disk under one fsync.

mod engine;
mod memory;
mod witness;

use std::{
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use alluvion_protocol::RaftGroupId;
use alluvion_runtime::{Runtime, Work};
use bytes::Bytes;
use metrics::{counter, histogram};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout_at},
};

pub use engine::EngineDisk;
pub use memory::MemoryDisk;

/// A change to one group's part of the log.
pub enum Op {
    /// Replaces the small record that holds the group's vote and bounds.
    Head(Bytes),
    /// Writes entries from this index on, and drops any that were after them.
    Append(u64, Vec<Bytes>),
    /// Drops the entries before this index.
    Trim(u64),
    Snapshot(Bytes),
    Remove,
}

/// Log storage. Calls may block.
pub trait Disk: Send + Sync + 'static {
    /// Returns once `ops` are durable. A crash may lose some from the end, but never parts neighbours that are
    /// of one group.
    fn write(&self, ops: Vec<(RaftGroupId, Op)>) -> io::Result<()>;
    /// How many calls of `write` there have been, in the whole life of the disk.
    fn writes(&self) -> u64;
    fn head(&self, group: RaftGroupId) -> Option<Bytes>;
    fn last_index(&self, group: RaftGroupId) -> Option<u64>;
    /// Those of `range` that exist. May stop early once it has `max_bytes`.
    fn entries(
        &self,
        group: RaftGroupId,
        range: Range<u64>,
        max_bytes: usize,
    ) -> io::Result<Vec<Bytes>>;
    fn snapshot(&self, group: RaftGroupId) -> io::Result<Option<Bytes>>;
    fn groups(&self) -> Vec<RaftGroupId>;
    /// Frees the space of what has been trimmed.
    fn reclaim(&self) -> io::Result<()>;
}

/// Holds the broker's identity as its head, so that losing the log means losing the identity.
const IDENTITY: RaftGroupId = RaftGroupId(0);
const RECLAIM_EVERY: Duration = Duration::from_secs(10);
/// The longest that a flush waits for the appends it was told to expect.
const MAX_GATHER: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Queue {
    ops: Vec<(RaftGroupId, Op)>,
    done: Vec<Box<dyn FnOnce() + Send>>,
    expected_appends: usize,
    gather_until: Option<Instant>,
}

pub struct Wal {
    pub(crate) disk: Arc<dyn Disk>,
    /// What the disk's count of writes was when this run began.
    pub writes_at_start: u64,
    writes: AtomicU64,
    queue: Mutex<Queue>,
    wake: Notify,
    flushed: Notify,
}

impl Wal {
    pub fn start(disk: Arc<dyn Disk>, runtime: &Runtime) -> Arc<Self> {
        let (queue, wake, flushed) = Default::default();
        let (writes_at_start, writes) = (disk.writes(), disk.writes().into());
        let wal = Arc::new(Self { disk, writes_at_start, writes, queue, wake, flushed });
        runtime.spawn(wal.clone().flush_loop(runtime.clone()));
        runtime.spawn(wal.clone().reclaim_loop(runtime.clone()));
        wal
    }

    pub fn identity(&self) -> Option<Bytes> {
        self.disk.head(IDENTITY)
    }

    pub async fn set_identity(&self, identity: Bytes) {
        self.write(IDENTITY, vec![Op::Head(identity)]).await;
    }

    /// The writes that are durable. The count never falls, unless an old copy of the disk is put back.
    pub fn writes(&self) -> u64 {
        self.writes.load(Ordering::Relaxed)
    }

    /// Makes a write that changes nothing but that count.
    pub(crate) async fn count_write(&self) {
        self.write(IDENTITY, Vec::new()).await;
    }

    pub fn groups(&self) -> Vec<RaftGroupId> {
        self.disk.groups().into_iter().filter(|group| *group != IDENTITY).collect()
    }

    /// Holds the next flush until `groups` more groups have appended, so that all the partitions
    /// of a window share one fsync.
    pub fn expect_appends(&self, groups: usize) {
        let mut queue = self.queue.lock();
        if queue.gather_until.is_none_or(|until| until < Instant::now()) {
            queue.gather_until = Some(Instant::now() + MAX_GATHER);
            queue.expected_appends = 0;
        }
        queue.expected_appends += groups;
    }

    /// Queues `ops` behind all earlier ones. `done` runs once they are durable; if they cannot be
    /// made so, the broker stops.
    pub(crate) fn submit(
        &self,
        group: RaftGroupId,
        ops: Vec<Op>,
        done: impl FnOnce() + Send + 'static,
    ) {
        let mut queue = self.queue.lock();
        let was_empty = queue.done.is_empty();
        if ops.iter().any(|op| matches!(op, Op::Append(..))) {
            queue.expected_appends = queue.expected_appends.saturating_sub(1);
        }
        queue.ops.extend(ops.into_iter().map(|op| (group, op)));
        queue.done.push(Box::new(done));
        if was_empty || queue.expected_appends == 0 {
            self.wake.notify_one();
        }
    }

    /// Queues `ops` at once; the future ends when they are durable.
    pub(crate) fn write(
        &self,
        group: RaftGroupId,
        ops: Vec<Op>,
    ) -> impl Future<Output = ()> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.submit(group, ops, move || _ = sender.send(()));
        async {
            if receiver.await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Takes the queue if it is due; otherwise says until when to wait.
    fn take(&self) -> Result<Queue, Option<Instant>> {
        let mut queue = self.queue.lock();
        match queue.gather_until {
            _ if queue.done.is_empty() => Err(None),
            Some(until) if queue.expected_appends > 0 && Instant::now() < until => Err(Some(until)),
            _ => Ok(std::mem::take(&mut queue)),
        }
    }

    async fn flush_loop(self: Arc<Self>, runtime: Runtime) {
        loop {
            let Queue { ops, done, .. } = match self.take() {
                Ok(queue) => queue,
                Err(None) => {
                    self.wake.notified().await;
                    continue;
                }
                Err(Some(until)) => {
                    let _ = timeout_at(until, self.wake.notified()).await;
                    continue;
                }
            };
            let (disk, started) = (self.disk.clone(), Instant::now());
            if let Err(error) = runtime.blocking_as(Work::Log, move || disk.write(ops)).await {
                return runtime.fail(format!("cannot write the Raft log: {error}"));
            }
            self.writes.store(self.disk.writes(), Ordering::Relaxed);
            counter!("alluvion_wal_syncs_total").increment(1);
            histogram!("alluvion_wal_sync_seconds").record(started.elapsed());
            done.into_iter().for_each(|done| done());
            self.flushed.notify_one();
        }
    }

    async fn reclaim_loop(self: Arc<Self>, runtime: Runtime) {
        loop {
            self.flushed.notified().await;
            tokio::time::sleep(RECLAIM_EVERY).await;
            let disk = self.disk.clone();
            if let Err(error) = runtime.blocking(move || disk.reclaim()).await {
                return runtime.fail(format!("cannot trim the Raft log: {error}"));
            }
        }
    }
}
