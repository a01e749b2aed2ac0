//! [`Disk`] over TiKV's raft-engine.
//!
//! Group *g* is its region 2*g*. Its snapshot is the one entry of region 2*g* + 1, since the engine
//! keeps keyed values in memory and entries on disk.

mod erase;

use std::{
    collections::BTreeMap,
    io,
    ops::Range,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use alluvion_protocol::RaftGroupId;
use alluvion_runtime::disk_full;
use bytes::Bytes;
use parking_lot::Mutex;
use protobuf::well_known_types::BytesValue;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::{Disk, Op, witness::Witness};

const HEAD: &[u8] = b"head";

/// The key, in group 0, of the count of writes so far.
const WRITES: &[u8] = b"writes";
const FILE_BYTES: u64 = 16 << 20;
/// To read one entry, the engine reads all of its batch. So a write of many groups is made of many batches.
const BATCH_BYTES: usize = 8 << 10;
/// A batch that replaces anything has an fsync of its own, since the engine may delete what it replaces as
/// soon as it is written. So it may be larger.
const REPLACING_BATCH_BYTES: usize = 256 << 10;
/// A read fails if the engine rewrites and drops the file between finding and reading it.
const READ_ATTEMPTS: usize = 4;

pub struct EngineDisk {
    engine: Engine,
    writes: AtomicU64,
    witness: Witness,
    /// Held during a write.
    writing: Mutex<()>,
    /// Held while the engine copies what is live out of old files, which it cannot do twice at once.
    rewriting: Mutex<()>,
}

fn io_error(error: raft_engine::Error) -> io::Error {
    match error {
        raft_engine::Error::Io(error) if error.kind() == io::ErrorKind::StorageFull => disk_full(),
        // It has met a full disk, made what room it could, and met it again.
        raft_engine::Error::TryAgain(_) => disk_full(),
        error => io::Error::other(error),
    }
}

fn read_again<T>(mut read: impl FnMut() -> raft_engine::Result<T>) -> io::Result<T> {
    (1..READ_ATTEMPTS).fold(read(), |result, _| result.or_else(|_| read())).map_err(io_error)
}

/// An entry is its position in the region, then our bytes. Positions start at 1.
struct Numbered;

impl MessageExt for Numbered {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        entry.value.first_chunk().map_or(0, |position| u64::from_be_bytes(*position))
    }
}

fn wrap(position: u64, bytes: &[u8]) -> BytesValue {
    BytesValue { value: [&position.to_be_bytes(), bytes].concat(), ..Default::default() }
}

fn unwrap(entry: BytesValue) -> Bytes {
    Bytes::from(entry.value).split_off(8)
}

fn log(group: RaftGroupId) -> u64 {
    2 * group.0
}

fn snapshots(group: RaftGroupId) -> u64 {
    2 * group.0 + 1
}

impl EngineDisk {
    pub fn open(folder: &Path) -> io::Result<Self> {
        Self::with_file_size(folder, FILE_BYTES)
    }

    pub(crate) fn with_file_size(folder: &Path, bytes: u64) -> io::Result<Self> {
        let witness = Witness::open(folder)?;
        let config = Config {
            dir: folder.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?.into(),
            target_file_size: ReadableSize(bytes),
            purge_threshold: ReadableSize(8 * bytes),
            batch_compression_threshold: ReadableSize(0),
            recovery_threads: 2,
            // A file that is kept for reuse keeps its old contents too.
            enable_log_recycle: false,
            ..Default::default()
        };
        let engine = Engine::open(config).map_err(io_error)?;
        let stored = engine.get(0, WRITES).and_then(|count| count.try_into().ok());
        let writes = stored.map_or(0, u64::from_be_bytes);
        witness.check_writes(writes)?;
        let (writing, rewriting) = Default::default();
        Ok(Self { engine, writes: AtomicU64::new(writes), witness, writing, rewriting })
    }

