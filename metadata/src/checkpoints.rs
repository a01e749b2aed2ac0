//! What a state machine knows of its own checkpoints in the bucket.

use alluvion_storage::checkpoint::Checkpoint;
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

impl From<&Checkpoint> for Written {
    fn from(checkpoint: &Checkpoint) -> Self {
        let Checkpoint { number, index, full, .. } = *checkpoint;
        Self { number, index, full, bytes: checkpoint.record_bytes() }
    }
}

/// The newest full checkpoint and the changes after it.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// Of the newest checkpoint; 0 before the first.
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
