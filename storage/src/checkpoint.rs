//! Checkpoints: a state machine's keys and values in the bucket, in full or as changes.

use std::fmt;

use alluvion_protocol::{ClusterId, Incarnation, Shard, envelope::Format};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Bucket, Created, StoreError};

const FORMAT: Format = Format { magic: *b"ALVC", version: 1 };

/// A state machine with a numbered series of checkpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Series {
    Controller,
    Metastore(Shard),
    /// A partition of the offsets topic.
    Offsets(u32),
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller => formatter.write_str("meta/controller"),
            Self::Metastore(shard) => write!(formatter, "meta/metastore-{shard}"),
            Self::Offsets(index) => write!(formatter, "meta/offsets-{index}"),
        }
    }
}

impl Series {
    pub fn key(self, number: u64) -> String {
        format!("{self}/{number:020}")
    }

    /// Deletes the checkpoints that the full one numbered `full` has replaced.
    pub async fn prune(self, bucket: &Bucket, full: u64) -> Result<(), StoreError> {
        let mut keys = bucket.list(&self.to_string()).await?;
        keys.retain(|key| *key < self.key(full));
        bucket.delete(&keys).await
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub cluster: ClusterId,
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

    /// Writes this under its number. Returns whichever checkpoint has that number afterwards.
    pub async fn create(self, bucket: &Bucket) -> Result<Self, StoreError> {
        let key = self.series.key(self.number);
        match bucket.create(&key, FORMAT.seal(&self)).await? {
            Created::New => Ok(self),
            Created::Existing(bytes) => Self::open(&key, &bytes),
        }
    }

    pub fn record_bytes(&self) -> u64 {
        let sizes = self
            .records
            .iter()
            .map(|(key, value)| key.len() + value.as_ref().map_or(0, Bytes::len));
        sizes.sum::<usize>() as u64
    }
}
