//! Whether a batch goes through L0 or inline through Raft. Time is an argument.

use alluvion_config::StorageMode;
use alluvion_runtime::LeakyBucket;
use tokio::time::Instant;

/// A leaky bucket of the bytes that are, or could be, in L0. Once they are enough to pay for the PUTs,
/// one more batch in a window costs nothing, while one more inline costs its replication.
pub(crate) struct Meter {
    bytes_per_second: f64,
    recent: LeakyBucket,
}

impl Meter {
    pub fn new(bytes_per_second: u64, now: Instant) -> Self {
        let bytes_per_second = bytes_per_second as f64;
        Self { bytes_per_second, recent: LeakyBucket::new(bytes_per_second, 0.0, now) }
    }

    /// A burst of a second's budget stays inline, and a second after a flood all is inline again.
    pub fn wants_inline(&mut self, mode: StorageMode, bytes: usize, now: Instant) -> bool {
        if mode == StorageMode::Replicated {
            return true;
        }
        let level = self.recent.add(bytes, 2.0 * self.bytes_per_second, now);
        mode == StorageMode::Auto && level < self.bytes_per_second
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn auto_is_inline_under_the_budget_and_soon_after_a_flood() {
        let (mut now, budget) = (Instant::now(), 100_000);
        let mut meter = Meter::new(budget, now);
        let mut inline_of_1000 = |mode, bytes| {
            let tick = |_: &u32| {
                now += Duration::from_millis(10);
                meter.wants_inline(mode, bytes, now)
            };
            (0..1000).filter(tick).count()
        };
        assert_eq!(inline_of_1000(StorageMode::Auto, 990), 1000);
        assert!(inline_of_1000(StorageMode::Auto, 10_000) < 12);
        assert!(inline_of_1000(StorageMode::Auto, 100) > 880);
        assert_eq!(inline_of_1000(StorageMode::Replicated, 1 << 20), 1000);
        assert_eq!(inline_of_1000(StorageMode::Object, 1), 0);
    }
}
