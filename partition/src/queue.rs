//! A partition's one ordered queue. Windows upload side by side, and commit through it in order.
//!
//! It proposes one entry at a time, with every window that is ready by then. So it knows what
//! became of a connection's batch before it proposes the next.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use alluvion_metadata::partition::{Command, Placeholder, Verdict};
use alluvion_protocol::{LeaderEpoch, Offset, batch::Summary, envelope};
use alluvion_replication::CallError;
use alluvion_storage::l0::{L0Id, L0Object, Outcome};
use metrics::counter;
use tokio::{
    sync::{SetOnce, oneshot},
    time::Instant,
};

use crate::{Lane, Partition, Services, services::decode};

/// A leader that has been quiet for this long renews its lease while the upload is in flight.
const RENEW_LEASE_AFTER: Duration = Duration::from_millis(800);
const MAX_WINDOWS_PER_ENTRY: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Appended {
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("the sequence does not follow the producer's last")]
    OutOfOrder,
    #[error("the producer's epoch is older than the partition's")]
    StaleProducerEpoch,
    #[error("the batch does not belong to the producer's open transaction")]
    OutsideTransaction,
    #[error("this broker no longer leads the partition")]
    NotLeader,
    #[error("the object store did not take the batch")]
    Upload,
    #[error("the upload ended too late to be accepted")]
    Fenced,
    #[error("too much is waiting to be reconciled")]
    Backlog,
    #[error("an earlier batch of this connection failed")]
    AfterFailure,
    #[error("the batch may or may not have been appended")]
    Unknown,
}

impl AppendError {
    /// Whether the log has judged the batch itself, so that sending it again would not help.
    pub fn is_final(self) -> bool {
        matches!(self, Self::OutOfOrder | Self::StaleProducerEpoch | Self::OutsideTransaction)
    }
}

pub(crate) struct Upload {
    pub id: L0Id,
    /// `None` if it failed.
    result: SetOnce<Option<L0Object>>,
    /// How many queues have this upload at their head.
    awaited_by: AtomicUsize,
}

impl Upload {
    pub fn new(id: L0Id) -> Self {
        Self { id, result: SetOnce::new(), awaited_by: AtomicUsize::new(0) }
    }

    pub fn finish(&self, object: Option<L0Object>, services: &Services) {
        if object.is_some() {
            services.node.wal.expect_appends(self.awaited_by.load(Ordering::Relaxed));
        }
        let _ = self.result.set(object);
    }
}

pub(crate) struct Waiter {
    pub position: u32,
    pub summary: Summary,
    pub lane: Arc<Lane>,
    pub reply: oneshot::Sender<Result<Appended, AppendError>>,
}

/// A partition's batches in one window.
pub(crate) struct Slot {
    pub upload: Arc<Upload>,
    pub leader_epoch: LeaderEpoch,
    pub waiters: Vec<Waiter>,
}

enum Item {
    Slot(Slot),
    Command(Command, oneshot::Sender<Result<(), CallError>>),
}

#[derive(Default)]
pub(crate) struct Queue {
    items: VecDeque<Item>,
    running: bool,
    last_append: Option<Instant>,
}

impl Partition {
    pub(crate) fn enqueue(self: &Arc<Self>, slot: Slot) {
        self.push(Item::Slot(slot));
    }

    /// Proposes `command` behind the windows that have closed so far.
    pub fn submit(
        self: &Arc<Self>,
        command: Command,
    ) -> impl Future<Output = Result<(), CallError>> + use<> {
        let (sender, result) = oneshot::channel();
        self.push(Item::Command(command, sender));
        async { result.await.unwrap_or(Err(CallError::Unknown)) }
    }

    /// Whether nothing is queued, and this replica has proposed no records for `duration`.
    pub fn is_idle_for(&self, duration: Duration) -> bool {
        let queue = self.queue.lock();
        queue.items.is_empty() && queue.last_append.is_none_or(|at| at.elapsed() >= duration)
    }

    fn push(self: &Arc<Self>, item: Item) {
        let mut queue = self.queue.lock();
        queue.items.push_back(item);
        if !std::mem::replace(&mut queue.running, true) {
            self.services.runtime.spawn(self.clone().drain());
        }
    }

    fn pop(&self) -> Option<Item> {
        let mut queue = self.queue.lock();
        queue.running = !queue.items.is_empty();
        queue.items.pop_front()
    }

    fn pop_uploaded(&self) -> Option<Slot> {
        let uploaded =
            |item: &mut Item| matches!(item, Item::Slot(slot) if slot.upload.result.initialized());
        match self.queue.lock().items.pop_front_if(uploaded) {
            Some(Item::Slot(slot)) => Some(slot),
            _ => None,
        }
    }

    async fn drain(self: Arc<Self>) {
        while let Some(item) = self.pop() {
            match item {
                Item::Command(command, reply) => {
                    let _ = reply.send(self.propose(&command).await.map(drop));
                }
                Item::Slot(slot) => {
                    self.prepare(&slot).await;
                    slot.upload.awaited_by.fetch_add(1, Ordering::Relaxed);
                    slot.upload.result.wait().await;
                    let more = std::iter::from_fn(|| self.pop_uploaded());
                    let slots =
                        std::iter::once(slot).chain(more).take(MAX_WINDOWS_PER_ENTRY).collect();
                    self.commit(slots).await;
                }
            }
        }
    }

