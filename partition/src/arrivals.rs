//! When the batches came that a replica still has inline.

use std::{collections::VecDeque, time::Duration};

use alluvion_metadata::partition::Log;
use alluvion_protocol::Offset;
use tokio::time::Instant;

/// Batches that come within this long of each other count as of one age.
const GRAIN: Duration = Duration::from_millis(20);

/// Offsets, each with the time at which the inline runs from there on came. No inline run is before the
/// first, and there is none if the log has no inline run.
#[derive(Default)]
pub(crate) struct Arrivals(VecDeque<(Offset, Instant)>);

impl Arrivals {
    /// Notes inline runs that have just been appended, from `offset` on.
    pub fn add(&mut self, offset: Offset, now: Instant) {
        if self.0.back().is_none_or(|(_, at)| now - *at >= GRAIN) {
            self.0.push_back((offset, now));
        }
    }

    /// Forgets the runs that are no longer inline.
    pub fn prune(&mut self, log: &Log) {
        let mut runs = log.runs.range(log.run_from(self.first().unwrap_or(log.end_offset))..);
        let Some(first) = runs.find(|run| run.is_inline()).map(|run| run.base_offset()) else {
            return self.0 = VecDeque::new();
        };
        self.0.drain(..self.place_of(first));
        self.0[0].0 = first;
    }

    /// No inline run begins before this.
    pub fn first(&self) -> Option<Offset> {
        self.0.front().map(|(offset, _)| *offset)
    }

    /// When the inline run at `offset` came.
    pub fn of(&self, offset: Offset) -> Option<Instant> {
        self.0.get(self.place_of(offset)).map(|(_, at)| *at)
    }

    fn place_of(&self, offset: Offset) -> usize {
        self.0.partition_point(|(from, _)| *from <= offset).saturating_sub(1)
    }
}
