//! How storage and the cluster are doing, for the CLI, the console and metrics.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use alluvion_cluster::Controller;
use alluvion_metadata::controller::{self, planner::Planner};
use alluvion_partition::Partitions;
use alluvion_protocol::plural::counted_as;
use alluvion_protocol::{
    NodeId,
    admin::{BrokerStatus, ClusterStatus, PartitionStatus},
};
use alluvion_replication::{Node, ReplicaId};

/// A partition that is being reconciled trails the cluster epoch by no more than this.
pub const NORMAL_LAG_EPOCHS: u64 = 3;

#[derive(Clone)]
pub struct Status {
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub partitions: Arc<Partitions>,
    /// Whether the broker has caught up since it started.
    pub state: Arc<AtomicBool>,
}

impl Status {
    /// Whether Kafka requests can succeed, the store permitting.
    pub fn is_ready(&self) -> bool {
        !self.node.is_draining() && self.node.leader(controller::GROUP).is_some()
    }

    /// What `/readyz` says. A rollout takes the next broker down as soon as this one is ready, so after a
    /// start it also waits for its replicas. One that falls behind later does not take it out of service.
    pub fn passes_probe(&self) -> bool {
        if self.is_ready() && !self.state.load(Relaxed) && self.has_caught_up() {
            self.state.store(true, Relaxed);
        }
        self.is_ready() && self.state.load(Relaxed)
    }

    /// It does not wait for a group that cannot go on without another broker.
    fn has_caught_up(&self) -> bool {
        let (node, cluster) = (&self.node, self.controller.image());
        let is_in_sync = |group, replicas: &[ReplicaId], is_moving: bool| {
            !replicas.iter().any(|it| it.node == node.id)
                || (is_moving && replicas.iter().any(|it| !node.is_live(it.node)))
                || node.leader(group).is_none_or(|leader| leader.in_sync.contains(&node.id))
        };
        let target = Planner::new(&cluster, |_| true).controller();
        let voters = Vec::from_iter(target.voters.iter().copied());
        is_in_sync(controller::GROUP, &voters, !self.controller.group.has_members(&target))
            && (cluster.placements.iter())
                .all(|(group, it)| is_in_sync(*group, &it.replicas, it.moving_from.is_some()))
    }

    /// The status of each partition that this broker leads.
    pub fn storage(&self) -> Vec<PartitionStatus> {
        let (partitions, cluster) = (self.partitions.led(), self.controller.image());
        let statuses = partitions.iter().filter_map(|partition| {
            let (topic, log) = (cluster.topics.get(&partition.id.topic)?, partition.log());
            let holds_epoch = cluster.epochs.holds.get(&partition.group.id).map(|hold| hold.floor);
            let error = partition.last_loss();
            let lag = holds_epoch.map_or(0, |epoch| cluster.epochs.current.0 - epoch.0);
            Some(PartitionStatus {
                topic: topic.descriptor.name.clone(),
                partition: partition.id.index,
                leader: self.node.id,
                start_offset: log.start_offset,
                reconciled_offset: log.reconciled_offset,
                end_offset: log.end_offset,
                l0_bytes: log.l0_bytes,
                l1_bytes: log.l1_bytes,
                holds_epoch,
                holds_collection_back: lag > NORMAL_LAG_EPOCHS
                    || (lag > 0 && error.is_some() && log.l0_bytes > 0),
                error,
            })
        });
        statuses.collect()
    }

    pub fn cluster(&self) -> ClusterStatus {
        let (node, cluster) = (&self.node, self.controller.image());
        let brokers = cluster.members.iter().map(|(id, member)| {
            let status = BrokerStatus {
                node_id: *id,
                address: member.broker.addresses(),
                rack: member.broker.rack.clone(),
                live: node.is_live(*id),
                leaving: member.leaving,
                max_version: *member.broker.versions.end(),
                // Only the first release has version 1, and it cannot be asked.
                release: (*member.broker.versions.end() == 1).then(|| "0.1.0".to_owned()),
                replicas: 0,
                leaders: 0,
            };
            (*id, status)
        });
        let mut brokers: BTreeMap<NodeId, _> = brokers.collect();
        let (mut leaderless, mut under_replicated, mut moving, mut unpreferred) = (0, 0, 0, 0);
        for (group, placement) in cluster.placements.iter() {
            placement.replica_ids().for_each(|replica_id| {
                _ = brokers.entry(replica_id.node).and_modify(|broker| broker.replicas += 1)
            });
            moving += usize::from(placement.moving_from.is_some());
            let Some(leader) = node.leader(*group) else {
                leaderless += 1;
                continue;
            };
            brokers.entry(leader.node).and_modify(|broker| broker.leaders += 1);
            under_replicated += usize::from(
                placement
                    .replicas
                    .iter()
                    .any(|replica_id| !leader.in_sync.contains(&replica_id.node)),
            );
            unpreferred += usize::from(leader.node != placement.replicas[0].node);
        }
        let (controller, target) =
            (node.leader(controller::GROUP), Planner::new(&cluster, |_| true).controller());
        let controller_is_whole = self.controller.group.has_members(&target)
            && controller.as_ref().is_some_and(|leader| {
                target.voters.iter().all(|replica_id| leader.in_sync.contains(&replica_id.node))
            });
        let down = brokers
            .values()
            .filter(|broker| !broker.live)
            .map(|broker| format!("broker {} is down", broker.node_id));
        let counts = [
            (leaderless, "partition has no leader", "partitions have no leader"),
            (
                under_replicated,
                "partition lacks an in-sync replica",
                "partitions lack an in-sync replica",
            ),
            (moving, "partition is being moved", "partitions are being moved"),
        ];
        let mut problems = Vec::from_iter(down);
        if !controller_is_whole {
            problems.push("the controller lacks a leader or an in-sync voter".to_owned());
        }
        problems.extend(cluster.rebalance_asked.map(|_| "a rebalance is being planned".to_owned()));
        let counts = counts.iter().filter(|(count, ..)| *count > 0);
        problems.extend(counts.map(|(count, one, many)| counted_as(count, one, many)));
        ClusterStatus {
            cluster_id: cluster.id.to_base64(),
            incarnation: cluster.incarnation,
            version: cluster.version,
            controller: controller.map(|leader| leader.node),
            brokers: brokers.into_values().collect(),
            partitions: cluster.placements.len(),
            leaderless,
            under_replicated,
            moving,
            rebalancing: moving > 0 || cluster.rebalance_asked.is_some(),
            unpreferred,
            problems,
            stranded: Vec::new(),
            warnings: Vec::new(),
        }
    }
}
