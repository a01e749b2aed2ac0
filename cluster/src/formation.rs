//! Finding, founding or joining a cluster.
//!
//! A cluster begins as one broker: the one whose marker gets into the bucket. The others read the
//! marker, link with the seeds, and ask the controller to take them in.

mod copies;
mod join;
mod succession;

use std::time::Duration;

use alluvion_config::{Seed, Settings};
use alluvion_protocol::{Address, ClusterId, DiskId, Incarnation, NodeId, envelope::Format};
use alluvion_replication::{Greeting, PeerError, Peers, Wal};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, StoreError, marker::Marker};
use anyhow::{Context, bail, ensure};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

pub use copies::stop_if_old_copy;

const IDENTITY: Format = Format { magic: *b"ALVD", version: 1 };
/// A refusal may be over soon: a peer can take this long to see that our last run has died.
const BEAR_REFUSAL_FOR: Duration = Duration::from_secs(6);
const WARN_EVERY: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

/// Whose data directory this is.
#[derive(Serialize, Deserialize)]
struct Identity {
    node: NodeId,
    disk: DiskId,
    cluster: Option<(ClusterId, Incarnation)>,
}

pub struct Formation<'a> {
    settings: &'a Settings,
    runtime: &'a Runtime,
    wal: &'a Wal,
    bucket: &'a Bucket,
    identity: Identity,
    is_new: bool,
    refused_since: Option<Instant>,
    warned: Instant,
}

impl<'a> Formation<'a> {
    pub async fn open(
        settings: &'a Settings,
        runtime: &'a Runtime,
        wal: &'a Wal,
        bucket: &'a Bucket,
    ) -> anyhow::Result<Self> {
        let identity = match wal.identity() {
            Some(sealed) => {
                IDENTITY.open(&sealed).context("the data directory's identity is damaged")?
            }
            None => {
                let disk = DiskId(runtime.random() as u32);
                let identity = Identity { node: settings.node_id, disk, cluster: None };
                wal.set_identity(IDENTITY.seal(&identity)).await;
                identity
            }
        };
        let (owner, is_new) = (identity.node, identity.cluster.is_none());
        ensure!(
            is_new || owner == settings.node_id,
            "the data directory belongs to node {owner}; start with --node-id {owner}"
        );
        let identity = Identity { node: settings.node_id, ..identity };
        let warned = Instant::now();
        Ok(Self { settings, runtime, wal, bucket, identity, is_new, refused_since: None, warned })
    }

    pub fn disk(&self) -> DiskId {
        self.identity.disk
    }

    fn other_seeds(&self) -> impl Iterator<Item = &'a Seed> + use<'a> {
        let settings = self.settings;
        settings.seeds.iter().filter(|seed| seed.node != settings.node_id)
    }

    /// Waits out a store that is down or throttling. Any other error ends the start.
    async fn patiently<T, F>(&self, request: impl Fn(&'a Bucket) -> F) -> anyhow::Result<T>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        loop {
            match request(self.bucket).await {
                Err(error @ StoreError::Unavailable { .. }) => {
                    tracing::warn!(%error, "waiting for the store")
                }
                result => {
                    return result
                        .with_context(|| format!("cannot use {}", self.settings.store_location()));
                }
            }
            sleep(self.runtime.jitter(Duration::from_secs(1))).await;
        }
    }

    /// A pause between tries. It fails once peers have gone on refusing us.
    async fn wait(&mut self, refusal: Option<PeerError>, for_what: &str) -> anyhow::Result<()> {
        self.refused_since =
            refusal.as_ref().map(|_| self.refused_since.unwrap_or_else(Instant::now));
        if let Some((refusal, since)) = refusal.zip(self.refused_since) {
            ensure!(since.elapsed() < BEAR_REFUSAL_FOR, "cannot join the cluster: {refusal}");
        }
        if self.warned.elapsed() >= WARN_EVERY {
            self.warned = Instant::now();
            tracing::warn!("waiting for {for_what}");
        }
        sleep(self.runtime.jitter(POLL)).await;
        Ok(())
    }

