//! Writing an L1 file.

use alluvion_protocol::{
    Offset,
    batch::{self, Batch, NO_TIMESTAMP, PREFIX_BYTES},
    envelope::checksum,
};
use bytes::{BufMut, Bytes};

use super::{BLOCK_BYTES, Block, DIRECTORY, Extent, INDEX, Index, L1Id, Origin};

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

    /// Where the last batch in this extent ends.
    pub fn end_offset(&self) -> Option<Offset> {
        self.blocks.last().map(|block| block.end_offset)
    }

    /// Adds a batch with the base offset and leader epoch given, whatever its bytes say.
    pub fn push(&mut self, batch: &Batch<'_>) {
        let (end_offset, max_timestamp) = (batch.end_offset(), batch.info.max_timestamp);
        let start = self.position();
        let prefix = batch::prefix(batch.base_offset, batch.info.size, batch.leader_epoch);
        self.buffer.extend(prefix);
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
        Incarnation, LeaderEpoch, PartitionId, Shard, TopicId, builder::BatchBuilder,
        compression::Codec, records::Record,
    };
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use std::ops::Range;

    use super::*;
    use crate::l1::open_directory;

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
                    let appended_ms = (0, 0);
                    builder.begin(Origin { partition, base_offset, appended_ms, merges: 0 });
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
                let mut index = extent.open_index(cut(extent.index_range())).unwrap();
                index.blocks[0].range.end = u64::MAX;
                assert!(
                    extent.open_index(&INDEX.seal(&index)).is_err(),
                    "a block must fit its extent"
                );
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
