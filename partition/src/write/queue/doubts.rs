//! Batches that were out of sequence, and have been asked for once more.
//!
//! As a partition changes brokers, librdkafka can send a batch ahead of an earlier one that it has yet to
//! retry. If it is told so, it begins a new epoch. In that it repeats the unanswered batches of all its
//! partitions, which no log can then know again. A retriable error makes it only put the two in order.

use std::time::Duration;

use alluvion_protocol::batch::Producer;
use tokio::time::Instant;

const REMEMBER_FOR: Duration = Duration::from_secs(60);
const MAX_DOUBTS: usize = 64;

#[derive(Default)]
pub(super) struct Doubts(Vec<(Producer, Instant)>);

impl Doubts {
    /// Whether the batch gets another try. None is forgotten to make room, so the retry learns of a real gap.
    pub(super) fn admit(&mut self, batch: Producer) -> bool {
        self.0.retain(|(_, at)| at.elapsed() < REMEMBER_FOR);
        let is_admitted = self.0.len() < MAX_DOUBTS && self.0.iter().all(|(it, _)| *it != batch);
        self.0.extend(is_admitted.then(|| (batch, Instant::now())));
        is_admitted
    }
}
