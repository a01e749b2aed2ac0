//! Holds the markers and checkpoints in the bucket against what Raft knows, and writes again those that
//! have gone. The controller's leader does so every hour, and `storage repair` on request.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use alluvion_partition::Services;
use alluvion_protocol::{Incarnation, Shard};
use alluvion_storage::{StoreError, checkpoint::Series, marker::Marker};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Error, Task,
    checkpoints::{self, chain},
};

const AUDIT_EVERY: Duration = Duration::from_secs(3600);
const AWAIT_RENEWAL_FOR: Duration = Duration::from_secs(20);

pub(crate) struct Auditor {
    services: Arc<Services>,
    last: Instant,
}

impl Auditor {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, last: Instant::now() }
    }
}

impl Task for Auditor {
    const NAME: &'static str = "audit";

    async fn step(&mut self) -> Result<(), Error> {
        let services = &self.services;
        if self.last.elapsed() < AUDIT_EVERY || services.controller_group.leading().is_none() {
            return Ok(());
        }
        self.last = Instant::now();
        check_presence(services).await?;
        put_back_markers(services).await?;
        for (series, error) in missing_checkpoints(services).await? {
            tracing::error!(%error, "a checkpoint has been deleted, and a full one is being written");
            renew(services, series).await?;
        }
        Ok(())
    }
}

fn own_marker(services: &Services) -> Marker {
    let cluster = services.controller.read();
    Marker::stand_in(cluster.id, cluster.incarnation, cluster.shards.len() as u32)
}

/// Fails for a store that has nothing of the cluster, as a folder has when its disk is not mounted. That
/// all its objects are missing then says nothing about them.
pub(crate) async fn check_presence(services: &Services) -> Result<(), StoreError> {
    let (marker, bucket) = (own_marker(services), &services.bucket);
    if Marker::get(bucket, marker.incarnation).await?.is_some()
        || !bucket.list("meta").await?.is_empty()
        || !bucket.list("l1").await?.is_empty()
    {
        return Ok(());
    }
    let reason = "it has nothing of this cluster; see that it is the right one, and is mounted";
    Err(StoreError::Refused { key: marker.key(), reason: reason.to_owned() })
}

/// Fails unless the store has the cluster's marker, and takes writes from this broker.
pub async fn check_store(services: &Services) -> Result<(), StoreError> {
    let (marker, bucket) = (own_marker(services), &services.bucket);
    match Marker::get(bucket, marker.incarnation).await? {
        Some(stored) => stored.check_store(bucket).await,
        None => Err(StoreError::Missing { key: marker.key() }),
    }
}

/// Those of earlier incarnations count too, since each stops the brokers of the one before.
pub(crate) async fn missing_markers(services: &Services) -> Result<Vec<Marker>, StoreError> {
    let (own, mut missing) = (own_marker(services), Vec::new());
    for incarnation in (1..=own.incarnation.0).map(Incarnation) {
        let marker = Marker::stand_in(own.cluster, incarnation, own.shards);
        missing
            .extend(Marker::get(&services.bucket, incarnation).await?.is_none().then_some(marker));
    }
    Ok(missing)
}

pub async fn put_back_markers(services: &Services) -> Result<(), StoreError> {
    for marker in missing_markers(services).await? {
        marker.claim(&services.bucket).await?;
        tracing::warn!(key = marker.key(), "a marker had been deleted, and has been written again");
    }
    Ok(())
}

/// For each series that lacks a checkpoint which Raft says that it has: the first such.
pub(crate) async fn missing_checkpoints(
    services: &Services,
) -> Result<Vec<(Series, StoreError)>, Error> {
    let (incarnation, shards, offsets) = {
        let cluster = services.controller.read();
        (cluster.incarnation, cluster.shards.len() as u32, cluster.offsets.len() as u32)
    };
    let shards = (0..shards).map(|shard| Series::Metastore(Shard(shard)));
    let mut chains = Vec::new();
    for series in shards.chain((0..offsets).map(Series::Offsets)).chain([Series::Controller]) {
        chains.extend(chain(services, series).await?.map(|chain| (series, chain)));
    }
    let stored = BTreeSet::from_iter(services.bucket.list(&format!("meta/{incarnation}")).await?);
    let mut missing = Vec::new();
    for (series, had) in chains {
        let mut keys =
            (had.full_number.max(1)..=had.number).map(|number| series.key(incarnation, number));
        let Some(key) = keys.find(|key| !stored.contains(key)) else { continue };
        // A new full checkpoint may just have replaced it.
        if chain(services, series).await?.is_some_and(|now| now.full_number == had.full_number) {
            missing.push((series, StoreError::Missing { key }));
        }
    }
    Ok(missing)
}

/// Raft has all that a checkpoint does, so a full one mends the series. Returns once that is written.
pub(crate) async fn renew(services: &Services, series: Series) -> Result<(), Error> {
    checkpoints::record(services, series, None).await?;
    let written = async {
        while chain(services, series).await?.is_some_and(|chain| chain.is_broken) {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    timeout(AWAIT_RENEWAL_FOR, written).await.unwrap_or_else(|_| {
        let (key, reason) =
            (format!("the checkpoint of {series}"), "it is not written yet".to_owned());
        Err(StoreError::Unavailable { key, reason }.into())
    })
}
