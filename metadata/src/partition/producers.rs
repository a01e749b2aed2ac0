//! Idempotent producers: Kafka's rules for sequences, epochs and retries.

use std::collections::{BTreeMap, VecDeque};

use alluvion_protocol::{Offset, ProducerId, batch::Summary};
use serde::{Deserialize, Serialize};

use super::{Placed, Verdict};

/// As many as a client may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// After a batch with this epoch, any sequence may follow.
const NO_EPOCH: i16 = -1;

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
    batches: VecDeque<Sent>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers(BTreeMap<ProducerId, State>);

/// Sequences wrap from 2³¹−1 to 0.
fn advance(sequence: i32, by: u32) -> i32 {
    sequence.wrapping_add_unsigned(by) & i32::MAX
}

impl Producers {
    /// `None` if the batch is to be appended. A producer that is not known may start anywhere.
    pub(super) fn judge(&mut self, summary: &Summary, forget_before_ms: i64) -> Option<Verdict> {
        let producer = summary.producer?;
        if self.0.get(&producer.id)?.last_seen_ms < forget_before_ms {
            self.0.remove(&producer.id);
        }
        let state = self.0.get(&producer.id)?;
        let (first, last) =
            (producer.base_sequence, advance(producer.base_sequence, summary.offsets - 1));
        if producer.epoch < state.epoch {
            return Some(Verdict::StaleProducerEpoch);
        }
        let is_sequenced = state.epoch != NO_EPOCH;
        if producer.epoch > state.epoch {
            return (is_sequenced && first != 0).then_some(Verdict::OutOfOrder);
        }
        let mut sent = state.batches.iter();
        if let Some(sent) =
            sent.find(|sent| (sent.first_sequence, sent.last_sequence) == (first, last))
        {
            return Some(Verdict::Duplicate(sent.base_offset, sent.max_timestamp));
        }
        let expected = advance(state.batches.back()?.last_sequence, 1);
        (is_sequenced && first != expected).then_some(Verdict::OutOfOrder)
    }

    pub fn record(&mut self, &Placed { base_offset, summary, .. }: &Placed, now_ms: i64) {
        let Some(producer) = summary.producer else { return };
        let sent = Sent {
            first_sequence: producer.base_sequence,
            last_sequence: advance(producer.base_sequence, summary.offsets - 1),
            base_offset,
            max_timestamp: summary.max_timestamp,
        };
        self.push(producer.id, producer.epoch, now_ms, sent);
    }

    fn push(&mut self, id: ProducerId, epoch: i16, now_ms: i64, sent: Sent) {
        let state = self.0.entry(id).or_default();
        if state.epoch != epoch {
            state.batches.clear();
        } else if state.batches.len() == REMEMBERED_BATCHES {
            state.batches.pop_front();
        }
        state.batches.push_back(sent);
        (state.epoch, state.last_seen_ms) = (epoch, now_ms);
    }

    /// Each producer's id and epoch, and the last sequence and timestamp that it sent.
    pub fn active(&self, since_ms: i64) -> impl Iterator<Item = (ProducerId, i16, i32, i64)> {
        let active = self.0.iter().filter(move |(_, state)| state.last_seen_ms >= since_ms);
        active.filter_map(|(id, state)| {
            state
                .batches
                .back()
                .map(|last| (*id, state.epoch, last.last_sequence, last.max_timestamp))
        })
    }

    /// Adds what was recorded of the batches that follow these.
    pub(crate) fn merge(&mut self, later: Self) {
        for (id, state) in later.0 {
            state
                .batches
                .into_iter()
                .for_each(|sent| self.push(id, state.epoch, state.last_seen_ms, sent));
        }
    }

    pub(crate) fn forget(&mut self, before_ms: i64) {
        self.0.retain(|_, state| state.last_seen_ms >= before_ms);
    }
}
