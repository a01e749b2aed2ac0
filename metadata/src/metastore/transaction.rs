//! One command's changes to the view. All shards share the view, each under its number.

use std::io;

use alluvion_protocol::{Shard, envelope};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Head,
    keys::{CHANGED_TAG, Key, RECORD_TAGS, UNSETTLED_TAG},
};
use crate::{
    checkpoints::{Records, Tracked},
    view::{Changes, View},
};

/// Keeps each write small while a snapshot is loaded.
const KEYS_PER_WRITE: usize = 4096;

type Pairs = Vec<(Bytes, Bytes)>;

/// `get` sees the changes made so far, and scans do not.
pub struct Transaction<'a> {
    pub(super) shard: Shard,
    view: &'a dyn View,
    changes: Changes,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(shard: Shard, view: &'a dyn View) -> Self {
        Self { shard, view, changes: Changes::new() }
    }

    fn in_view(&self, key: &[u8]) -> Vec<u8> {
        [&self.shard.0.to_be_bytes(), key].concat()
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        let key = key.to_bytes();
        let value = match self.changes.get(&key) {
            Some(value) => value.clone(),
            None => self.view.get(&self.in_view(&key))?,
        };
        Ok(value.map(|value| envelope::decode(&value)).transpose()?)
    }

    pub(super) fn put(&mut self, key: Key, value: &impl Serialize) {
        self.changes.insert(key.to_bytes(), Some(envelope::encode(value)));
    }

    pub(super) fn delete(&mut self, key: Key) {
        self.changes.insert(key.to_bytes(), None);
    }

    fn pairs(&self, from: &[u8], before: &[u8], limit: usize) -> io::Result<Pairs> {
        let pairs = self.view.scan(self.in_view(from)..self.in_view(before), limit)?;
        Ok(pairs.into_iter().map(|(key, value)| (Bytes::from(key).split_off(4), value)).collect())
    }

    fn pairs_between(&self, first: Key, last: Key, limit: usize) -> io::Result<Pairs> {
        self.pairs(&first.to_bytes(), &[last.to_bytes(), vec![0]].concat(), limit)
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
        self.changes.extend(keys.into_iter().map(|key| (key.into(), None)));
        Ok(values)
    }

    pub(super) fn keys_tagged(&self, tag: u8) -> io::Result<Vec<Bytes>> {
        Ok(self.pairs(&[tag], &[tag + 1], usize::MAX)?.into_iter().map(|(key, _)| key).collect())
    }

    /// Takes in another incarnation's records, and overwrites none. Its files that were not live are
    /// left to the sweep.
    pub(super) fn load(&mut self, records: Vec<(Bytes, Bytes)>) -> io::Result<()> {
        let is_wanted = |key: &Bytes| {
            key.first().is_some_and(|tag| RECORD_TAGS.contains(tag) && *tag != UNSETTLED_TAG)
        };
        for (key, value) in records.into_iter().filter(|(key, _)| is_wanted(key)) {
            if self.view.get(&self.in_view(&key))?.is_none() {
                self.changes.insert(key.into(), Some(value));
            }
        }
        Ok(())
    }

    pub(super) fn dump(&self) -> io::Result<Pairs> {
        self.pairs(&[], &[u8::MAX], usize::MAX)
    }

    /// It takes many writes, and the broker may stop between two. So the head goes first and comes
    /// last: a view without one is never taken for up to date.
    pub(super) fn replace_all(self, pairs: Pairs) -> io::Result<()> {
        let head_key = Key::Head.to_bytes();
        self.view.write([(self.in_view(&head_key), None)].into())?;
        while let old @ [_, ..] = &self.pairs(&[], &[u8::MAX], KEYS_PER_WRITE)?[..] {
            self.view.write(old.iter().map(|(key, _)| (self.in_view(key), None)).collect())?;
        }
        let (head, rest): (Pairs, Pairs) = pairs.into_iter().partition(|(key, _)| *key == head_key);
        rest.chunks(KEYS_PER_WRITE).chain([&head[..]]).try_for_each(|pairs| {
            self.view.write(
                pairs.iter().map(|(key, value)| (self.in_view(key), Some(value.clone()))).collect(),
            )
        })
    }

    pub(super) fn commit(mut self, head: &mut Head, index: u64) -> io::Result<()> {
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

impl Tracked for Transaction<'_> {
    fn all_records(&self) -> io::Result<Records> {
        let pairs = self.pairs(&[RECORD_TAGS.start], &[RECORD_TAGS.end], usize::MAX)?;
        Ok(pairs.into_iter().map(|(key, value)| (key, Some(value))).collect())
    }

    fn value(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.view.get(&self.in_view(key))
    }

    fn changes(&self) -> io::Result<Vec<(Bytes, u64)>> {
        let marks = self.pairs(&[CHANGED_TAG], &[CHANGED_TAG + 1], usize::MAX)?.into_iter();
        marks.map(|(mark, index)| Ok((mark.slice(1..), envelope::decode(&index)?))).collect()
    }

    fn forget_change(&mut self, key: &[u8]) {
        self.changes.insert([&[CHANGED_TAG], key].concat(), None);
    }
}
