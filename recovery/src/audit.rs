//! Holds the markers and checkpoints in the bucket against what Raft knows, and writes again those that
//! have gone. The controller's leader does so every hour, and `storage repair` on request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_maintenance::{Chains, Error, Since, Task};
use alluvion_protocol::{Incarnation, Shard};
use alluvion_storage::{Bucket, StoreError, checkpoint::Series, marker::Marker};
use tokio::time::{sleep, timeout};

const AUDIT_EVERY: Duration = Duration::from_secs(3600);
const AWAIT_RENEWAL_FOR: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Auditor {
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    pub chains: Chains,
    pub state: Since,
}

impl Task for Auditor {
    const NAME: &'static str = "audit";

    async fn step(&mut self) -> Result<(), Error> {
        if self.state.0.elapsed() < AUDIT_EVERY || !self.controller.is_led_here() {
            return Ok(());
        }
        self.state = Since::default();
        self.check_presence().await?;
        self.put_back_markers().await?;
        for (series, error) in self.missing_checkpoints().await? {
            tracing::error!(%error, "a checkpoint is lost, and a full one is being written");
            self.renew(series).await?;
        }
        Ok(())
    }
}

impl Auditor {
    fn own_marker(&self) -> Marker {
        let cluster = self.controller.image();
        Marker::stand_in(cluster.id, cluster.incarnation, cluster.shards.len() as u32)
    }

    /// Fails for a store that has nothing of the cluster, as a folder has when its disk is not mounted.
    /// That all its objects are missing then says nothing about them.
    pub(crate) async fn check_presence(&self) -> Result<(), StoreError> {
        let (marker, bucket) = (self.own_marker(), &self.bucket);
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
    pub async fn check_store(&self) -> Result<(), StoreError> {
        let marker = self.own_marker();
        match Marker::get(&self.bucket, marker.incarnation).await? {
            Some(stored) => stored.check_store(&self.bucket).await,
            None => Err(StoreError::Missing { key: marker.key() }),
        }
    }

    /// The markers of earlier incarnations count too, since each stops the brokers of the one before.
    pub(crate) async fn missing_markers(&self) -> Result<Vec<Marker>, StoreError> {
        let (own, mut missing) = (self.own_marker(), Vec::new());
        for incarnation in (1..=own.incarnation.0).map(Incarnation) {
            let marker = Marker::stand_in(own.cluster, incarnation, own.shards);
            missing
                .extend(Marker::get(&self.bucket, incarnation).await?.is_none().then_some(marker));
        }
        Ok(missing)
    }

    pub async fn put_back_markers(&self) -> Result<(), StoreError> {
        for marker in self.missing_markers().await? {
            marker.claim(&self.bucket).await?;
            tracing::warn!(
                key = marker.key(),
                "a marker had been deleted, and has been written again"
            );
        }
        Ok(())
    }

    /// Each series that lacks a checkpoint which Raft says that it has, or has another in its place.
    pub(crate) async fn missing_checkpoints(&self) -> Result<Vec<(Series, StoreError)>, Error> {
        let (cluster, mut chains) = (self.controller.image(), Vec::new());
        let shards = (0..cluster.shards.len() as u32).map(|shard| Series::Metastore(Shard(shard)));
        let offsets = (0..cluster.offsets.len() as u32).map(Series::Offsets);
        for series in shards.chain(offsets).chain([Series::Controller]) {
            chains.extend(self.chains.chain(series).await?.map(|chain| (series, chain)));
        }
        let (of, mut missing) = (cluster.incarnation, Vec::new());
        while !chains.is_empty() {
            let sizes = BTreeMap::from_iter(self.bucket.list_sizes(&format!("meta/{of}")).await?);
            for (series, had) in std::mem::take(&mut chains) {
                let error = match series.check_links(&self.bucket, of, &sizes, had.number).await {
                    Ok(index) if index == had.index || had.is_broken => continue,
                    Ok(_) => StoreError::Supplanted { key: series.key(of, had.number) },
                    Err(error) if error.is_loss() => error,
                    Err(error) => return Err(error.into()),
                };
                match self.chains.chain(series).await? {
                    Some(chain) if chain.full_number == had.full_number => {
                        missing.push((series, error))
                    }
                    // A new full checkpoint has just replaced it, and is looked for instead.
                    chain => chains.extend(chain.map(|chain| (series, chain))),
                }
            }
        }
        Ok(missing)
    }

    /// Raft has all that a checkpoint does, so a full one repairs the series. Returns once that is written.
    pub(crate) async fn renew(&self, series: Series) -> Result<(), Error> {
        self.chains.record(series, None).await?;
        let written = async {
            while self.chains.chain(series).await?.is_some_and(|chain| chain.is_broken) {
                sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        timeout(AWAIT_RENEWAL_FOR, written).await.unwrap_or_else(|_| {
            let (key, reason) = (format!("the checkpoint of {series}"), "it is not written yet");
            Err(StoreError::Unavailable { key, reason: reason.to_owned() }.into())
        })
    }
}
