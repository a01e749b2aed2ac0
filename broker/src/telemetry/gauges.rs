//! The gauges that are read off the broker at each scrape.

use std::sync::atomic::Ordering::Relaxed;

use metrics::gauge;

use crate::{Broker, status};

pub(super) fn set(broker: &Broker) {
    let (services, partitions) = (&broker.services, status::storage(broker));
    let (budget, (tail, replay)) = (&services.budget, services.reader.cached_bytes());
    for (share, bytes) in [
        ("requests", budget.requests.used_bytes()),
        ("decoded", budget.decoded.used_bytes()),
        ("replies", budget.replies.used_bytes()),
        ("uploads", budget.uploads.used_bytes()),
        ("groups", broker.replicas.offsets_bytes()),
        ("inline", services.inline_bytes.load(Relaxed)),
        ("tail_cache", tail),
        ("replay_cache", replay),
        ("backlog", services.backlog_bytes.load(Relaxed)),
    ] {
        gauge!("alluvion_memory_used_bytes", "share" => share).set(bytes as f64);
    }
    let (current, collected) = {
        let epochs = &services.controller.read().epochs;
        (epochs.current, epochs.collected)
    };
    let cluster = status::cluster(broker);
    for (name, value) in [
        ("alluvion_ready", broker.is_ready().into()),
        ("alluvion_memory_limit_bytes", services.settings.memory_bytes()),
        ("alluvion_unreconciled_bytes", partitions.iter().map(|it| it.l0_bytes).sum()),
        ("alluvion_l1_bytes", partitions.iter().map(|it| it.l1_bytes).sum()),
        ("alluvion_cluster_epoch", current.0),
        ("alluvion_collected_epoch", collected.0),
        ("alluvion_led_partitions", partitions.len() as u64),
        ("alluvion_leaderless_partitions", cluster.leaderless as u64),
        ("alluvion_under_replicated_partitions", cluster.under_replicated as u64),
        ("alluvion_member_brokers", cluster.brokers.len() as u64),
        ("alluvion_live_brokers", cluster.brokers.iter().filter(|it| it.live).count() as u64),
    ] {
        gauge!(name).set(value as f64);
    }
}
