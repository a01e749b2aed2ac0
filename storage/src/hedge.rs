//! Decides when a slow PUT gets a twin.

use std::{collections::VecDeque, time::Duration};

const SAMPLES: usize = 200;
const MIN_SAMPLES: usize = 3;
/// With fewer samples, the 96th percentile is little more than the slowest. Twice the median stands in for it.
const TAIL_SAMPLES: usize = 100;
const DELAY_WHILE_LEARNING: Duration = Duration::from_secs(1);
/// Below this a twin would gain next to nothing.
const MIN_DELAY: Duration = Duration::from_millis(50);
/// A hedge costs the credit of this many PUTs, which keeps hedges to 5%.
const PUTS_PER_HEDGE: u32 = 20;
const MAX_CREDIT: u32 = 3 * PUTS_PER_HEDGE;

pub(crate) struct Hedger {
    /// Recent latencies, by size class.
    latencies: [VecDeque<Duration>; 4],
    credit: u32,
}

fn class(bytes: usize) -> usize {
    [512 << 10, 2 << 20, 8 << 20].iter().filter(|bound| bytes >= **bound).count()
}

impl Hedger {
    pub fn new() -> Self {
        Self { latencies: Default::default(), credit: MAX_CREDIT }
    }

    /// How long to wait for a PUT of this size: the 96th percentile of its like.
    pub fn delay(&self, bytes: usize) -> Duration {
        let mut latencies = Vec::from(self.latencies[class(bytes)].clone());
        if latencies.len() < MIN_SAMPLES {
            return DELAY_WHILE_LEARNING;
        }
        latencies.sort_unstable();
        let count = latencies.len();
        let tail = if count < TAIL_SAMPLES {
            2 * latencies[count / 2]
        } else {
            latencies[count * 96 / 100]
        };
        MIN_DELAY.max(tail)
    }

    pub fn record(&mut self, bytes: usize, latency: Duration) {
        let latencies = &mut self.latencies[class(bytes)];
        latencies.push_front(latency);
        latencies.truncate(SAMPLES);
        self.credit = MAX_CREDIT.min(self.credit + 1);
    }

    pub fn try_spend(&mut self) -> bool {
        self.credit.checked_sub(PUTS_PER_HEDGE).map(|left| self.credit = left).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hedges_come_late_and_stay_within_five_percent() {
        let mut hedger = Hedger::new();
        let hedges = (0..2000).filter(|put| {
            hedger.record(1000, Duration::from_millis(100 + put % 100));
            hedger.try_spend()
        });
        assert_eq!(hedges.count(), 102);
        assert_eq!(hedger.delay(1000), Duration::from_millis(196));
        assert_eq!(hedger.delay(4 << 20), DELAY_WHILE_LEARNING);
        [70, 900, 60].iter().for_each(|ms| hedger.record(4 << 20, Duration::from_millis(*ms)));
        assert_eq!(hedger.delay(4 << 20), Duration::from_millis(140));
    }
}
