//! A page of the view: consecutive keys with their values, in postcard, compressed with LZ4.

use std::{collections::BTreeMap, io, iter, sync::Arc};

use alluvion_protocol::envelope::{self, FormatError, checksum};
use bytes::Bytes;
use parking_lot::Mutex;

use super::Pair;

/// A page has about this much before it is compressed, and less than twice as much.
pub(super) const PAGE_BYTES: usize = 4 << 10;

/// Keeps pages for as long as the broker runs. Calls may block.
pub trait PageStore: Send + Sync + 'static {
    /// Returns the page's number.
    fn add(&self, page: &[u8]) -> io::Result<u64>;
    fn get(&self, number: u64) -> io::Result<Option<Bytes>>;
    fn remove(&self, number: u64);
}

#[derive(Default)]
pub struct MemoryPages(pub(super) Mutex<BTreeMap<u64, Bytes>>);

impl PageStore for MemoryPages {
    fn add(&self, page: &[u8]) -> io::Result<u64> {
        let mut pages = self.0.lock();
        let number = pages.last_key_value().map_or(0, |(last, _)| last + 1);
        pages.insert(number, Bytes::copy_from_slice(page));
        Ok(number)
    }

    fn get(&self, number: u64) -> io::Result<Option<Bytes>> {
        Ok(self.0.lock().get(&number).cloned())
    }

    fn remove(&self, number: u64) {
        self.0.lock().remove(&number);
    }
}

/// It leaves the store with the last view that has it.
pub(super) struct Page {
    store: Arc<dyn PageStore>,
    number: u64,
    checksum: u32,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.store.remove(self.number);
    }
}

impl Page {
    pub fn of(store: &Arc<dyn PageStore>, pairs: &[Pair]) -> io::Result<Arc<Self>> {
        Self::of_packed(store, &lz4_flex::block::compress_prepend_size(&envelope::encode(&pairs)))
    }

    pub fn of_packed(store: &Arc<dyn PageStore>, packed: &[u8]) -> io::Result<Arc<Self>> {
        let (number, checksum) = (store.add(packed)?, checksum(packed));
        Ok(Arc::new(Self { store: store.clone(), number, checksum }))
    }

    pub fn packed(&self) -> io::Result<Bytes> {
        let packed = self.store.get(self.number)?.filter(|it| checksum(it) == self.checksum);
        Ok(packed.ok_or(FormatError::Checksum)?)
    }

    /// The pairs from the first key that is not before `from`, as they are encoded.
    fn plain_from(&self, from: &[u8]) -> io::Result<Bytes> {
        let plain = lz4_flex::block::decompress_size_prepended(&self.packed()?);
        let plain = Bytes::from(plain.map_err(|_| FormatError::Malformed)?);
        let (_count, mut rest) = envelope::decode_start::<u64>(&plain)?;
        while let Ok(((key, _), after)) = envelope::decode_start::<(&[u8], &[u8])>(rest)
            && key < from
        {
            rest = after;
        }
        Ok(plain.slice_ref(rest))
    }

    pub fn pairs_from(&self, from: &[u8]) -> impl Iterator<Item = io::Result<Pair>> + use<> {
        let mut left = Some(self.plain_from(from));
        iter::from_fn(move || {
            let next = |plain: Bytes| {
                let ((key, value), rest) = envelope::decode_start::<(&[u8], &[u8])>(&plain)?;
                Ok(((plain.slice_ref(key), plain.slice_ref(value)), plain.slice_ref(rest)))
            };
            let plain = left.take().filter(|plain| !plain.as_ref().is_ok_and(Bytes::is_empty))?;
            Some(plain.and_then(next).map(|(pair, rest)| {
                left = Some(Ok(rest));
                pair
            }))
        })
    }
}
