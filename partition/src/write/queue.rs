//! A partition's one ordered queue. Windows upload side by side, and commit through it in order,
//! with the inline batches between them. Those of other producers may pass an upload that is in flight.
//!
//! It proposes one entry at a time, with all that is ready by then. So it knows what became of a
//! connection's batch before it proposes the next. On a follower, the entries go to the leader.

mod copies;
mod doubts;
mod slot;

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use alluvion_cluster::Clock;
use alluvion_metadata::partition::{Command, Log, Placeholder, Source, Verdict};
use alluvion_protocol::{LeaderEpoch, Offset, batch::BatchInfo};
use alluvion_replication::CallError;
use alluvion_runtime::Runtime;
use alluvion_storage::l0::{L0Id, Outcome};
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout},
};

use crate::{Grants, Outcomes, Replica};

pub(crate) use copies::RETRY_AFTER;
use doubts::Doubts;
pub(crate) use slot::{Carrier, Slot, Upload, Waiter};

/// A leader that has been quiet for this long renews its lease while the upload is in flight.
const RENEW_LEASE_AFTER: Duration = Duration::from_millis(800);
/// The longest that an entry waits for the rest of a streaming producer's requests.
const GATHER_FOR: Duration = Duration::from_millis(1);
const MAX_SLOTS_PER_ENTRY: usize = 16;
/// No further batch joins an entry that has this much inline.
const INLINE_ENTRY_BYTES: u32 = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Appended {
    pub base_offset: Offset,
    pub max_timestamp: i64,
    /// Whether the log had the batch already.
    pub is_retry: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("the sequence does not follow the producer's last")]
    OutOfOrder,
    #[error("an earlier batch of the producer has not arrived")]
    Early,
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

enum Item {
    Slot(Slot),
    Command(Command, oneshot::Sender<Result<(), CallError>>),
}

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    running: bool,
    last_append: Option<Instant>,
    has_inlined: bool,
    /// The offsets whose inline runs are in an upload that is under way.
    copying: Vec<Range<Offset>>,
    /// How many batches streaming producers had in flight as the last entry was committed.
    streaming: usize,
    doubts: Doubts,
}

impl State {
    fn has_gathered(&self, taken: usize) -> bool {
        taken + self.queued_streaming() >= self.streaming
    }

    /// The first inline slot that shares no lane with `head`, or with a slot between the two.
    fn take_passing(&mut self, head: &Slot) -> Option<Slot> {
        let mut ahead = vec![&head.lanes];
        let at = self.items.iter().position(|item| {
            let Item::Slot(slot) = item else { return false };
            let may_pass = slot.inline_bytes() > 0 && !ahead.iter().any(|it| it.meet(&slot.lanes));
            ahead.push(&slot.lanes);
            may_pass
        })?;
        if let Item::Slot(slot) = self.items.remove(at)? { Some(slot) } else { None }
    }

    fn queued_streaming(&self) -> usize {
        let count = |item: &Item| if let Item::Slot(slot) = item { slot.streaming() } else { 0 };
        self.items.iter().map(count).sum()
    }
}

pub struct Queue {
    pub(crate) replica: Arc<Replica>,
    runtime: Runtime,
    clock: Clock,
    grants: Arc<Grants>,
    outcomes: Arc<Outcomes>,
    state: Mutex<State>,
    enqueued: Notify,
}

impl Queue {
    pub(crate) fn new(
        replica: Arc<Replica>,
        runtime: Runtime,
        clock: Clock,
        grants: Arc<Grants>,
        outcomes: Arc<Outcomes>,
    ) -> Arc<Self> {
        Arc::new(Self {
            replica,
            runtime,
            clock,
            grants,
            outcomes,
            state: Mutex::default(),
            enqueued: Notify::new(),
        })
    }

    pub(crate) fn enqueue(self: &Arc<Self>, slot: Slot) {
        let mut state = self.state.lock();
        state.has_inlined |= slot.inline_bytes() > 0;
        let unabsorbed = match state.items.back_mut() {
            Some(Item::Slot(last)) if last.inline_bytes() < INLINE_ENTRY_BYTES => last.absorb(slot),
            _ => Some(slot),
        };
        drop(state);
        unabsorbed.into_iter().for_each(|slot| self.push(Item::Slot(slot)));
        self.enqueued.notify_waiters();
    }

