//! Gathers the batches of all partitions into windows, and uploads each as one L0 object. Batches
//! that go inline pass here too, so that both kinds reach a partition's queue in one order.

mod behind;
mod upload;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_config::{Settings, StorageMode};
use alluvion_protocol::{
    ClusterEpoch, LeaderEpoch, RaftGroupId, admin::Obstacle, validate::ValidBatch,
};
use alluvion_runtime::{Allowance, Reservation};
use alluvion_storage::l0::{L0Id, Span, WriterId};
use futures::future::BoxFuture;
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::{Instant, timeout_at},
};

use super::{
    mode::{Meter, Path},
    queue::{Carrier, Slot, Upload, Waiter},
    window::Window,
};
use crate::{AppendError, Appended, Queue, SendOrder, Uncopied};
use behind::Copies;
use upload::Sealed;

pub use upload::Uploader;

/// More uploads at once would only slow each other down, until all of them timed out.
const MAX_UPLOADS: usize = 48;
/// When placeholders have filled their share of memory, a partition may still have this much.
const MIN_BACKLOG_BYTES: usize = 4 << 10;

/// What the batches of one request have in common.
pub struct Sender {
    pub order: Arc<SendOrder>,
    /// The request's memory, which is held until its batches have left this broker.
    pub memory: Arc<Reservation>,
    /// Whether L0 would hold this producer back.
    pub needs_relief: bool,
}

struct Admitted {
    batch: ValidBatch,
    order: Arc<SendOrder>,
    reply: oneshot::Sender<Result<Appended, AppendError>>,
}

struct State {
    window: Window,
    meter: Meter,
    admitted: BTreeMap<(RaftGroupId, LeaderEpoch), (Arc<Queue>, Vec<Admitted>)>,
    memory: Vec<Arc<Reservation>>,
    next_sequence: u64,
    newest_epoch: ClusterEpoch,
    sealed_bytes: u64,
    /// Ends once the disks' stamps are beyond what they were when the window opened.
    stamped: Option<BoxFuture<'static, ()>>,
}

pub struct Writer {
    /// The cluster epoch when this run of the broker began.
    pub first_epoch: ClusterEpoch,
    uploader: Uploader,
    id: WriterId,
    backlog: Allowance,
    uncopied: Arc<Uncopied>,
    write_behind: Duration,
    window_bytes: usize,
    state: Mutex<State>,
    opened: Notify,
    uploads: Semaphore,
}

impl Writer {
    pub fn start(
        uploader: Uploader,
        id: WriterId,
        settings: &Settings,
        backlog: Allowance,
        uncopied: Arc<Uncopied>,
    ) -> Arc<Self> {
        let first_epoch = uploader.controller.image().epochs.current;
        let state = State {
            window: Window::new(settings, Instant::now()),
            meter: Meter::new(settings, Instant::now()),
            admitted: BTreeMap::new(),
            memory: Vec::new(),
            next_sequence: 0,
            // An earlier run may have left objects in this epoch.
            newest_epoch: first_epoch,
            sealed_bytes: 0,
            stamped: None,
        };
        let writer = Arc::new(Self {
            first_epoch,
            uploader,
            id,
            backlog,
            uncopied,
            write_behind: settings.write_behind,
            window_bytes: settings.window_bytes,
            state: Mutex::new(state),
            opened: Notify::new(),
            uploads: Semaphore::new(MAX_UPLOADS),
        });
        writer.uploader.runtime.spawn(writer.clone().close_on_time());
        writer.uploader.runtime.spawn(writer.clone().write_behind());
        writer.uploader.node.provide(&writer, Self::answer);
        writer
    }

