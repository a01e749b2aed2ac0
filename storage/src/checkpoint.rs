//! Series of checkpoints: a state machine's keys and values in the bucket, in full or as changes.

mod object;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use alluvion_protocol::{ClusterId, Incarnation, Shard, envelope::FormatError};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::object::Checkpoint;
use crate::{Bucket, StoreError};

/// A state machine with a numbered series of checkpoints in each incarnation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Series {
    Controller,
    Metastore(Shard),
    /// A partition of the offsets topic.
    Offsets(u32),
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller => formatter.write_str("controller"),
            Self::Metastore(shard) => write!(formatter, "metastore-{shard}"),
            Self::Offsets(index) => write!(formatter, "offsets-{index}"),
        }
    }
}

/// The incarnation, series and number in a checkpoint's key.
pub fn parse_key(key: &str) -> Option<(Incarnation, Series, u64)> {
    let mut parts = key.strip_prefix("meta/")?.splitn(3, '/');
    let (incarnation, name) = (Incarnation(parts.next()?.parse().ok()?), parts.next()?);
    let series = match name.split_once('-') {
        Some(("metastore", shard)) => Series::Metastore(Shard(shard.parse().ok()?)),
        Some(("offsets", index)) => Series::Offsets(index.parse().ok()?),
        _ => (name == "controller").then_some(Series::Controller)?,
    };
    Some((incarnation, series, parts.next()?.parse().ok()?))
}

fn last_of(numbers: &[u64]) -> u64 {
    numbers.last().copied().unwrap_or(0)
}

/// What a series adds up to.
#[derive(Debug, Default)]
pub struct Replayed {
    /// The last Raft entry that it reflects.
    pub index: u64,
    pub records: BTreeMap<Bytes, Bytes>,
}

/// A checkpoint's number, and the last Raft entry that it reflects.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub number: u64,
    pub index: u64,
}

#[derive(Debug)]
pub struct Changes {
    pub reached: Place,
    /// Whether they take the place of all earlier records.
    pub is_full: bool,
    /// A key without a value has been deleted.
    pub records: BTreeMap<Bytes, Option<Bytes>>,
}

impl Series {
    fn folder(self, incarnation: Incarnation) -> String {
        format!("meta/{incarnation}/{self}")
    }

    pub fn key(self, incarnation: Incarnation, number: u64) -> String {
        format!("{}/{number:020}", self.folder(incarnation))
    }

    /// The series of which an incarnation has checkpoints in the bucket.
    pub async fn written(bucket: &Bucket, of: Incarnation) -> Result<BTreeSet<Self>, StoreError> {
        let keys = bucket.list(&format!("meta/{of}")).await?;
        Ok(keys.iter().filter_map(|key| Some(parse_key(key)?.1)).collect())
    }

    /// Deletes the checkpoints that the full one numbered `full` has replaced.
    pub async fn prune(
        self,
        bucket: &Bucket,
        of: Incarnation,
        full: u64,
    ) -> Result<(), StoreError> {
        let mut keys = bucket.list(&self.folder(of)).await?;
        keys.retain(|key| *key < self.key(of, full));
        bucket.delete(&keys).await
    }

    /// The numbers of its checkpoints, in order.
    async fn list(self, bucket: &Bucket, of: Incarnation) -> Result<Vec<u64>, StoreError> {
        let keys = bucket.list(&self.folder(of)).await?;
        Ok(keys.iter().filter_map(|key| Some(parse_key(key)?.2)).collect())
    }

    /// Calls `read` with the numbers that were `listed`. A full checkpoint can replace those before they are
    /// read, so one that is gone counts only if the series has not gone on.
    async fn read_listed<T, F: Future<Output = Result<T, StoreError>>>(
        self,
        bucket: &Bucket,
        of: Incarnation,
        mut listed: Vec<u64>,
        read: impl Fn(Vec<u64>) -> F,
    ) -> Result<T, StoreError> {
        loop {
            let (last, result) = (last_of(&listed), read(listed).await);
            let Err(StoreError::Missing { .. } | StoreError::Supplanted { .. }) = result else {
                return result;
            };
            listed = self.list(bucket, of).await?;
            if last_of(&listed) <= last {
                return result;
            }
        }
    }

    async fn get(
        self,
        bucket: &Bucket,
        of: Incarnation,
        number: u64,
    ) -> Result<Checkpoint, StoreError> {
        let key = self.key(of, number);
        let checkpoint = Checkpoint::open(&key, &bucket.get(&key).await?)?;
        let is_it = (checkpoint.series, checkpoint.number) == (self, number);
        is_it.then_some(checkpoint).ok_or(StoreError::damaged(key, FormatError::Malformed))
    }

    pub async fn newest(
        self,
        bucket: &Bucket,
        of: Incarnation,
    ) -> Result<Option<Checkpoint>, StoreError> {
        self.newest_from(bucket, of, self.list(bucket, of).await?).await
    }

    /// The last of those `listed`, or one that has replaced it.
    pub(crate) async fn newest_from(
        self,
        bucket: &Bucket,
        of: Incarnation,
        listed: Vec<u64>,
    ) -> Result<Option<Checkpoint>, StoreError> {
        let read = |listed: Vec<u64>| async move {
            let Some(last) = listed.last() else { return Ok(None) };
            self.get(bucket, of, *last).await.map(Some)
        };
        self.read_listed(bucket, of, listed, read).await
    }

