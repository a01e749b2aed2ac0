//! Finding out that the data directory is an old copy, before the broker votes or writes with it.

use std::{sync::Arc, time::Duration};

use alluvion_metadata::controller::{self, Recorded, Refusal};
use alluvion_protocol::{DiskId, NodeId};
use alluvion_replication::{Peers, Wal};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, StoreError, checkpoint::Series, marker::Marker, stamps};
use anyhow::{bail, ensure};
use futures::FutureExt;
use tokio::time::timeout;

use super::{Formation, IDENTITY, Identity};

/// A seed that takes longer says what it knows when it links.
const AWAIT_SEEDS_FOR: Duration = Duration::from_secs(1);

/// Makes the data directory a stranger to the cluster. Its logs are of replicas that it no longer has, and
/// are deleted as it joins.
async fn disown(wal: &Wal, node: NodeId, runtime: &Runtime) -> Identity {
    let identity = Identity { node, disk: DiskId(runtime.random() as u32), cluster: None };
    wal.set_identity(IDENTITY.seal(&identity)).await;
    identity
}

/// Whether the controller's newest checkpoint was made by `node` alone, from entries after `last_index`.
/// Unlike stamps, this needs nothing that 0.1.0 does not write.
async fn has_later_checkpoint(
    bucket: &Bucket,
    marker: Marker,
    node: NodeId,
    last_index: u64,
) -> Result<bool, StoreError> {
    let (series, of) = (Series::Controller, marker.incarnation);
    let check = async {
        if series.newest(bucket, of).await?.is_none_or(|newest| newest.index <= last_index) {
            return Ok(false);
        }
        let records = series.replay(bucket, of).await?.unwrap_or_default().records;
        Ok(Recorded::read(&records)
            .is_ok_and(|it| matches!(it.brokers[..], [(only, _)] if only == node)))
    };
    check.await.or_else(|error: StoreError| if error.is_loss() { Ok(false) } else { Err(error) })
}

impl Formation<'_> {
    /// A broker that has seeds gives an old copy up, and joins as an empty one does. Any other refuses it.
    pub(super) async fn check_disk(&mut self, peers: &Peers, marker: Marker) -> anyhow::Result<()> {
        let Some(witness) = self.witness_against_disk(peers, marker).await? else { return Ok(()) };
        let why =
            format!("the data directory is an old copy: {witness} later writes of this broker");
        if self.other_seeds().next().is_none() {
            bail!(
                "{why}, and starting from it would lose records; put the newest one back, or start with an empty one and --restore {} (or with --seeds, if other brokers are left)",
                marker.incarnation
            );
        }
        tracing::warn!("{why}; it is given up, and the broker rejoins as an empty one");
        (self.identity, self.is_new) =
            (disown(self.wal, self.identity.node, self.runtime).await, true);
        peers.replace_disk(self.identity.disk);
        Ok(())
    }

    async fn witness_against_disk(
        &self,
        peers: &Peers,
        marker: Marker,
    ) -> anyhow::Result<Option<&'static str>> {
        let Identity { node, disk, .. } = self.identity;
        let stamped =
            self.patiently(|bucket| stamps::greatest(bucket, marker.incarnation, node, disk));
        let (writes, _) =
            futures::future::join(stamped, timeout(AWAIT_SEEDS_FOR, self.probe_seeds(peers))).await;
        let (writes, last_index) = (writes?, self.wal.last_index(controller::GROUP)?);
        ensure!(writes != stamps::REPLACED, "cannot join the cluster: {}", Refusal::Retired);
        Ok(if peers.refused_as_old_copy(disk).now_or_never().is_some() {
            Some("a peer has seen")
        } else if writes > self.wal.writes_at_start
            || self
                .patiently(|bucket| has_later_checkpoint(bucket, marker, node, last_index))
                .await?
        {
            Some("the bucket has")
        } else {
            None
        })
    }
}

/// Stops the broker if a peer that was not there to be asked at the start knows its disk to be an old copy.
pub async fn stop_if_old_copy(peers: Arc<Peers>, wal: Arc<Wal>, runtime: Runtime) {
    let own = peers.own_stamp();
    peers.refused_as_old_copy(own.disk).await;
    disown(&wal, own.node, &runtime).await;
    runtime.fail("the data directory is an old copy: a peer has seen later writes of this broker; start it again, and it rejoins as an empty one");
}
