//! One share group in one partition, at that partition's leader.
//!
//! Its deliveries run ahead of what is saved. Nothing reaches a member before a save that began after the
//! member's request has succeeded. That makes an acknowledgement durable, and it shows that no other broker
//! has taken the partition over. Requests that overlap share a save, and one that changes nothing writes nothing.

use std::{convert::Infallible, ops::Range, sync::Arc, time::Duration};

use alluvion_cluster::{Clock, Controller, Coordinators};
use alluvion_config::Reset;
use alluvion_coordinator::{
    Claim,
    deliveries::{Acknowledgement, Ask, Dead, Deliveries, Limits, Saved},
};
use alluvion_protocol::{Offset, batch::Batch, isolation::Isolation};
use alluvion_storage::{Gather, Urgency};
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use metrics::counter;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};

use super::{Handout, ShareError};
use crate::{Partition, watchers::Watchers};

/// How often the claim is checked if nothing else does that. A share that nobody has used for as long ends.
const CHECK_EVERY: Duration = Duration::from_secs(30);
/// The most that is read after offsets without records, where the next batch could be anywhere.
const SEARCH_BYTES: usize = 64 << 10;

struct State {
    deliveries: Deliveries,
    /// Counts the calls for a save. The first is answered by the claim itself.
    asked: u64,
    last_used: Instant,
    watchers: Watchers,
}

pub(super) struct Share {
    pub claim: Claim,
    pub partition: Arc<Partition>,
    controller: Arc<Controller>,
    began: Instant,
    state: Mutex<State>,
    /// Held from choosing records until they are locked, so that no two members read the same.
    turn: tokio::sync::Mutex<()>,
    /// The calls for a save that have been answered, or why none will be.
    answered: watch::Sender<Result<u64, ShareError>>,
    has_work: Notify,
    has_dead: Notify,
}

/// Stands for a save that has been asked for.
#[derive(Clone)]
pub struct Receipt(Arc<Share>, u64);

impl Receipt {
    pub(super) fn is_of(&self, share: &Arc<Share>) -> bool {
        Arc::ptr_eq(&self.0, share)
    }

    pub async fn confirmed(&self) -> Result<(), ShareError> {
        let mut answered = self.0.answered.subscribe();
        let answer =
            answered.wait_for(|it| it.as_ref().map_or(true, |count| *count >= self.1)).await;
        answer.map_err(|_| NotLeaderOrFollower)?.clone().map(drop)
    }
}

/// What a member is told when the coordinator has refused, or could not be reached.
fn for_members(error: ResponseError) -> ShareError {
    let code = match error {
        GroupIdNotFound | UnknownTopicOrPartition => UnknownTopicOrPartition,
        GroupMaxSizeReached => error,
        _ => NotLeaderOrFollower,
    };
    ShareError(code.code(), Some(format!("the group's coordinator answered {error}")))
}

impl Share {
    pub fn new(claim: Claim, partition: Arc<Partition>, controller: Arc<Controller>) -> Self {
        let (began, (watchers, turn, has_work, has_dead)) = (Instant::now(), Default::default());
        let state = Mutex::new(State {
            deliveries: (&Saved::at(0)).into(),
            asked: 1,
            last_used: began,
            watchers,
        });
        let answered = watch::Sender::new(Ok(0));
        Self { claim, partition, controller, began, state, turn, answered, has_work, has_dead }
    }

    fn now_ms(&self) -> i64 {
        self.began.elapsed().as_millis() as i64
    }

    /// The group's limits, and whether it reads only committed records.
    fn config(&self) -> (Limits, bool) {
        let cluster = self.controller.image();
        let config = cluster.group_config(&self.claim.group);
        (config.into(), config.reads_committed())
    }

    fn readable_end(&self, reads_committed: bool) -> i64 {
        let bounds = self.partition.bounds();
        if reads_committed { bounds.stable.0 } else { bounds.end.0 }
    }

