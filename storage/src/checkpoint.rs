//! Checkpoints: a state machine's keys and values in the bucket, in full or as changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::RangeInclusive,
};

use alluvion_protocol::{
    ClusterId, Incarnation, Shard,
    envelope::{Format, FormatError, List},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Bucket, Created, StoreError};

const FORMAT: Format = Format { magic: *b"ALVC", version: 1 };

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

/// The greatest number in the keys of one series, or 0.
fn last_among(keys: &[String]) -> u64 {
    keys.iter().filter_map(|key| Some(parse_key(key)?.2)).max().unwrap_or(0)
}

/// What a series adds up to.
#[derive(Debug, Default)]
pub struct Replayed {
    /// The last Raft entry that it reflects.
    pub index: u64,
    pub records: BTreeMap<Bytes, Bytes>,
}

#[derive(Debug, Default)]
pub struct Changes {
    index: Option<u64>,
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

    /// 0 if there is none.
    async fn last_number(self, bucket: &Bucket, of: Incarnation) -> Result<u64, StoreError> {
        Ok(last_among(&bucket.list(&self.folder(of)).await?))
    }

    /// Calls `read` with the last number in a listing. A full checkpoint can replace those listed before they
    /// are read, so one that is missing counts only if the series has not gone on.
    async fn read_to<T, F: Future<Output = Result<T, StoreError>>>(
        self,
        bucket: &Bucket,
        of: Incarnation,
        mut last: u64,
        read: impl Fn(u64) -> F,
    ) -> Result<T, StoreError> {
        loop {
            let result = read(last).await;
            let Err(StoreError::Missing { .. }) = result else { return result };
            match self.last_number(bucket, of).await? {
                later if later > last => last = later,
                _ => return result,
            }
        }
    }

    pub async fn newest(
        self,
        bucket: &Bucket,
        of: Incarnation,
    ) -> Result<Option<Checkpoint>, StoreError> {
        match self.last_number(bucket, of).await? {
            0 => Ok(None),
            last => self.read_to(bucket, of, last, |it| self.get(bucket, of, it)).await.map(Some),
        }
    }

    /// The newest full checkpoint with those after it. `None` if `of` has written none.
    pub async fn replay(
        self,
        bucket: &Bucket,
        of: Incarnation,
    ) -> Result<Option<Replayed>, StoreError> {
        let last = self.last_number(bucket, of).await?;
        self.read_to(bucket, of, last, |last| self.replay_to(bucket, of, last)).await
    }

    /// What has changed after checkpoint `known`, up to `listed` or a later one, with the number of that.
    pub async fn changes_after(
        self,
        bucket: &Bucket,
        of: Incarnation,
        known: u64,
        listed: u64,
    ) -> Result<(Changes, u64), StoreError> {
        let read =
            |last| async move { Ok((self.changes(bucket, of, known + 1..=last).await?, last)) };
        self.read_to(bucket, of, listed, read).await
    }

    /// As [`Self::replay`], but that a checkpoint which has been deleted counts as the end of the series. The
    /// first such key comes with it. One that is listed and cannot be read is still an error.
    pub async fn replay_to_gap(
        self,
        bucket: &Bucket,
        of: Incarnation,
    ) -> Result<(Replayed, Option<String>), StoreError> {
        let (mut listed, mut gap) = (bucket.list(&self.folder(of)).await?, None);
        let mut newest = last_among(&listed);
        loop {
            let key = match self.replay_to(bucket, of, last_among(&listed)).await {
                Err(StoreError::Missing { key }) => key,
                replayed => return Ok((replayed?.unwrap_or_default(), gap)),
            };
            let again = bucket.list(&self.folder(of)).await?;
            if last_among(&again) > newest {
                (newest, listed, gap) = (last_among(&again), again, None);
            } else if !listed.contains(&key) || self.is_fence(bucket, of, &key).await? {
                listed.retain(|other| *other < key);
                gap = Some(key);
            } else {
                return Err(StoreError::Missing { key });
            }
        }
    }

    async fn is_fence(
        self,
        bucket: &Bucket,
        of: Incarnation,
        key: &str,
    ) -> Result<bool, StoreError> {
        Ok(Checkpoint::open(key, &bucket.get(key).await?)?.incarnation != of)
    }

    async fn replay_to(
        self,
        bucket: &Bucket,
        of: Incarnation,
        last: u64,
    ) -> Result<Option<Replayed>, StoreError> {
        let Changes { index, records, .. } = self.changes(bucket, of, 1..=last).await?;
        let records = records.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        Ok(index.map(|index| Replayed { index, records }))
    }

    /// What the checkpoints with these numbers add up to. It reads none before the last full one.
    async fn changes(
        self,
        bucket: &Bucket,
        of: Incarnation,
        numbers: RangeInclusive<u64>,
    ) -> Result<Changes, StoreError> {
        let mut changes = Changes::default();
        for number in numbers.rev() {
            let checkpoint = self.get(bucket, of, number).await?;
            // A fence can take the number of one that was deleted. Those after it are changes to the deleted one.
            if checkpoint.incarnation != of && changes.index.is_some() {
                return Err(StoreError::Missing { key: self.key(of, number) });
            }
            if checkpoint.incarnation == of {
                changes.index.get_or_insert(checkpoint.index);
                for (key, value) in checkpoint.records {
                    changes.records.entry(key).or_insert(value);
                }
                changes.is_full = checkpoint.full;
            }
            if changes.is_full {
                break;
            }
        }
        Ok(changes)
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub cluster: ClusterId,
    /// Its writer's. In an earlier incarnation's series, it is a fence and holds nothing.
    pub incarnation: Incarnation,
    pub series: Series,
    pub number: u64,
    /// The last Raft entry that it reflects.
    pub index: u64,
    /// If false, `records` are the changes since the checkpoint before.
    pub full: bool,
    /// A key without a value has been deleted.
    pub records: Vec<(Bytes, Option<Bytes>)>,
}

impl Checkpoint {
    pub fn open(key: &str, bytes: &[u8]) -> Result<Self, StoreError> {
        FORMAT.open(bytes).map_err(|reason| StoreError::damaged(key, reason))
    }

    pub fn fence(
        cluster: ClusterId,
        incarnation: Incarnation,
        series: Series,
        number: u64,
    ) -> Self {
        Self { cluster, incarnation, series, number, index: 0, full: false, records: Vec::new() }
    }

    /// Its stored form, with `records` in the place of its own.
    pub fn seal_with(&self, records: List) -> Bytes {
        let Self { cluster, incarnation, series, number, index, full, .. } = *self;
        FORMAT.seal_list(&(cluster, incarnation, series, number, index, full), records)
    }

    /// Writes this into the series of `of`. Returns whichever checkpoint has its number afterwards.
    pub async fn create(self, bucket: &Bucket, of: Incarnation) -> Result<Self, StoreError> {
        let sealed = FORMAT.seal(&self);
        Ok(self.create_sealed(bucket, of, sealed).await?.0)
    }

    /// As [`Self::create`], given the stored form. Also returns that checkpoint's size.
    pub async fn create_sealed(
        self,
        bucket: &Bucket,
        of: Incarnation,
        sealed: Bytes,
    ) -> Result<(Self, u64), StoreError> {
        let (key, size) = (self.series.key(of, self.number), sealed.len() as u64);
        match bucket.create(&key, sealed).await? {
            Created::New => Ok((self, size)),
            Created::Existing(bytes) => Ok((Self::open(&key, &bytes)?, bytes.len() as u64)),
        }
    }
}
