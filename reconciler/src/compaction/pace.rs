//! Compaction's budget: it rests after each job, and for longer while clients keep the broker busy.

use std::{sync::atomic::Ordering, time::Duration};

use alluvion_partition::Services;
use alluvion_runtime::Pool;
use tokio::time::{Instant, sleep_until};

/// A busy broker works at compaction for one part in this many of the time, so that it is never
/// starved for good.
const BUSY_SHARE: u32 = 5;

pub struct Pace {
    began: Instant,
    bytes: u64,
}

fn is_busy(services: &Services) -> bool {
    let budget = &services.budget;
    let is_pressed = |pool: &Pool| pool.used_bytes() > pool.capacity_bytes() / 4;
    is_pressed(&budget.requests)
        || is_pressed(&budget.replies)
        || services.backlog_bytes.load(Ordering::Relaxed) > budget.backlog_bytes / 2
}

impl Pace {
    /// For a job that reads this much.
    pub fn begin(bytes: u64) -> Self {
        Self { began: Instant::now(), bytes }
    }

    pub async fn end(self, services: &Services) {
        let worked = self.began.elapsed();
        let allowed = Duration::from_secs_f64(
            self.bytes as f64 / services.settings.compaction_bytes_per_second as f64,
        );
        sleep_until(
            self.began + allowed.max(if is_busy(services) { worked * BUSY_SHARE } else { worked }),
        )
        .await;
    }
}
