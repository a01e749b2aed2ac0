//! Reads objects through the caches. Whatever it returns has passed its checksum.

mod extents;

use std::{ops::Range, sync::Arc};

use alluvion_protocol::{Offset, batch::BatchInfo, chunks::Chunks};
use alluvion_runtime::{Budget, Runtime};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Bucket, StoreError,
    l0::{L0Id, L0Object},
    replay_cache::{Claim, Key, Loaded, Pending, ReplayCache, Value},
    tail_cache::TailCache,
};

/// What a read does when the cache is full of what other readers are about to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Makes room.
    Needed,
    /// Returns nothing; the reader has other partitions to get on with.
    Optional,
    /// Likewise, and also while its bytes are still on their way from the store.
    IfCached,
}

impl Urgency {
    /// Only the first read of a reply is needed: with that, the reader gets on.
    pub fn given_first(self, is_first: bool) -> Self {
        if self == Self::Needed && !is_first { Self::Optional } else { self }
    }
}

/// Collects consecutive batches up to a size, and leaves out those without records.
pub struct Gather {
    pub records: Chunks,
    /// The offset after the last batch taken, and after any offsets without records that follow it.
    pub next: Offset,
    /// No batch from this offset on is taken.
    pub before: Offset,
    max_bytes: usize,
    /// The first batch is taken whatever its size, so that a consumer always advances.
    at_least_one: bool,
}

impl Gather {
    pub fn new(from: Offset, max_bytes: usize, at_least_one: bool) -> Self {
        let records = Chunks::default();
        Self { records, next: from, before: Offset(i64::MAX), max_bytes, at_least_one }
    }

    /// Whether a batch may follow `pending` bytes that are not in `records` yet.
    pub fn fits(&self, pending: usize, base_offset: Offset, batch: &BatchInfo) -> bool {
        let taken = self.records.len() + pending;
        let has_room =
            taken + batch.size as usize <= self.max_bytes || (taken == 0 && self.at_least_one);
        base_offset < self.before && (has_room || batch.is_empty())
    }

    /// Moves on over offsets that have no records, up to `end` or as far as is allowed.
    pub fn skip_to(&mut self, end: Offset) {
        self.next = self.next.max(end.min(self.before));
    }
}

pub struct ObjectReader {
    bucket: Arc<Bucket>,
    runtime: Runtime,
    tail: Mutex<TailCache>,
    replay: Arc<Mutex<ReplayCache>>,
    filled: Arc<Notify>,
    /// Tells its files from those of other buckets in the replay cache.
    tag: u64,
}

/// Memory of the replay cache, which that has again once this is dropped.
pub struct Loan {
    lender: Arc<ObjectReader>,
    pub bytes: usize,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.lender.replay.lock().capacity_bytes += self.bytes;
    }
}

impl ObjectReader {
    pub fn new(bucket: Arc<Bucket>, runtime: Runtime, budget: &Budget) -> Arc<Self> {
        Arc::new(Self {
            bucket,
            runtime,
            tail: Mutex::new(TailCache::new(budget.tail_cache_bytes)),
            replay: Arc::new(Mutex::new(ReplayCache::new(budget.replay_cache_bytes))),
            filled: Arc::default(),
            tag: 0,
        })
    }

    /// A reader of another cluster's L1, which shares this one's replay cache.
    pub fn beside(&self, bucket: Arc<Bucket>) -> Arc<Self> {
        let (runtime, replay, filled) =
            (self.runtime.clone(), self.replay.clone(), self.filled.clone());
        let (tail, tag) = (Mutex::new(TailCache::new(0)), runtime.random());
        Arc::new(Self { bucket, runtime, tail, replay, filled, tag })
    }

    /// The bytes in the tail cache and in the replay cache.
    pub fn cached_bytes(&self) -> (usize, usize) {
        (self.tail.lock().used_bytes, self.replay.lock().used_bytes())
    }

    /// Half of the replay cache, or nothing while a replay needs that.
    pub fn lend(self: &Arc<Self>) -> Loan {
        Loan { lender: self.clone(), bytes: self.replay.lock().halve() }
    }