    /// Admits a batch behind all earlier ones. Returns the way that it takes, and its answer.
    pub fn append(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        leader_epoch: LeaderEpoch,
        batch: ValidBatch,
        mode: StorageMode,
        sender: &Sender,
    ) -> (Path, impl Future<Output = Result<Appended, AppendError>> + use<>) {
        let (reply, result) = oneshot::channel();
        let result = async { result.await.unwrap_or(Err(AppendError::Unknown)) };
        let (partition, bytes) = (&queue.replica, batch.bytes.len());
        let (order, memory, group) =
            (sender.order.clone(), sender.memory.clone(), partition.group.id);
        if self.backlog.used_bytes() > self.backlog.limit_bytes
            && partition.log().backlog_bytes > MIN_BACKLOG_BYTES
        {
            order.fail(group);
            let _ = reply.send(Err(AppendError::Backlog));
            return (Path::Window(Some(Obstacle::Behind)), result);
        }
        let (obstacle, has_room) = (self.obstacle(queue, mode), partition.has_inline_room(bytes));
        let obstacle = obstacle.or((!has_room).then_some(Obstacle::Behind));
        let (mut state, now) = (self.state.lock(), Instant::now());
        let is_quiet = state.meter.is_quiet(mode, bytes, now);
        let obstacle = obstacle.or(state.meter.is_capped(now).then_some(Obstacle::Cap));
        let is_asked = mode == StorageMode::Replicated || (is_quiet && has_room);
        // The open window has no place in the queue yet, so what it has must not be overtaken.
        let in_any_epoch = (group, LeaderEpoch(i32::MIN))..=(group, LeaderEpoch(i32::MAX));
        if !(is_asked || (sender.needs_relief && obstacle.is_none()))
            || state.admitted.range(in_any_epoch).next().is_some()
        {
            state.memory.push(memory);
            self.add_to_window(
                &mut state,
                queue.clone(),
                leader_epoch,
                Admitted { batch, order, reply },
            );
            return (Path::Window(obstacle), result);
        }
        if !is_asked {
            state.meter.count_relief(bytes, now);
        }
        counter!("alluvion_inline_bytes_total").increment(bytes as u64);
        let waiters = vec![Waiter { position: 0, info: batch.info, order, reply }];
        queue.enqueue(Slot {
            carrier: Carrier::Inline(vec![(batch.bytes, memory)]),
            leader_epoch,
            waiters,
        });
        (Path::Inline, result)
    }

    /// What would keep a producer that needs relief from going inline in this partition.
    fn obstacle(&self, queue: &Queue, mode: StorageMode) -> Option<Obstacle> {
        let cluster = self.uploader.controller.image();
        match mode {
            StorageMode::Object | StorageMode::Replicated => Some(Obstacle::Mode),
            _ if cluster.version < 2 => Some(Obstacle::Version),
            StorageMode::ObjectFirst if !cluster.is_safe_inline(queue.replica.group.id) => {
                Some(Obstacle::Replicas)
            }
            _ => (queue.replica.inline_age() > self.max_inline_age()).then_some(Obstacle::Behind),
        }
    }

    /// Has a window close in its time, even if no batch comes.
    fn open_window(&self) {
        let window = &mut self.state.lock().window;
        if window.closes_at().is_none() {
            window.add(0, Instant::now());
            self.opened.notify_one();
        }
    }

    fn add_to_window(
        self: &Arc<Self>,
        state: &mut State,
        queue: Arc<Queue>,
        leader_epoch: LeaderEpoch,
        admitted: Admitted,
    ) {
        if state.window.closes_at().is_none() {
            self.opened.notify_one();
        }
        // The object's stamps must be beyond those of any copy of a disk that was taken before now. If an
        // upload is in flight, its commit sees to that.
        if state.admitted.is_empty()
            && self.uploads.available_permits() == MAX_UPLOADS
            && self.uploader.controller.is_at_version_2()
        {
            let node = self.uploader.node.clone();
            let stamped = self.uploader.runtime.start(async move { node.advance_stamps().await });
            state.stamped = Some(Box::pin(stamped));
        }
        state.window.add(admitted.batch.bytes.len(), Instant::now());
        let entry = state.admitted.entry((queue.replica.group.id, leader_epoch));
        entry.or_insert((queue, Vec::new())).1.push(admitted);
        if state.window.is_full() {
            self.seal(state, Copies::OfLeaders);
        }
    }

