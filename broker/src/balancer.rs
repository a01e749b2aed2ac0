//! The controller's leader keeps the cluster in shape: it adds brokers to the controller's group,
//! plans moves, and lets a decommissioned broker go once it holds nothing.

use std::{sync::Arc, time::Duration};

use alluvion_metadata::controller::{Command, planner::Planner};
use alluvion_partition::Services;
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(50);

pub(crate) async fn run(services: Arc<Services>) {
    let (mut reshapings, mut leaders) =
        (services.controller.reshapings(), services.node.leader_changes());
    // The term and the reshaping for which there is nothing left to do.
    let mut finished = None;
    loop {
        let now = services
            .controller_group
            .leading()
            .map(|term| (term, services.controller.read().reshaped));
        match now {
            Some((term, _)) if now != finished => {
                let is_founded = services.controller.read().version > 0;
                if !is_founded || step(&services, term).await {
                    finished = now;
                }
                sleep(PAUSE).await;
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
async fn step(services: &Services, term: u64) -> bool {
    let (target, moves, balanced, drained) = {
        let cluster = services.controller.read();
        let planner = Planner::new(&cluster, |node| services.node.is_live(node));
        let leaving = cluster
            .members
            .values()
            .filter(|member| member.leaving)
            .map(|member| member.broker.node);
        let drained: Vec<_> = leaving.filter(|node| !cluster.holds_replicas(*node)).collect();
        (
            planner.controller(),
            planner.moves(cluster.rebalance_asked.is_some()),
            cluster.rebalance_asked,
            drained,
        )
    };
    let mut done = services.controller_group.steer(term, &target).await;
    let removals = drained.into_iter().filter(|_| done).map(Command::Remove);
    let moves =
        (!moves.is_empty() || balanced.is_some()).then_some(Command::Move { moves, balanced });
    for command in removals.chain(moves).collect::<Vec<_>>() {
        done &= services.control(&command).await.is_ok();
    }
    done
}
