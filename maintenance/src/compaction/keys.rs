//! Kafka's rules for which records key compaction keeps.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    ops::Range,
};

use alluvion_metadata::partition::{Aborted, Producers};
use alluvion_protocol::{
    LeaderEpoch, Offset, ProducerId,
    batch::Batch,
    builder,
    filter::Filtered,
    records::{Brief, RecordError},
};
use alluvion_storage::l1::{Extent, FileBuilder};

use crate::rewrite::{Filter, RewriteInputs, push_built};

type Digest = [u64; 2];
/// A slot of the table, with its control byte. The table fills seven in eight of a power of two.
const SLOT_BYTES: usize = size_of::<(Digest, Offset)>() + 1;

/// The first offset of each aborted transaction, by its producer and its last.
#[derive(Default)]
struct Aborts(BTreeMap<(ProducerId, Offset), Offset>);

impl Aborts {
    fn new(aborted: &[Aborted]) -> Self {
        Self(aborted.iter().map(|it| ((it.producer, it.last), it.first)).collect())
    }

    fn has(&self, batch: &Batch<'_>) -> bool {
        let producer = batch.info.producer.filter(|_| batch.info.is_transactional());
        let next = producer.and_then(|it| {
            self.0.range((it.id, batch.base_offset)..=(it.id, Offset(i64::MAX))).next()
        });
        next.is_some_and(|(_, first)| *first <= batch.base_offset)
    }
}

/// The last offset of each key in a stretch of the log. It is never iterated over.
pub(super) struct KeyMap {
    latest: HashMap<Digest, Offset>,
    max_keys: usize,
    /// A batch that decompresses to more is left as it is.
    max_plain_bytes: u64,
    /// Secret, so that nobody can make one key's digest that of another.
    salt: u128,
    start: Offset,
    /// It moves back if the map fills.
    pub end: Offset,
}

impl KeyMap {
    pub fn new(
        Range { start, end }: Range<Offset>,
        memory_bytes: usize,
        max_plain_bytes: u64,
        salt: u128,
    ) -> Self {
        let max_keys = (1 << (memory_bytes / SLOT_BYTES).max(8).ilog2()) / 8 * 7;
        let latest = HashMap::with_capacity(max_keys.min((end.0 - start.0) as usize));
        Self { latest, max_keys, max_plain_bytes, salt, start, end }
    }

    fn digest(&self, key: &[u8]) -> Digest {
        [0u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (self.salt, half, key).hash(&mut hasher);
            hasher.finish()
        })
    }

    /// Blocks.
    pub fn add(
        &mut self,
        inputs: &RewriteInputs,
        extents: &[Extent],
        aborted: &[Aborted],
    ) -> io::Result<()> {
        let aborts = Aborts::new(aborted);
        for extent in extents {
            for piece in inputs.pieces(extent)? {
                if piece.offsets.end <= self.start || piece.offsets.start >= self.end {
                    continue;
                }
                let bytes = inputs.read(&piece)?.ok_or(io::ErrorKind::InvalidData)?;
                for batch in
                    Batch::all(&bytes).filter(|it| !it.info.is_control() && !aborts.has(it))
                {
                    match batch.skim(self.max_plain_bytes, |record| self.add_record(record)) {
                        Ok(()) | Err(RecordError::TooLarge(_)) => {}
                        Err(error) => return Err(io::Error::other(error)),
                    }
                }
            }
        }
        Ok(())
    }

    fn add_record(&mut self, record: Brief<'_>) {
        let Some(key) = record.key.filter(|_| (self.start..self.end).contains(&record.offset))
        else {
            return;
        };
        let digest = self.digest(key);
        if let Some(latest) = self.latest.get_mut(&digest) {
            *latest = record.offset;
        } else if self.latest.len() < self.max_keys {
            self.latest.insert(digest, record.offset);
        } else {
            self.end = record.offset;
        }
    }
}

