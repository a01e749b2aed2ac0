//! When a window closes. Time is an argument.
//!
//! One PUT is earned per window length, each close spends one, and up to eight can be saved. With
//! one saved, a window closes as soon as input pauses. So a quiet broker answers in the time of one
//! PUT, and over the long run makes no more PUTs than if it had waited.

use std::time::Duration;

use alluvion_config::Settings;
use tokio::time::Instant;

const PAUSE: Duration = Duration::from_millis(3);
const MAX_SAVED_PUTS: u32 = 8;

pub(crate) struct Window {
    length: Duration,
    max_bytes: usize,
    early_close: bool,
    /// Saved PUTs, in window lengths, and when that was counted.
    credit: (Duration, Instant),
    /// When the first and the last input came.
    open: Option<(Instant, Instant)>,
    bytes: usize,
}

impl Window {
    pub fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            length: settings.window,
            max_bytes: settings.window_bytes,
            early_close: settings.window_early_close,
            credit: (settings.window * MAX_SAVED_PUTS, now),
            open: None,
            bytes: 0,
        }
    }

    /// Takes on altered settings, and keeps what is in the window.
    pub fn tune(&mut self, settings: &Settings, now: Instant) {
        *self = Self { open: self.open, bytes: self.bytes, ..Self::new(settings, now) };
    }

    pub fn add(&mut self, bytes: usize, now: Instant) {
        self.open.get_or_insert((now, now)).1 = now;
        self.bytes += bytes;
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.max_bytes
    }

    /// More input only ever makes this later.
    pub fn closes_at(&self) -> Option<Instant> {
        let (first, last) = self.open?;
        let affordable = self.credit.1 + self.length.saturating_sub(self.credit.0);
        let timed = first + self.length;
        Some(if self.early_close { timed.min(affordable.max(last + PAUSE)) } else { timed })
    }

    pub fn close(&mut self, now: Instant) {
        let earned = (self.credit.0 + (now - self.credit.1)).min(self.length * MAX_SAVED_PUTS);
        self.credit = (earned.saturating_sub(self.length), now);
        (self.open, self.bytes) = (None, 0);
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Feeds inputs with these gaps, and returns how long each window stayed open.
    fn waits_ms(early_close: bool, gaps_ms: impl Iterator<Item = u64>) -> Vec<u128> {
        let mut now = Instant::now();
        let mut window =
            Window::new(&Settings { window_early_close: early_close, ..Default::default() }, now);
        let mut waits = Vec::new();
        for gap in gaps_ms {
            now += Duration::from_millis(gap);
            if let Some(at) = window.closes_at().filter(|at| *at <= now) {
                waits.push((at - window.open.unwrap().0).as_millis());
                window.close(at);
            }
            window.add(1, now);
        }
        waits
    }

    #[test]
    fn a_quiet_broker_waits_only_for_a_pause() {
        assert_eq!(waits_ms(true, [1000; 4].into_iter()), [3, 3, 3]);
        assert_eq!(waits_ms(false, [1000; 4].into_iter()), [250, 250, 250]);
    }

    #[test]
    fn closing_early_never_raises_the_long_run_rate() {
        for seed in 0..50 {
            let mut random = StdRng::seed_from_u64(seed);
            let gaps: Vec<u64> = (0..3000).map(|_| random.random_range(0..5 + seed * 8)).collect();
            let waits = waits_ms(true, gaps.iter().copied());
            assert!(
                waits.len() as u64 <= gaps.iter().sum::<u64>() / 250 + u64::from(MAX_SAVED_PUTS)
            );
            assert!(waits.iter().all(|wait| *wait <= 250));
        }
    }
}
