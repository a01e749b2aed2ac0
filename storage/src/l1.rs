//! L1 files: one or more extents, each a partition's batches in offset order followed by their
//! index, then a directory of the extents.

mod builder;

use std::{fmt, ops::Range};

use alluvion_protocol::{
    Incarnation, Offset, PartitionId, Shard,
    envelope::{Format, FormatError, checksum, split_footer},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Bucket, StoreError};
pub use builder::FileBuilder;

const INDEX: Format = Format { magic: *b"ALVI", version: 1 };
const DIRECTORY: Format = Format { magic: *b"ALV1", version: 1 };
/// A block ends with the first batch that takes it to this size.
pub const BLOCK_BYTES: usize = 512 << 10;
/// Marks an extent of a mirror's history, which is large enough to stay as it is.
pub const NEVER_MERGED: u8 = u8::MAX;
/// One with that mark is merged after all once compaction has left less of it than this.
pub const MIN_UNMERGED_BYTES: u64 = 4 << 20;
/// Set in the number of a search fragment.
const FRAGMENT_BIT: u64 = 1 << 63;

/// A file that the metastore registers: one of L1, or a search fragment. Displays as its key.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct L1Id {
    pub incarnation: Incarnation,
    /// The metastore partition in which the file is registered.
    pub shard: Shard,
    pub number: u64,
}

impl fmt::Display for L1Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([l1, search], serial) = (folders(self.incarnation, self.shard), self.serial());
        match self.is_fragment() {
            true => write!(formatter, "{search}/{serial:012}.parquet"),
            false => write!(formatter, "{l1}/{serial:012}"),
        }
    }
}

/// The folders of a shard's L1 files and of its fragments.
pub fn folders(incarnation: Incarnation, shard: Shard) -> [String; 2] {
    ["l1", "search"].map(|tier| format!("{tier}/{incarnation}/{shard}"))
}

impl L1Id {
    pub fn of_fragment(incarnation: Incarnation, shard: Shard, serial: u64) -> Self {
        Self { incarnation, shard, number: serial | FRAGMENT_BIT }
    }

    pub fn is_fragment(self) -> bool {
        self.number & FRAGMENT_BIT != 0
    }

    /// Its place among all that its shard has registered.
    pub fn serial(self) -> u64 {
        self.number & !FRAGMENT_BIT
    }

    pub fn parse(key: &str) -> Option<Self> {
        let (rest, bit) = match key.split_once('/')? {
            ("l1", rest) => (rest, 0),
            ("search", rest) => (rest.strip_suffix(".parquet")?, FRAGMENT_BIT),
            _ => return None,
        };
        let mut parts = rest.splitn(3, '/');
        Some(Self {
            incarnation: Incarnation(parts.next()?.parse().ok()?),
            shard: Shard(parts.next()?.parse().ok()?),
            number: bit | parts.next()?.parse::<u64>().ok().filter(|it| *it < FRAGMENT_BIT)?,
        })
    }
}

/// Where a stretch of one partition lies in L1. Compaction may have left gaps in it, but its last
/// batch always reaches its end.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub partition: PartitionId,
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub max_timestamp: i64,
    pub file: L1Id,
    pub position: u64,
    /// The size of the batches. The index follows them.
    pub size: u64,
    pub index_size: u32,
    /// When its first and its last batch were appended, by their leaders' clocks.
    pub appended_ms: (i64, i64),
    /// How many merges its records have been through, at most; or [`NEVER_MERGED`].
    pub merges: u8,
}

/// What an extent has before its first batch.
#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub partition: PartitionId,
    pub base_offset: Offset,
    pub appended_ms: (i64, i64),
    pub merges: u8,
}

/// Whole batches under one checksum, which also covers the offsets that Kafka's CRC leaves out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub end_offset: Offset,
    pub max_timestamp: i64,
    /// Where it lies in the file.
    pub range: Range<u64>,
    pub checksum: u32,
}

/// An extent's sparse offset and time index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub file: L1Id,
    pub blocks: Vec<Block>,
}

impl Extent {
    /// The time that retention goes by.
    pub fn latest_ms(&self) -> i64 {
        if self.max_timestamp < 0 { self.appended_ms.1 } else { self.max_timestamp }
    }

    pub fn index_range(&self) -> Range<u64> {
        let start = self.position + self.size;
        start..start + u64::from(self.index_size)
    }

    pub fn open_index(&self, bytes: &[u8]) -> Result<Index, FormatError> {
        let index: Index = INDEX.open(bytes)?;
        let ends = index.blocks.first().zip(index.blocks.last());
        let in_order = index
            .blocks
            .is_sorted_by(|a, b| a.range.end == b.range.start && a.end_offset <= b.end_offset);
        let is_inside = |it: &Range<u64>| it.start < it.end && it.end <= self.position + self.size;
        let ends = ends.map(|(first, last)| (first.range.start, last.end_offset));
        let fits = index.file == self.file
            && in_order
            && index.blocks.iter().all(|block| is_inside(&block.range))
            && ends == Some((self.position, self.end_offset));
        fits.then_some(index).ok_or(FormatError::Malformed)
    }
}

impl Block {
    pub fn verify(&self, bytes: &[u8]) -> Result<(), FormatError> {
        (checksum(bytes) == self.checksum).then_some(()).ok_or(FormatError::Checksum)
    }
}

/// The extents of a whole file, from its end.
pub fn open_directory(file: &[u8]) -> Result<Vec<Extent>, FormatError> {
    DIRECTORY.open(split_footer(file)?.1)
}

pub async fn read_directory(bucket: &Bucket, key: &str) -> Result<Vec<Extent>, StoreError> {
    let footer = bucket.get_footer(key, bucket.size(key).await?).await?;
    open_directory(&footer).map_err(|reason| StoreError::damaged(key, reason))
}

impl Bucket {
    /// Reads an extent and checks all of it, holding one block at a time.
    pub async fn scrub(&self, extent: &Extent) -> Result<(), StoreError> {
        self.scan(extent, |_| {}).await
    }

    /// As [`Self::scrub`], and it hands each sound block to `read`.
    pub async fn scan(
        &self,
        extent: &Extent,
        mut read: impl FnMut(&[u8]),
    ) -> Result<(), StoreError> {
        let (key, mut result) = (extent.file.to_string(), Ok(()));
        let damaged = |reason| StoreError::damaged(&key, reason);
        let index = extent
            .open_index(&self.get_range(&key, extent.index_range()).await?)
            .map_err(damaged)?;
        let pieces: Vec<_> = index.blocks.iter().map(|block| block.range.clone()).collect();
        let check = |at: usize, bytes: Bytes| {
            if result.is_ok() {
                result = index.blocks[at].verify(&bytes).map(|()| read(&bytes));
            }
        };
        self.get_pieces(&key, &pieces, check).await?;
        result.map_err(damaged)
    }
}
