//! Gathers the batches of all partitions into windows, and uploads each as one L0 object. Batches
//! that go inline pass here too, so that both kinds reach a partition's queue in one order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
};

use alluvion_config::StorageMode;
use alluvion_protocol::{ClusterEpoch, GroupId, LeaderEpoch, validate::ValidBatch};
use alluvion_runtime::Reservation;
use alluvion_storage::l0::{L0Id, L0Object, Outcome, Sections, Span};
use bytes::Bytes;
use futures::future::BoxFuture;
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::{Instant, timeout_at},
};

use crate::{
    AppendError, Appended, Lane, Partition, Services,
    mode::Meter,
    queue::{Carrier, Slot, Upload, Waiter},
    window::Window,
};

/// More would only slow each other down, until all of them timed out.
const MAX_UPLOADS: usize = 48;
/// When placeholders have filled their share of memory, a partition may still have this much.
const MIN_BACKLOG_BYTES: usize = 4 << 10;

struct Admitted {
    batch: ValidBatch,
    lane: Arc<Lane>,
    reply: oneshot::Sender<Result<Appended, AppendError>>,
}

struct State {
    window: Window,
    meter: Meter,
    admitted: BTreeMap<(GroupId, LeaderEpoch), (Arc<Partition>, Vec<Admitted>)>,
    memory: Vec<Arc<Reservation>>,
    next_sequence: u64,
    newest_epoch: ClusterEpoch,
    sealed_bytes: u64,
    /// Ends once the disks' stamps are beyond what they were when the window opened.
    stamped: Option<BoxFuture<'static, ()>>,
}

/// A closed window.
struct Sealed {
    upload: Arc<Upload>,
    spans: Vec<Span>,
    batches: Vec<Bytes>,
    lanes: Vec<(Arc<Lane>, GroupId)>,
    stamped: Option<BoxFuture<'static, ()>>,
    _memory: Vec<Arc<Reservation>>,
}

pub struct Writer {
    services: Arc<Services>,
    state: Mutex<State>,
    opened: Notify,
    uploads: Semaphore,
}

impl Writer {
    pub fn start(services: Arc<Services>) -> Arc<Self> {
        let state = State {
            window: Window::new(&services.settings, Instant::now()),
            meter: Meter::new(services.settings.auto_bytes_per_second, Instant::now()),
            admitted: BTreeMap::new(),
            memory: Vec::new(),
            next_sequence: 0,
            // An earlier run may have left objects in this epoch.
            newest_epoch: services.controller.read().epochs.current,
            sealed_bytes: 0,
            stamped: None,
        };
        let (state, uploads) = (Mutex::new(state), Semaphore::new(MAX_UPLOADS));
        let writer = Arc::new(Self { services, state, opened: Notify::new(), uploads });
        writer.services.runtime.spawn(writer.clone().close_on_time());
        writer
    }

    /// Admits a batch behind all earlier ones. `memory` is held until it has left this broker.
    pub fn append(
        self: &Arc<Self>,
        (partition, leader_epoch): (Arc<Partition>, LeaderEpoch),
        (batch, mode): (ValidBatch, StorageMode),
        lane: Arc<Lane>,
        memory: Arc<Reservation>,
    ) -> impl Future<Output = Result<Appended, AppendError>> + use<> {
        let (reply, result) = oneshot::channel();
        let services = &self.services;
        if services.backlog_bytes.load(Ordering::Relaxed) > services.budget.backlog_bytes
            && partition.log().backlog_bytes > MIN_BACKLOG_BYTES
        {
            lane.fail(partition.group.id);
            let _ = reply.send(Err(AppendError::Backlog));
        } else {
            let may_inline =
                mode == StorageMode::Replicated || partition.has_inline_room(batch.bytes.len());
            let group = partition.group.id;
            let in_any_epoch = (group, LeaderEpoch(i32::MIN))..=(group, LeaderEpoch(i32::MAX));
            let mut state = self.state.lock();
            // The open window has no place in the queue yet, so what it has must not be overtaken.
            if state.meter.wants_inline(mode, batch.bytes.len(), Instant::now())
                && may_inline
                && state.admitted.range(in_any_epoch).next().is_none()
            {
                counter!("alluvion_inline_bytes_total").increment(batch.bytes.len() as u64);
                let waiters = vec![Waiter { position: 0, summary: batch.summary, lane, reply }];
                partition.enqueue(Slot {
                    carrier: Carrier::Inline(vec![(batch.bytes, memory)]),
                    leader_epoch,
                    waiters,
                });
            } else {
                state.memory.push(memory);
                self.add_to_window(
                    &mut state,
                    (partition, leader_epoch),
                    Admitted { batch, lane, reply },
                );
            }
        }
        async { result.await.unwrap_or(Err(AppendError::Unknown)) }
    }

    fn add_to_window(
        self: &Arc<Self>,
        state: &mut State,
        (partition, leader_epoch): (Arc<Partition>, LeaderEpoch),
        admitted: Admitted,
    ) {
        if state.window.closes_at().is_none() {
            self.opened.notify_one();
        }
        // The object must show a copy of a disk from before now to be old. Behind an upload it does anyway.
        if state.admitted.is_empty()
            && self.uploads.available_permits() == MAX_UPLOADS
            && self.services.is_at_version_2()
        {
            let node = self.services.node.clone();
            let stamped = self.services.runtime.start(async move { node.advance_stamps().await });
            state.stamped = Some(Box::pin(stamped));
        }
        state.window.add(admitted.batch.bytes.len(), Instant::now());
        let entry = state.admitted.entry((partition.group.id, leader_epoch));
        entry.or_insert((partition, Vec::new())).1.push(admitted);
        if state.window.is_full() {
            self.seal(state);
        }
    }

