//! The objects that say which cluster owns a prefix: one for each of its incarnations.

use alluvion_protocol::{ClusterId, DiskId, Incarnation, NodeId, envelope::Format};
use serde::{Deserialize, Serialize};

use crate::{Bucket, Created, StoreError, checkpoint::Series};

const FIRST_KEY: &str = "cluster";
const LATER_FOLDER: &str = "meta/incarnations";
const FORMAT: Format = Format { magic: *b"ALVM", version: 1 };

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub cluster: ClusterId,
    pub incarnation: Incarnation,
    /// The broker that wrote the marker, and alone may start the controller's log.
    pub founder: (NodeId, DiskId),
    /// The metastore's partitions.
    pub shards: u32,
    /// The incarnation whose data this one takes over.
    pub restores: Option<Incarnation>,
}

impl Marker {
    pub fn open(key: &str, bytes: &[u8]) -> Result<Self, StoreError> {
        FORMAT.open(bytes).map_err(|reason| StoreError::damaged(key, reason))
    }

    pub fn is_key(key: &str) -> bool {
        key == FIRST_KEY || key.starts_with(LATER_FOLDER)
    }

    fn key(self) -> String {
        match self.restores {
            None => FIRST_KEY.to_owned(),
            Some(_) => format!("{LATER_FOLDER}/{:06}", self.incarnation.0),
        }
    }

    /// The newest.
    pub async fn read(bucket: &Bucket) -> Result<Option<Self>, StoreError> {
        let first = match bucket.get(FIRST_KEY).await {
            Err(StoreError::Missing { .. }) => return Ok(None),
            result => Self::open(FIRST_KEY, &result?)?,
        };
        match bucket.list(LATER_FOLDER).await?.pop() {
            Some(key) => Self::open(&key, &bucket.get(&key).await?).map(Some),
            None => Ok(Some(first)),
        }
    }

    /// The incarnation whose data is in the bucket: this one, unless its restore is unfinished.
    pub async fn restorable(self, bucket: &Bucket) -> Result<Incarnation, StoreError> {
        Ok(match self.restores {
            Some(old) if Series::Controller.replay(bucket, self.incarnation).await?.is_none() => {
                old
            }
            _ => self.incarnation,
        })
    }

    /// The id that its brokers know each other by, so that no two incarnations link.
    pub fn peer_id(self) -> ClusterId {
        self.cluster.in_incarnation(self.incarnation)
    }

    /// Takes the incarnation if it is free, and returns its owner either way.
    pub async fn claim(self, bucket: &Bucket) -> Result<Self, StoreError> {
        match bucket.create(&self.key(), FORMAT.seal(&self)).await? {
            Created::New => Ok(self),
            Created::Existing(bytes) => Self::open(&self.key(), &bytes),
        }
    }

    /// Creates this marker, which exists, again. That fails as it should only if we may write and
    /// the store honours conditional writes, on which every fence in the bucket rests.
    pub async fn check_store(self, bucket: &Bucket) -> Result<(), StoreError> {
        match bucket.try_create(&self.key(), FORMAT.seal(&self)).await? {
            false => Ok(()),
            true => Err(StoreError::Refused {
                key: self.key(),
                reason: "it ignores conditional writes (If-None-Match)".to_owned(),
            }),
        }
    }
}
