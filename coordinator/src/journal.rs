//! A partition of the offsets topic as clients read it: a compacted log of committed offsets and classic
//! groups, in Kafka's format. It has each key's value, and the newest of those that have been replaced.

use std::collections::BTreeMap;

use alluvion_protocol::{Offset, batch::NO_TIMESTAMP, envelope, records::Record};
use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::records::{Key, Stored, Value};

const MAX_HISTORY_BYTES: usize = 128 << 10;
/// What an entry takes beyond its key and value.
const ENTRY_BYTES: usize = 96;

type Entry = (Bytes, Option<Bytes>);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub end: i64,
    /// The key at each offset whose value is still the store's.
    current: BTreeMap<i64, Bytes>,
    /// Replaced values, and tombstones.
    history: BTreeMap<i64, Entry>,
    history_bytes: usize,
    #[serde(skip)]
    places: BTreeMap<Bytes, i64>,
}

fn weight((key, value): &Entry) -> usize {
    ENTRY_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len)
}

fn is_shown(key: &[u8], value: &[u8]) -> bool {
    match envelope::decode::<(String, Key)>(key) {
        Ok((_, Key::Offset(..))) => true,
        Ok((_, Key::Group)) => matches!(envelope::decode(value), Ok(Value::Classic(_))),
        _ => false,
    }
}

impl Journal {
    /// Completes one that was read from a snapshot.
    pub fn indexed(self) -> Self {
        Self {
            places: self.current.iter().map(|(offset, key)| (key.clone(), *offset)).collect(),
            ..self
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.history_bytes + self.current.len() * ENTRY_BYTES
    }

    /// Notes that a key's value has gone from `old` to `new`.
    pub fn note(&mut self, key: &Bytes, old: Option<Bytes>, new: Option<&Bytes>) {
        let place = self.places.remove(key);
        if let Some(offset) = place {
            self.current.remove(&offset);
            self.remember(offset, (key.clone(), old));
        }
        if new.is_some_and(|value| is_shown(key, value)) {
            self.current.insert(self.end, key.clone());
            self.places.insert(key.clone(), self.end);
        } else if place.is_some() {
            self.remember(self.end, (key.clone(), None));
        } else {
            return;
        }
        self.end += 1;
    }

    /// The oldest goes first, so no value outlasts its tombstone.
    fn remember(&mut self, offset: i64, entry: Entry) {
        self.history_bytes += weight(&entry);
        self.history.insert(offset, entry);
        while self.history_bytes > MAX_HISTORY_BYTES && self.history.len() > 1 {
            self.history_bytes -= self.history.pop_first().map_or(0, |(_, entry)| weight(&entry));
        }
    }

    /// The records from an offset on. `values` are the store's.
    pub fn read<'a>(
        &'a self,
        mut from: i64,
        values: &'a BTreeMap<Bytes, Bytes>,
    ) -> impl Iterator<Item = Record> + 'a {
        std::iter::from_fn(move || {
            let current = self
                .current
                .range(from..)
                .next()
                .map(|(offset, key)| (*offset, key, values.get(key)));
            let past = self
                .history
                .range(from..)
                .next()
                .map(|(offset, (key, value))| (*offset, key, value.as_ref()));
            let (offset, key, value) =
                current.into_iter().chain(past).min_by_key(|(offset, ..)| *offset)?;
            from = offset + 1;
            record(Offset(offset), key, value)
        })
    }
}

fn put_text(out: &mut Vec<u8>, text: Option<impl AsRef<[u8]>>) {
    let text =
        text.as_ref().map(|text| &text.as_ref()[..text.as_ref().len().min(i16::MAX as usize)]);
    out.put_i16(text.map_or(-1, |text| text.len() as i16));
    out.put_slice(text.unwrap_or_default());
}

