//! A measure of recent traffic. Time is an argument.

use tokio::time::Instant;

/// Bytes that drain away at a steady rate.
#[derive(Clone, Copy)]
pub struct LeakyBucket {
    bytes_per_second: f64,
    bytes: f64,
    at: Instant,
}

impl LeakyBucket {
    pub fn new(bytes_per_second: f64, bytes: f64, now: Instant) -> Self {
        Self { bytes_per_second, bytes, at: now }
    }

    /// The bytes that have not drained yet.
    pub fn level(&self, now: Instant) -> f64 {
        (self.bytes - (now - self.at).as_secs_f64() * self.bytes_per_second).max(0.0)
    }

    /// Pours `bytes` in, and returns the new level. Whatever exceeds `capacity` overflows.
    pub fn add(&mut self, bytes: usize, capacity: f64, now: Instant) -> f64 {
        (self.bytes, self.at) = ((self.level(now) + bytes as f64).min(capacity), now);
        self.bytes
    }
}
