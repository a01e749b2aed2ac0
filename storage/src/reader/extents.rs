//! Reading L1: by the index, in spans of blocks, ahead of the reader.

use std::{ops::Range, sync::Arc};

use alluvion_protocol::{
    LeaderEpoch, Offset,
    batch::{Batch, HEADER_BYTES},
    envelope::FormatError,
};
use alluvion_runtime::Work;
use bytes::Bytes;
use futures::FutureExt;

use super::{Gather, ObjectReader, Urgency, bytes_of, value_of};
use crate::{
    StoreError,
    l1::{Block, Extent, Index},
    replay_cache::{Claim, Key, Pending, Value},
};

/// The most that one GET asks for.
const SPAN_BYTES: u64 = 16 << 20;
const SPANS_AHEAD: u64 = 4;
const EXTENTS_AHEAD: usize = 8;
/// An extent up to this size comes with its index in one GET, and is cached as one block.
const SMALL_EXTENT_BYTES: u64 = 1 << 20;
/// A decoded index against its stored size.
const INDEX_GROWTH: usize = 3;

fn is_small(extent: &Extent) -> bool {
    extent.size <= SMALL_EXTENT_BYTES
}

/// Whether it is one empty batch, which is what compaction leaves of an extent that it empties.
fn is_emptied(extent: &Extent) -> bool {
    extent.size == HEADER_BYTES as u64
}

fn size_of(block: &Block) -> u64 {
    block.range.end - block.range.start
}

fn first_block(index: &Index, offset: Offset) -> usize {
    index.blocks.partition_point(|block| block.end_offset <= offset)
}

impl ObjectReader {
    fn key_of(&self, extent: &Extent, block: &Block) -> Key {
        Key::L1(self.tag, extent.file, block.range.start)
    }