    /// Whether any batch has gone inline, or is about to.
    pub(crate) fn has_inlined(&self) -> bool {
        let is_queued = self.state.lock().has_inlined;
        is_queued || self.replica.log().has_inlined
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

    /// Whether no upload is queued here, and no writer has appended one for `duration`.
    pub fn is_idle_for(&self, duration: Duration) -> bool {
        let (applied, state) = (self.replica.machine.last_upload(), self.state.lock());
        let has_upload =
            state.items.iter().any(|it| matches!(it, Item::Slot(slot) if slot.inline_bytes() == 0));
        !has_upload && state.last_append.max(applied).is_none_or(|at| at.elapsed() >= duration)
    }

    fn push(self: &Arc<Self>, item: Item) {
        let mut state = self.state.lock();
        state.items.push_back(item);
        if !std::mem::replace(&mut state.running, true) {
            self.runtime.spawn(self.clone().drain());
        }
    }

    fn pop(&self) -> Option<Item> {
        let mut state = self.state.lock();
        state.running = !state.items.is_empty();
        state.items.pop_front()
    }

    /// `first` and the slots behind it that are ready too.
    fn fill_entry(&self, first: Slot) -> Vec<Slot> {
        let (mut slots, mut state) = (vec![first], self.state.lock());
        while slots.len() < MAX_SLOTS_PER_ENTRY
            && slots.iter().map(Slot::inline_bytes).sum::<u32>() < INLINE_ENTRY_BYTES
            && let Some(Item::Slot(slot)) =
                state.items.pop_front_if(|it| matches!(it, Item::Slot(slot) if slot.is_ready()))
        {
            slots.push(slot);
        }
        slots
    }

    async fn drain(self: Arc<Self>) {
        while let Some(item) = self.pop() {
            match item {
                Item::Command(command, reply) => {
                    let _ = reply.send(self.propose(&command, None).await.map(drop));
                }
                Item::Slot(slot) => {
                    if let Carrier::Upload(upload) = &slot.carrier {
                        self.prepare(upload.id, slot.leader_epoch).await;
                        self.let_others_pass(&slot, upload).await;
                    }
                    self.gather(slot.streaming()).await;
                    let (began, slots) = (Instant::now(), self.fill_entry(slot));
                    let streaming: usize = slots.iter().map(Slot::streaming).sum();
                    self.commit(slots).await;
                    let mut state = self.state.lock();
                    state.streaming = streaming + state.queued_streaming();
                    metrics::histogram!("alluvion_commit_seconds").record(began.elapsed());
                }
            }
        }
    }

    /// Commits the inline batches that need not follow `head`, until its upload ends.
    async fn let_others_pass(&self, head: &Slot, upload: &Upload) {
        while !head.is_ready() {
            let enqueued = self.enqueued.notified();
            let passing = self.state.lock().take_passing(head);
            match passing {
                Some(slot) => self.commit(vec![slot]).await,
                None => upload.await_end(self.replica.leader_epoch().is_some(), enqueued).await,
            }
        }
    }

    /// A producer that is answered sends its next few requests within microseconds of each other. Waiting
    /// for them lets all share an fsync, where otherwise the first would have one to itself.
    async fn gather(&self, taken: usize) {
        let gathered = async {
            loop {
                let enqueued = self.enqueued.notified();
                if taken == 0 || self.state.lock().has_gathered(taken) {
                    break;
                }
                enqueued.await;
            }
        };
        let _ = timeout(GATHER_FOR, gathered).await;
    }

    /// A follower forwards only what it has admitted under the leader that it still follows.
    async fn propose(
        &self,
        command: &Command,
        admitted: Option<LeaderEpoch>,
    ) -> Result<Vec<Verdict>, CallError> {
        if self.replica.is_internal() {
            Err(CallError::NoLeader)
        } else if self.replica.leader_epoch().is_some() {
            // Followers need to know at once of records that they may have to serve, or to copy.
            let is_uploaded = matches!(command, Command::Append { placeholders, .. }
                if placeholders.iter().all(|it| matches!(it.source, Source::L0(_))));
            let has_zones = self.grants.controller.image().has_zones();
            self.replica.group.let_commits_wait(is_uploaded && !has_zones);
            Ok(self.replica.group.propose_here::<Log>(command).await?.body)
        } else if admitted.is_some() && admitted == self.replica.followed_epoch() {
            Ok(self.replica.leader().propose(command).await?.body)
        } else {
            Err(CallError::NoLeader)
        }
    }

    /// Does, while the upload is in flight, what would otherwise delay the commit. If any of it
    /// fails, the commit is refused.
    async fn prepare(&self, upload: L0Id, admitted: LeaderEpoch) {
        let last_append = self.state.lock().last_append.replace(Instant::now());
        if self.replica.leader_epoch().or(self.replica.followed_epoch()) != Some(admitted) {
            return;
        }
        // A follower also learns from this whether the partition has closed.
        if self.replica.log().floor.is_some()
            && last_append.is_none_or(|at| at.elapsed() > RENEW_LEASE_AFTER)
        {
            let _ = self.replica.confirm().await;
        }
        if self.replica.log().floor.is_none()
            && let Some(grant) = self.grants.grant(self.replica.group.id, upload.epoch).await
        {
            self.runtime.step("write-granted");
            let _ = self.propose(&Command::Open(grant), Some(admitted)).await;
        }
    }

    async fn commit(&self, slots: Vec<Slot>) {
        let (group, admitted) = (self.replica.group.id, slots[0].leader_epoch);
        // Batches that fail here are answered first, so that their connections' later ones are held back.
        let (mut placeholders, mut proposed) = (Vec::new(), Vec::new());
        for Slot { carrier, leader_epoch, waiters, .. } in slots {
            let Some(source) = carrier.source() else {
                waiters
                    .into_iter()
                    .for_each(|waiter| self.answer(waiter, Err(AppendError::Upload)));
                continue;
            };
            let position = waiters[0].position;
            let waiters = waiters.into_iter().map(|waiter| match waiter.order.has_failed(group) {
                true => {
                    self.answer(waiter, Err(AppendError::AfterFailure));
                    None
                }
                false => Some(waiter),
            });
            let waiters: Vec<_> = waiters.collect();
            let batches: Vec<_> =
                waiters.iter().flatten().map(|waiter| (waiter.position, waiter.info)).collect();
            if !batches.is_empty() {
                placeholders.push(Placeholder { source, leader_epoch, batches });
            }
            proposed.push((carrier, position, waiters));
        }
        let mut verdicts = Ok(Vec::new());
        if !placeholders.is_empty() {
            let (now_ms, forget_before_ms) = (self.clock.now_ms(), self.clock.forget_before_ms());
            let command = Command::Append { placeholders, now_ms, forget_before_ms };
            verdicts = self.propose(&command, Some(admitted)).await;
            self.runtime.step("write-committed");
        }
        let mut verdicts = verdicts.map(Vec::into_iter);
        for (carrier, position, waiters) in proposed {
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
            let Carrier::Upload(upload) = carrier else { continue };
            let L0Id { epoch, sequence, .. } = upload.id;
            let outcome = match verdicts {
                Err(CallError::Unknown) => Outcome::Unknown { sequence, position },
                _ => Outcome::Decided { sequence, position, offsets },
            };
            self.outcomes.record(epoch, outcome);
        }
    }

    /// Answers a batch, and returns its offset if this copy of it was appended.
    fn judge(&self, waiter: Waiter, verdict: Result<Verdict, CallError>) -> Option<Offset> {
        let BatchInfo { max_timestamp, size, offsets, .. } = waiter.info;
        let result = match verdict {
            Ok(Verdict::Appended(base_offset)) => {
                Ok(Appended { base_offset, max_timestamp, is_retry: false })
            }
            Ok(Verdict::Duplicate(base_offset, max_timestamp)) => {
                Ok(Appended { base_offset, max_timestamp, is_retry: true })
            }
            Ok(Verdict::OutOfOrder) if self.may_be_early(&waiter.info) => Err(AppendError::Early),
            Ok(Verdict::OutOfOrder) => Err(AppendError::OutOfOrder),
            Ok(Verdict::StaleProducerEpoch) => Err(AppendError::StaleProducerEpoch),
            Ok(Verdict::OutsideTransaction) => Err(AppendError::OutsideTransaction),
            Ok(Verdict::Fenced) => Err(AppendError::Fenced),
            Ok(Verdict::StaleLeaderEpoch) | Err(CallError::NoLeader) => Err(AppendError::NotLeader),
            Ok(Verdict::Marked(..)) | Err(CallError::Unknown) => Err(AppendError::Unknown),
        };
        self.answer(waiter, result);
        let Ok(Verdict::Appended(offset)) = verdict else { return None };
        counter!("alluvion_produced_bytes_total").increment(size.into());
        counter!("alluvion_produced_records_total").increment(offsets.into());
        Some(offset)
    }

    /// With one broker, no partition changes brokers.
    fn may_be_early(&self, batch: &BatchInfo) -> bool {
        self.grants.controller.image().members.len() > 1
            && batch.producer.is_some_and(|it| self.state.lock().doubts.admit(it))
    }

    fn answer(&self, waiter: Waiter, result: Result<Appended, AppendError>) {
        if result.is_err_and(|error| !error.is_final()) {
            waiter.order.fail(self.replica.group.id);
        }
        let _ = waiter.reply.send(result);
    }
}
