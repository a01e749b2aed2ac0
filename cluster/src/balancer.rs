//! The controller's leader keeps the cluster in shape: it adds brokers to the controller's group,
//! plans moves, and lets a decommissioned broker go once it holds nothing.

use std::{sync::Arc, time::Duration};

use alluvion_metadata::controller::Command;
use tokio::time::sleep;

use crate::Controller;

const PAUSE: Duration = Duration::from_millis(50);

/// A plan looks at every group, so a large cluster plans less often.
const PAUSE_PER_GROUP: Duration = Duration::from_micros(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub async fn balance(controller: Arc<Controller>) {
    let (mut reshapings, mut leaders) = (controller.reshapings(), controller.node.leader_changes());
    // The term and the reshaping for which there is nothing left to do.
    let mut finished = None;
    loop {
        let now = controller.group.leading().map(|term| (term, controller.image().reshaped));
        match now {
            Some((term, _)) if now != finished => {
                let is_founded = controller.image().version > 0;
                if !is_founded || step(&controller, term).await {
                    finished = now;
                }
                let placements = controller.image().placements.len() as u32;
                sleep(MAX_PAUSE.min(PAUSE + PAUSE_PER_GROUP * placements)).await;
            }
            _ => tokio::select! {
                biased;
                _ = reshapings.changed() => {}
                _ = leaders.changed() => {}
            },
        }
    }
}

/// Returns whether all is done.
async fn step(controller: &Controller, term: u64) -> bool {
    let cluster = controller.image();
    let (planner, balanced) = (controller.planner(&cluster), cluster.rebalance_asked);
    let (target, moves) = (planner.controller(), planner.moves(balanced.is_some()));
    let leaving = cluster.members.values().filter(|it| it.leaving).map(|it| it.broker.node);
    let drained: Vec<_> = leaving.filter(|node| !cluster.holds_replicas(*node)).collect();
    let mut done = controller.group.steer(term, &target).await;
    let removals = drained.into_iter().filter(|_| done).map(Command::Remove);
    let moves =
        (!moves.is_empty() || balanced.is_some()).then_some(Command::Move { moves, balanced });
    for command in removals.chain(moves).collect::<Vec<_>>() {
        done &= controller.change(&command).await.is_ok();
    }
    done
}
