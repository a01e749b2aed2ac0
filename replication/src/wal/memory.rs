//! [`Disk`] in memory, for the simulator.

use std::{collections::BTreeMap, io, ops::Range};

use alluvion_protocol::RaftGroupId;
use bytes::Bytes;
use parking_lot::Mutex;

use super::{Disk, Op};

#[derive(Default)]
pub struct MemoryDisk(Mutex<BTreeMap<RaftGroupId, Log>>, Mutex<u64>);

impl Clone for MemoryDisk {
    fn clone(&self) -> Self {
        Self(self.0.lock().clone().into(), self.writes().into())
    }
}

#[derive(Default, Clone)]
struct Log {
    head: Option<Bytes>,
    entries: BTreeMap<u64, Bytes>,
    snapshot: Option<Bytes>,
}

impl Disk for MemoryDisk {
    fn write(&self, ops: Vec<(RaftGroupId, Op)>) -> io::Result<()> {
        let mut logs = self.0.lock();
        *self.1.lock() += 1;
        for (group, op) in ops {
            let log = logs.entry(group).or_default();
            match op {
                Op::Head(head) => log.head = Some(head),
                Op::Append(first, entries) => {
                    log.entries.split_off(&first);
                    log.entries.extend((first..).zip(entries));
                }
                Op::Trim(index) => log.entries = log.entries.split_off(&index),
                Op::Snapshot(snapshot) => log.snapshot = Some(snapshot),
                Op::Remove => drop(logs.remove(&group)),
            }
        }
        Ok(())
    }

    fn writes(&self) -> u64 {
        *self.1.lock()
    }

    fn head(&self, group: RaftGroupId) -> Option<Bytes> {
        self.0.lock().get(&group)?.head.clone()
    }

    fn last_index(&self, group: RaftGroupId) -> Option<u64> {
        self.0.lock().get(&group)?.entries.keys().next_back().copied()
    }

    fn entries(&self, group: RaftGroupId, range: Range<u64>, _: usize) -> io::Result<Vec<Bytes>> {
        let logs = self.0.lock();
        let entries = logs.get(&group).into_iter().flat_map(|log| log.entries.range(range.clone()));
        Ok(entries.map(|(_, entry)| entry.clone()).collect())
    }

    fn snapshot(&self, group: RaftGroupId) -> io::Result<Option<Bytes>> {
        Ok(self.0.lock().get(&group).and_then(|log| log.snapshot.clone()))
    }

    fn groups(&self) -> Vec<RaftGroupId> {
        self.0.lock().keys().copied().collect()
    }

    fn reclaim(&self) -> io::Result<()> {
        Ok(())
    }
}
