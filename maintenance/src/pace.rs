//! Compaction's budget: it rests after each job, and for longer while clients keep the broker busy.

use std::time::Duration;

use alluvion_runtime::{Budget, Pool};
use tokio::time::{Instant, sleep_until};

/// A busy broker works at compaction for one part in this many of the time, so that it is never
/// starved for good.
const BUSY_SHARE: u32 = 5;

#[derive(Clone)]
pub struct Pace {
    pub budget: Budget,
    pub bytes_per_second: u64,
}

impl Pace {
    /// Rests after a job that has read `bytes` since it `began`.
    pub async fn rest(&self, began: Instant, bytes: u64) {
        let Budget { requests, replies, backlog, .. } = &self.budget;
        let is_pressed = |pool: &Pool| pool.used_bytes() > pool.capacity_bytes() / 4;
        let is_busy = is_pressed(requests)
            || is_pressed(replies)
            || backlog.leaders_exceed(backlog.limit_bytes / 2);
        let allowed = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        let worked = began.elapsed() * if is_busy { BUSY_SHARE } else { 1 };
        sleep_until(began + allowed.max(worked)).await;
    }
}
