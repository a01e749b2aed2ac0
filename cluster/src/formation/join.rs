//! Joining the cluster that has been found.

use alluvion_metadata::controller::{Broker, Command, GROUP, Refusal};
use alluvion_replication::PeerError;
use alluvion_storage::marker::Marker;
use anyhow::anyhow;
use tokio::time::timeout;

use super::{Formation, IDENTITY, POLL};
use crate::Controller;

const NO_CONTROLLER: &str = "the cluster's controller; if most of its brokers have lost their data directories, or have old copies, it takes --restore";

impl Formation<'_> {
    /// Registers with the controller, and brings the local replica of that up to date. Returns
    /// whether this was the data directory's first time.
    pub async fn join(
        &mut self,
        controller: &Controller,
        marker: Marker,
        broker: Broker,
    ) -> anyhow::Result<bool> {
        let node = &controller.node;
        node.peers.enter(marker.peer_id());
        self.other_seeds().for_each(|seed| node.peers.set_address(seed.node, seed.address.clone()));
        for member in controller.image().members.values() {
            node.peers.set_address(member.broker.node, member.broker.peer_address.clone());
        }
        loop {
            let mut changes = node.leader_changes();
            if node.leader(GROUP).is_none() {
                if timeout(POLL, changes.changed()).await.is_err() {
                    let refusal = node.peers.refusals().pop();
                    if let Some(PeerError::ForeignCluster(..)) = refusal {
                        self.refuse_if_superseded(marker).await?;
                    }
                    self.wait(refusal, NO_CONTROLLER).await?;
                }
                continue;
            }
            // Only now is it certain that the marker's cluster is the one we have reached.
            if self.identity.cluster.replace((marker.cluster, marker.incarnation)).is_none() {
                self.wal.set_identity(IDENTITY.seal(&self.identity)).await;
            }
            if register(controller, marker, &broker).await? {
                return Ok(self.is_new);
            }
            self.wait(None, "the cluster's controller").await?;
        }
    }
}

async fn register(
    controller: &Controller,
    marker: Marker,
    broker: &Broker,
) -> anyhow::Result<bool> {
    let (id, incarnation, shards) = (marker.cluster, marker.incarnation, marker.shards);
    let founds = marker.founder == (broker.node, broker.disk) && controller.image().version == 0;
    let found = founds.then(|| Command::Found { id, incarnation, shards, founder: broker.clone() });
    for command in found.into_iter().chain([Command::Register(broker.clone())]) {
        // Not by `Controller::change`, which waits for a replica that a refused broker never gets.
        let Ok(answer) = controller.leader.propose(&command).await else { return Ok(false) };
        match answer.body {
            Ok(_) => {}
            Err(Refusal::NotFounded) => return Ok(false),
            Err(refusal) => return Err(anyhow!("cannot join the cluster: {refusal}")),
        }
    }
    Ok(controller.refresh().await.is_ok())
}
