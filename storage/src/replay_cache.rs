//! What has been read, or is being read, from the bucket.
//!
//! An entry is *loading*, then *fresh* until a reader has passed it, then *spent*. Spent entries go
//! first. Fresh ones are kept from read-ahead, or readers would evict each other's and every byte
//! would be fetched several times.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::Shared};
use lru::LruCache;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    StoreError,
    l0::L0Id,
    l1::{Index, L1Id},
};

/// A fresh entry that nobody has touched for this long has lost its reader.
const ABANDONED_AFTER: Duration = Duration::from_secs(3);
const ENTRY_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    L0(L0Id),
    /// A block or an index, by its reader's tag, its file and its position.
    L1(u64, L1Id, u64),
}

#[derive(Clone)]
pub(crate) enum Value {
    Bytes(Bytes),
    Index(Arc<Index>),
}

pub(crate) type Loaded = Result<Value, StoreError>;
pub(crate) type Pending = Shared<oneshot::Receiver<Loaded>>;

/// How hard a load may push for room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Takes half the cache at most, so that readers who are waiting find room.
    Ahead,
    Spare,
    /// Evicts fresh entries too.
    Forced,
}

struct Entry {
    value: Pending,
    size: usize,
    touched: Instant,
}

pub(crate) struct ReplayCache {
    loading: HashMap<Key, (Entry, oneshot::Sender<Loaded>)>,
    fresh: LruCache<Key, Entry>,
    spent: LruCache<Key, Entry>,
    /// The size of the entries that are loading or fresh.
    held_bytes: usize,
    spent_bytes: usize,
    pub capacity_bytes: usize,
}

impl ReplayCache {
    pub fn new(capacity_bytes: usize) -> Self {
        let (fresh, spent) = (LruCache::unbounded(), LruCache::unbounded());
        let loading = HashMap::new();
        Self { loading, fresh, spent, held_bytes: 0, spent_bytes: 0, capacity_bytes }
    }

    pub fn used_bytes(&self) -> usize {
        self.held_bytes + self.spent_bytes
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.loading.contains_key(key) || self.fresh.contains(key) || self.spent.contains(key)
    }

    pub fn get(&mut self, key: &Key) -> Option<Pending> {
        let entry = self.fresh.get_mut(key).or_else(|| self.spent.get_mut(key));
        let entry = entry.or_else(|| self.loading.get_mut(key).map(|(entry, _)| entry))?;
        entry.touched = Instant::now();
        Some(entry.value.clone())
    }

    /// Marks entries as loading if there is room for all. Each must then be [`Self::fill`]ed.
    pub fn claim(&mut self, entries: &[(Key, usize)], claim: Claim) -> bool {
        let size: usize = entries.iter().map(|(_, size)| size + ENTRY_BYTES).sum();
        let limit =
            if claim == Claim::Ahead { self.capacity_bytes / 2 } else { self.capacity_bytes };
        while self.held_bytes + size > limit
            && let Some((_, oldest)) = self.fresh.peek_lru()
            && (claim == Claim::Forced || oldest.touched.elapsed() > ABANDONED_AFTER)
        {
            self.held_bytes -= oldest.size;
            self.fresh.pop_lru();
        }
        // Something larger than the whole cache must still be readable.
        if self.held_bytes + size > limit && !(claim == Claim::Forced && self.held_bytes == 0) {
            return false;
        }
        self.held_bytes += size;
        self.drop_spent();
        for (key, size) in entries {
            let (sender, receiver) = oneshot::channel();
            let (value, size) = (receiver.shared(), size + ENTRY_BYTES);
            let entry = Entry { value, size, touched: Instant::now() };
            self.loading.insert(*key, (entry, sender));
        }
        true
    }

    fn drop_spent(&mut self) {
        while self.used_bytes() > self.capacity_bytes
            && let Some((_, oldest)) = self.spent.pop_lru()
        {
            self.spent_bytes -= oldest.size;
        }
    }

    /// Gives up half of the capacity, unless readers need it, and returns how much that is.
    pub fn halve(&mut self) -> usize {
        let is_idle = |(_, entry): (&Key, &Entry)| entry.touched.elapsed() > ABANDONED_AFTER;
        while self.fresh.peek_lru().is_some_and(is_idle)
            && self.held_bytes > self.capacity_bytes / 4
        {
            self.held_bytes -= self.fresh.pop_lru().map_or(0, |(_, entry)| entry.size);
        }
        let bytes =
            if self.held_bytes > self.capacity_bytes / 4 { 0 } else { self.capacity_bytes / 2 };
        self.capacity_bytes -= bytes;
        self.drop_spent();
        bytes
    }

    /// Ends a load. An error reaches those who wait, and is not kept.
    pub fn fill(&mut self, key: Key, loaded: Loaded) {
        let Some((entry, sender)) = self.loading.remove(&key) else { return };
        if loaded.is_ok() {
            self.fresh.put(key, Entry { touched: Instant::now(), ..entry });
        } else {
            self.held_bytes -= entry.size;
        }
        drop(sender.send(loaded));
    }

    pub fn spend(&mut self, key: &Key) {
        if let Some(entry) = self.fresh.pop(key) {
            self.held_bytes -= entry.size;
            self.spent_bytes += entry.size;
            self.spent.put(*key, entry);
        }
    }
}
