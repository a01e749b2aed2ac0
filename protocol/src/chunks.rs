//! Bytes in pieces, for a vectored write.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

#[derive(Debug, Default)]
pub struct Chunks {
    pieces: VecDeque<Bytes>,
    /// Small pieces are copied here: an iovec costs more, and a slice pins its whole object.
    open: BytesMut,
    len: usize,
}

const MIN_SHARED_BYTES: usize = 8 << 10;

impl Chunks {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn copy(&mut self, bytes: &[u8]) {
        self.len += bytes.len();
        self.open.extend_from_slice(bytes);
    }

    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < MIN_SHARED_BYTES {
            return self.copy(&bytes);
        }
        self.close();
        self.len += bytes.len();
        self.pieces.push_back(bytes);
    }

    pub fn append(&mut self, other: Self) {
        other.pieces.into_iter().for_each(|piece| self.share(piece));
        self.share(other.open.freeze());
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push_back(self.open.split().freeze());
        }
    }

    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let open = Some(&self.open[..]).filter(|open| !open.is_empty());
        self.pieces.iter().map(|piece| &piece[..]).chain(open)
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.slices().collect::<Vec<_>>().concat()
    }

    /// Copies what is left, and so lets go of the cached objects that it was cut from.
    pub fn unshare(&mut self) {
        self.pieces.iter_mut().for_each(|piece| *piece = Bytes::copy_from_slice(piece));
    }
}

impl Buf for Chunks {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.slices().next().unwrap_or_default()
    }

    fn chunks_vectored<'a>(&'a self, out: &mut [std::io::IoSlice<'a>]) -> usize {
        let pairs = out.iter_mut().zip(self.slices());
        pairs.map(|(slot, slice)| *slot = std::io::IoSlice::new(slice)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(piece) = self.pieces.front_mut() {
            if count < piece.len() {
                return piece.advance(count);
            }
            count -= piece.len();
            self.pieces.pop_front();
        }
        self.open.advance(count);
    }
}
