//! A leader's part in placement: it brings its group's members to the controller's target, and
//! hands the lead back to the preferred broker.

use std::{sync::Arc, time::Duration};

use alluvion_metadata::controller::Command;
use alluvion_protocol::GroupId;
use alluvion_replication::{Group, Target};
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::Services;

const PAUSE: Duration = Duration::from_millis(100);
const GROUPS_AT_ONCE: usize = 128;
/// A broker that keeps dropping out is not handed leads each time it is back.
const STEADY_FOR: Duration = Duration::from_secs(2);

pub(crate) async fn run(services: Arc<Services>) {
    let (mut reshapings, mut leaders) =
        (services.controller.reshapings(), services.node.leader_changes());
    loop {
        let busy = move_members(&services).await | return_leads(&services).await;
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
async fn move_members(services: &Services) -> bool {
    let moving: Vec<(Arc<Group>, u64)> = {
        let cluster = services.controller.read();
        let moving =
            cluster.placements.iter().filter(|(_, placement)| placement.moving_from.is_some());
        let groups = moving.filter_map(|(id, _)| services.node.group(*id));
        groups.filter_map(|group| group.leading().map(|term| (group, term))).collect()
    };
    // Targets are read after the terms, and up to date. A stale one could undo a later leader's
    // work, and bring back replicas that have been deleted.
    if moving.is_empty() || services.refresh().await.is_err() {
        return !moving.is_empty();
    }
    let step = |(group, term): (Arc<Group>, u64)| {
        let placement = services.controller.read().placements.get(&group.id).cloned();
        services.runtime.start(async move {
            let placement = placement?;
            let target = Target { voters: placement.replicas, learners: Vec::new() };
            group.steer(term, &target).await.then_some((group.id, placement.revision))
        })
    };
    let steps: Vec<_> = stream::iter(moving).map(step).buffered(GROUPS_AT_ONCE).collect().await;
    let settled: Vec<(GroupId, u32)> = steps.into_iter().flatten().collect();
    if !settled.is_empty() {
        let _ = services.control(&Command::Settled(settled)).await;
    }
    true
}

/// Returns whether some lead is still to go back.
async fn return_leads(services: &Services) -> bool {
    let node = &services.node;
    if !services.settings.auto_leader_rebalance || node.is_draining() {
        return false;
    }
    let due: Vec<_> = {
        let cluster = services.controller.read();
        let due = cluster.placements.iter().filter_map(|(id, placement)| {
            let preferred =
                Some(placement.replicas[0].node).filter(|preferred| *preferred != node.id)?;
            let leader = node.leader(*id).filter(|leader| leader.node == node.id)?;
            let ready = placement.moving_from.is_none() && leader.in_sync.contains(&preferred);
            ready.then_some((node.group(*id)?, preferred))
        });
        due.take(GROUPS_AT_ONCE).collect()
    };
    for (group, preferred) in &due {
        if node.peers.linked_since(*preferred).is_some_and(|since| since.elapsed() >= STEADY_FOR) {
            group.transfer(*preferred).await;
        }
    }
    !due.is_empty()
}
