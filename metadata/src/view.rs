//! An ordered map of keys to values, most of which is on disk. It is never the only copy of anything.
//!
//! New changes gather in memory, and are then merged into pages of a few KiB. A page never changes, so a
//! clone of a view costs next to nothing, and later writes do not show in it.

mod on_sled;
mod page;

use std::{collections::BTreeMap, io, iter, ops::Range, sync::Arc};

use alluvion_protocol::envelope::{self, List};
use bytes::Bytes;
use imbl::OrdMap;

pub use on_sled::SledPages;
pub use page::{MemoryPages, PageStore};
use page::{PAGE_BYTES, Page};

/// What a change takes in memory, besides its key and value.
const CHANGE_BYTES: usize = 128;

/// A key without a value is deleted.
pub type Changes = BTreeMap<Bytes, Option<Bytes>>;
pub type Pair = (Bytes, Bytes);

#[derive(Clone)]
pub struct View {
    store: Arc<dyn PageStore>,
    /// Each page, by its last key.
    pages: OrdMap<Bytes, Arc<Page>>,
    /// The changes that are in no page yet.
    recent: OrdMap<Bytes, Option<Bytes>>,
    recent_bytes: usize,
    max_recent_bytes: usize,
}

fn size_of((key, value): &Pair) -> usize {
    key.len() + value.len()
}

/// `old` as it is after `changes`. Both are in order.
fn overlay(
    old: impl Iterator<Item = io::Result<Pair>>,
    changes: impl Iterator<Item = (Bytes, Option<Bytes>)>,
) -> impl Iterator<Item = io::Result<Pair>> {
    let (mut old, mut changes) = (old.peekable(), changes.peekable());
    iter::from_fn(move || {
        loop {
            let Some((changed, _)) = changes.peek() else { return old.next() };
            let earlier = old.next_if(|pair| !pair.as_ref().is_ok_and(|(key, _)| key >= changed));
            if earlier.is_some() {
                return earlier;
            }
            old.next_if(|pair| pair.as_ref().is_ok_and(|(key, _)| key == changed));
            if let Some((key, Some(value))) = changes.next() {
                return Some(Ok((key, value)));
            }
        }
    })
}

impl View {
    /// An empty one, whose changes go to `store` once they take `max_recent_bytes`.
    pub fn new(store: Arc<dyn PageStore>, max_recent_bytes: usize) -> Self {
        let (pages, recent) = Default::default();
        Self { store, pages, recent, recent_bytes: 0, max_recent_bytes }
    }

    pub fn in_memory() -> Self {
        Self::new(Arc::<MemoryPages>::default(), 4 << 20)
    }

    pub(crate) fn emptied(&self) -> Self {
        Self::new(self.store.clone(), self.max_recent_bytes)
    }

    pub(crate) fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        if let Some(value) = self.recent.get(key) {
            return Ok(value.clone());
        }
        let Some((_, page)) = self.pages.get_next(key) else { return Ok(None) };
        let first = page.pairs_from(key).next().transpose()?;
        Ok(first.filter(|(found, _)| found == key).map(|(_, value)| value))
    }

    pub(crate) fn scan(&self, keys: Range<Bytes>) -> impl Iterator<Item = io::Result<Pair>> {
        let (start, end) = (keys.start.clone(), keys.end.clone());
        let pages = self.pages.range(start.clone()..);
        let stored = pages
            .flat_map(move |(_, page)| page.pairs_from(&start))
            .take_while(move |pair| !pair.as_ref().is_ok_and(|(key, _)| *key >= end));
        let changes = self.recent.range(keys.start..).take_while(move |(key, _)| **key < keys.end);
        overlay(stored, changes.map(|(key, value)| (key.clone(), value.clone())))
    }

    pub(crate) fn write(&mut self, changes: Changes) -> io::Result<()> {
        for (key, value) in changes {
            let size = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
            let key_bytes = CHANGE_BYTES + key.len();
            self.recent_bytes += key_bytes + size(&value);
            self.recent_bytes -=
                self.recent.insert(key, value).map_or(0, |it| key_bytes + size(&it));
        }
        if self.recent_bytes > self.max_recent_bytes { self.flush() } else { Ok(()) }
    }

    /// Merges the recent changes into the pages.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let mut changes = std::mem::take(&mut self.recent).into_iter().peekable();
        self.recent_bytes = 0;
        while let Some(mut from) = changes.peek().map(|(key, _)| key.clone()) {
            // A page that has become small takes in the next.
            let (mut pairs, mut is_last) = (Vec::new(), false);
            while !is_last && pairs.iter().map(size_of).sum::<usize>() < PAGE_BYTES / 4 {
                let found =
                    self.pages.get_next(&from).or(self.pages.get_max().map(|(k, v)| (k, v)));
                let (last, page) = found.map(|(last, page)| (last.clone(), page.clone())).unzip();
                from = last.unwrap_or_default();
                self.pages.remove(&from);
                is_last = self.pages.get_next(&from).is_none();
                let own = iter::from_fn(|| changes.next_if(|(key, _)| is_last || *key <= from));
                for pair in overlay(page.iter().flat_map(|page| page.pairs_from(&[])), own) {
                    pairs.push(pair?);
                }
            }
            // Pages of equal size, so that no tiny one is left over.
            let bytes: usize = pairs.iter().map(size_of).sum();
            let page_bytes = bytes.div_ceil((bytes / PAGE_BYTES).max(1));
            self.add_pages(pairs.into_iter().map(Ok), page_bytes)?;
        }
        Ok(())
    }

    /// `pairs` are in order, and no page has any key from their first to their last.
    fn add_pages(
        &mut self,
        mut pairs: impl Iterator<Item = io::Result<Pair>>,
        page_bytes: usize,
    ) -> io::Result<()> {
        loop {
            let (mut taken, mut bytes) = (Vec::new(), 0);
            while bytes < page_bytes
                && let Some(pair) = pairs.next().transpose()?
            {
                bytes += size_of(&pair);
                taken.push(pair);
            }
            let Some((last, _)) = taken.last() else { return Ok(()) };
            self.pages.insert(Bytes::copy_from_slice(last), Page::of(&self.store, &taken)?);
        }
    }

    /// One like this that holds only `pairs`, which are in order.
    pub(crate) fn of_pairs(
        &self,
        pairs: impl Iterator<Item = io::Result<Pair>>,
    ) -> io::Result<Self> {
        let mut view = self.emptied();
        view.add_pages(pairs, PAGE_BYTES).map(|()| view)
    }

    /// Each page's last key and its bytes, as they are stored. The view must have been flushed.
    pub(crate) fn export(&self) -> io::Result<List> {
        self.pages.iter().map(|(last, page)| Ok((last, page.packed()?))).collect()
    }

    /// One like this that holds only the pages which [`Self::export`] has given.
    pub(crate) fn import(&self, exported: &[u8]) -> io::Result<Self> {
        let (mut view, (count, mut rest)) =
            (self.emptied(), envelope::decode_start::<u64>(exported)?);
        for _ in 0..count {
            let (last, packed): (&[u8], &[u8]);
            ((last, packed), rest) = envelope::decode_start(rest)?;
            view.pages.insert(Bytes::copy_from_slice(last), Page::of_packed(&self.store, packed)?);
        }
        Ok(view)
    }
}

#[cfg(test)]
mod tests;
