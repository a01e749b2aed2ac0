//! A leader's part in placement: it brings its group's members to the controller's target, and
//! hands the lead back to the preferred broker.

use std::{sync::Arc, time::Duration};

use alluvion_config::Settings;
use alluvion_metadata::controller::Command;
use alluvion_protocol::RaftGroupId;
use alluvion_replication::{Group, Node, Target};
use alluvion_runtime::Runtime;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::Controller;

const PAUSE: Duration = Duration::from_millis(100);
const GROUPS_AT_ONCE: usize = 128;
/// A broker that keeps dropping out is not handed leads each time it is back.
const STEADY_FOR: Duration = Duration::from_secs(2);

pub struct Steering {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
}

impl Steering {
    pub async fn run(self) {
        let (mut reshapings, mut leaders) =
            (self.controller.reshapings(), self.node.leader_changes());
        loop {
            let busy = self.move_members().await | self.return_leads().await;
            sleep(PAUSE).await;
            if !busy {
                tokio::select! {
                    biased;
                    _ = reshapings.changed() => {}
                    _ = leaders.changed() => {}
                }
            }
        }
    }

    /// Returns whether there was anything to do.
    async fn move_members(&self) -> bool {
        let cluster = self.controller.image();
        let moving = cluster.placements.iter().filter(|(_, it)| it.moving_from.is_some());
        let groups = moving.filter_map(|(id, _)| self.node.group(*id));
        let moving = Vec::from_iter(groups.filter_map(|it| it.leading().map(|term| (it, term))));
        // Targets are read after the terms, and up to date. A stale one could undo a later leader's
        // work, and bring back replicas that have been deleted.
        if moving.is_empty() || self.controller.refresh().await.is_err() {
            return !moving.is_empty();
        }
        let step = |(group, term): (Arc<Group>, u64)| {
            let placement = self.controller.image().placements.get(&group.id).cloned();
            self.runtime.start(async move {
                let placement = placement?;
                let target = Target { voters: placement.replicas, learners: Vec::new() };
                group.steer(term, &target).await.then_some((group.id, placement.revision))
            })
        };
        let steps: Vec<_> = stream::iter(moving).map(step).buffered(GROUPS_AT_ONCE).collect().await;
        let settled: Vec<(RaftGroupId, u32)> = steps.into_iter().flatten().collect();
        if !settled.is_empty() {
            let _ = self.controller.change(&Command::Settled(settled)).await;
        }
        true
    }

    /// Returns whether some lead is still to go back.
    async fn return_leads(&self) -> bool {
        let (node, cluster) = (&self.node, self.controller.image());
        if !self.settings.auto_leader_rebalance || node.is_draining() {
            return false;
        }
        let due = cluster.placements.iter().filter_map(|(id, placement)| {
            let preferred = Some(placement.replicas[0].node).filter(|it| *it != node.id)?;
            let leader = node.leader(*id).filter(|leader| leader.node == node.id)?;
            let ready = placement.moving_from.is_none() && leader.in_sync.contains(&preferred);
            ready.then_some((node.group(*id)?, preferred))
        });
        let due = Vec::from_iter(due.take(GROUPS_AT_ONCE));
        for (group, preferred) in &due {
            if node.peers.linked_since(*preferred).is_some_and(|at| at.elapsed() >= STEADY_FOR) {
                group.transfer(*preferred).await;
            }
        }
        !due.is_empty()
    }
}
