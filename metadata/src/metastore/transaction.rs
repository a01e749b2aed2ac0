//! One command's changes to the view.

use std::{io, ops::Range};

use alluvion_protocol::{Shard, envelope};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Head,
    keys::{CHANGED_TAG, Key, RECORD_TAGS, UNSETTLED_TAG},
};
use crate::{
    checkpoints::Tracked,
    view::{Changes, Pair, View},
};

/// `get` sees the changes made so far, and scans do not.
pub struct Transaction<'a> {
    pub(super) shard: Shard,
    view: &'a View,
    changes: Changes,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(shard: Shard, view: &'a View) -> Self {
        Self { shard, view, changes: Changes::new() }
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        let key = key.to_bytes();
        let value = match self.changes.get(&key[..]) {
            Some(value) => value.clone(),
            None => self.view.get(&key)?,
        };
        Ok(value.map(|value| envelope::decode(&value)).transpose()?)
    }

    pub(super) fn put(&mut self, key: Key, value: &impl Serialize) {
        self.changes.insert(key.to_bytes().into(), Some(envelope::encode(value)));
    }

    pub(super) fn delete(&mut self, key: Key) {
        self.changes.insert(key.to_bytes().into(), None);
    }

    fn tagged(&self, tags: Range<u8>) -> impl Iterator<Item = io::Result<Pair>> {
        self.view.scan(vec![tags.start].into()..vec![tags.end].into())
    }

    fn pairs_between(&self, first: Key, last: Key, limit: usize) -> io::Result<Vec<Pair>> {
        let after_last = [last.to_bytes(), vec![0]].concat();
        self.view.scan(first.to_bytes().into()..after_last.into()).take(limit).collect()
    }

    pub(super) fn scan<T: DeserializeOwned>(
        &self,
        first: Key,
        last: Key,
        limit: usize,
    ) -> io::Result<Vec<T>> {
        let pairs = self.pairs_between(first, last, limit)?;
        pairs.iter().map(|(_, value)| Ok(envelope::decode(value)?)).collect()
    }

    /// Deletes up to `limit` keys, and returns their values.
    pub(super) fn drain(&mut self, first: Key, last: Key, limit: usize) -> io::Result<Vec<Bytes>> {
        let (keys, values): (Vec<_>, _) =
            self.pairs_between(first, last, limit)?.into_iter().unzip();
        self.changes
            .extend(keys.into_iter().map(|key: Bytes| (Bytes::copy_from_slice(&key), None)));
        Ok(values)
    }

    pub(super) fn keys_tagged(&self, tag: u8) -> io::Result<Vec<Bytes>> {
        self.tagged(tag..tag + 1).map(|pair| Ok(Bytes::copy_from_slice(&pair?.0))).collect()
    }

    /// Takes in another incarnation's records, and overwrites none. Its files that were not live are
    /// left to the sweep.
    pub(super) fn load(&mut self, records: Vec<(Bytes, Bytes)>) -> io::Result<()> {
        let is_wanted = |key: &Bytes| {
            key.first().is_some_and(|tag| RECORD_TAGS.contains(tag) && *tag != UNSETTLED_TAG)
        };
        for (key, value) in records.into_iter().filter(|(key, _)| is_wanted(key)) {
            if self.view.get(&key)?.is_none() {
                self.changes.insert(key, Some(value));
            }
        }
        Ok(())
    }

    /// All that the view is to change, for the entry at `index`.
    pub(super) fn commit(mut self, head: &mut Head, index: u64) -> Changes {
        let records = self.changes.keys().filter(|key| RECORD_TAGS.contains(&key[0]));
        let marks: Vec<_> = records.map(|key| mark_of(key)).collect();
        head.changed = if marks.is_empty() { head.changed } else { index };
        head.applied = index;
        let index = envelope::encode(&index);
        self.changes.extend(marks.into_iter().map(|mark| (mark, Some(index.clone()))));
        self.changes
    }
}

fn mark_of(key: &[u8]) -> Bytes {
    [&[CHANGED_TAG], key].concat().into()
}

impl Tracked for Transaction<'_> {
    fn all_records(&self) -> impl Iterator<Item = io::Result<Pair>> {
        self.tagged(RECORD_TAGS)
    }

    fn value(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.view.get(key)
    }

    fn changes(&self) -> io::Result<Vec<(Bytes, u64)>> {
        let change = |(mark, index): Pair| Ok((mark.slice(1..), envelope::decode(&index)?));
        self.tagged(CHANGED_TAG..CHANGED_TAG + 1).map(|pair| pair.and_then(change)).collect()
    }

    fn forget_change(&mut self, key: &[u8]) {
        self.changes.insert(mark_of(key), None);
    }
}