    /// Returns the marker of the cluster that this broker belongs in, which it may have founded.
    pub async fn find_cluster(
        &mut self,
        peers: &Peers,
        own_address: &Address,
    ) -> anyhow::Result<Marker> {
        let (store, old) = (self.settings.store_location(), self.settings.restore.map(Incarnation));
        // Such a broker can only found a cluster, so it need not look for one first.
        let is_alone = self.is_new && old.is_none() && self.other_seeds().next().is_none();
        let mut founded = if is_alone { self.try_to_found(peers).await? } else { None };
        let (marker, is_founder) = loop {
            if let Some(marker) = founded {
                break (marker, true);
            }
            let Some(marker) = self.patiently(Marker::read).await? else {
                if let Some((ours, _)) = self.identity.cluster {
                    bail!(
                        "{store} is not the store of the data directory's cluster {ours}: it has no marker"
                    );
                }
                ensure!(old.is_none(), "{store} has no cluster to restore");
                founded = self.try_to_found(peers).await?;
                continue;
            };
            self.check_identity(marker, old)?;
            let is_founder = marker.founder == (self.identity.node, self.identity.disk);
            match old.filter(|_| self.is_new && !is_founder) {
                Some(old) if !self.succeed(peers, own_address, marker, old).await? => {}
                _ => break (marker, is_founder),
            }
        };
        if self.is_new && !is_founder && self.other_seeds().next().is_none() {
            bail!(
                "{store} belongs to cluster {}, which this empty data directory is not part of; name its brokers with --seeds, use another prefix, or, if it is lost, replace it with --restore {}",
                marker.cluster,
                self.patiently(|bucket| marker.restorable(bucket)).await?
            );
        }
        if !self.is_new {
            self.check_disk(peers, marker).await?;
        }
        if !marker.is_missing() {
            self.patiently(|bucket| marker.check_store(bucket)).await?;
        }
        Ok(marker)
    }

    fn check_identity(&self, marker: Marker, old: Option<Incarnation>) -> anyhow::Result<()> {
        let (store, Marker { cluster, incarnation, .. }) = (self.settings.store_location(), marker);
        ensure!(
            old <= Some(incarnation),
            "{store} is at incarnation {incarnation}; give that to --restore"
        );
        let Some((our_cluster, ours)) = self.identity.cluster else { return Ok(()) };
        ensure!(
            cluster == our_cluster,
            "{store} belongs to cluster {cluster}, but the data directory to cluster {our_cluster}"
        );
        ensure!(
            incarnation == ours,
            "the data directory is from incarnation {ours}, which a restore has replaced; start with an empty one"
        );
        ensure!(
            old != Some(ours),
            "a restore needs an empty data directory, and this one belongs to the cluster"
        );
        Ok(())
    }

    /// The seeds that answer, and the refusal of one that will not.
    async fn probe_seeds(&self, peers: &Peers) -> (Vec<Greeting>, Option<PeerError>) {
        let answers = join_all(self.other_seeds().map(|seed| peers.probe(&seed.address))).await;
        let mut errors = answers.iter().filter_map(|answer| answer.clone().err());
        let refusal = errors.find(|error| !matches!(error, PeerError::Unreachable(_)));
        (answers.into_iter().flatten().collect(), refusal)
    }

    /// Whether most seeds are up, and ours is the lowest id among them.
    fn is_first_among(&self, others: &[Greeting]) -> bool {
        let (seeds, node) = (&self.settings.seeds, self.identity.node);
        (seeds.is_empty() || seeds.iter().any(|seed| seed.node == node))
            && 2 * (others.len() + 1) > seeds.len()
            && others.iter().all(|other| other.node > node)
    }

    /// Returns whether the incarnation is ours.
    async fn claim(&self, marker: Marker) -> anyhow::Result<bool> {
        // The marker names the founder by these, so they must outlast a crash.
        self.wal.set_identity(IDENTITY.seal(&self.identity)).await;
        let owner = self.patiently(|bucket| marker.claim(bucket)).await?;
        self.runtime.step("start-marker-written");
        Ok(owner == marker)
    }

    /// Writes the first marker and returns it, if this broker is to and no seed is in a cluster.
    async fn try_to_found(&mut self, peers: &Peers) -> anyhow::Result<Option<Marker>> {
        let (node, store) = (self.identity.node, self.settings.store_location());
        let (others, refusal) = self.probe_seeds(peers).await;
        let in_cluster = others.iter().find_map(|other| Some((other.node, other.cluster?)));
        let has_data = !self.patiently(|bucket| bucket.list("meta")).await?.is_empty();
        // Read last, since a founder writes the marker before anything else.
        if (has_data || in_cluster.is_some()) && self.patiently(Marker::read).await?.is_some() {
            return Ok(None);
        }
        if let Some((other, cluster)) = in_cluster {
            bail!(
                "broker {other} is in cluster {cluster}, but {store} has no marker: the brokers do not see the same store"
            );
        }
        ensure!(!has_data, "{store} holds a cluster's data but no marker; use another prefix");
        if !self.is_first_among(&others) {
            return self.wait(refusal, "a majority of the seeds").await.map(|()| None);
        }
        let cluster = ClusterId(
            uuid::Builder::from_random_bytes(self.runtime.random_u128().to_be_bytes()).into_uuid(),
        );
        let (founder, shards) = ((node, self.identity.disk), self.settings.metastore_partitions);
        let marker =
            Marker { cluster, incarnation: Incarnation(1), founder, shards, restores: None };
        Ok(self.claim(marker).await?.then_some(marker))
    }
}