    /// The cluster epoch. Every window of an older one already has its place in the partitions'
    /// queues, so a floor that is queued after this call cannot fence it.
    pub fn safe_floor(&self) -> ClusterEpoch {
        let _not_sealing = self.state.lock();
        self.services.controller.read().epochs.current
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
        self.seal(&mut self.state.lock());
    }

    /// Closes the window, and waits for all uploads.
    pub async fn flush(self: &Arc<Self>) {
        self.close_window();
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
                    () = self.services.outcomes.urgent.notified() => self.state.lock().window.add(0, Instant::now()),
                },
            }
            let mut state = self.state.lock();
            if state.window.closes_at().is_some_and(|at| at <= Instant::now()) {
                self.seal(&mut state);
            }
        }
    }

    /// Gives the window's batches their places in the partitions' queues, and starts its upload.
    fn seal(self: &Arc<Self>, state: &mut State) {
        state.window.close(Instant::now());
        if state.admitted.is_empty() && !self.services.outcomes.any_urgent() {
            return;
        }
        let (incarnation, epoch) = {
            let cluster = self.services.controller.read();
            (cluster.incarnation, cluster.epochs.current)
        };
        let id = L0Id {
            incarnation,
            epoch,
            writer: self.services.writer_id,
            sequence: state.next_sequence,
        };
        (state.next_sequence, state.newest_epoch) = (id.sequence + 1, epoch);
        let (spans, batches, lanes) = Default::default();
        let (stamped, _memory) = (state.stamped.take(), std::mem::take(&mut state.memory));
        let mut sealed =
            Sealed { upload: Arc::new(Upload::new(id)), spans, batches, lanes, stamped, _memory };
        let mut position = 0;
        for ((group, leader_epoch), (partition, admitted)) in std::mem::take(&mut state.admitted) {
            let batches = admitted.iter().map(|admitted| admitted.batch.summary).collect();
            let follows_inline = partition.has_inlined();
            sealed.spans.push(Span {
                partition: partition.id,
                leader_epoch,
                position,
                batches,
                follows_inline,
            });
            let waiters = admitted.into_iter().map(|Admitted { batch, lane, reply }| {
                sealed.batches.push(batch.bytes);
                sealed.lanes.push((lane.clone(), group));
                position += batch.summary.size;
                Waiter {
                    position: position - batch.summary.size,
                    summary: batch.summary,
                    lane,
                    reply,
                }
            });
            let waiters = waiters.collect();
            partition.enqueue(Slot {
                carrier: Carrier::Upload(sealed.upload.clone()),
                leader_epoch,
                waiters,
            });
        }
        state.sealed_bytes += u64::from(position);
        self.services.runtime.spawn(self.clone().upload(sealed));
    }

    async fn upload(self: Arc<Self>, sealed: Sealed) {
        let Sealed { upload, spans, batches, lanes, stamped, _memory } = sealed;
        let (services, id) = (&self.services, upload.id);
        let _turn = self.uploads.acquire().await;
        futures::future::OptionFuture::from(stamped).await;
        // Behind a slow store, every sender may have given up by now.
        if !lanes.is_empty() && lanes.iter().all(|(lane, group)| lane.has_failed(*group)) {
            return upload.finish(None, services);
        }
        let collected = services.controller.read().epochs.collected;
        let (epochs, outcomes): (Vec<_>, Vec<_>) =
            services.outcomes.take(collected).into_iter().unzip();
        let (topics, topics_version) = {
            let cluster = services.controller.read();
            let marked = outcomes.iter().filter_map(|outcome| match outcome {
                Outcome::Marked { partition, .. } => Some(partition.topic),
                _ => None,
            });
            let ids: BTreeSet<_> =
                spans.iter().map(|span| span.partition.topic).chain(marked).collect();
            let topics = ids.iter().filter_map(|id| cluster.topics.get(id));
            (topics.map(|topic| (*topic.descriptor).clone()).collect(), cluster.applied)
        };
        let sections = Sections {
            id,
            written_at_ms: services.now_ms(),
            spans,
            topics,
            topics_version,
            outcomes,
            stamps: if services.is_at_version_2() {
                services.node.peers.stamps()
            } else {
                Vec::new()
            },
        };
        let bytes = sections.build(batches.iter().map(|batch| &batch[..]));
        drop(batches);
        services.runtime.step("write-sealed");
        match services.lease.upload(&id.to_string(), bytes.clone()).await {
            Ok(()) => {
                services.runtime.step("write-uploaded");
                counter!("alluvion_l0_objects_total").increment(1);
                let object = L0Object { id, size: bytes.len() as u32 };
                let (mut evicted, scratch) =
                    (services.reader.remember(id, bytes), services.scratch.clone());
                upload.finish(Some(object), services);
                evicted.retain(|(id, _)| scratch.wants(*id));
                // The requests' memory is still held, and stands for these.
                if !evicted.is_empty() {
                    let keep =
                        move || evicted.iter().for_each(|(id, bytes)| scratch.keep(*id, bytes));
                    services.runtime.blocking(keep).await;
                }
            }
            Err(error) => {
                tracing::warn!(%error, "an L0 upload failed");
                upload.finish(None, services);
                let lost = epochs.into_iter().zip(sections.outcomes);
                lost.for_each(|(epoch, outcome)| services.outcomes.record(epoch, outcome));
                if !lanes.is_empty() {
                    services
                        .outcomes
                        .record(id.epoch, Outcome::Abandoned { sequence: id.sequence });
                }
            }
        }
    }
}
