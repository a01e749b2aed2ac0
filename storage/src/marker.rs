//! The object that says which cluster owns a prefix.

use alluvion_protocol::{ClusterId, DiskId, Incarnation, NodeId, envelope::Format};
use serde::{Deserialize, Serialize};

use crate::{Bucket, Created, StoreError};

pub const KEY: &str = "cluster";
const FORMAT: Format = Format { magic: *b"ALVM", version: 1 };

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub cluster: ClusterId,
    pub incarnation: Incarnation,
    /// The broker that wrote the marker, and alone may start the controller's log.
    pub founder: (NodeId, DiskId),
}

fn open(bytes: &[u8]) -> Result<Marker, StoreError> {
    FORMAT.open(bytes).map_err(|reason| StoreError::damaged(KEY, reason))
}

impl Marker {
    pub async fn read(bucket: &Bucket) -> Result<Option<Self>, StoreError> {
        match bucket.get(KEY).await {
            Err(StoreError::Missing { .. }) => Ok(None),
            result => open(&result?).map(Some),
        }
    }

    /// Takes the prefix if it is free, and returns its owner either way.
    pub async fn claim(self, bucket: &Bucket) -> Result<Self, StoreError> {
        match bucket.create(KEY, FORMAT.seal(&self)).await? {
            Created::New => Ok(self),
            Created::Existing(bytes) => open(&bytes),
        }
    }

    /// Creates this marker, which exists, again. That fails as it should only if we may write and
    /// the store honours conditional writes, on which every fence in the bucket rests.
    pub async fn check_store(self, bucket: &Bucket) -> Result<(), StoreError> {
        match bucket.create(KEY, FORMAT.seal(&self)).await? {
            Created::Existing(_) => Ok(()),
            Created::New => Err(StoreError::Refused {
                key: KEY.to_owned(),
                reason: "it ignores conditional writes (If-None-Match)".to_owned(),
            }),
        }
    }
}