    /// The last batch has the count of writes, and its fsync covers all.
    fn write_batches(&self, ops: Vec<(RaftGroupId, Op)>, count: u64) -> raft_engine::Result<()> {
        let (mut batch, mut last_group, mut replaces) = (LogBatch::default(), None, false);
        let mut last_snapshots = BTreeMap::new();
        for (group, op) in ops {
            let max_bytes = if replaces { REPLACING_BATCH_BYTES } else { BATCH_BYTES };
            if last_group.replace(group) != Some(group) && batch.approximate_size() >= max_bytes {
                self.engine
                    .write(&mut std::mem::take(&mut batch), std::mem::take(&mut replaces))?;
            }
            replaces |= !matches!(op, Op::Append(..));
            match op {
                Op::Head(head) => batch.put(log(group), HEAD.to_vec(), head.to_vec())?,
                Op::Append(first, entries) => {
                    let entries = (first + 1..).zip(entries).map(|(at, entry)| wrap(at, &entry));
                    batch.add_entries::<Numbered>(log(group), &entries.collect::<Vec<_>>())?;
                }
                Op::Trim(index) => {
                    batch.add_command(log(group), Command::Compact { index: index + 1 })
                }
                Op::Snapshot(snapshot) => {
                    let stored = || self.engine.last_index(snapshots(group)).unwrap_or(0);
                    let index = last_snapshots.entry(group).or_insert_with(stored);
                    *index += 1;
                    batch.add_entries::<Numbered>(snapshots(group), &[wrap(*index, &snapshot)])?;
                    batch.add_command(snapshots(group), Command::Compact { index: *index });
                }
                Op::Remove => {
                    batch.add_command(log(group), Command::Clean);
                    batch.add_command(snapshots(group), Command::Clean);
                }
            }
        }
        batch.put(0, WRITES.to_vec(), count.to_be_bytes().to_vec())?;
        self.engine.write(&mut batch, true).map(drop)
    }
}

impl Disk for EngineDisk {
    fn write(&self, ops: Vec<(RaftGroupId, Op)>) -> io::Result<()> {
        let _writing = self.writing.lock();
        let count = self.writes.fetch_add(1, Ordering::Relaxed) + 1;
        self.write_batches(ops, count).map_err(io_error)?;
        self.witness.note_writes(count)
    }

    fn writes(&self) -> u64 {
        self.writes.load(Ordering::Relaxed)
    }

    fn head(&self, group: RaftGroupId) -> Option<Bytes> {
        self.engine.get(log(group), HEAD).map(Into::into)
    }

    fn last_index(&self, group: RaftGroupId) -> Option<u64> {
        self.engine.last_index(log(group)).map(|position| position - 1)
    }

    fn entries(
        &self,
        group: RaftGroupId,
        range: Range<u64>,
        max_bytes: usize,
    ) -> io::Result<Vec<Bytes>> {
        read_again(|| {
            let (region, mut entries) = (log(group), Vec::new());
            let bounds = self.engine.first_index(region).zip(self.engine.last_index(region));
            let bounds =
                bounds.map(|(first, last)| (first.max(range.start + 1), last.min(range.end) + 1));
            if let Some((start, end)) = bounds.filter(|(start, end)| start < end) {
                let (engine, limit) = (&self.engine, Some(max_bytes));
                engine.fetch_entries_to::<Numbered>(region, start, end, limit, &mut entries)?;
            }
            Ok(entries.into_iter().map(unwrap).collect())
        })
    }

    fn snapshot(&self, group: RaftGroupId) -> io::Result<Option<Bytes>> {
        while let Some(index) = self.engine.last_index(snapshots(group)) {
            let entry = read_again(|| self.engine.get_entry::<Numbered>(snapshots(group), index));
            // If it is gone, a newer one has just replaced it.
            if let Some(entry) = entry? {
                return Ok(Some(unwrap(entry)));
            }
        }
        Ok(None)
    }

    fn groups(&self) -> Vec<RaftGroupId> {
        let mut groups: Vec<_> =
            self.engine.raft_groups().iter().map(|region| RaftGroupId(region / 2)).collect();
        groups.sort();
        groups.dedup();
        groups
    }

    fn reclaim(&self) -> io::Result<()> {
        let _rewriting = self.rewriting.lock();
        self.engine.purge_expired_files().map_err(io_error)?;
        self.witness.note_rewrites()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn bytes_read_by_this_thread() -> usize {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
    }

    #[test]
    fn an_entry_is_read_without_all_that_was_synced_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let disk = EngineDisk::open(folder.path()).unwrap();
        let append = |group| (RaftGroupId(group), Op::Append(0, vec![vec![7; 100].into()]));
        disk.write((1..=5000).map(append).collect()).unwrap();
        let before = bytes_read_by_this_thread();
        assert_eq!(disk.entries(RaftGroupId(2500), 0..1, usize::MAX).unwrap(), [vec![7; 100]]);
        assert!(bytes_read_by_this_thread() - before < 2 * BATCH_BYTES);
    }
}
