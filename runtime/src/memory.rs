//! The memory budget. Each stage has a share of its own, so that none can starve another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// `memory.limit.bytes`, divided. The shares add up to 90%; the rest is left to the allocator,
/// Raft, the HTTP client and the binary itself.
#[derive(Clone)]
pub struct Budget {
    /// Requests, from their first byte until their reply.
    pub requests: Pool,
    /// What requests with many fields decode to.
    pub decoded: Pool,
    /// Fetch replies, until the socket has taken them.
    pub replies: Pool,
    /// L1 files being built and uploaded.
    pub uploads: Pool,
    /// L0 objects that a round of the reconciler holds before it spills to disk.
    pub round_inputs_bytes: usize,
    /// L0 objects that this broker has just written.
    pub tail_cache_bytes: usize,
    /// Whatever was read from the bucket.
    pub replay_cache_bytes: usize,
    /// Placeholders that wait for the reconciler.
    pub backlog: Allowance,
    /// Inline batches that wait for the reconciler, in all replicas on this broker.
    pub inline: Allowance,
    /// The metastore's changes that are not on disk yet, in all its replicas on this broker.
    pub view_changes_bytes: usize,
    pub view_cache_bytes: usize,
    /// Extents that a rewrite holds before it spills to disk.
    pub rewrite_inputs_bytes: usize,
    /// The keys of one pass of compaction.
    pub key_map_bytes: usize,
    /// Held by whoever uses those bytes: a pass of key compaction, or a job on search fragments.
    pub key_map_turn: Arc<Mutex<()>>,
}

impl Budget {
    pub fn new(limit_bytes: u64) -> Self {
        let percent = |share: u64| (limit_bytes / 100 * share) as usize;
        Self {
            requests: Pool::new(percent(13)),
            decoded: Pool::new(percent(5)),
            replies: Pool::new(percent(5)),
            uploads: Pool::new(percent(13)),
            round_inputs_bytes: percent(2),
            tail_cache_bytes: percent(12),
            replay_cache_bytes: percent(20),
            backlog: Allowance { limit_bytes: percent(4), ..Default::default() },
            inline: Allowance { limit_bytes: percent(8), ..Default::default() },
            view_changes_bytes: percent(3) / 2,
            view_cache_bytes: percent(1) / 2,
            rewrite_inputs_bytes: percent(1),
            key_map_bytes: percent(5),
            key_map_turn: Arc::default(),
        }
    }
}

/// A share that nobody waits for: Raft decides what is held, so its users only look at the total.
#[derive(Clone, Default)]
pub struct Allowance {
    pub limit_bytes: usize,
    used_bytes: Arc<AtomicUsize>,
    /// The part that is in replicas which lead. This broker can free no other.
    led_bytes: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// Whether more than `bytes` are used, and leaders have a quarter of that. If they have less, neither
    /// a round nor a refusal here would help.
    pub fn leaders_exceed(&self, bytes: usize) -> bool {
        self.used_bytes() > bytes && self.led_bytes.load(Relaxed) > bytes / 4
    }

    /// Notes that one replica has gone from `before` to `after`.
    pub fn change(&self, before: Held, after: Held) {
        let led = |held: Held| if held.is_led { held.bytes } else { 0 };
        self.used_bytes.fetch_add(after.bytes.wrapping_sub(before.bytes), Relaxed);
        self.led_bytes.fetch_add(led(after).wrapping_sub(led(before)), Relaxed);
    }
}

/// What one replica has of an [`Allowance`].
#[derive(Clone, Copy)]
pub struct Held {
    pub bytes: usize,
    pub is_led: bool,
}

const UNIT_BYTES: usize = 256;

/// A share that callers wait for, first come first served.
#[derive(Clone)]
pub struct Pool {
    free: Arc<Semaphore>,
    units: u32,
}

/// Bytes taken from a [`Pool`] until this is dropped.
pub struct Reservation(OwnedSemaphorePermit, Option<Box<Reservation>>);

impl Pool {
    pub fn new(bytes: usize) -> Self {
        let units = u32::try_from(bytes / UNIT_BYTES).unwrap_or(u32::MAX).max(1);
        Self { free: Arc::new(Semaphore::new(units as usize)), units }
    }

    pub fn capacity_bytes(&self) -> usize {
        self.units as usize * UNIT_BYTES
    }

    pub fn used_bytes(&self) -> usize {
        self.capacity_bytes() - self.free.available_permits() * UNIT_BYTES
    }

    /// True while a caller waits, since the first in line is given all that comes free.
    pub fn is_exhausted(&self) -> bool {
        self.free.available_permits() == 0
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let units = u32::try_from(bytes.div_ceil(UNIT_BYTES)).ok()?;
        self.free.clone().try_acquire_many_owned(units).ok().map(|permit| Reservation(permit, None))
    }

    /// Waits for room. More than the whole pool gets the whole pool, so that it can still proceed.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let units = bytes.div_ceil(UNIT_BYTES).min(self.units as usize) as u32;
        let permit = self.free.clone().acquire_many_owned(units).await;
        Reservation(permit.expect("a pool is never closed"), None)
    }
}

struct Attached {
    bytes: Bytes,
    _memory: Reservation,
}

impl AsRef<[u8]> for Attached {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Reservation {
    /// Holds this for as long as `bytes` live.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Attached { bytes, _memory: self })
    }

    /// `more` must come from the same pool.
    pub fn merge(&mut self, more: Self) {
        self.0.merge(more.0);
    }

    /// Holds `other` for as long as this.
    pub fn with(self, other: Self) -> Self {
        Self(
            self.0,
            Some(Box::new(match self.1 {
                Some(held) => held.with(other),
                None => other,
            })),
        )
    }

    /// Lets go of all that [`Self::with`] has added.
    pub fn alone(self) -> Self {
        Self(self.0, None)
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.0.num_permits().saturating_sub(bytes.div_ceil(UNIT_BYTES));
        drop(self.0.split(excess));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_pool_makes_callers_wait_until_bytes_come_back() {
        let pool = Pool::new(4096);
        let mut all = pool.reserve(1 << 30).await;
        assert_eq!(pool.used_bytes(), 4096);
        assert!(pool.reserve(1).now_or_never().is_none());
        all.shrink_to(1024);
        assert!(pool.reserve(3073).now_or_never().is_none());
        assert!(pool.reserve(3072).now_or_never().is_some());
        drop(all);
        assert_eq!(pool.used_bytes(), 0);
    }
}
