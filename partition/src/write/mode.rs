//! The broker's budgets for batches that go inline through Raft. Time is an argument.

use alluvion_config::{Settings, StorageMode};
use alluvion_protocol::admin::Obstacle;
use alluvion_runtime::LeakyBucket;
use tokio::time::Instant;

/// The way that a batch takes to its partition's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Path {
    Inline,
    /// Through L0. With an obstacle, it could not have gone inline even if its producer needed relief.
    Window(Option<Obstacle>),
}

/// Bytes against a budget for each second.
struct Spending {
    bytes_per_second: f64,
    recent: LeakyBucket,
}

impl Spending {
    fn new(bytes_per_second: u64, now: Instant) -> Self {
        let bytes_per_second = bytes_per_second as f64;
        Self { bytes_per_second, recent: LeakyBucket::new(bytes_per_second, 0.0, now) }
    }

    /// A burst of one second's budget fits.
    fn has_room(&self, now: Instant) -> bool {
        self.recent.level(now) < self.bytes_per_second
    }
}

pub(crate) struct Meter {
    /// The bytes that are, or could be, in L0. Once they are enough to pay for the PUTs, one more batch in
    /// a window costs nothing, while one more inline costs its replication.
    auto: Spending,
    /// The bytes that have gone inline for producers that L0 would hold back, if there is a cap on them.
    relief: Option<Spending>,
}

impl Meter {
    pub fn new(settings: &Settings, now: Instant) -> Self {
        let relief = settings.inline_max_bytes_per_second.map(|cap| Spending::new(cap, now));
        Self { auto: Spending::new(settings.auto_bytes_per_second, now), relief }
    }

    /// Counts a batch, and says whether `auto` mode sends it inline. A second after a flood, it does again.
    pub fn is_quiet(&mut self, mode: StorageMode, bytes: usize, now: Instant) -> bool {
        if mode != StorageMode::Replicated {
            self.auto.recent.add(bytes, 2.0 * self.auto.bytes_per_second, now);
        }
        mode == StorageMode::Auto && self.auto.has_room(now)
    }

    pub fn is_capped(&self, now: Instant) -> bool {
        self.relief.as_ref().is_some_and(|relief| !relief.has_room(now))
    }

    pub fn count_relief(&mut self, bytes: usize, now: Instant) {
        self.relief.as_mut().map(|relief| relief.recent.add(bytes, f64::MAX, now));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn meter(key: &str, now: Instant) -> Meter {
        let mut settings = Settings::default();
        settings.set(key, "100000").unwrap();
        Meter::new(&settings, now)
    }

    #[test]
    fn auto_is_inline_under_the_budget_and_soon_after_a_flood() {
        let mut now = Instant::now();
        let mut meter = meter("storage.auto.bytes.per.second", now);
        let mut inline_of_1000 = |mode, bytes| {
            let tick = |_: &u32| {
                now += Duration::from_millis(10);
                meter.is_quiet(mode, bytes, now)
            };
            (0..1000).filter(tick).count()
        };
        assert_eq!(inline_of_1000(StorageMode::Auto, 990), 1000);
        assert!(inline_of_1000(StorageMode::Auto, 10_000) < 12);
        assert!(inline_of_1000(StorageMode::Auto, 100) > 880);
        assert_eq!(inline_of_1000(StorageMode::Replicated, 1 << 20), 0);
        assert_eq!(inline_of_1000(StorageMode::Auto, 100), 1000);
        assert_eq!(inline_of_1000(StorageMode::Object, 1), 0);
    }

    #[test]
    fn relief_stays_within_its_cap_whatever_the_size_of_the_batches() {
        for bytes in [100, 30_000, 1_000_000] {
            let began = Instant::now();
            let (mut meter, mut taken) = (meter("storage.inline.max.bytes.per.second", began), 0);
            for now in (0..1_000_000).map(|tick| began + Duration::from_micros(100 * tick)) {
                if !meter.is_capped(now) {
                    meter.count_relief(bytes, now);
                    taken += bytes;
                }
            }
            assert!((10_000_000..=10_100_000 + bytes).contains(&taken), "{bytes}: {taken}");
        }
    }
}