/// Values have version 3, which the most monitors can read, unless they need the expiry time of version 1.
fn record(offset: Offset, key: &[u8], value: Option<&Bytes>) -> Option<Record> {
    let ((group, key), mut name): ((String, Key), _) = (envelope::decode(key).ok()?, Vec::new());
    name.put_i16(if matches!(key, Key::Group) { 2 } else { 1 });
    put_text(&mut name, Some(group));
    if let Key::Offset(topic, partition) = key {
        put_text(&mut name, Some(topic));
        name.put_i32(partition);
    }
    let mut out = Vec::new();
    let timestamp = match value.map(|value| envelope::decode(value)).transpose().ok()? {
        Some(Value::Offset(committed)) => {
            let expires_ms = committed.own_expiry_ms();
            out.put_i16(if expires_ms.is_some() { 1 } else { 3 });
            out.put_i64(committed.offset);
            expires_ms.is_none().then(|| out.put_i32(committed.leader_epoch));
            put_text(&mut out, Some(committed.metadata));
            out.put_i64(committed.committed_ms);
            expires_ms.inspect(|at_ms| out.put_i64(*at_ms));
            committed.committed_ms
        }
        Some(Value::Classic(stored)) => put_group(&mut out, stored),
        _ => NO_TIMESTAMP,
    };
    Some(Record {
        offset,
        timestamp,
        key: Some(name),
        value: value.map(|_| out),
        headers: Vec::new(),
    })
}

/// Returns the time at which the group was stored.
fn put_group(out: &mut Vec<u8>, stored: Stored) -> i64 {
    out.put_i16(3);
    put_text(out, Some(stored.protocol_type.unwrap_or_default()));
    out.put_i32(stored.generation);
    put_text(out, stored.protocol.as_ref());
    put_text(out, stored.leader);
    out.put_i64(stored.written_ms);
    out.put_i32(stored.members.len() as i32);
    for (id, member) in stored.members {
        for text in [Some(id), member.instance_id, Some(member.client_id), Some(member.host)] {
            put_text(out, text);
        }
        out.put_i32(member.rebalance_timeout_ms);
        out.put_i32(member.session_timeout_ms);
        let subscription =
            stored.protocol.as_ref().and_then(|name| member.protocols.metadata(name));
        for bytes in [subscription.cloned().unwrap_or_default(), member.assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(&bytes);
        }
    }
    stored.written_ms
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::records::Committed;

    #[test]
    fn a_reader_from_the_start_ends_with_the_stores_offsets_however_much_history_is_gone() {
        let (mut random, mut journal, mut values) =
            (StdRng::seed_from_u64(1), Journal::default(), BTreeMap::new());
        let mut expected = BTreeMap::new();
        for offset in 0..5000i64 {
            let partition: i32 = random.random_range(0..50);
            let key = envelope::encode(&("g".to_owned(), Key::Offset("t".to_owned(), partition)));
            let (topic_id, metadata) = Default::default();
            let committed = Committed {
                topic_id,
                offset,
                leader_epoch: 0,
                metadata,
                committed_ms: 1,
                expires_ms: None,
            };
            let value =
                random.random_bool(0.8).then(|| envelope::encode(&Value::Offset(committed)));
            journal.note(&key, values.remove(&key), value.as_ref());
            expected.remove(&partition);
            expected.extend(value.as_ref().map(|_| (partition, offset)));
            values.extend(value.map(|value| (key, value)));
        }
        let mut read = BTreeMap::new();
        for Record { key, value, .. } in journal.read(0, &values) {
            let partition = i32::from_be_bytes(
                key.unwrap().strip_prefix(b"\0\x01\0\x01g\0\x01t").unwrap().try_into().unwrap(),
            );
            read.remove(&partition);
            read.extend(
                value.map(|it| (partition, i64::from_be_bytes(it[2..10].try_into().unwrap()))),
            );
        }
        assert_eq!(read, expected);
        assert!(journal.end > 4000 && journal.history_bytes <= MAX_HISTORY_BYTES);
    }
}
