//! The one policy for timing out, retrying and backing off. The HTTP client retries nothing by itself.

use std::time::Duration;

use metrics::{counter, histogram};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Bucket;
use crate::StoreError;

pub(super) const BASE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request that has the store do much: a page of a listing, a bulk delete, or joining parts.
pub(super) const BULK_TIMEOUT: Duration = Duration::from_secs(60);
/// A transfer slower than this is taken for stuck.
const MIN_BYTES_PER_SECOND: u64 = 1 << 20;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(3);
/// An attempt that has not had its turn at the brake by then counts as failed.
const AWAIT_TURN_FOR: Duration = Duration::from_secs(1);
/// How long a write that failed counts against the store, if none has succeeded since.
const REMEMBER_FAILURE_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub(super) enum Temper {
    /// A client waits, and is better served by an error that it can retry.
    Brief,
    /// Background work, which would have to begin again.
    Patient,
}

impl Temper {
    /// No attempt starts later than this after the first, except for the second.
    fn retry_for(self) -> Duration {
        Duration::from_secs(match self {
            Self::Brief => 4,
            Self::Patient => 120,
        })
    }
}

pub(super) fn time_for(bytes: usize) -> Duration {
    BASE_TIMEOUT + Duration::from_secs(bytes as u64 / MIN_BYTES_PER_SECOND)
}

fn tier(key: &str) -> &'static str {
    ["l0", "l1", "search", "tables"]
        .into_iter()
        .find(|tier| key.starts_with(tier))
        .unwrap_or("meta")
}

pub(super) fn count_bytes(operation: &'static str, key: &str, bytes: usize) {
    counter!("alluvion_store_bytes_total", "operation" => operation, "tier" => tier(key))
        .increment(bytes as u64);
}

impl Bucket {
    /// Makes a request once. Each operation has a brake for each tier, as S3 has a limit for each prefix.
    pub(super) async fn attempt<T>(
        &self,
        operation: &'static str,
        key: &str,
        limit: Duration,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, StoreError> {
        let (kind, brakes) = ((operation, tier(key)), &self.shared.brakes);
        let deadline = Instant::now() + AWAIT_TURN_FOR;
        let take_turn = || brakes.lock().entry(kind).or_default().take_turn(Instant::now());
        while let Err(next) = take_turn() {
            if next > deadline {
                let reason = brakes.lock()[&kind].reason.clone();
                return Err(StoreError::Unavailable { key: key.to_owned(), reason });
            }
            sleep_until(next).await;
        }

        let labels = [("operation", operation), ("tier", tier(key))];
        counter!("alluvion_store_requests_total", &labels).increment(1);
        let started = Instant::now();
        let result = match timeout(limit, request).await {
            Ok(result) => result.map_err(|error| StoreError::classify(key, &error)),
            Err(_) => Err(StoreError::timed_out(key)),
        };
        match result {
            Ok(_) => {
                histogram!("alluvion_store_request_seconds", &labels).record(started.elapsed())
            }
            Err(StoreError::Missing { .. }) => {}
            Err(_) => counter!("alluvion_store_errors_total", &labels).increment(1),
        }
        match result.as_ref().err().and_then(StoreError::sign_of_overload) {
            Some(reason) => brakes.lock().entry(kind).or_default().note_failure(reason),
            None => brakes.lock().entry(kind).or_default().note_success(),
        }
        result
    }

    /// Repeats a request that may yet succeed. That a key is missing is believed the second time.
    pub(super) async fn retry<T, F>(&self, mut once: impl FnMut() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let (started, mut backoff, mut was_missing) = (Instant::now(), FIRST_BACKOFF, false);
        loop {
            let result = once().await;
            // The first attempt may have used up all the time by itself.
            let has_time =
                backoff == FIRST_BACKOFF || started.elapsed() + backoff < self.temper.retry_for();
            match result {
                Err(StoreError::Missing { .. }) if !was_missing => was_missing = true,
                Err(error) if error.may_pass() && has_time => {}
                result => return result,
            }
            sleep(self.runtime.jitter(backoff)).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// As [`Self::retry`], and it keeps the result for [`Self::failed_write`]. A patient write counts as
    /// failed as soon as a brief one would.
    pub(super) async fn retry_write<T, F>(
        &self,
        mut once: impl FnMut() -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let note = |result: &Result<T, StoreError>| {
            let failure =
                result.as_ref().err().filter(|it| !matches!(it, StoreError::Taken { .. }));
            *self.shared.failed_write.lock() = failure.map(|it| (it.clone(), Instant::now()));
        };
        let overdue = Instant::now() + Temper::Brief.retry_for();
        let noted = || {
            futures::FutureExt::inspect(once(), |result| {
                if Instant::now() >= overdue {
                    note(result);
                }
            })
        };
        let result = self.retry(noted).await;
        note(&result);
        result
    }

    /// Why the last write failed, if it did and that was just now.
    pub fn failed_write(&self) -> Option<StoreError> {
        let failure = self.shared.failed_write.lock().clone();
        failure.filter(|(_, at)| at.elapsed() < REMEMBER_FAILURE_FOR).map(|(error, _)| error)
    }
}
