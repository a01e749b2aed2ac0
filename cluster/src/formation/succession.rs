//! `--restore`: taking the bucket over as the cluster's next incarnation.

use alluvion_metadata::{controller::Recorded, metastore::Metastore};
use alluvion_protocol::{Address, Incarnation};
use alluvion_replication::{PeerError, Peers};
use alluvion_storage::{
    Bucket, StoreError,
    checkpoint::{Checkpoint, Series},
    l1::L1Id,
    marker::Marker,
};
use anyhow::{bail, ensure};
use futures::future::join_all;

use super::Formation;

impl Formation<'_> {
    /// For an empty data directory that is to replace incarnation `old`. Returns whether `newest` is
    /// the incarnation to join; if not, the marker is to be read again.
    pub(super) async fn succeed(
        &mut self,
        peers: &Peers,
        own_address: &Address,
        newest: Marker,
        old: Incarnation,
    ) -> anyhow::Result<bool> {
        let restorable = self.patiently(|bucket| newest.restorable(bucket)).await?;
        ensure!(
            old <= restorable,
            "the restore of incarnation {restorable} is unfinished; give that to --restore"
        );
        if old < restorable {
            return Ok(true);
        }
        let is_first_try = newest.incarnation == old;
        if is_first_try {
            self.refuse_if_answering(peers, own_address, newest).await?;
        }
        let (others, refusal) = self.probe_seeds(peers).await;
        let is_under_way = others.iter().any(|other| {
            other.cluster == Some(newest.peer_id()) || (other.node, other.disk) == newest.founder
        });
        if is_under_way && !is_first_try {
            return Ok(true);
        }
        if !self.is_first_among(&others) || others.iter().any(|other| other.cluster.is_some()) {
            return self.wait(refusal, "a majority of the seeds").await.map(|()| false);
        }
        let incarnation = Incarnation(newest.incarnation.0 + 1);
        let most = Incarnation::MAX;
        ensure!(incarnation <= most, "a cluster has at most {most} incarnations");
        if !is_first_try {
            // A restore whose founder has gone must not be completed beside the next.
            let fence = || Checkpoint::fence(newest.cluster, incarnation, Series::Controller, 1);
            let first = self.patiently(|bucket| fence().create(bucket, newest.incarnation)).await?;
            if first.incarnation == newest.incarnation {
                return Ok(true);
            }
        }
        let (founder, mut shards) = ((self.identity.node, self.identity.disk), newest.shards);
        if newest.is_missing() {
            shards = self.settings.metastore_partitions;
            ensure!(
                self.patiently(|bucket| fits_shards(bucket, old, shards)).await?,
                "the marker {:?} is missing; set metastore.partitions to what the cluster was created with, which is not {shards}",
                newest.key()
            );
        }
        self.claim(Marker { incarnation, founder, shards, restores: Some(old), ..newest }).await?;
        Ok(false)
    }

    /// A restore can be taken over just as a broker sets out to join it.
    pub(super) async fn refuse_if_superseded(&self, ours: Marker) -> anyhow::Result<()> {
        let newest = self.patiently(Marker::read).await?.unwrap_or(ours).incarnation;
        ensure!(
            newest == ours.incarnation,
            "incarnation {newest} has taken over while this broker was joining {}; start it again",
            ours.incarnation
        );
        Ok(())
    }

    async fn refuse_if_answering(
        &self,
        peers: &Peers,
        own: &Address,
        old: Marker,
    ) -> anyhow::Result<()> {
        let checkpoint =
            self.patiently(|bucket| Series::Controller.replay(bucket, old.incarnation)).await?;
        let recorded = Recorded::read(&checkpoint.unwrap_or_default().records)
            .map_err(|reason| StoreError::damaged("meta/controller", reason))?;
        let brokers = recorded.brokers.iter().map(|(_, address)| address);
        let addresses: Vec<_> = brokers
            .chain(self.other_seeds().map(|seed| &seed.address))
            .filter(|it| *it != own)
            .collect();
        for (address, answer) in
            addresses.iter().zip(join_all(addresses.iter().map(|it| peers.probe(it))).await)
        {
            match answer {
                Err(PeerError::Unreachable(_)) => {}
                Ok(greeting) if greeting.cluster != Some(old.peer_id()) => {}
                _ => bail!(
                    "a broker of incarnation {} still answers at {address}; stop all of them before a restore, or rehearse one with --drill",
                    old.incarnation
                ),
            }
        }
        Ok(())
    }
}

/// Whether the bucket's files and checkpoints are laid out for this many shards. The marker says how many
/// there are, so this is for a bucket that has lost it.
async fn fits_shards(bucket: &Bucket, of: Incarnation, shards: u32) -> Result<bool, StoreError> {
    let files = bucket.list("l1").await?;
    let mut fits =
        files.iter().filter_map(|key| L1Id::parse(key)).all(|file| file.shard.0 < shards);
    for series in Series::written(bucket, of).await? {
        let Series::Metastore(shard) = series else { continue };
        let records = series.replay_to_gap(bucket, of).await?.0.records;
        let partitions = Metastore::of_records(shard, &records)
            .and_then(|store| store.look(|it| it.partitions()));
        fits &= shard.0 < shards
            && partitions.is_ok_and(|all| all.iter().all(|it| it.shard(shards) == shard));
    }
    Ok(fits)
}
