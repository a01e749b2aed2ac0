//! Holds the extents that a rewrite reads: in memory if they are few, or else on disk. One GET brings
//! all that are near each other in a file.

use std::{collections::BTreeMap, io, ops::Range, sync::Arc};

use alluvion_protocol::{
    Offset,
    batch::{Batch, HEADER_BYTES},
    envelope::{FormatError, checksum},
};
use alluvion_storage::{
    Bucket, Parked, StoreError,
    l1::{Block, Extent, Index, L1Id},
};
use bytes::Buf;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::Rewriter;
use crate::Error;

const FETCHES_AT_ONCE: usize = 8;
const CHUNK_BYTES: u64 = 256 << 10;
/// Reading through this much that is not wanted costs less than another GET.
const MAX_SKIP_BYTES: u64 = 4 << 20;

pub struct RewriteInputs {
    parked: Parked,
    /// Where each extent lies here, by where it lies in L1.
    places: BTreeMap<(L1Id, u64), u64>,
    /// The extents that did not arrive.
    missing: Mutex<BTreeMap<(L1Id, u64), StoreError>>,
}

/// A block of an extent, or offsets that no block can be found for.
pub struct Piece {
    pub offsets: Range<Offset>,
    /// With its place among the inputs.
    block: Option<(Block, u64)>,
}

fn key(extent: &Extent) -> (L1Id, u64) {
    (extent.file, extent.position)
}

impl Rewriter {
    /// An extent that is damaged or missing is no error here: see [`RewriteInputs::loss`].
    pub async fn load(&self, mut extents: Vec<Extent>) -> Result<Arc<RewriteInputs>, Error> {
        extents.sort_by_key(key);

        let (mut places, mut size) = (BTreeMap::new(), 0);
        for extent in &extents {
            places.insert(key(extent), size);
            size += extent.index_range().end - extent.position;
        }
        let parked = self.scratch.reserve(size, self.memory_bytes)?;
        let inputs = Arc::new(RewriteInputs { parked, places, missing: Default::default() });
        let is_near = |a: &Extent, b: &Extent| {
            a.file == b.file && b.position <= a.index_range().end + MAX_SKIP_BYTES
        };
        let groups: Vec<_> = extents.chunk_by(is_near).map(<[_]>::to_vec).collect();
        let fetch = |group| self.runtime.start(inputs.clone().fetch(self.bucket.clone(), group));
        let results: Vec<_> =
            stream::iter(groups).map(fetch).buffered(FETCHES_AT_ONCE).collect().await;
        results.into_iter().collect::<Result<(), _>>().map(|()| inputs)
    }
}

impl RewriteInputs {
    async fn fetch(
        self: Arc<Self>,
        bucket: Arc<Bucket>,
        extents: Vec<Extent>,
    ) -> Result<(), Error> {
        let (mut chunks, mut homes, mut at) = (Vec::new(), Vec::new(), extents[0].position);
        for extent in &extents {
            let (home, end) = (self.places[&key(extent)], extent.index_range().end);
            while at < end {
                let limit = if at < extent.position { extent.position } else { end };
                homes.push(at.checked_sub(extent.position).map(|within| home + within));
                chunks.push(at..limit.min(at + CHUNK_BYTES));
                at = limit.min(at + CHUNK_BYTES);
            }
        }
        let mut written = Ok(());
        let deliver = |number: usize, bytes: bytes::Bytes| {
            if let Some(home) = homes[number].filter(|_| written.is_ok()) {
                written = self.parked.write(home as usize, &bytes);
            }
        };
        match bucket.get_pieces(&extents[0].file.to_string(), &chunks, deliver).await {
            Err(error) if error.is_loss() => {
                self.missing.lock().extend(extents.iter().map(|it| (key(it), error.clone())));
            }
            result => result?,
        }
        Ok(written?)
    }

    fn bytes(&self, at: u64, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.parked.read(at as usize, &mut bytes).map(|()| bytes)
    }

    fn index(&self, extent: &Extent) -> io::Result<Option<Index>> {
        let at = self.places[&key(extent)] + extent.size;
        Ok(extent.open_index(&self.bytes(at, extent.index_size.into())?).ok())
    }

    /// Like the methods below, it may block.
    pub fn pieces(&self, extent: &Extent) -> io::Result<Vec<Piece>> {
        let (home, mut next) = (self.places[&key(extent)], extent.base_offset);
        let Some(index) = self.index(extent)? else { return self.walk(extent) };
        let pieces = index.blocks.into_iter().map(|block| {
            let offsets = std::mem::replace(&mut next, block.end_offset)..block.end_offset;
            let at = home + block.range.start - extent.position;
            Piece { offsets, block: Some((block, at)) }
        });
        Ok(pieces.collect())
    }

    /// Without an index: the batches for as long as they are sound and in order, and then the rest.
    fn walk(&self, extent: &Extent) -> io::Result<Vec<Piece>> {
        let (mut at, mut next, mut pieces) =
            (self.places[&key(extent)], extent.base_offset, Vec::new());
        let end = at + extent.size;
        while at + HEADER_BYTES as u64 <= end {
            let size = 12 + u64::from((&self.bytes(at + 8, 4)?[..]).get_u32());
            let bytes = self.bytes(at, size.min(end - at))?;
            let is_sound = |it: &Batch<'_>| {
                it.crc_matches()
                    && (next..extent.end_offset).contains(&it.base_offset)
                    && it.end_offset() <= extent.end_offset
            };
            let Some(batch) = Batch::first(&bytes).filter(is_sound) else { break };
            let (end_offset, checksum) = (batch.end_offset(), checksum(&bytes));
            let block = Block { end_offset, max_timestamp: 0, range: 0..size, checksum };
            pieces.push(Piece { offsets: next..block.end_offset, block: Some((block, at)) });
            (at, next) = (at + size, batch.end_offset());
        }
        pieces.extend(
            (next < extent.end_offset)
                .then_some(Piece { offsets: next..extent.end_offset, block: None }),
        );
        Ok(pieces)
    }

    /// `None` if it fails its checksum.
    pub fn read(&self, piece: &Piece) -> io::Result<Option<Vec<u8>>> {
        let Some((block, at)) = &piece.block else { return Ok(None) };
        let bytes = self.bytes(*at, block.range.end - block.range.start)?;
        Ok(block.verify(&bytes).is_ok().then_some(bytes))
    }

    /// What is wrong with an extent, and the offsets that cannot be read for it.
    pub fn loss(&self, extent: &Extent) -> io::Result<Option<(StoreError, Vec<Range<Offset>>)>> {
        let mut lost = Vec::new();
        for piece in self.pieces(extent)? {
            lost.extend(self.read(&piece)?.is_none().then_some(piece.offsets));
        }
        let error = self.missing.lock().get(&key(extent)).cloned();
        let error =
            error.unwrap_or_else(|| StoreError::damaged(extent.file, FormatError::Checksum));
        Ok((!lost.is_empty() || self.index(extent)?.is_none()).then_some((error, lost)))
    }
}
