//! The view's pages on disk: the one module that names sled.
//!
//! Each start begins with an empty folder, which the metastore fills from its snapshot and its log. So
//! nothing depends on sled's own recovery.

use std::{
    fs, io,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;

use super::PageStore;

pub struct SledPages {
    tree: sled::Db,
    next_number: AtomicU64,
}

impl SledPages {
    pub fn open(folder: &Path, cache_bytes: usize) -> io::Result<Self> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        let tree = sled::Config::new().path(folder).cache_capacity(cache_bytes as u64).open()?;
        Ok(Self { tree, next_number: AtomicU64::new(0) })
    }
}

impl PageStore for SledPages {
    fn add(&self, page: &[u8]) -> io::Result<u64> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        self.tree.insert(number.to_be_bytes(), page)?;
        Ok(number)
    }

    fn get(&self, number: u64) -> io::Result<Option<Bytes>> {
        Ok(self.tree.get(number.to_be_bytes())?.map(Bytes::from_owner))
    }

    /// If the disk fails, the next read or write says so.
    fn remove(&self, number: u64) {
        let _ = self.tree.remove(number.to_be_bytes());
    }
}
