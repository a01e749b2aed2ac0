//! Producers as one partition knows them: Kafka's rules for sequences, epochs and retries, and the
//! transactions that are open.

use std::collections::{BTreeMap, VecDeque};

use alluvion_protocol::{
    Offset, ProducerId, TransactionNumber,
    batch::BatchInfo,
    transaction::{Marker, ProducerIdAndEpoch},
};
use serde::{Deserialize, Serialize};

use super::{Placed, Run, Source, Verdict};

/// A client may have this many batches in flight, and retry any of them.
const REMEMBERED_BATCHES: usize = 5;
/// After a batch with this epoch, any sequence may follow.
const NO_EPOCH: i16 = -1;
/// A marker fences late batches for this much longer than its producer is otherwise remembered.
const FENCE_MS: i64 = 3_600_000;
/// Of producers without transactions. Past this, those that have been idle longest expire early.
const MAX_PRODUCERS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Sent {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    max_timestamp: i64,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct State {
    epoch: i16,
    /// By the leader's clock, which unlike a record's timestamp no client sets.
    last_seen_ms: i64,
    /// The producer's last batches in this epoch.
    batches: VecDeque<Sent>,
    marker: Option<(Marker, Offset)>,
    /// How many batches that marker's transaction had here.
    marked_batches: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    pub number: TransactionNumber,
    pub first_offset: Offset,
    pub batches: u32,
}

/// What DescribeProducers tells.
pub struct Active {
    pub producer: ProducerIdAndEpoch,
    pub last_sequence: Option<i32>,
    pub last_timestamp: i64,
    pub coordinator_epoch: Option<i32>,
    pub open: Option<Open>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers {
    states: BTreeMap<ProducerId, State>,
    open: BTreeMap<ProducerId, Open>,
}

/// Sequences wrap from 2³¹−1 to 0.
fn advance(sequence: i32, by: u32) -> i32 {
    sequence.wrapping_add_unsigned(by) & i32::MAX
}

impl State {
    fn is_expired(&self, before_ms: i64) -> bool {
        self.last_seen_ms + self.marker.map_or(0, |_| FENCE_MS) < before_ms
    }

    fn see(&mut self, epoch: i16, now_ms: i64) {
        if self.epoch != epoch {
            self.batches.clear();
        }
        (self.epoch, self.last_seen_ms) = (epoch, now_ms);
    }

    fn push(&mut self, sent: Sent) {
        if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.pop_front();
        }
        self.batches.push_back(sent);
    }
}

impl Producers {
    /// `None` if the batch is to be appended. A producer that is not known may start anywhere.
    pub fn judge(&mut self, info: &BatchInfo, forget_before_ms: i64) -> Option<Verdict> {
        let producer = info.producer?;
        let is_open = self.open.contains_key(&producer.id);
        if self.states.get(&producer.id)?.is_expired(forget_before_ms) && !is_open {
            self.states.remove(&producer.id);
        }
        let state = self.states.get(&producer.id)?;
        let (first, last) =
            (producer.base_sequence, advance(producer.base_sequence, info.offsets - 1));
        if producer.epoch < state.epoch {
            return Some(Verdict::StaleProducerEpoch);
        }
        let mut sent = state.batches.iter().filter(|_| producer.epoch == state.epoch);
        if let Some(sent) =
            sent.find(|sent| (sent.first_sequence, sent.last_sequence) == (first, last))
        {
            return Some(Verdict::Duplicate(sent.base_offset, sent.max_timestamp));
        }
        let ended = state.marker.map(|(marker, _)| marker.decision.number);
        if info.transaction.is_some() && info.transaction <= ended {
            return Some(Verdict::OutsideTransaction);
        }
        let previous = state.batches.back().filter(|_| producer.epoch == state.epoch);
        let expected = previous.map_or(0, |sent| advance(sent.last_sequence, 1));
        if state.epoch != NO_EPOCH && first != expected {
            return Some(Verdict::OutOfOrder);
        }
        (is_open && info.transaction.is_none()).then_some(Verdict::OutsideTransaction)
    }

    /// `None` if the marker is to be appended. Its coordinator may send it any number of times.
    pub(super) fn judge_marker(&self, marker: &Marker) -> Option<Verdict> {
        let state = self.states.get(&marker.producer.id)?;
        let (last, offset) = state.marker?;
        match marker.decision.number.cmp(&last.decision.number) {
            std::cmp::Ordering::Less => Some(Verdict::OutsideTransaction),
            std::cmp::Ordering::Equal => Some(Verdict::Marked(offset, state.marked_batches)),
            std::cmp::Ordering::Greater => None,
        }
    }

    pub(super) fn record(&mut self, &Placed { base_offset, info, .. }: &Placed, now_ms: i64) {
        let Some(producer) = info.producer else { return };
        // Only now and then, since it looks at them all.
        if self.states.len().is_multiple_of(MAX_PRODUCERS / 10) && !self.knows(producer.id) {
            self.make_room();
        }
        let state = self.states.entry(producer.id).or_default();
        state.see(producer.epoch, now_ms);
        state.push(Sent {
            first_sequence: producer.base_sequence,
            last_sequence: advance(producer.base_sequence, info.offsets - 1),
            base_offset,
            max_timestamp: info.max_timestamp,
        });
        if let Some(number) = info.transaction {
            self.extend_open(producer.id, Open { number, first_offset: base_offset, batches: 1 });
        }
    }

    fn extend_open(&mut self, id: ProducerId, more: Open) {
        let open = self.open.entry(id).or_insert(Open { batches: 0, ..more });
        open.batches = open.batches.saturating_add(more.batches);
    }

    /// Whether the batch lies further on in its producer's sequence than the last one here.
    pub fn is_ahead(&self, info: &BatchInfo) -> bool {
        info.producer.is_some_and(|producer| {
            let last =
                |state: &State| (state.epoch, state.batches.back().map(|it| it.last_sequence));
            self.states.get(&producer.id).map(last)
                < Some((producer.epoch, Some(producer.base_sequence)))
        })
    }

    /// Returns the transaction that the marker ends, if that has records here.
    pub(super) fn record_marker(
        &mut self,
        marker: Marker,
        at: Offset,
        now_ms: i64,
    ) -> Option<Open> {
        let state = self.states.entry(marker.producer.id).or_default();
        state.see(marker.producer.epoch.max(state.epoch), now_ms);
        state.marker = Some((marker, at));
        let open = self.open.remove(&marker.producer.id);
        state.marked_batches = open.map_or(0, |open| open.batches);
        open
    }

    pub fn record_run(&mut self, run: &Run) {
        match run.source {
            Source::Marker(marker, _) => {
                self.record_marker(marker, run.base_offset(), run.appended_at_ms);
            }
            _ => run.batches.iter().for_each(|batch| self.record(batch, run.appended_at_ms)),
        }
    }

    pub fn knows(&self, producer: ProducerId) -> bool {
        self.states.contains_key(&producer)
    }

    /// The transaction that is open, and the producer's epoch.
    pub fn open_of(&self, id: ProducerId) -> Option<(ProducerIdAndEpoch, Open)> {
        Some((ProducerIdAndEpoch { id, epoch: self.states.get(&id)?.epoch }, *self.open.get(&id)?))
    }

    /// The least number that the producer's present or next transaction can have.
    pub fn least_number(&self, id: ProducerId) -> TransactionNumber {
        let ended = self.states.get(&id).and_then(|state| Some(state.marker?.0.decision));
        self.open.get(&id).map_or(ended.unwrap_or_default().next_number(), |open| open.number)
    }

    /// Corrects the number of an open transaction, which was a guess.
    pub fn renumber(&mut self, id: ProducerId, number: TransactionNumber) {
        self.open.entry(id).and_modify(|open| open.number = number);
    }

    pub fn all_open(&self) -> impl Iterator<Item = (ProducerIdAndEpoch, Open)> {
        self.open.keys().filter_map(|id| self.open_of(*id))
    }

    pub fn first_unstable(&self) -> Option<Offset> {
        self.open.values().map(|open| open.first_offset).min()
    }

    pub fn last_markers(&self) -> impl Iterator<Item = Marker> {
        self.states.values().filter_map(|state| Some(state.marker?.0))
    }

    /// Whether the batch at `offset` is the last that its producer has written.
    pub fn ends_at(&self, id: ProducerId, offset: Offset) -> bool {
        self.states.get(&id).is_some_and(|state| {
            let batch = state.batches.back().map(|sent| sent.base_offset);
            batch.or(state.marker.map(|(_, at)| at)) == Some(offset)
        })
    }

    pub fn active(&self, since_ms: i64) -> impl Iterator<Item = Active> {
        self.states.iter().filter_map(move |(id, state)| {
            let (open, last) = (self.open.get(id).copied(), state.batches.back());
            let marked_at = state.marker.map(|(_, at)| at);
            let last_record = last.filter(|sent| Some(sent.base_offset) > marked_at);
            (open.is_some() || state.last_seen_ms >= since_ms).then(|| Active {
                producer: ProducerIdAndEpoch { id: *id, epoch: state.epoch },
                last_sequence: last.map(|sent| sent.last_sequence),
                last_timestamp: last_record.map_or(state.last_seen_ms, |sent| sent.max_timestamp),
                coordinator_epoch: state.marker.map(|(marker, _)| marker.coordinator_epoch),
                open,
            })
        })
    }

    /// Adds what was recorded of the runs that follow these.
    pub(crate) fn merge(&mut self, later: Self) {
        for (id, later) in later.states {
            let state = self.states.entry(id).or_default();
            state.see(later.epoch, later.last_seen_ms);
            later.batches.into_iter().for_each(|sent| state.push(sent));
            if later.marker.is_some() {
                state.marker = later.marker;
                self.open.remove(&id);
            }
        }
        later.open.into_iter().for_each(|(id, open)| self.extend_open(id, open));
        self.make_room();
    }

    fn make_room(&mut self) {
        if self.states.len() < MAX_PRODUCERS {
            return;
        }
        let plain = self
            .states
            .iter()
            .filter(|(id, it)| it.marker.is_none() && !self.open.contains_key(id));
        let mut by_age: Vec<_> = plain.map(|(id, state)| (state.last_seen_ms, *id)).collect();
        by_age.sort_unstable();
        for (_, id) in by_age.iter().rev().skip(MAX_PRODUCERS / 10 * 9) {
            self.states.remove(id);
        }
    }

    /// Forgets all but the open transactions. Another cluster's producers are kept no longer than that,
    /// since one of ours may be given the same id.
    pub fn keep_open(&mut self) {
        self.states.retain(|id, _| self.open.contains_key(id));
        self.states.values_mut().for_each(|state| state.marker = None);
    }

    pub(crate) fn forget(&mut self, before_ms: i64) {
        self.states.retain(|id, state| !state.is_expired(before_ms) || self.open.contains_key(id));
    }
}
