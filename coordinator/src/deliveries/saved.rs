//! The part of the deliveries that outlives their leader. Locks do not, and as in Kafka, a delivery that is
//! under way is not counted.

use serde::{Deserialize, Serialize};

use super::{Deliveries, Fate, Run};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    pub(crate) start: i64,
    /// The length, the fate and the deliveries of each run from there on.
    runs: Vec<(i64, Fate, u8)>,
}

impl Saved {
    pub fn at(start: i64) -> Self {
        Self { start, runs: Vec::new() }
    }

    pub(crate) fn done(&self) -> i64 {
        self.runs.iter().filter(|(_, fate, _)| *fate == Fate::Done).map(|(length, ..)| length).sum()
    }

    /// For a partition that has lost its records from `end` on, whose offsets new records will get.
    pub fn truncate(&mut self, end: i64) {
        self.start = self.start.min(end);
        let mut left = end - self.start;
        self.runs.retain_mut(|(length, ..)| {
            *length = left.min(*length);
            left -= *length;
            *length > 0
        });
    }
}

impl From<&Deliveries> for Saved {
    fn from(deliveries: &Deliveries) -> Self {
        let mut runs = Vec::<(i64, Fate, u8)>::new();
        for (first, run) in &deliveries.runs {
            let count = run.deliveries - u8::from(run.lock.is_some());
            match runs.last_mut() {
                Some(last) if (last.1, last.2) == (run.fate, count) => last.0 += run.end - first,
                _ => runs.push((run.end - first, run.fate, count)),
            }
        }
        runs.pop_if(|last| (last.1, last.2) == (Fate::Open, 0));
        Self { start: deliveries.start, runs }
    }
}

impl From<&Saved> for Deliveries {
    fn from(saved: &Saved) -> Self {
        let mut end = saved.start;
        let runs = saved.runs.iter().map(|&(length, fate, deliveries)| {
            let first = end;
            end += length;
            let run = Run { end, fate, lock: None, deliveries, lot: first..end };
            (first, if fate == Fate::Done { Run::done(end) } else { run })
        });
        Self { start: saved.start, runs: runs.collect() }
    }
}
