//! Compaction's budget: it rests after each job, and for longer while clients keep the broker busy.

use std::time::Duration;

use alluvion_runtime::{Budget, Pool};
use tokio::time::{Instant, sleep_until};

/// A busy broker works at compaction for one part in this many of the time, so that it is never
/// starved for good.
const BUSY_SHARE: u32 = 5;
/// A job that has waited out an outage of the store has not been working all that time.
const LONGEST_BUSY_REST: Duration = Duration::from_secs(30);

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
        let yielded = began.elapsed() * if is_busy { BUSY_SHARE - 1 } else { 0 };
        sleep_until((began + allowed).max(Instant::now() + yielded.min(LONGEST_BUSY_REST))).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_of_rest(pace: &Pace, job_seconds: u64, bytes: u64) -> u64 {
        let began = Instant::now();
        tokio::time::sleep(Duration::from_secs(job_seconds)).await;
        pace.rest(began, bytes).await;
        began.elapsed().as_secs() - job_seconds
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_broker_rests_longer_but_not_for_the_length_of_an_outage() {
        let pace = Pace { budget: Budget::new(1 << 20), bytes_per_second: 10 };
        assert_eq!(seconds_of_rest(&pace, 2, 0).await, 0);
        assert_eq!(seconds_of_rest(&pace, 2, 1000).await, 98);

        let requests = &pace.budget.requests;
        let _busy = requests.reserve(requests.capacity_bytes()).await;
        assert_eq!(seconds_of_rest(&pace, 2, 0).await, 8);
        assert_eq!(seconds_of_rest(&pace, 2, 1000).await, 98);
        assert_eq!(seconds_of_rest(&pace, 3600, 0).await, 30);
    }
}