    /// The cluster epoch. Every window of an older one already has its place in the partitions'
    /// queues, so a floor that is queued after this call cannot fence it.
    pub fn safe_floor(&self) -> ClusterEpoch {
        let _not_sealing = self.state.lock();
        self.uploader.controller.image().epochs.current
    }

    /// The newest epoch in which this broker may have left an object.
    pub fn newest_epoch(&self) -> ClusterEpoch {
        self.state.lock().newest_epoch
    }

    /// The bytes of all windows so far.
    pub fn sealed_bytes(&self) -> u64 {
        self.state.lock().sealed_bytes
    }

    /// Closes the window now, if anything in it needs to reach the bucket.
    pub fn close_window(self: &Arc<Self>) {
        self.seal(&mut self.state.lock(), Copies::OfLeaders);
    }

    /// Closes the window, copies all that is inline, and waits for all uploads.
    pub async fn flush(self: &Arc<Self>) {
        self.close_window();
        while !self.due(Copies::OfAll).is_empty() {
            self.seal(&mut self.state.lock(), Copies::OfAll);
        }
        tokio::task::yield_now().await;
        drop(self.uploads.acquire_many(MAX_UPLOADS as u32).await);
    }

    async fn close_on_time(self: Arc<Self>) {
        loop {
            let closes_at = self.state.lock().window.closes_at();
            match closes_at {
                Some(at) => drop(timeout_at(at, self.opened.notified()).await),
                None => tokio::select! {
                    biased;
                    () = self.opened.notified() => {}
                    () = self.uploader.outcomes.urgent.notified() => self.open_window(),
                },
            }
            let mut state = self.state.lock();
            if state.window.closes_at().is_some_and(|at| at <= Instant::now()) {
                self.seal(&mut state, Copies::OfLeaders);
            }
        }
    }

    /// Gives the window's batches their places in the partitions' queues, and starts its upload.
    fn seal(self: &Arc<Self>, state: &mut State, copies: Copies) {
        state.window.close(Instant::now());
        let due = self.due(copies);
        if state.admitted.is_empty() && due.is_empty() && !self.uploader.outcomes.any_urgent() {
            return;
        }
        let cluster = self.uploader.controller.image();
        let (incarnation, epoch) = (cluster.incarnation, cluster.epochs.current);
        let id = L0Id { incarnation, epoch, writer: self.id, sequence: state.next_sequence };
        (state.next_sequence, state.newest_epoch) = (id.sequence + 1, epoch);
        let (spans, batches, copies, orders) = Default::default();
        let (stamped, _memory) = (state.stamped.take(), std::mem::take(&mut state.memory));
        let mut sealed = Sealed {
            upload: Arc::new(Upload::new(id)),
            spans,
            batches,
            copies,
            orders,
            stamped,
            _memory,
        };
        let mut position = 0;
        for ((group, leader_epoch), (queue, admitted)) in std::mem::take(&mut state.admitted) {
            let batches = admitted.iter().map(|admitted| admitted.batch.info).collect();
            let (partition, follows_inline) = (queue.replica.id, queue.has_inlined());
            sealed.spans.push(Span { partition, leader_epoch, position, batches, follows_inline });
            let waiters = admitted.into_iter().map(|Admitted { batch, order, reply }| {
                sealed.batches.push(batch.bytes);
                sealed.orders.push((order.clone(), group));
                let waiter = Waiter { position, info: batch.info, order, reply };
                position += batch.info.size;
                waiter
            });
            let (waiters, carrier) = (waiters.collect(), Carrier::Upload(sealed.upload.clone()));
            queue.enqueue(Slot { carrier, leader_epoch, waiters });
        }
        state.sealed_bytes += u64::from(self.add_copies(&mut sealed, due, position));
        let this = self.clone();
        self.uploader.runtime.spawn(async move {
            let _turn = this.uploads.acquire().await;
            this.uploader.upload(sealed).await
        });
    }
}