pub(super) struct KeyFilter {
    pub map: KeyMap,
    expired_before: Offset,
    last: Offset,
    producers: Producers,
    aborts: Aborts,
    /// The producers whose current transaction has kept a batch, and so needs its marker.
    with_batches: BTreeSet<ProducerId>,
    forgotten: Vec<Offset>,
    /// The leader epoch of the batch before, in this group.
    previous: Option<LeaderEpoch>,
    /// The last tombstone or spent marker that has been kept until its time is up.
    pub last_waiting: Option<Offset>,
    /// Whether the log's last record has been kept although its time is up.
    pub has_held_over: bool,
}

impl KeyFilter {
    pub fn new(map: KeyMap, expired_before: Offset, last: Offset, producers: Producers) -> Self {
        let (aborts, with_batches, forgotten) = Default::default();

        Self {
            map,
            expired_before,
            last,
            producers,
            aborts,
            with_batches,
            forgotten,
            previous: None,
            last_waiting: None,
            has_held_over: false,
        }
    }

    /// Before each group, with the aborted transactions that overlap it.
    pub fn begin(&mut self, aborted: &[Aborted]) {
        (self.aborts, self.previous) = (Aborts::new(aborted), None);
    }

    /// Whether a tombstone or a spent marker stays.
    fn waits(&mut self, offset: Offset) -> bool {
        if offset >= self.expired_before {
            self.last_waiting = self.last_waiting.max(Some(offset));
            return true;
        }
        self.has_held_over |= offset == self.last;
        offset == self.last
    }

    fn keeps(&mut self, record: &Brief<'_>) -> bool {
        let is_latest =
            |key| self.map.latest.get(&self.map.digest(key)).is_none_or(|at| *at <= record.offset);
        match record.key {
            _ if record.offset >= self.map.end => true,
            Some(key) => is_latest(key) && (record.has_value || self.waits(record.offset)),
            None => record.offset == self.last && self.waits(record.offset),
        }
    }
}

impl Filter for KeyFilter {
    const DROPS_RECORDS: bool = true;

    fn batch(&mut self, batch: &Batch<'_>, builder: &mut FileBuilder) -> io::Result<()> {
        let (at, producer) = (batch.base_offset, batch.info.producer.map(|it| it.id));
        let is_last = producer.is_some_and(|id| self.producers.ends_at(id, at));
        let previous = self.previous.replace(batch.leader_epoch);
        if at >= self.map.end {
            // An open transaction may begin here, and a consumer must be able to reach its start.
            if let Some(epoch) =
                previous.filter(|_| at == self.map.end && builder.end_offset() < Some(at))
            {
                push_built(builder, Offset(at.0 - 1), epoch, &builder::gap(1));
            }
            builder.push(batch);
        } else if let Some(id) = producer.filter(|_| batch.info.is_control()) {
            if self.with_batches.remove(&id) || self.waits(at) || is_last {
                builder.push(batch);
            } else if self.aborts.has(batch) {
                self.forgotten.push(at);
            }
        } else {
            let filtered = match self.aborts.has(batch) {
                true => Filtered::Emptied,
                false => {
                    match batch.retain(self.map.max_plain_bytes, |record| self.keeps(record)) {
                        // It may hold what the tombstones after it hide.
                        Err(RecordError::TooLarge(_)) => {
                            self.expired_before = self.expired_before.min(at);
                            Filtered::Unchanged
                        }
                        filtered => filtered.map_err(io::Error::other)?,
                    }
                }
            };
            match filtered {
                Filtered::Unchanged => builder.push(batch),
                Filtered::To(bytes) => push_built(builder, at, batch.leader_epoch, &bytes),
                Filtered::Emptied if is_last => {
                    push_built(builder, at, batch.leader_epoch, &batch.emptied())
                }
                Filtered::Emptied => return Ok(()),
            }
            self.with_batches.extend(producer.filter(|_| batch.info.is_transactional()));
        }
        Ok(())
    }

    fn take_forgotten(&mut self) -> Vec<Offset> {
        std::mem::take(&mut self.forgotten)
    }
}
