//! What the metastore keeps under its keys, besides extents. These are a stored format.

use std::ops::Range;

use alluvion_protocol::{LeaderEpoch, Offset, PartitionId};
use alluvion_storage::l0::{L0Id, WriterId};
use serde::{Deserialize, Serialize};

use crate::{checkpoints::Chain, partition::Producers};

/// What outlives the Raft log of an extent's partition, so that a restore can go on from there.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResumeState {
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub producers: Producers,
    /// Each recent writer's last L0 object whose batches are in L1, oldest writer first.
    pub sources: Vec<L0Id>,
}

impl ResumeState {
    /// Enough for every writer whose objects can still be in L0, short of a crash loop.
    const MAX_SOURCES: usize = 32;

    pub fn add_source(&mut self, object: L0Id) {
        self.sources.retain(|source| source.writer != object.writer);
        self.sources.push(object);
        self.sources.drain(..self.sources.len().saturating_sub(Self::MAX_SOURCES));
    }
}

/// Where a partition's L1 ends.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct L1State {
    /// The records before this are to go.
    pub start_offset: Offset,
    /// Nothing is kept of what lies wholly before this.
    pub trimmed_offset: Offset,
    pub next_offset: Offset,
    pub bytes: u64,
    pub max_timestamp: Option<i64>,
    /// Counts the rewrites that have removed records.
    pub generation: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileState {
    /// Named for an upload that has not been committed.
    Registered { writer: WriterId },
    /// `bytes` of its `size` are in live extents.
    Live { extents: u32, bytes: u64, size: u64 },
    /// Final. The file may be deleted once a checkpoint reflects entry `index`.
    Dead { index: u64 },
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The last entry that the view reflects.
    pub applied: u64,
    /// The last entry that changed something which checkpoints hold.
    pub changed: u64,
    pub checkpoints: Chain,
}

/// How far key compaction has come in a partition.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleaned {
    /// Before this offset, no key has two records.
    pub offset: Offset,
    /// The passes that left tombstones or spent markers: how far each came, and when.
    pub horizons: Vec<(Offset, i64)>,
}

/// Records that an operator has given up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    pub object: String,
    pub at_ms: i64,
}