    /// Gathers from `extents`, which are consecutive and begin with the one that holds
    /// `gather.next`. Once it has something, it waits only for blocks of the same extent that are
    /// already on their way. It may move on over empty batches and gather nothing.
    pub async fn read_l1(
        self: &Arc<Self>,
        extents: &[Extent],
        gather: &mut Gather,
        urgency: Urgency,
    ) -> Result<(), StoreError> {
        let (emptied, extents) =
            extents.split_at(extents.iter().take_while(|it| is_emptied(it)).count());
        emptied.iter().for_each(|extent| gather.skip_to(extent.end_offset));
        let Some(extent) = extents.first().filter(|_| gather.next < gather.before) else {
            return Ok(());
        };
        let Some(index) = self.index(extent, urgency).await? else { return Ok(()) };
        let at = first_block(&index, gather.next);
        let cached = self.replay.lock().contains(&self.key_of(extent, &index.blocks[at]));
        let load = |claim| self.load_blocks(extent, &index, at, claim);
        let pending = self.demand(urgency, load).await;
        // A lone lookup in the middle of an extent is not yet a replay.
        if cached || gather.next == extent.base_offset {
            self.read_ahead(extents, gather.next);
        }
        let Some(pending) = pending else { return Ok(()) };
        if !self.take_block(extent, &index.blocks[at], &bytes_of(pending).await?, gather) {
            return Ok(());
        }
        for (number, extent) in extents.iter().enumerate() {
            if is_emptied(extent) {
                gather.skip_to(extent.end_offset);
                continue;
            }
            let Some(index) = self.loaded_index(extent) else { break };
            for block in &index.blocks[first_block(&index, gather.next)..] {
                let pending = self.replay.lock().get(&self.key_of(extent, block));
                let bytes = match pending.map(bytes_of) {
                    Some(bytes) if number == 0 && urgency != Urgency::IfCached => Some(bytes.await),
                    bytes => bytes.and_then(FutureExt::now_or_never),
                };
                // An error here is met again, and reported, by the read that starts at this block.
                let Some(Ok(bytes)) = bytes else { return Ok(()) };
                if !self.take_block(extent, block, &bytes, gather) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The first record in `extent` at or after both `timestamp` and `from`: its offset, timestamp
    /// and leader epoch.
    pub async fn find_time(
        self: &Arc<Self>,
        extent: &Extent,
        timestamp: i64,
        from: Offset,
    ) -> Result<Option<(Offset, i64, LeaderEpoch)>, StoreError> {
        let malformed = || StoreError::damaged(extent.file, FormatError::Malformed);
        let index = self.index(extent, Urgency::Needed).await?.ok_or_else(malformed)?;
        let blocks = first_block(&index, from)..index.blocks.len();
        for at in blocks.filter(|at| index.blocks[*at].max_timestamp >= timestamp) {
            let load = |_| self.load_blocks(extent, &index, at, Claim::Forced);
            let bytes =
                bytes_of(self.demand(Urgency::Needed, load).await.ok_or_else(malformed)?).await?;
            self.replay.lock().spend(&self.key_of(extent, &index.blocks[at]));
            let search = move || {
                let mut batches =
                    Batch::all(&bytes).filter(|batch| batch.info.max_timestamp >= timestamp);
                batches.find_map(|batch| {
                    let found = batch.find_time(timestamp, from).transpose()?;
                    Some(found.map(|(offset, timestamp)| (offset, timestamp, batch.leader_epoch)))
                })
            };
            if let Some(found) = self.runtime.blocking_as(Work::Request, search).await {
                return found.map(Some).map_err(|_| malformed());
            }
        }
        Ok(None)
    }

    /// Returns whether the reader got to the block's end.
    fn take_block(
        &self,
        extent: &Extent,
        block: &Block,
        bytes: &Bytes,
        gather: &mut Gather,
    ) -> bool {
        let mut taken = 0..0;
        for batch in Batch::all(bytes) {
            let size = batch.bytes.len();
            let is_behind = batch.end_offset() <= gather.next;
            if !is_behind && !gather.fits(taken.len(), batch.base_offset, &batch.info) {
                gather.skip_to(batch.base_offset);
                break;
            }
            if is_behind || batch.info.is_empty() {
                let after = taken.end + size;
                gather.records.share(bytes.slice(std::mem::replace(&mut taken, after..after)));
                gather.skip_to(batch.end_offset());
            } else {
                (taken.end, gather.next) = (taken.end + size, batch.end_offset());
            }
        }
        let passed = taken.end == bytes.len();
        gather.records.share(bytes.slice(taken));
        if passed {
            self.replay.lock().spend(&self.key_of(extent, block));
        }
        passed
    }

    fn read_ahead(self: &Arc<Self>, extents: &[Extent], from: Offset) {
        let mut wanted = SPANS_AHEAD * SPAN_BYTES;
        for extent in extents.iter().filter(|it| !is_emptied(it)).take(EXTENTS_AHEAD) {
            let Some(index) = self.loaded_index(extent) else {
                self.load_index(extent, Claim::Ahead);
                return;
            };
            for at in first_block(&index, from)..index.blocks.len() {
                let Some(left) = wanted.checked_sub(size_of(&index.blocks[at])) else { return };
                wanted = left;
                if self.load_blocks(extent, &index, at, Claim::Ahead).is_none() {
                    return;
                }
            }
        }
    }

    fn loaded_index(&self, extent: &Extent) -> Option<Arc<Index>> {
        if is_small(extent) {
            let Extent { end_offset, max_timestamp, position, size, file, .. } = *extent;
            let block =
                Block { end_offset, max_timestamp, range: position..position + size, checksum: 0 };
            return Some(Arc::new(Index { file, blocks: vec![block] }));
        }
        let pending =
            self.replay.lock().get(&Key::L1(self.tag, extent.file, extent.index_range().start))?;
        match pending.now_or_never() {
            Some(Ok(Ok(Value::Index(index)))) => Some(index),
            _ => None,
        }
    }

    async fn index(
        self: &Arc<Self>,
        extent: &Extent,
        urgency: Urgency,
    ) -> Result<Option<Arc<Index>>, StoreError> {
        if let Some(index) = self.loaded_index(extent) {
            return Ok(Some(index));
        }
        let Some(pending) = self.demand(urgency, |claim| self.load_index(extent, claim)).await
        else {
            return Ok(None);
        };
        match value_of(pending).await? {
            Value::Index(index) => Ok(Some(index)),
            Value::Bytes(_) => unreachable!("a block never lies where an index does"),
        }
    }

    fn load_index(self: &Arc<Self>, &extent: &Extent, claim: Claim) -> Option<Pending> {
        let key = Key::L1(self.tag, extent.file, extent.index_range().start);
        self.load(key, extent.index_size as usize * INDEX_GROWTH, claim, |this| async move {
            let bytes = this.fetch_range(&extent, extent.index_range()).await?;
            let index = extent.open_index(&bytes).map(|index| Value::Index(Arc::new(index)));
            index.map_err(|reason| StoreError::damaged(extent.file, reason))
        })
    }

    async fn fetch_range(&self, extent: &Extent, range: Range<u64>) -> Result<Bytes, StoreError> {
        self.bucket.get_range(&extent.file.to_string(), range).await
    }

    async fn fetch_small(&self, extent: Extent) -> Result<Bytes, StoreError> {
        let mut bytes =
            self.fetch_range(&extent, extent.position..extent.index_range().end).await?;
        let index = extent.open_index(&bytes.split_off(extent.size as usize));
        let mut rest = &bytes[..];
        let verify = |block: &Block| {
            block.verify(rest.split_off(..size_of(block) as usize).ok_or(FormatError::Truncated)?)
        };
        let verified = index.and_then(|index| index.blocks.iter().try_for_each(verify));
        verified.map_err(|reason| StoreError::damaged(extent.file, reason))?;
        Ok(bytes)
    }

    /// Joins or starts the load of block `at`. Unless it is forced in, the blocks after it come
    /// with the same GET.
    fn load_blocks(
        self: &Arc<Self>,
        &extent: &Extent,
        index: &Arc<Index>,
        at: usize,
        claim: Claim,
    ) -> Option<Pending> {
        let key = self.key_of(&extent, &index.blocks[at]);
        if is_small(&extent) {
            return self.load(key, extent.size as usize, claim, |this| async move {
                this.fetch_small(extent).await.map(Value::Bytes)
            });
        }
        let mut cache = self.replay.lock();
        let start = index.blocks[at].range.start;
        let span_bytes = match claim {
            Claim::Forced => 1,
            _ => SPAN_BYTES.min(cache.capacity_bytes as u64 / 8),
        };
        let span = index.blocks[at..].iter().take_while(|block| {
            block.range.start - start < span_bytes && !cache.contains(&self.key_of(&extent, block))
        });
        let span: Vec<_> =
            span.map(|block| (self.key_of(&extent, block), size_of(block) as usize)).collect();
        if !span.is_empty() && cache.claim(&span, claim) {
            let (this, index, blocks) = (self.clone(), index.clone(), at..at + span.len());
            self.runtime
                .spawn(async move { this.fetch_blocks(&extent, &index.blocks[blocks]).await });
        }
        cache.get(&key)
    }

    async fn fetch_blocks(&self, extent: &Extent, blocks: &[Block]) {
        let key = extent.file.to_string();
        let pieces: Vec<_> = blocks.iter().map(|block| block.range.clone()).collect();
        let mut delivered = 0;
        let deliver = |at: usize, bytes: Bytes| {
            let verified =
                blocks[at].verify(&bytes).map_err(|reason| StoreError::damaged(&key, reason));
            self.fill(self.key_of(extent, &blocks[at]), verified.map(|()| Value::Bytes(bytes)));
            delivered += 1;
        };
        if let Err(error) = self.bucket.get_pieces(&key, &pieces, deliver).await {
            for block in &blocks[delivered..] {
                self.fill(self.key_of(extent, block), Err(error.clone()));
            }
        }
    }
}
