//! L1 files: one or more extents, each a partition's batches in offset order followed by their
//! index, then a directory of the extents.

use std::{fmt, ops::Range};

use alluvion_protocol::{
    Incarnation, Offset, PartitionId, Shard,
    batch::{self, Batch, NO_TIMESTAMP, PREFIX_BYTES},
    envelope::{Format, FormatError, checksum},
};
use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Bucket, StoreError};

const INDEX: Format = Format { magic: *b"ALVI", version: 1 };
const DIRECTORY: Format = Format { magic: *b"ALV1", version: 1 };
/// A block ends with the first batch that takes it to this size.
pub const BLOCK_BYTES: usize = 512 << 10;

/// Displays as the file's key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct L1Id {
    pub incarnation: Incarnation,
    /// The metastore partition in which the file is registered.
    pub shard: Shard,
    pub number: u64,
}

impl fmt::Display for L1Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{:012}", folder(self.incarnation, self.shard), self.number)
    }
}

pub fn folder(incarnation: Incarnation, shard: Shard) -> String {
    format!("l1/{incarnation}/{shard}")
}

impl L1Id {
    pub fn parse(key: &str) -> Option<Self> {
        let mut parts = key.strip_prefix("l1/")?.splitn(3, '/');
        Some(Self {
            incarnation: Incarnation(parts.next()?.parse().ok()?),
            shard: Shard(parts.next()?.parse().ok()?),
            number: parts.next()?.parse().ok()?,
        })
    }
}

/// Where a stretch of one partition lies in L1. Compaction may have left gaps in it, but its last
/// batch always reaches its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
    /// How many merges its records have been through, at most.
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
        let fits = index.file == self.file
            && in_order
            && index.blocks.iter().all(|block| {
                block.range.start < block.range.end && block.range.end <= self.position + self.size
            })
            && ends.is_some_and(|(first, last)| {
                (first.range.start, last.end_offset) == (self.position, self.end_offset)
            });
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
    let (rest, size) = file.split_last_chunk::<4>().ok_or(FormatError::Truncated)?;
    let start = rest.len().checked_sub((&size[..]).get_u32() as usize);
    DIRECTORY.open(&rest[start.ok_or(FormatError::Malformed)?..])
}

pub async fn read_directory(bucket: &Bucket, key: &str) -> Result<Vec<Extent>, StoreError> {
    let (damaged, size) = (|reason| StoreError::damaged(key, reason), bucket.size(key).await?);
    let trailer_at = size.checked_sub(4).ok_or(damaged(FormatError::Truncated))?;
    let length = u64::from(bucket.get_range(key, trailer_at..size).await?.get_u32());
    let start = trailer_at.checked_sub(length).ok_or(damaged(FormatError::Malformed))?;
    open_directory(&bucket.get_range(key, start..size).await?).map_err(damaged)
}

impl Bucket {
    /// Reads an extent and checks all of it, holding one block at a time.
    pub async fn scrub(&self, extent: &Extent) -> Result<(), StoreError> {
        let (key, mut result) = (extent.file.to_string(), Ok(()));
        let damaged = |reason| StoreError::damaged(&key, reason);
        let index = extent
            .open_index(&self.get_range(&key, extent.index_range()).await?)
            .map_err(damaged)?;
        let pieces: Vec<_> = index.blocks.iter().map(|block| block.range.clone()).collect();
        let check = |at: usize, bytes: Bytes| {
            if result.is_ok() {
                result = index.blocks[at].verify(&bytes);
            }
        };
        self.get_pieces(&key, &pieces, check).await?;
        result.map_err(damaged)
    }
}

/// Writes a file as a stream, which the caller takes away in parts.
pub struct FileBuilder {
    id: L1Id,
    buffer: Vec<u8>,
    /// The file position of `buffer`'s first byte.
    taken: u64,
    extents: Vec<Extent>,
    /// The blocks of the last extent, until its index is written.
    blocks: Vec<Block>,
    /// Whether the last block can still grow, and so has no checksum yet.
    block_is_open: bool,
}

impl FileBuilder {
    pub fn new(id: L1Id) -> Self {
        let (buffer, extents, blocks) = Default::default();
        Self { id, buffer, taken: 0, extents, blocks, block_is_open: false }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.buffer.reserve_exact(bytes.saturating_sub(self.buffer.len()));
    }

    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    fn position(&self) -> u64 {
        self.taken + self.buffer.len() as u64
    }

    /// Starts an extent, which must get a batch.
    pub fn begin(&mut self, Origin { partition, base_offset, appended_ms, merges }: Origin) {
        self.close_extent();
        self.extents.push(Extent {
            partition,
            base_offset,
            end_offset: base_offset,
            max_timestamp: NO_TIMESTAMP,
            file: self.id,
            position: self.position(),
            size: 0,
            index_size: 0,
            appended_ms,
            merges,
        });
    }

    /// Of the last batch in this extent.
    pub fn end_offset(&self) -> Option<Offset> {
        self.blocks.last().map(|block| block.end_offset)
    }

