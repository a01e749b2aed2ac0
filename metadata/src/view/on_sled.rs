//! The view on disk: the one module that names sled.
//!
//! Sled's own recovery is not relied on. A clean close leaves a seal over its files; without a seal
//! that matches, the folder is deleted and the metastore fills it again from snapshot and log.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    ops::Range,
    path::{Path, PathBuf},
};

use alluvion_protocol::{DiskId, envelope::checksum};
use bytes::Bytes;
use parking_lot::RwLock;

use super::{Changes, View};

const SEAL: &str = "seal";

pub struct SledView {
    /// `None` once closed.
    tree: RwLock<Option<sled::Db>>,
    folder: PathBuf,
    disk: DiskId,
}

impl SledView {
    /// `disk` names the Raft log that the view was built from.
    pub fn open(folder: &Path, disk: DiskId, cache_bytes: usize) -> io::Result<Self> {
        let sealed = fs::read(folder.join(SEAL)).ok();
        if sealed.is_some() && sealed == seal(folder, disk).ok() {
            fs::remove_file(folder.join(SEAL))?;
        } else if folder.exists() {
            tracing::info!("the metastore's view was not closed cleanly, and will be rebuilt");
            fs::remove_dir_all(folder)?;
        }
        let tree = sled::Config::new().path(folder).cache_capacity(cache_bytes as u64).open()?;
        Ok(Self { tree: RwLock::new(Some(tree)), folder: folder.to_owned(), disk })
    }

    fn with<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> io::Result<T> {
        Ok(work(self.tree.read().as_ref().ok_or(io::ErrorKind::NotConnected)?)?)
    }
}

fn seal(folder: &Path, disk: DiskId) -> io::Result<Vec<u8>> {
    let mut sums = disk.0.to_be_bytes().to_vec();
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths.iter().filter(|path| !path.ends_with(SEAL)) {
        if path.is_dir() {
            sums.extend(seal(path, disk)?);
            continue;
        }
        let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
        while let chunk @ [_, ..] = file.fill_buf()? {
            sums.extend(checksum(chunk).to_be_bytes());
            let size = chunk.len();
            file.consume(size);
        }
    }
    Ok(sums)
}

impl View for SledView {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.with(|tree| Ok(tree.get(key)?.map(Bytes::from_owner)))
    }

    fn scan(&self, keys: Range<Vec<u8>>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        self.with(|tree| {
            let pairs = tree.range(keys).take(limit);
            pairs
                .map(|pair| pair.map(|(key, value)| (key.to_vec(), Bytes::from_owner(value))))
                .collect()
        })
    }

    fn write(&self, changes: Changes) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key, &value[..]),
                None => batch.remove(key),
            }
        }
        self.with(|tree| tree.apply_batch(batch))
    }

    fn close(&self) -> io::Result<()> {
        let mut open = self.tree.write();
        let Some(tree) = open.take() else { return Ok(()) };
        // Replicas run until the process ends. They are to wait for that, and not to fail.
        std::mem::forget(open);
        tree.flush()?;
        drop(tree);
        fs::write(self.folder.join(SEAL), seal(&self.folder, self.disk)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untouched_and_cleanly_closed_view_is_kept() {
        let survives = |close: bool, disk: u32, tamper: fn(&Path)| {
            let folder = tempfile::tempdir().unwrap();
            let view = SledView::open(folder.path(), DiskId(1), 1 << 20).unwrap();
            view.write(Changes::from([(b"key".to_vec(), Some("value".into()))])).unwrap();
            if close {
                view.close().unwrap();
            }
            drop(view);
            tamper(folder.path());
            let view = SledView::open(folder.path(), DiskId(disk), 1 << 20).unwrap();
            view.get(b"key").unwrap().is_some()
        };
        assert!(survives(true, 1, |_| {}));
        assert!(!survives(false, 1, |_| {}));
        assert!(!survives(true, 2, |_| {}));
        assert!(!survives(true, 1, |folder| fs::write(folder.join("db"), "rubbish").unwrap()));
    }
}
