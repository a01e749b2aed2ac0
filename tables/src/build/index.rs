//! Where each key of a table with upserts has its row. It is only on this broker, and is made again from
//! the table's files whenever it might differ from them.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    sync::Arc,
};

use alluvion_protocol::{schema::Side, table::Mode};
use arrow_array::{
    RecordBatch,
    cast::AsArray,
    types::{Int32Type, TimestampMicrosecondType},
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Workspace, Written, debezium,
    deletes::{self, Deletes},
    layout::KAFKA,
    outputs::Place,
    reading,
    slots::{Slot, Slots},
    tombstones::Horizon,
};
use crate::{
    contents::{Contents, File},
    folder::Downloaded,
    iceberg::spec::Partition,
};

/// The place of a key that a tombstone has deleted.
pub const NOWHERE: Place = Place { file: u32::MAX, row: 0 };
/// A stamp has a record's partition in so many bits, below its timestamp.
const PARTITION_BITS: u32 = 18;
const KEY_COLUMNS: [&str; 4] = ["kafka.partition", "kafka.timestamp", "kafka.key", "kafka.headers"];
const DOWNLOADS_AT_ONCE: usize = 4;

/// A data file that the table has, or is about to.
#[derive(Default)]
struct Tracked {
    /// `None` while it is being written.
    file: Option<Arc<File>>,
    deleted: u64,
    /// The deleted rows that no delete file has yet.
    pending: Vec<u32>,
}

pub struct Index {
    mode: Mode,
    pub has_framed_keys: bool,
    /// Secret, so that nobody can make one key's digest that of another.
    salt: u128,
    slots: Slots,
    /// A slot that names any other file is spent.
    files: BTreeMap<u32, Tracked>,
    numbers: BTreeMap<String, u32>,
    pub next_number: u32,
    pub horizon: Horizon,
}

/// Within a partition the later offset wins. Between partitions only the timestamps can tell.
fn replaces(new: &Slot, old: &Slot) -> bool {
    (new.stamp ^ old.stamp).trailing_zeros() >= PARTITION_BITS
        || new.stamp >> PARTITION_BITS >= old.stamp >> PARTITION_BITS
}

impl Workspace {
    /// In order, a few at a time.
    pub(super) fn downloads(
        &self,
        files: Vec<Arc<File>>,
    ) -> stream::BoxStream<'_, anyhow::Result<(Arc<File>, Downloaded)>> {
        let download = move |file: Arc<File>| async move {
            let copy = self.folder.download(&file.name, file.bytes, &self.scratch).await?;
            Ok((file, copy))
        };
        stream::iter(Vec::from_iter(files.into_iter().map(download)))
            .buffered(DOWNLOADS_AT_ONCE)
            .boxed()
    }
}

