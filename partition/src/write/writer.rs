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
    sync::{Notify, Semaphore, oneshot, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{
    lanes::Lanes,
    mode::{Meter, Path},
    queue::{Carrier, RETRY_AFTER, Slot, Upload, Waiter},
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
    /// The same for connections whose user, client id and host are the same.
    pub client: u64,
    /// Whether L0 would hold this producer back.
    pub needs_relief: bool,
    pub has_one_batch: bool,
}

struct Admitted {
    batch: ValidBatch,
    order: Arc<SendOrder>,
    reply: oneshot::Sender<Result<Appended, AppendError>>,
}

/// One partition's batches in the open window.
struct Share {
    queue: Arc<Queue>,
    admitted: Vec<Admitted>,
    lanes: Lanes,
}

struct State {
    window: Window,
    meter: Meter,
    admitted: BTreeMap<(RaftGroupId, LeaderEpoch), Share>,
    memory: Vec<Arc<Reservation>>,
    next_sequence: u64,
    newest_epoch: ClusterEpoch,
    sealed_bytes: u64,
    failed_uploads: u64,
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

    state: Mutex<State>,
    opened: Notify,
    uploads: Semaphore,
    /// Held during an upload that a commit has asked for. Further commits share the next one.
    hurrying: Semaphore,
    /// Each window has a receiver from its closing to the end of its upload.
    under_way: watch::Sender<()>,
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
            failed_uploads: 0,
            stamped: None,
        };
        let writer = Arc::new(Self {
            first_epoch,
            uploader,
            id,
            backlog,
            uncopied,
            write_behind: settings.write_behind,

            state: Mutex::new(state),
            opened: Notify::new(),
            uploads: Semaphore::new(MAX_UPLOADS),
            hurrying: Semaphore::new(1),
            under_way: watch::Sender::new(()),
        });
        writer.uploader.runtime.spawn(writer.clone().close_on_time());
        writer.uploader.runtime.spawn(writer.clone().write_behind());
        let this = writer.clone();
        writer.uploader.runtime.spawn(writer.uploader.controller.clone().follow_settings(
            move |settings| {
                let (mut state, now) = (this.state.lock(), Instant::now());
                state.window.tune(settings, now);
                state.meter = Meter::new(settings, now);
                this.opened.notify_one();
            },
        ));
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
        if partition.has_filled(&self.backlog) && partition.log().backlog_bytes > MIN_BACKLOG_BYTES
        {
            order.fail(group);
            let _ = reply.send(Err(AppendError::Backlog));
            return (Path::Window(Some(Obstacle::Behind)), result);
        }
        let (obstacle, has_room) = (self.obstacle(queue, mode), partition.has_inline_room(bytes));
        let obstacle = obstacle.or((!has_room).then_some(Obstacle::Behind));
        // A closed partition would hold no epoch for the marker that commits this batch. A window opens it.
        let must_open = batch.info.transaction.is_some() && partition.log().floor.is_none();
        let lanes = Lanes::of(&sender.order, sender.client, &batch.info);
        let (mut state, now) = (self.state.lock(), Instant::now());
        let is_quiet = state.meter.is_quiet(mode, bytes, now);
        let obstacle = obstacle.or(state.meter.is_capped(now).then_some(Obstacle::Cap));
        let is_asked = mode == StorageMode::Replicated || (is_quiet && has_room);
        let is_relieved = sender.needs_relief && obstacle.is_none() && !must_open;
        // The open window has no place in the queue yet, so the batch cannot wait behind it there.
        let in_any_epoch = (group, LeaderEpoch(i32::MIN))..=(group, LeaderEpoch(i32::MAX));
        if !(is_asked || is_relieved)
            || state.admitted.range(in_any_epoch).any(|(_, share)| share.lanes.meet(&lanes))
        {
            state.memory.push(memory);
            let admitted = Admitted { batch, order, reply };
            self.add_to_window(&mut state, queue.clone(), leader_epoch, admitted, lanes);
            return (Path::Window(obstacle), result);
        }
        if !is_asked {
            state.meter.count_relief(bytes, now);
        }
        counter!("alluvion_inline_bytes_total").increment(bytes as u64);
        let is_streaming = sender.needs_relief && sender.has_one_batch;
        let waiters = vec![Waiter { position: 0, info: batch.info, is_streaming, order, reply }];
        let carrier = Carrier::Inline(vec![(batch.bytes, memory)]);
        queue.enqueue(Slot { carrier, leader_epoch, waiters, lanes });
        (Path::Inline, result)
    }

    /// What would keep a producer that needs relief from going inline in this partition.
    fn obstacle(&self, queue: &Queue, mode: StorageMode) -> Option<Obstacle> {
        let (cluster, group) = (self.uploader.controller.image(), &queue.replica.group);
        match mode {
            StorageMode::Object | StorageMode::Replicated => Some(Obstacle::Mode),
            _ if cluster.version < 2 => Some(Obstacle::Version),
            StorageMode::ObjectFirst if !cluster.is_safe_inline(group.id, group.voters()) => {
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
        lanes: Lanes,
    ) {
        if state.window.closes_at().is_none() {
            self.opened.notify_one();
        }
        // The object's stamps must be beyond those of any copy of a disk that was taken before now. If an
        // upload is in flight, its commit sees to that.
        if state.admitted.is_empty()
            && self.under_way.is_closed()
            && self.uploader.controller.is_at_version_2()
        {
            let node = self.uploader.node.clone();
            let peers = self.uploader.controller.image().shares.partners(node.id).collect();
            let stamped =
                self.uploader.runtime.start(async move { node.advance_stamps(peers).await });
            state.stamped = Some(Box::pin(stamped));
        }
        state.window.add(admitted.batch.bytes.len(), Instant::now());
        let entry = state.admitted.entry((queue.replica.group.id, leader_epoch));
        let share = entry.or_insert(Share { queue, admitted: Vec::new(), lanes: Lanes::default() });
        share.admitted.push(admitted);
        share.lanes.add(lanes);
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

    /// Closes the window, and returns once all uploads have ended and all that is inline is in the bucket.
    pub async fn flush(self: &Arc<Self>) {
        loop {
            let failures = self.state.lock().failed_uploads;
            self.uncopied.queues().iter().for_each(|queue| queue.forget_copies());
            self.seal(&mut self.state.lock(), Copies::OfAll);
            while !self.due(Copies::OfAll).is_empty() {
                self.seal(&mut self.state.lock(), Copies::OfAll);
            }
            self.under_way.closed().await;
            if self.state.lock().failed_uploads == failures || self.uncopied.queues().is_empty() {
                return;
            }
            sleep(RETRY_AFTER).await;
        }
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
    fn seal(self: &Arc<Self>, state: &mut State, copies: Copies) -> Option<Arc<Upload>> {
        state.window.close(Instant::now());
        let due = self.due(copies);
        if state.admitted.is_empty() && due.is_empty() && !self.uploader.outcomes.any_urgent() {
            return None;
        }
        let cluster = self.uploader.controller.image();
        let (incarnation, epoch) = (cluster.incarnation, cluster.epochs.current);
        let id = L0Id { incarnation, epoch, writer: self.id, sequence: state.next_sequence };
        (state.next_sequence, state.newest_epoch) = (id.sequence + 1, epoch);
        let (spans, batches, copies, not_before, orders) = Default::default();
        let (stamped, _memory) = (state.stamped.take(), std::mem::take(&mut state.memory));
        let mut sealed = Sealed {
            upload: Arc::new(Upload::new(id)),
            spans,
            batches,
            copies,
            not_before,
            orders,
            stamped,
            _memory,
        };
        let mut position = 0;
        // Each leader's partitions lie together, so that its reconciler can fetch just those.
        let mut shares = Vec::from_iter(std::mem::take(&mut state.admitted));
        if cluster.has_zones() {
            shares.sort_by_cached_key(|((group, _), _)| {
                cluster.placements.get(group).map(|it| it.nodes())
            });
        }
        for ((group, leader_epoch), Share { queue, admitted, lanes }) in shares {
            let batches = admitted.iter().map(|admitted| admitted.batch.info).collect();
            let (partition, follows_inline) = (queue.replica.id, queue.has_inlined());
            sealed.spans.push(Span { partition, leader_epoch, position, batches, follows_inline });
            if follows_inline && cluster.version >= 2 {
                sealed.not_before.insert(position, queue.replica.bounds().end);
            }
            let waiters = admitted.into_iter().map(|Admitted { batch, order, reply }| {
                sealed.batches.push(batch.bytes);
                sealed.orders.push((order.clone(), group));
                let waiter =
                    Waiter { position, info: batch.info, is_streaming: false, order, reply };
                position += batch.info.size;
                waiter
            });
            let (waiters, carrier) = (waiters.collect(), Carrier::Upload(sealed.upload.clone()));
            queue.enqueue(Slot { carrier, leader_epoch, waiters, lanes });
        }
        state.sealed_bytes += u64::from(self.add_copies(&mut sealed, due, position));
        let (this, under_way, upload) =
            (self.clone(), self.under_way.subscribe(), sealed.upload.clone());
        self.uploader.runtime.spawn(async move {
            let (_turn, upload) = (this.uploads.acquire().await, sealed.upload.clone());
            this.uploader.upload(sealed).await;
            let has_failed = upload.ended().await.is_none();
            this.state.lock().failed_uploads += u64::from(has_failed);
            drop(under_way);
        });
        Some(upload)
    }
}
