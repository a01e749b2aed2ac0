//! The objects that say which cluster owns a prefix: one for each of its incarnations.

use alluvion_protocol::{ClusterId, DiskId, Incarnation, NodeId, envelope::Format};
use serde::{Deserialize, Serialize};

use crate::{
    Bucket, Created, StoreError,
    checkpoint::{self, Series},
    stamps,
};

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

pub(crate) fn key_of(incarnation: Incarnation) -> String {
    match incarnation.0 {
        1 => FIRST_KEY.to_owned(),
        later => format!("{LATER_FOLDER}/{later:06}"),
    }
}

/// The incarnation that a key under `meta/` is the marker of, or belongs to.
fn incarnation_in(key: &str) -> Option<Incarnation> {
    let number = key.strip_prefix(LATER_FOLDER).or(key.strip_prefix("meta"))?.split('/').nth(1)?;
    number.parse().ok().map(Incarnation)
}

impl Marker {
    /// Stands in for one that has been deleted. Nothing needs its founder any more.
    pub fn stand_in(cluster: ClusterId, incarnation: Incarnation, shards: u32) -> Self {
        let restores = (incarnation.0 > 1).then(|| Incarnation(incarnation.0 - 1));
        Self { cluster, incarnation, founder: (NodeId(-1), DiskId(0)), shards, restores }
    }

    /// Whether the bucket lacks it, so that its number of shards is not known.
    pub fn is_missing(self) -> bool {
        self.shards == 0
    }
    pub fn open(key: &str, bytes: &[u8]) -> Result<Self, StoreError> {
        FORMAT.open(bytes).map_err(|reason| StoreError::damaged(key, reason))
    }

    pub fn is_key(key: &str) -> bool {
        key == FIRST_KEY || key.starts_with(LATER_FOLDER)
    }

    pub fn key(self) -> String {
        key_of(self.incarnation)
    }

    /// The newest. If that has been deleted, what its incarnation's checkpoints say of it.
    pub async fn read(bucket: &Bucket) -> Result<Option<Self>, StoreError> {
        let keys = bucket.list("meta").await?;
        let newest =
            keys.iter().filter_map(|key| incarnation_in(key)).max().unwrap_or(Incarnation(1));
        match Self::get(bucket, newest).await? {
            None if keys.contains(&key_of(newest)) => {
                return Err(StoreError::Missing { key: key_of(newest) });
            }
            None => {}
            marker => return Ok(marker),
        }
        let mut listed = keys.iter().filter_map(|key| checkpoint::parse_key(key));
        let Some((_, series, last)) = listed.rfind(|it| it.0 == newest) else { return Ok(None) };
        let missing = || StoreError::Missing { key: key_of(newest) };
        let cluster =
            series.newest_from(bucket, newest, vec![last]).await?.ok_or_else(missing)?.cluster;
        Ok(Some(Self::stand_in(cluster, newest, 0)))
    }

    /// Reads the marker of one incarnation.
    pub async fn get(bucket: &Bucket, of: Incarnation) -> Result<Option<Self>, StoreError> {
        match bucket.get(&key_of(of)).await {
            Err(StoreError::Missing { .. }) => Ok(None),
            bytes => Self::open(&key_of(of), &bytes?).map(Some),
        }
    }

    /// The incarnation whose data is in the bucket: this one, unless its restore is unfinished.
    pub async fn restorable(self, bucket: &Bucket) -> Result<Incarnation, StoreError> {
        let (Some(old), ours) = (self.restores, self.incarnation) else {
            return Ok(self.incarnation);
        };
        // Each of these is written only once it is finished, and any of them may have been deleted.
        let is_finished = !stamps::list(bucket, ours).await?.is_empty()
            || Series::Controller.replay(bucket, ours).await?.is_some()
            || !bucket.list_folders(&format!("l0/{ours}")).await?.is_empty();
        Ok(if is_finished { ours } else { old })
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
        let key = self.key();
        let create = || bucket.try_create(&key, FORMAT.seal(&self));
        // The first may find that the marker has just been deleted.
        match create().await? && create().await? {
            false => Ok(()),
            true => Err(StoreError::Refused {
                key: self.key(),
                reason: "it ignores conditional writes (If-None-Match)".to_owned(),
            }),
        }
    }
}