impl Index {
    pub async fn build(
        contents: &Contents,
        mode: Mode,
        workspace: &Workspace,
    ) -> anyhow::Result<Self> {
        let (runtime, batch_bytes) = (&workspace.folder.runtime, workspace.batch_bytes());
        let rows =
            contents.sum(false, |it| it.rows).saturating_sub(contents.sum(true, |it| it.rows));
        let (slots, (files, numbers)) = (Slots::new(&workspace.scratch, rows)?, Default::default());
        let mut index = Self {
            mode,
            has_framed_keys: debezium::has_framed_keys(&contents.metadata),
            salt: runtime.random_u128(),
            slots,
            files,
            numbers,
            next_number: 0,
            horizon: Horizon::new(),
        };
        for files in super::plan::by_partition(contents.files()).into_values() {
            let (delete_files, mut data): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|it| it.has_deletes);
            while !data.is_empty() {
                // As many as there is memory for, at a flag for each row.
                let some = super::plan::take_within(&mut data, batch_bytes as u64, |it| it.rows);
                let mut deleted = BTreeMap::from_iter(
                    some.iter().map(|it| (it.name.clone(), vec![false; it.rows as usize])),
                );
                let mut copies = workspace.downloads(delete_files.clone());
                while let Some((_, copy)) = copies.try_next().await? {
                    let read = move || {
                        deletes::read(copy, batch_bytes, |name, rows| {
                            deleted
                                .get_mut(name)
                                .into_iter()
                                .for_each(|it| rows.iter().for_each(|row| it[*row as usize] = true))
                        })
                        .map(|()| deleted)
                    };
                    deleted = runtime.blocking(read).await?;
                }
                let mut copies = workspace.downloads(some);
                while let Some((file, copy)) = copies.try_next().await? {
                    let (deleted, workspace) =
                        (deleted.remove(&file.name).unwrap_or_default(), workspace.clone());
                    index = runtime
                        .blocking(move || {
                            index.add(file, copy, &deleted, &workspace).map(|()| index)
                        })
                        .await?;
                }
            }
        }
        Ok(index)
    }

    fn add(
        &mut self,
        file: Arc<File>,
        copy: Downloaded,
        deleted: &[bool],
        workspace: &Workspace,
    ) -> anyhow::Result<()> {
        let mut next = Place { file: self.next_number, row: 0 };
        self.next_number += 1;
        self.track(next.file, file).deleted = deleted.iter().filter(|it| **it).count() as u64;
        for batch in reading::open(copy, Some(&KEY_COLUMNS), 1, workspace.batch_bytes())?.0 {
            let mut slots = self.slots_of(&batch?, &mut next);
            slots.retain(|it| !deleted[it.place.row as usize]);
            self.put(&slots, workspace)?;
        }
        Ok(())
    }

    fn track(&mut self, number: u32, file: Arc<File>) -> &mut Tracked {
        self.numbers.insert(file.name.clone(), number);
        let tracked = self.files.entry(number).or_default();
        tracked.file = Some(file);
        tracked
    }

    /// `has_header` says whether the record has a header of some name.
    pub fn slot(
        &self,
        key: &[u8],
        has_header: impl Fn(&[u8]) -> bool,
        partition: i32,
        micros: Option<i64>,
        place: Place,
    ) -> Slot {
        let key = if self.mode == Mode::Debezium && !has_header(Side::Key.header()) {
            debezium::identity(key, self.has_framed_keys)
        } else {
            key
        };
        let [high, low] = [0u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (self.salt, half, key).hash(&mut hasher);
            u128::from(hasher.finish())
        });
        let millis = (micros.unwrap_or(0).max(0) as u64 / 1000).min(u64::MAX >> PARTITION_BITS);
        Slot {
            digest: high << 64 | low | 1,
            stamp: millis << PARTITION_BITS | partition as u64,
            place,
        }
    }

    /// One for each of a file's rows from `next` on, in the order of their digests.
    pub fn slots_of(&self, batch: &RecordBatch, next: &mut Place) -> Vec<Slot> {
        let kafka = batch[KAFKA].as_struct();
        let (partitions, times) = (
            kafka["partition"].as_primitive::<Int32Type>(),
            kafka["timestamp"].as_primitive::<TimestampMicrosecondType>(),
        );
        let rows = kafka["key"].as_binary::<i32>().iter().zip(partitions.values()).zip(times);
        let headers = kafka["headers"].as_list::<i32>();
        let names = headers.values().as_struct()["key"].as_string::<i32>();
        let mut slots = Vec::from_iter(rows.zip(headers.offsets().windows(2)).map(
            |(((key, partition), micros), own)| {
                let has_header = |name: &[u8]| {
                    (own[0]..own[1]).any(|at| names.value(at as usize).as_bytes() == name)
                };
                next.row += 1;
                self.slot(
                    key.unwrap_or_default(),
                    has_header,
                    *partition,
                    micros,
                    Place { row: next.row - 1, ..*next },
                )
            },
        ));
        slots.sort_unstable_by_key(|it| it.digest);
        slots
    }

    pub fn number_of(&self, file: &File) -> Option<u32> {
        self.numbers.get(&file.name).copied()
    }

    /// Whether a key's row is where this slot says.
    pub fn has(&mut self, slot: &Slot) -> io::Result<bool> {
        Ok(self.slots.get(slot.digest)?.is_some_and(|it| it.place == slot.place))
    }

    /// Leaves of new records, which come in their partitions' order, the one that wins for each key, and deletes
    /// the rows that those replace. The caller has to [`Self::put`] them.
    pub fn settle(&mut self, mut records: Vec<Slot>) -> io::Result<Vec<Slot>> {
        records.sort_by_key(|it| it.digest);
        let mut winners = Vec::new();
        for same in records.chunk_by(|a, b| a.digest == b.digest) {
            let (old, mut winner) = (self.slots.get(same[0].digest)?, None);
            for record in same {
                if winner.or(old).is_none_or(|it| replaces(record, &it)) {
                    winner = Some(*record);
                }
            }
            if let Some((old, _)) = old.zip(winner)
                && let Some(tracked) = self.files.get_mut(&old.place.file)
            {
                tracked.deleted += 1;
                tracked.pending.push(old.place.row);
            }
            winners.extend(winner);
        }
        Ok(winners)
    }

    /// They are in the order of their digests.
    pub fn put(&mut self, slots: &[Slot], workspace: &Workspace) -> io::Result<()> {
        let (files, more) = (&mut self.files, slots.len() as u64);
        if !self.slots.has_room(more) {
            let since_ms = self.horizon.advance();
            let keeps = |it: &Slot| match it.place {
                NOWHERE => (it.stamp >> PARTITION_BITS) as i64 >= since_ms,
                place => files.contains_key(&place.file),
            };
            self.slots.reserve(&workspace.scratch, more, keeps)?;
        }
        for slot in slots {
            if slot.place != NOWHERE {
                files.entry(slot.place.file).or_default();
            }
            self.slots.put(*slot)?;
        }
        Ok(())
    }

    /// Learns of tombstones that the table has taken already. A key that has a row has been written since.
    pub fn recall(&mut self, mut tombstones: Vec<Slot>, workspace: &Workspace) -> io::Result<()> {
        tombstones.sort_unstable_by_key(|it| (it.digest, it.stamp));
        let mut unknown = Vec::new();
        for tombstone in tombstones {
            let old = self.slots.get(tombstone.digest)?;
            if old.is_none_or(|it| it.place == NOWHERE && it.stamp < tombstone.stamp) {
                unknown.push(tombstone);
            }
        }
        self.put(&unknown, workspace)
    }

    /// Learns the names of new data files, and writes the delete files for what has been replaced.
    pub fn finish(
        &mut self,
        data: &[Written],
        workspace: &Workspace,
    ) -> anyhow::Result<Vec<Written>> {
        self.horizon.end_job();
        for written in data {
            self.track(written.number, File::of(written.spec_id, &written.file).into());
            self.next_number = self.next_number.max(written.number + 1);
        }
        let mut all = BTreeMap::<Partition, Deletes>::new();
        for Tracked { file, pending, .. } in
            self.files.values_mut().filter(|it| !it.pending.is_empty())
        {
            let file = file.as_ref().expect("every file has been closed");
            all.entry(file.partition.clone())
                .or_default()
                .insert(file.name.clone(), std::mem::take(pending));
        }
        let written =
            all.into_iter().map(|(partition, it)| deletes::write(workspace, &partition, it));
        Ok(written.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    pub fn forget(&mut self, name: &str) {
        self.numbers.remove(name).and_then(|number| self.files.remove(&number));
    }

    /// How many of a data file's rows have been deleted.
    pub fn deleted(&self, file: &File) -> u64 {
        self.number_of(file).map_or(0, |number| self.files[&number].deleted)
    }
}