    /// Keeps an object that this broker has just uploaded. Returns those that have had to go.
    pub fn remember(&self, id: L0Id, bytes: Bytes) -> Vec<(L0Id, Bytes)> {
        self.tail.lock().insert(id, bytes)
    }

    pub fn cached_l0(&self, id: L0Id) -> Option<Bytes> {
        let written = self.tail.lock().get(&id);
        written.or_else(|| {
            let pending = self.replay.lock().get(&Key::L0(id))?;
            match futures::FutureExt::now_or_never(pending) {
                Some(Ok(Ok(Value::Bytes(bytes)))) => Some(bytes),
                _ => None,
            }
        })
    }

    /// Fetches an object for one use, and leaves the caches alone.
    pub async fn fetch_l0(&self, object: L0Object) -> Result<Bytes, StoreError> {
        let key = object.id.to_string();
        let bytes = self.bucket.get(&key).await?;
        object.verify(&bytes).map_err(|reason| StoreError::damaged(&key, reason))?;
        Ok(bytes)
    }

    /// The one read whose bytes the caller has to check.
    pub async fn fetch_part_of_l0(
        &self,
        id: L0Id,
        part: Range<usize>,
    ) -> Result<Bytes, StoreError> {
        self.bucket.get_range(&id.to_string(), part.start as u64..part.end as u64).await
    }

    pub fn read_l0_ahead(self: &Arc<Self>, object: L0Object) {
        if self.tail.lock().get(&object.id).is_none() {
            self.load_l0(object, Claim::Ahead);
        }
    }

    /// The whole object, so that one GET serves all of its partitions.
    pub async fn l0(
        self: &Arc<Self>,
        object: L0Object,
        urgency: Urgency,
    ) -> Result<Option<Bytes>, StoreError> {
        if let Some(bytes) = self.tail.lock().get(&object.id) {
            return Ok(Some(bytes));
        }
        let Some(pending) = self.demand(urgency, |claim| self.load_l0(object, claim)).await else {
            return Ok(None);
        };
        let bytes = bytes_of(pending).await?;
        self.replay.lock().spend(&Key::L0(object.id));
        Ok(Some(bytes))
    }

    fn load_l0(self: &Arc<Self>, object: L0Object, claim: Claim) -> Option<Pending> {
        self.load(Key::L0(object.id), object.size as usize, claim, |this| async move {
            this.fetch_l0(object).await.map(Value::Bytes)
        })
    }

    /// Joins the load of an entry, or starts it if there is room. A load outlives its readers.
    fn load<F: Future<Output = Loaded> + Send + 'static>(
        self: &Arc<Self>,
        key: Key,
        size: usize,
        claim: Claim,
        fetch: impl FnOnce(Arc<Self>) -> F,
    ) -> Option<Pending> {
        let mut cache = self.replay.lock();
        if !cache.contains(&key) && cache.claim(&[(key, size)], claim) {
            let (this, fetch) = (self.clone(), fetch(self.clone()));
            self.runtime.spawn(async move { this.fill(key, fetch.await) });
        }
        cache.get(&key)
    }

    fn fill(&self, key: Key, loaded: Loaded) {
        self.replay.lock().fill(key, loaded);
        self.filled.notify_waiters();
    }

    async fn demand(
        &self,
        urgency: Urgency,
        load: impl Fn(Claim) -> Option<Pending>,
    ) -> Option<Pending> {
        let mut pending = load(Claim::Spare);
        while pending.is_none() && urgency == Urgency::Needed {
            let filled = self.filled.notified();
            pending = load(Claim::Forced);
            if pending.is_none() {
                filled.await;
            }
        }
        pending.filter(|pending| urgency != Urgency::IfCached || has_ended(pending))
    }
}

fn has_ended(pending: &Pending) -> bool {
    futures::FutureExt::now_or_never(pending.clone()).is_some()
}

async fn value_of(pending: Pending) -> Loaded {
    pending.await.expect("the cache outlives its readers, and ends every load")
}

async fn bytes_of(pending: Pending) -> Result<Bytes, StoreError> {
    match value_of(pending).await? {
        Value::Bytes(bytes) => Ok(bytes),
        Value::Index(_) => unreachable!("an index never lies where a block does"),
    }
}
