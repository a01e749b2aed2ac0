//! What a state machine knows of its own checkpoints in the bucket.

use std::io;

use alluvion_protocol::envelope::List;
use alluvion_storage::checkpoint::Checkpoint;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Counted for each checkpoint on top of its records, so that a chain of tiny ones also ends.
const OVERHEAD_BYTES: u64 = 4 << 10;
const MIN_CHAIN_BYTES: u64 = 64 << 10;

/// A checkpoint that is in the bucket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Written {
    number: u64,
    index: u64,
    full: bool,
    bytes: u64,
}

impl Written {
    pub fn of(checkpoint: &Checkpoint, bytes: u64) -> Self {
        let Checkpoint { number, index, full, .. } = *checkpoint;
        Self { number, index, full, bytes }
    }
}

/// The newest full checkpoint and the changes after it.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// The number of the newest checkpoint; 0 before the first.
    pub number: u64,
    /// The last Raft entry that the newest checkpoint reflects.
    pub index: u64,
    pub full_number: u64,
    full_bytes: u64,
    change_bytes: u64,
    /// One of them has been found damaged or missing.
    pub is_broken: bool,
}

impl Chain {
    /// Of a series that ends at `number` in the bucket, with contents that are not to be built on.
    pub fn after(number: u64) -> Self {
        Self { number, is_broken: true, ..Self::default() }
    }

    /// Starting anew once the changes outweigh the whole at most doubles what is written.
    pub fn wants_full(&self) -> bool {
        self.number == 0
            || self.is_broken
            || self.change_bytes > self.full_bytes.max(MIN_CHAIN_BYTES)
    }

    /// Whether it has all up to the entry that last `changed` something.
    pub fn covers(&self, changed: u64) -> bool {
        self.index >= changed && !self.is_broken
    }

    /// Ignores any but the next number, which is what a stale leader would bring. `None` says that
    /// the chain is broken.
    pub fn extend(&mut self, written: Option<Written>) -> bool {
        self.is_broken |= written.is_none();
        let Some(written) = written.filter(|written| written.number == self.number + 1) else {
            return false;
        };
        self.is_broken &= !written.full;
        (self.number, self.index) = (written.number, written.index);
        if written.full {
            (self.full_number, self.full_bytes, self.change_bytes) =
                (written.number, written.bytes, 0);
        } else {
            self.change_bytes += written.bytes + OVERHEAD_BYTES;
        }
        true
    }
}

/// Records that remember which entry last changed each of them, until a checkpoint has that change.
pub trait Tracked {
    fn all_records(&self) -> impl Iterator<Item = io::Result<(Bytes, Bytes)>>;
    fn value(&self, key: &[u8]) -> io::Result<Option<Bytes>>;
    /// The keys whose changes are remembered, each with the index of its entry.
    fn changes(&self) -> io::Result<Vec<(Bytes, u64)>>;
    fn forget_change(&mut self, key: &[u8]);

    /// The records of the next checkpoint of `chain`.
    fn next_checkpoint(&self, chain: Chain) -> io::Result<List> {
        if chain.wants_full() {
            return self
                .all_records()
                .map(|it| it.map(|(key, value)| (key, Some(value))))
                .collect();
        }
        let record = |(key, _): (Bytes, u64)| self.value(&key).map(|value| (key, value));
        self.changes()?.into_iter().map(record).collect()
    }

    /// Forgets the changes that `chain` has.
    fn mark_checkpointed(&mut self, chain: Chain) -> io::Result<()> {
        let saved = self.changes()?.into_iter().filter(|(_, index)| *index <= chain.index);
        saved.for_each(|(key, _)| self.forget_change(&key));
        Ok(())
    }
}