    fn ask_for_save(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> Receipt {
        state.asked += 1;
        self.has_work.notify_one();
        Receipt(self.clone(), state.asked)
    }

    pub fn receipt(self: &Arc<Self>) -> Receipt {
        self.ask_for_save(self.state.lock())
    }

    pub fn acknowledge(
        self: &Arc<Self>,
        member: &str,
        all: &[(Range<i64>, Acknowledgement)],
    ) -> Result<Receipt, ShareError> {
        let (limits, mut state) = (self.config().0, self.state.lock());
        state.deliveries.acknowledge(member, all, limits, self.now_ms())?;
        for (offsets, kind) in all {
            let kind = ["gap", "accept", "release", "reject", "renew"][*kind as usize];
            let count = (offsets.end - offsets.start).min(limits.locks) as u64;
            counter!("alluvion_share_acknowledged_total", "type" => kind).increment(count);
        }
        Ok(self.ask_for_save(state))
    }

    pub fn release(self: &Arc<Self>, member: &str) -> Option<Receipt> {
        let (limits, mut state) = (self.config().0, self.state.lock());
        state.deliveries.release(member, limits).then(|| self.ask_for_save(state))
    }

    pub async fn acquire(
        self: &Arc<Self>,
        ask: &Ask,
        max_bytes: usize,
        at_least_one: bool,
        changed: &Arc<Notify>,
    ) -> Result<Handout, ShareError> {
        Receipt(self.clone(), 1).confirmed().await?;
        let (_turn, (limits, reads_committed)) = (self.turn.lock().await, self.config());
        let mut is_searching = false;
        loop {
            let Some(wanted) = self.wanted(ask, limits, reads_committed, changed) else {
                return Ok(Handout::default());
            };
            let bytes = if is_searching { max_bytes.min(SEARCH_BYTES) } else { max_bytes };
            let mut gather = Gather::new(Offset(wanted.start), bytes, at_least_one);
            gather.before = Offset(if is_searching { i64::MAX } else { wanted.end });
            let (reader, mut aborted) = (&self.partition.reader, Vec::new());
            match reads_committed {
                true => aborted = reader.read_committed(&mut gather, Urgency::Needed).await?,
                false => reader.read(&mut gather, Urgency::Needed).await?,
            }
            if gather.next.0 == wanted.start {
                return Ok(Handout::default());
            }
            let records = Bytes::from(gather.records.to_vec());
            let (mut isolation, mut shown) =
                (Isolation::new(aborted.iter().map(|it| (it.first, it.producer))), Vec::new());
            for batch in Batch::all(&records) {
                if isolation.shows(&batch).map_err(|_| CorruptMessage)? {
                    shown.push(batch.base_offset.0..batch.end_offset().0);
                }
            }
            let mut state = self.state.lock();
            let acquired = state.deliveries.acquire(
                ask,
                wanted.start..gather.next.0,
                &shown,
                limits,
                self.now_ms(),
            );
            let Some((first, last)) = acquired.first().zip(acquired.last()) else {
                // It has moved past offsets that have nothing to deliver.
                self.ask_for_save(state);
                is_searching = true;
                continue;
            };
            self.has_work.notify_one();
            let (first, end) = (Offset(first.offsets.start), Offset(last.offsets.end));
            let size_of = |counts: &dyn Fn(&Batch<'_>) -> bool| -> usize {
                Batch::all(&records).take_while(counts).map(|batch| batch.bytes.len()).sum()
            };
            let kept = size_of(&|it| it.end_offset() <= first)..size_of(&|it| it.base_offset < end);
            return Ok(Handout { records: records.slice(kept), acquired });
        }
    }

    /// The offsets to read for a member. If there are none, `changed` will be woken when there may be.
    fn wanted(
        self: &Arc<Self>,
        ask: &Ask,
        limits: Limits,
        reads_committed: bool,
        changed: &Arc<Notify>,
    ) -> Option<Range<i64>> {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        state.watchers.add(changed);
        if state.deliveries.trim(self.partition.bounds().start.0) {
            state.asked += 1;
            self.has_work.notify_one();
        }
        let wanted = state.deliveries.wanted(ask, limits)?;
        self.partition.watch(changed);
        Some(wanted).filter(|wanted| wanted.start < self.readable_end(reads_committed))
    }

    /// Waits for records that the group has given up on, and until that is saved.
    pub async fn next_dead(self: &Arc<Self>, most: usize) -> Result<Vec<Dead>, ShareError> {
        loop {
            self.has_dead.notified().await;
            let dead = Vec::from_iter(self.state.lock().deliveries.dead().take(most));
            if !dead.is_empty() {
                return self.receipt().confirmed().await.map(|()| dead);
            }
        }
    }

    /// For records whose dead letters have been written.
    pub fn finish(self: &Arc<Self>, offsets: impl Iterator<Item = Range<i64>>) {
        let mut state = self.state.lock();
        offsets.for_each(|offsets| state.deliveries.finish(offsets));
        self.ask_for_save(state);
    }

    async fn first_offset(&self, clock: &Clock) -> Result<i64, ShareError> {
        let (reset, bounds) = (
            self.controller.image().group_config(&self.claim.group).reset(),
            self.partition.bounds(),
        );
        Ok(match reset {
            Reset::Earliest => bounds.start.0,
            Reset::Latest => bounds.end.0,
            Reset::Ago(ago) => {
                let since = (clock.now_ms() - ago.as_millis() as i64).max(0);
                self.partition
                    .reader
                    .find_time(since)
                    .await?
                    .map_or(bounds.end.0, |(offset, ..)| offset.0)
            }
        })
    }

    /// Claims the deliveries, and then saves them whenever that is asked for. It also ends the locks that run out.
    pub async fn keep_saved(
        &self,
        coordinators: &Coordinators,
        clock: &Clock,
    ) -> Result<Infallible, ShareError> {
        // A broker that has lost the lead would take the claim from its successor.
        self.partition.group.confirm().await.map_err(|_| NotLeaderOrFollower)?;
        let mut stored = coordinators.claim(&self.claim).await.map_err(for_members)?;
        let first = match stored.clone() {
            Some(saved) => saved,
            None => Saved::at(self.first_offset(clock).await?),
        };
        self.state.lock().deliveries = (&first).into();
        let (mut version, mut answered, mut check_at) = (0, 0, Instant::now() + CHECK_EVERY);
        loop {
            let ((limits, reads_committed), now) = (self.config(), Instant::now());
            let (asked, expiry_ms, is_idle) = {
                let mut state = self.state.lock();
                state.asked +=
                    u64::from(state.deliveries.expire(limits, self.now_ms()) || now >= check_at);
                let is_idle = now >= state.last_used + CHECK_EVERY
                    && state.deliveries.dead().next().is_none();
                (state.asked, state.deliveries.next_expiry_ms(), is_idle)
            };
            if self.partition.leader_epoch().is_none_or(|epoch| epoch.0 != self.claim.leader_epoch)
            {
                return Err(NotLeaderOrFollower.into());
            }
            if asked == answered {
                if is_idle && expiry_ms.is_none() {
                    return Err(NotLeaderOrFollower.into());
                }
                let expiry = expiry_ms.map(|ms| self.began + Duration::from_millis(ms as u64));
                let _ =
                    timeout_at(expiry.unwrap_or(check_at).min(check_at), self.has_work.notified())
                        .await;
                continue;
            }
            let saved = Saved::from(&self.state.lock().deliveries);
            let change = (stored.replace(saved.clone()).as_ref() != Some(&saved))
                .then(|| (version + 1, saved));
            coordinators.save(&self.claim, change).await.map_err(for_members)?;
            (version, answered, check_at) = (version + 1, asked, now + CHECK_EVERY);
            self.answered.send_modify(|it| *it = Ok(asked));
            let mut state = self.state.lock();
            if state
                .deliveries
                .next_available(limits)
                .is_some_and(|at| at < self.readable_end(reads_committed))
            {
                state.watchers.wake();
            }
            state.deliveries.dead().next().inspect(|_| self.has_dead.notify_one());
        }
    }

    /// Fails all that waits on this share. Members lose their locks, and the next fetch makes a new claim.
    pub fn end(&self, error: ShareError) {
        self.answered.send_modify(|it| *it = Err(error));
        self.state.lock().watchers.wake();
    }
}
