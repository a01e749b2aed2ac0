//! One command's changes to the view. All shards share the view, each under its number.

use std::io;

use alluvion_protocol::{Shard, envelope};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Head,
    keys::{CHANGED_TAG, Key, RECORD_TAGS},
};
use crate::view::{Changes, View};

/// Keeps each write small while a snapshot is loaded.
const KEYS_PER_WRITE: usize = 4096;

type Pairs = Vec<(Bytes, Bytes)>;

/// `get` sees the changes made so far, and scans do not.
pub(super) struct Transaction<'a> {
    pub shard: Shard,
    view: &'a dyn View,
    changes: Changes,
}

impl<'a> Transaction<'a> {
    pub fn new(shard: Shard, view: &'a dyn View) -> Self {
        Self { shard, view, changes: Changes::new() }
    }

    fn in_view(&self, key: &[u8]) -> Vec<u8> {
        [&self.shard.0.to_be_bytes(), key].concat()
    }

    pub fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        let key = key.to_bytes();
        let value = match self.changes.get(&key) {
            Some(value) => value.clone(),
            None => self.view.get(&self.in_view(&key))?,
        };
        Ok(value.map(|value| envelope::decode(&value)).transpose()?)
    }

    pub fn put(&mut self, key: Key, value: &impl Serialize) {
        self.changes.insert(key.to_bytes(), Some(envelope::encode(value)));
    }

    pub fn delete(&mut self, key: Key) {
        self.changes.insert(key.to_bytes(), None);
    }

    fn pairs(&self, from: &[u8], before: &[u8], limit: usize) -> io::Result<Pairs> {
        let pairs = self.view.scan(self.in_view(from)..self.in_view(before), limit)?;
        Ok(pairs.into_iter().map(|(key, value)| (Bytes::from(key).split_off(4), value)).collect())
    }

    fn pairs_between(&self, first: Key, last: Key, limit: usize) -> io::Result<Pairs> {
        self.pairs(&first.to_bytes(), &[last.to_bytes(), vec![0]].concat(), limit)
    }

    pub fn scan<T: DeserializeOwned>(
        &self,
        first: Key,
        last: Key,
        limit: usize,
    ) -> io::Result<Vec<T>> {
        let pairs = self.pairs_between(first, last, limit)?;
        pairs.iter().map(|(_, value)| Ok(envelope::decode(value)?)).collect()
    }

    /// Deletes up to `limit` keys, and returns their values.
    pub fn drain(&mut self, first: Key, last: Key, limit: usize) -> io::Result<Vec<Bytes>> {
        let (keys, values): (Vec<_>, _) =
            self.pairs_between(first, last, limit)?.into_iter().unzip();
        self.changes.extend(keys.into_iter().map(|key| (key.into(), None)));
        Ok(values)
    }

    fn changed_keys(&self) -> io::Result<Pairs> {
        self.pairs(&[CHANGED_TAG], &[CHANGED_TAG + 1], usize::MAX)
    }

    /// Forgets the changes that a checkpoint of entry `index` holds.
    pub fn mark_checkpointed(&mut self, index: u64) -> io::Result<()> {
        for (key, changed_at) in self.changed_keys()? {
            if envelope::decode::<u64>(&changed_at)? <= index {
                self.changes.insert(key.into(), None);
            }
        }
        Ok(())
    }

    pub fn changed_records(&self) -> io::Result<Vec<(Bytes, Option<Bytes>)>> {
        let keys = self.changed_keys()?.into_iter().map(|(key, _)| key.slice(1..));
        keys.map(|key| Ok((key.clone(), self.view.get(&self.in_view(&key))?))).collect()
    }

    pub fn all_records(&self) -> io::Result<Vec<(Bytes, Option<Bytes>)>> {
        let pairs = self.pairs(&[RECORD_TAGS.start], &[RECORD_TAGS.end], usize::MAX)?;
        Ok(pairs.into_iter().map(|(key, value)| (key, Some(value))).collect())
    }

    pub fn dump(&self) -> io::Result<Pairs> {
        self.pairs(&[], &[u8::MAX], usize::MAX)
    }

    /// Not atomic, but a view that is not closed cleanly is not opened again.
    pub fn replace_all(self, pairs: Pairs) -> io::Result<()> {
        while let old @ [_, ..] = &self.pairs(&[], &[u8::MAX], KEYS_PER_WRITE)?[..] {
            self.view.write(old.iter().map(|(key, _)| (self.in_view(key), None)).collect())?;
        }
        pairs.chunks(KEYS_PER_WRITE).try_for_each(|pairs| {
            self.view.write(
                pairs.iter().map(|(key, value)| (self.in_view(key), Some(value.clone()))).collect(),
            )
        })
    }

    pub fn commit(mut self, head: &mut Head, index: u64) -> io::Result<()> {
        let records = self.changes.keys().filter(|key| RECORD_TAGS.contains(&key[0]));
        let marks: Vec<_> = records.map(|key| [&[CHANGED_TAG], &key[..]].concat()).collect();
        head.changed = if marks.is_empty() { head.changed } else { index };
        head.applied = index;
        self.changes.extend(marks.into_iter().map(|mark| (mark, Some(envelope::encode(&index)))));
        self.put(Key::Head, head);
        let changes = std::mem::take(&mut self.changes);
        self.view
            .write(changes.into_iter().map(|(key, value)| (self.in_view(&key), value)).collect())
    }
}