    async fn propose(&self, command: &Command) -> Result<Vec<Verdict>, CallError> {
        self.leader_epoch().filter(|_| !self.is_internal()).ok_or(CallError::NoLeader)?;
        decode(&self.group.propose(envelope::encode(command)).await?.body)
    }

    /// Does, while the upload is in flight, what would otherwise delay the commit. If any of it
    /// fails, the commit is refused.
    async fn prepare(&self, slot: &Slot) {
        let last_append = self.queue.lock().last_append.replace(Instant::now());
        if self.leader_epoch() != Some(slot.leader_epoch) {
            return;
        }
        if self.log().floor.is_none() {
            if let Some(grant) = self.services.grant(self.group.id, slot.upload.id.epoch).await {
                self.services.runtime.step("write-granted");
                let _ = self.propose(&Command::Open(grant)).await;
            }
        } else if last_append.is_none_or(|at| at.elapsed() > RENEW_LEASE_AFTER) {
            let _ = self.group.confirm().await;
        }
    }

    async fn commit(&self, slots: Vec<Slot>) {
        let (services, group) = (&self.services, self.group.id);
        // Batches that fail here are answered first, so that their lanes hold back later ones.
        let (mut placeholders, mut proposed) = (Vec::new(), Vec::new());
        for Slot { upload, leader_epoch, waiters } in slots {
            let Some(&Some(object)) = upload.result.get() else {
                waiters
                    .into_iter()
                    .for_each(|waiter| self.answer(waiter, Err(AppendError::Upload)));
                continue;
            };
            let position = waiters[0].position;
            let waiters = waiters.into_iter().map(|waiter| match waiter.lane.has_failed(group) {
                true => {
                    self.answer(waiter, Err(AppendError::AfterFailure));
                    None
                }
                false => Some(waiter),
            });
            let waiters: Vec<_> = waiters.collect();
            let batches: Vec<_> =
                waiters.iter().flatten().map(|waiter| (waiter.position, waiter.summary)).collect();
            if !batches.is_empty() {
                placeholders.push(Placeholder { object, leader_epoch, batches });
            }
            proposed.push((object.id, position, waiters));
        }
        let mut verdicts = Ok(Vec::new());
        if !placeholders.is_empty() {
            let (now_ms, forget_before_ms) =
                (services.runtime.now_ms(), services.forget_before_ms());
            verdicts =
                self.propose(&Command::Append { placeholders, now_ms, forget_before_ms }).await;
            services.runtime.step("write-committed");
        }
        let mut verdicts = verdicts.map(Vec::into_iter);
        for (L0Id { epoch, sequence, .. }, position, waiters) in proposed {
            let offsets = waiters.into_iter().map(|waiter| {
                let verdict = match &mut verdicts {
                    Ok(verdicts) => {
                        waiter.as_ref().and_then(|_| verdicts.next()).ok_or(CallError::Unknown)
                    }
                    Err(error) => Err(*error),
                };
                self.judge(waiter?, verdict)
            });
            let offsets = offsets.collect();
            let outcome = match verdicts {
                Err(CallError::Unknown) => Outcome::Unknown { sequence, position },
                _ => Outcome::Decided { sequence, position, offsets },
            };
            services.outcomes.record(epoch, outcome);
        }
    }

    /// Answers a batch, and returns its offset if this copy of it was appended.
    fn judge(&self, waiter: Waiter, verdict: Result<Verdict, CallError>) -> Option<Offset> {
        let Summary { max_timestamp, size, offsets, .. } = waiter.summary;
        let result = match verdict {
            Ok(Verdict::Appended(base_offset)) => Ok(Appended { base_offset, max_timestamp }),
            Ok(Verdict::Duplicate(base_offset, max_timestamp)) => {
                Ok(Appended { base_offset, max_timestamp })
            }
            Ok(Verdict::OutOfOrder) => Err(AppendError::OutOfOrder),
            Ok(Verdict::StaleProducerEpoch) => Err(AppendError::StaleProducerEpoch),
            Ok(Verdict::OutsideTransaction) => Err(AppendError::OutsideTransaction),
            Ok(Verdict::Fenced) => Err(AppendError::Fenced),
            Ok(Verdict::StaleLeaderEpoch) | Err(CallError::NoLeader) => Err(AppendError::NotLeader),
            Err(CallError::Unknown) => Err(AppendError::Unknown),
        };
        self.answer(waiter, result);
        let Ok(Verdict::Appended(offset)) = verdict else { return None };
        counter!("alluvion_produced_bytes_total").increment(size.into());
        counter!("alluvion_produced_records_total").increment(offsets.into());
        Some(offset)
    }

    fn answer(&self, waiter: Waiter, result: Result<Appended, AppendError>) {
        if result.is_err_and(|error| !error.is_final()) {
            waiter.lane.fail(self.group.id);
        }
        let _ = waiter.reply.send(result);
    }
}
