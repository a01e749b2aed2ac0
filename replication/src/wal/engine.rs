//! [`Disk`] over TiKV's raft-engine.
//!
//! Group *g* is its region 2*g*. Its snapshot is the one entry of region 2*g* + 1, since the engine
//! keeps keyed values in memory and entries on disk.

use std::{collections::BTreeMap, io, ops::Range, path::Path};

use alluvion_protocol::GroupId;
use bytes::Bytes;
use protobuf::well_known_types::BytesValue;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::{Disk, Op};

const HEAD: &[u8] = b"head";

pub struct EngineDisk(Engine);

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

fn log(group: GroupId) -> u64 {
    2 * group.0
}

fn snapshots(group: GroupId) -> u64 {
    2 * group.0 + 1
}

impl EngineDisk {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let config = Config {
            dir: folder.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?.into(),
            target_file_size: ReadableSize::mb(16),
            purge_threshold: ReadableSize::mb(128),
            batch_compression_threshold: ReadableSize(0),
            recovery_threads: 2,
            ..Default::default()
        };
        Engine::open(config).map(Self).map_err(io::Error::other)
    }

    fn batch(&self, ops: Vec<(GroupId, Op)>) -> raft_engine::Result<LogBatch> {
        let mut batch = LogBatch::default();
        let mut last_snapshots = BTreeMap::new();
        for (group, op) in ops {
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
                    let stored = || self.0.last_index(snapshots(group)).unwrap_or(0);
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
        Ok(batch)
    }
}

impl Disk for EngineDisk {
    fn write(&self, ops: Vec<(GroupId, Op)>) -> io::Result<()> {
        let written = self.batch(ops).and_then(|mut batch| self.0.write(&mut batch, true));
        written.map(drop).map_err(io::Error::other)
    }

    fn head(&self, group: GroupId) -> Option<Bytes> {
        self.0.get(log(group), HEAD).map(Into::into)
    }

    fn last_index(&self, group: GroupId) -> Option<u64> {
        self.0.last_index(log(group)).map(|position| position - 1)
    }

    fn entries(
        &self,
        group: GroupId,
        range: Range<u64>,
        max_bytes: usize,
    ) -> io::Result<Vec<Bytes>> {
        let mut entries = Vec::new();
        loop {
            let bounds = self.0.first_index(log(group)).zip(self.0.last_index(log(group)));
            let Some((first, last)) = bounds else { break };
            let (start, end) = (first.max(range.start + 1), last.min(range.end) + 1);
            if start >= end {
                break;
            }
            let limit = Some(max_bytes);
            match self.0.fetch_entries_to::<Numbered>(log(group), start, end, limit, &mut entries) {
                Ok(_) => break,
                // A write moved the bounds after we read them.
                Err(raft_engine::Error::EntryCompacted | raft_engine::Error::EntryNotFound) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(entries.into_iter().map(unwrap).collect())
    }

    fn snapshot(&self, group: GroupId) -> io::Result<Option<Bytes>> {
        while let Some(index) = self.0.last_index(snapshots(group)) {
            let entry = self.0.get_entry::<Numbered>(snapshots(group), index);
            // If it is gone, a newer one has just replaced it.
            if let Some(entry) = entry.map_err(io::Error::other)? {
                return Ok(Some(unwrap(entry)));
            }
        }
        Ok(None)
    }

    fn groups(&self) -> Vec<GroupId> {
        let mut groups: Vec<_> =
            self.0.raft_groups().iter().map(|region| GroupId(region / 2)).collect();
        groups.sort();
        groups.dedup();
        groups
    }

    fn reclaim(&self) -> io::Result<()> {
        self.0.purge_expired_files().map(drop).map_err(io::Error::other)
    }
}
