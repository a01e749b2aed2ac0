//! The newest L0 objects that this broker wrote. Nothing that is read from the bucket gets in, so
//! a replay cannot evict them.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::l0::L0Id;

/// The map's own share of an entry, which matters when objects are tiny.
const ENTRY_BYTES: usize = 256;

pub(crate) struct TailCache {
    /// One writer's ids sort by age.
    objects: BTreeMap<L0Id, Bytes>,
    pub used_bytes: usize,
    capacity_bytes: usize,
}

impl TailCache {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { objects: BTreeMap::new(), used_bytes: 0, capacity_bytes }
    }

    pub fn get(&self, id: &L0Id) -> Option<Bytes> {
        self.objects.get(id).cloned()
    }

    /// Returns those that have had to go.
    pub fn insert(&mut self, id: L0Id, bytes: Bytes) -> Vec<(L0Id, Bytes)> {
        self.used_bytes += bytes.len() + ENTRY_BYTES;
        self.objects.insert(id, bytes);
        let mut evicted = Vec::new();
        while self.used_bytes > self.capacity_bytes
            && let Some(oldest) = self.objects.pop_first()
        {
            self.used_bytes -= oldest.1.len() + ENTRY_BYTES;
            evicted.push(oldest);
        }
        evicted
    }
}
