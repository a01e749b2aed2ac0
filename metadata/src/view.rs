//! An ordered key-value view. It is never the only copy of anything.

mod on_sled;

use std::{collections::BTreeMap, io, ops::Range};

use bytes::Bytes;
use parking_lot::RwLock;

pub use on_sled::SledView;

/// A key without a value is deleted.
pub type Changes = BTreeMap<Vec<u8>, Option<Bytes>>;

pub trait View: Send + Sync + 'static {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;
    fn scan(&self, keys: Range<Vec<u8>>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>>;
    /// Applies all of `changes` or none.
    fn write(&self, changes: Changes) -> io::Result<()>;

    /// The last thing that a broker does, so that its next start can keep the view.
    fn close(&self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct MemoryView(RwLock<BTreeMap<Vec<u8>, Bytes>>);

impl View for MemoryView {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.0.read().get(key).cloned())
    }

    fn scan(&self, keys: Range<Vec<u8>>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        let map = self.0.read();
        Ok(map.range(keys).take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&self, changes: Changes) -> io::Result<()> {
        let mut map = self.0.write();
        for (key, value) in changes {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        Ok(())
    }
}