    /// Adds a batch with the base offset and leader epoch given, whatever its bytes say.
    pub fn push(&mut self, batch: &Batch<'_>) {
        let (end_offset, max_timestamp) = (batch.end_offset(), batch.summary.max_timestamp);
        let start = self.position();
        self.buffer.extend(batch::prefix(
            batch.base_offset,
            batch.summary.size,
            batch.leader_epoch,
        ));
        self.buffer.extend_from_slice(&batch.bytes[PREFIX_BYTES..]);
        let end = self.position();
        match self.blocks.last_mut().filter(|_| self.block_is_open) {
            Some(block) => {
                block.max_timestamp = block.max_timestamp.max(max_timestamp);
                (block.end_offset, block.range.end) = (end_offset, end);
            }
            None => self.blocks.push(Block {
                end_offset,
                max_timestamp,
                range: start..end,
                checksum: 0,
            }),
        }
        self.block_is_open = true;
        if self.blocks.last().is_some_and(|block| end - block.range.start >= BLOCK_BYTES as u64) {
            self.close_block();
        }
    }

    fn close_block(&mut self) {
        if let Some(block) = self.blocks.last_mut().filter(|_| self.block_is_open) {
            block.checksum = checksum(&self.buffer[(block.range.start - self.taken) as usize..]);
        }
        self.block_is_open = false;
    }

    fn close_extent(&mut self) {
        self.close_block();
        let blocks = std::mem::take(&mut self.blocks);
        let (Some(extent), Some(last)) = (self.extents.last_mut(), blocks.last()) else { return };
        (extent.end_offset, extent.size) = (last.end_offset, last.range.end - extent.position);
        extent.max_timestamp =
            blocks.iter().map(|block| block.max_timestamp).fold(i64::MIN, i64::max);
        let index = INDEX.seal(&Index { file: self.id, blocks });
        extent.index_size = index.len() as u32;
        self.buffer.extend_from_slice(&index);
    }

    /// Writes the directory. Nothing may be pushed afterwards.
    pub fn finish(&mut self) -> Vec<Extent> {
        self.close_extent();
        let directory = DIRECTORY.seal(&self.extents);
        self.buffer.extend_from_slice(&directory);
        self.buffer.put_u32(directory.len() as u32);
        std::mem::take(&mut self.extents)
    }

    /// Takes the next `size` bytes of the file, or all that are buffered if they are fewer.
    pub fn take(&mut self, size: usize) -> Bytes {
        self.close_block();
        let rest = self.buffer.split_off(size.min(self.buffer.len()));
        self.taken += self.buffer.len() as u64;
        std::mem::replace(&mut self.buffer, rest).into()
    }
}

#[cfg(test)]
mod tests {
    use alluvion_protocol::{
        LeaderEpoch, TopicId, builder::BatchBuilder, compression::Codec, records::Record,
    };
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_file_taken_in_any_parts_indexes_every_batch() {
        for seed in 0..20 {
            let mut random = StdRng::seed_from_u64(seed);
            let id = L1Id { incarnation: Incarnation(1), shard: Shard(2), number: seed };
            assert_eq!(L1Id::parse(&id.to_string()), Some(id));
            let (mut builder, mut file) = (FileBuilder::new(id), Vec::new());
            let part = random.random_range(1000..900_000);
            for (index, offset) in (0..3).flat_map(|index| (5..25).map(move |at| (index, at))) {
                let mut batch = BatchBuilder::default();
                let value = Some(vec![offset as u8; random.random_range(0..120_000)]);
                batch.push(&Record { value, timestamp: offset % 7, ..Default::default() });
                let bytes = batch.finish(Codec::None, None);
                let partition = PartitionId { topic: TopicId::default(), index };
                let (base_offset, leader_epoch) = (Offset(offset), LeaderEpoch(3));
                if offset == 5 {
                    builder.begin(Origin {
                        partition,
                        base_offset,
                        appended_ms: (0, 0),
                        merges: 0,
                    });
                }
                builder.push(&Batch { base_offset, leader_epoch, ..Batch::first(&bytes).unwrap() });
                while builder.buffered() >= part {
                    file.extend(builder.take(part));
                }
            }
            let extents = builder.finish();
            file.extend(builder.take(usize::MAX));

            assert_eq!(open_directory(&file).unwrap(), extents);
            assert_eq!(extents.len(), 3);
            let cut = |range: Range<u64>| &file[range.start as usize..range.end as usize];
            for extent in extents {
                let mut next = extent.base_offset;
                for block in extent.open_index(cut(extent.index_range())).unwrap().blocks {
                    block.verify(cut(block.range.clone())).unwrap();
                    for batch in Batch::all(cut(block.range.clone())) {
                        assert!(batch.crc_matches());
                        assert_eq!((batch.base_offset, batch.leader_epoch), (next, LeaderEpoch(3)));
                        next = batch.end_offset();
                    }
                    assert_eq!(next, block.end_offset);
                }
                assert_eq!((next, extent.end_offset, extent.max_timestamp), (Offset(25), next, 6));
            }
        }
    }
}