    /// The newest full checkpoint with those after it. `None` if `of` has written none.
    pub async fn replay(
        self,
        bucket: &Bucket,
        of: Incarnation,
    ) -> Result<Option<Replayed>, StoreError> {
        let read = |listed: Vec<u64>| self.replay_to(bucket, of, last_of(&listed));
        self.read_listed(bucket, of, self.list(bucket, of).await?, read).await
    }

    /// What has changed after the checkpoint that is `known`, up to number `listed` or a later one. If the
    /// series does not go on from that one, it is read from its last full checkpoint.
    pub async fn changes_after(
        self,
        bucket: &Bucket,
        of: Incarnation,
        known: Place,
        listed: u64,
    ) -> Result<Changes, StoreError> {
        let get = |number| self.get(bucket, of, number);
        let read = |listed: Vec<u64>| async move {
            match self.changes(of, known, last_of(&listed), get).await {
                Err(StoreError::Supplanted { key }) if key == self.key(of, known.number) => {
                    self.changes(of, Place::default(), last_of(&listed), get).await
                }
                changes => changes,
            }
        };
        self.read_listed(bucket, of, vec![listed], read).await
    }

    /// As [`Self::replay`], but that the series ends where a checkpoint has been deleted. The first such gap
    /// comes with it. One that is listed and cannot be read is still an error.
    pub async fn replay_to_gap(
        self,
        bucket: &Bucket,
        of: Incarnation,
    ) -> Result<(Replayed, Option<StoreError>), StoreError> {
        let read = |listed: Vec<u64>| async move {
            let (mut usable, mut gap) = (listed.clone(), None);
            let is_listed = |key: &str| listed.iter().any(|it| self.key(of, *it) == key);
            loop {
                let error = match self.replay_to(bucket, of, last_of(&usable)).await {
                    Ok(replayed) => return Ok((replayed.unwrap_or_default(), gap)),
                    Err(error) => error,
                };
                let key = match &error {
                    StoreError::Missing { key } if !is_listed(key) => key,
                    StoreError::Supplanted { key } => key,
                    _ => return Err(error),
                };
                usable.retain(|it| self.key(of, *it) <= *key);
                gap = Some(error);
            }
        };
        self.read_listed(bucket, of, self.list(bucket, of).await?, read).await
    }

    /// Sees that a replay would reach checkpoint `last`, by reading only the start of each checkpoint. `sizes`
    /// is a listing. Returns the entry that `last` reflects.
    pub async fn check_links(
        self,
        bucket: &Bucket,
        of: Incarnation,
        sizes: &BTreeMap<String, u64>,
        last: u64,
    ) -> Result<u64, StoreError> {
        let get = |number| async move {
            let key = self.key(of, number);
            let Some(size) = sizes.get(&key) else { return Err(StoreError::Missing { key }) };
            Checkpoint::get_head(bucket, &key, *size).await
        };
        Ok(self.changes(of, Place::default(), last, get).await?.reached.index)
    }

    async fn replay_to(
        self,
        bucket: &Bucket,
        of: Incarnation,
        last: u64,
    ) -> Result<Option<Replayed>, StoreError> {
        let get = |number| self.get(bucket, of, number);
        let Changes { reached, is_full, records } =
            self.changes(of, Place::default(), last, get).await?;
        let records = records.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        Ok(is_full.then_some(Replayed { index: reached.index, records }))
    }

    /// What the checkpoints after `known` and up to `last` add up to. It reads none before the last full one.
    async fn changes<F: Future<Output = Result<Checkpoint, StoreError>>>(
        self,
        of: Incarnation,
        known: Place,
        last: u64,
        get: impl Fn(u64) -> F,
    ) -> Result<Changes, StoreError> {
        let supplanted = |number| StoreError::Supplanted { key: self.key(of, number) };
        let (mut records, mut is_full) = (BTreeMap::new(), false);
        let (mut index, mut base) = (None, None);
        for number in (known.number + 1..=last).rev() {
            let checkpoint = get(number).await?;
            // The key of a deleted checkpoint can be taken by a fence, or by a former leader's late write.
            let is_fence = checkpoint.incarnation != of;
            if (is_fence && index.is_some()) || base.is_some_and(|it| it != checkpoint.index) {
                return Err(supplanted(number));
            }
            if !is_fence {
                index.get_or_insert(checkpoint.index);
                (is_full, base) = (checkpoint.full, checkpoint.base);
                for (key, value) in checkpoint.records {
                    records.entry(key).or_insert(value);
                }
            }
            if is_full {
                break;
            }
        }
        if base.is_some_and(|it| it != known.index) {
            return Err(supplanted(known.number));
        }
        let reached = Place { number: last, index: index.unwrap_or(known.index) };
        Ok(Changes { reached, is_full, records })
    }

    /// Takes the next number of incarnation `of`'s series for a later one. `of` then never completes
    /// another checkpoint there, and so deletes nothing that its last one needs.
    pub async fn fence(
        self,
        bucket: &Bucket,
        cluster: ClusterId,
        of: Incarnation,
        by: Incarnation,
    ) -> Result<(), StoreError> {
        loop {
            let last = match self.newest(bucket, of).await? {
                Some(newest) if newest.incarnation != of => return Ok(()),
                newest => newest.map_or(0, |it| it.number),
            };
            Checkpoint::fence(cluster, by, self, last + 1).create(bucket, of).await?;
        }
    }
}
