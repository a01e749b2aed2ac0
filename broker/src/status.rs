//! How storage and the cluster are doing, for the CLI and for metrics.

use std::collections::BTreeMap;

use alluvion_metadata::controller::{self, planner::Planner};
use alluvion_protocol::{
    ClusterId, NodeId,
    admin::{BrokerStatus, ClusterStatus, PartitionStatus},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use metrics::gauge;

use crate::Broker;

/// A partition that is being reconciled trails the cluster epoch by no more than this.
const NORMAL_LAG_EPOCHS: u64 = 3;
/// Bounds the series that name a partition.
const MAX_NAMED_PARTITIONS: usize = 20;

/// As Kafka writes its ids.
pub(crate) fn cluster_id(id: ClusterId) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(id.0.as_bytes())
}

pub(crate) fn storage(broker: &Broker) -> Vec<PartitionStatus> {
    let partitions = broker.replicas.led_partitions();
    let cluster = broker.services.controller.read();
    let statuses = partitions.iter().filter_map(|partition| {
        let (topic, log) = (cluster.topics.get(&partition.id.topic)?, partition.log());
        let holds_epoch = cluster.epochs.holds.get(&partition.group.id).map(|hold| hold.floor);
        let error = partition.last_loss();
        let lag = holds_epoch.map_or(0, |epoch| cluster.epochs.current.0 - epoch.0);
        Some(PartitionStatus {
            topic: topic.descriptor.name.clone(),
            partition: partition.id.index,
            leader: broker.services.node.id,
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

pub(crate) fn cluster(broker: &Broker) -> ClusterStatus {
    let (node, cluster) = (&broker.services.node, broker.services.controller.read());
    let brokers = cluster.members.iter().map(|(id, member)| {
        let status = BrokerStatus {
            node_id: *id,
            address: member.broker.addresses(),
            rack: member.broker.rack.clone(),
            live: node.is_live(*id),
            leaving: member.leaving,
            max_version: *member.broker.versions.end(),
            replicas: 0,
            leaders: 0,
        };
        (*id, status)
    });
    let mut brokers: BTreeMap<NodeId, _> = brokers.collect();
    let (mut leaderless, mut under_replicated, mut moving, mut unpreferred) = (0, 0, 0, 0);
    for (group, placement) in &cluster.placements {
        placement.seats().for_each(|seat| {
            _ = brokers.entry(seat.node).and_modify(|broker| broker.replicas += 1)
        });
        moving += usize::from(placement.moving_from.is_some());
        let Some(leader) = node.leader(*group) else {
            leaderless += 1;
            continue;
        };
        brokers.entry(leader.node).and_modify(|broker| broker.leaders += 1);
        under_replicated +=
            usize::from(placement.replicas.iter().any(|seat| !leader.in_sync.contains(&seat.node)));
        unpreferred += usize::from(leader.node != placement.replicas[0].node);
    }
    let (controller, target) =
        (node.leader(controller::GROUP), Planner::new(&cluster, |_| true).controller());
    let controller_is_whole = broker.services.controller_group.has_members(&target)
        && controller.as_ref().is_some_and(|leader| {
            target.voters.iter().all(|seat| leader.in_sync.contains(&seat.node))
        });
    let down = brokers
        .values()
        .filter(|broker| !broker.live)
        .map(|broker| format!("broker {} is down", broker.node_id));
    let counts = [
        (leaderless, "have no leader"),
        (under_replicated, "lack an in-sync replica"),
        (moving, "are being moved"),
    ];
    let problems = down
        .chain(
            (!controller_is_whole)
                .then(|| "the controller lacks a leader or an in-sync voter".to_owned()),
        )
        .chain(cluster.rebalance_asked.map(|_| "a rebalance is being planned".to_owned()))
        .chain(
            counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{count} partitions {what}")),
        )
        .collect();
    ClusterStatus {
        cluster_id: cluster_id(cluster.id),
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
    }
}

pub(crate) fn set_gauges(broker: &Broker) {
    let (services, partitions, cluster) = (&broker.services, storage(broker), cluster(broker));
    let (budget, (tail, replay)) = (&services.budget, services.reader.cached_bytes());
    for (share, bytes) in [
        ("requests", budget.requests.used_bytes()),
        ("decoded", budget.decoded.used_bytes()),
        ("replies", budget.replies.used_bytes()),
        ("uploads", budget.uploads.used_bytes()),
        ("groups", broker.replicas.offsets_bytes()),
        ("inline", services.inline_bytes.load(std::sync::atomic::Ordering::Relaxed)),
        ("tail_cache", tail),
        ("replay_cache", replay),
        ("backlog", services.backlog_bytes.load(std::sync::atomic::Ordering::Relaxed)),
    ] {
        gauge!("alluvion_memory_used_bytes", "share" => share).set(bytes as f64);
    }
    let (current, collected) = {
        let epochs = &services.controller.read().epochs;
        (epochs.current, epochs.collected)
    };
    for (name, value) in [
        (
            "alluvion_unreconciled_bytes",
            partitions.iter().map(|partition| partition.l0_bytes).sum(),
        ),
        ("alluvion_l1_bytes", partitions.iter().map(|partition| partition.l1_bytes).sum()),
        ("alluvion_cluster_epoch", current.0),
        ("alluvion_collected_epoch", collected.0),
        ("alluvion_led_partitions", partitions.len() as u64),
        ("alluvion_leaderless_partitions", cluster.leaderless as u64),
        ("alluvion_under_replicated_partitions", cluster.under_replicated as u64),
        (
            "alluvion_live_brokers",
            cluster.brokers.iter().filter(|broker| broker.live).count() as u64,
        ),
    ] {
        gauge!(name).set(value as f64);
    }
}

/// Series for the partitions that hold collection back, whoever leads them. They are written here
/// because a registered gauge would outlive its partition.
pub(crate) fn collection_lag_series(broker: &Broker) -> String {
    let cluster = broker.services.controller.read();
    let series = cluster.epochs.holds.iter().filter_map(|(group, hold)| {
        let lag =
            Some(cluster.epochs.current.0 - hold.floor.0).filter(|lag| *lag > NORMAL_LAG_EPOCHS)?;
        let controller::Owner::Partition(partition) = cluster.placements.get(group)?.owner else {
            return None;
        };
        // A topic's name has no character that needs escaping.
        let (topic, index) =
            (&cluster.topics.get(&partition.topic)?.descriptor.name, partition.index);
        Some(format!(
            "alluvion_collection_lag_epochs{{topic=\"{topic}\",partition=\"{index}\"}} {lag}\n"
        ))
    });
    let header = "# TYPE alluvion_collection_lag_epochs gauge\n".to_owned();
    std::iter::once(header).chain(series.take(MAX_NAMED_PARTITIONS)).collect()
}
