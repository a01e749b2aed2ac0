//! The gauges that are read off the broker at each scrape.

use alluvion_metadata::controller::Epochs;
use metrics::gauge;

use crate::Gauges;

impl Gauges {
    pub(super) fn set(&self) {
        let (partitions, cluster) = (self.status.storage(), self.status.cluster());
        let (budget, (tail, replay)) = (&self.budget, self.objects.cached_bytes());
        for (share, bytes) in [
            ("requests", budget.requests.used_bytes()),
            ("decoded", budget.decoded.used_bytes()),
            ("replies", budget.replies.used_bytes()),
            ("uploads", budget.uploads.used_bytes()),
            ("groups", self.coordinators.used_bytes()),
            ("inline", budget.inline.used_bytes()),
            ("tail_cache", tail),
            ("replay_cache", replay),
            ("backlog", budget.backlog.used_bytes()),
        ] {
            gauge!("alluvion_memory_used_bytes", "share" => share).set(bytes as f64);
        }
        let producers = self.producers.statuses(&self.controller.image(), self.settings.node_id);
        for path in ["l0", "inline", "held"] {
            let count = producers.iter().filter(|producer| producer.path() == path).count();
            gauge!("alluvion_producers", "path" => path).set(count as f64);
        }
        let crossing =
            producers.iter().map(|it| it.inline_bytes_per_second * it.zone_crossings as u64);
        gauge!("alluvion_inline_cross_zone_bytes_per_second").set(crossing.sum::<u64>() as f64);
        gauge!("alluvion_write_behind_lag_seconds").set(self.uncopied.lag());
        let Epochs { current, collected, .. } = self.controller.image().epochs;
        for (name, value) in [
            ("alluvion_ready", self.status.passes_probe().into()),
            ("alluvion_memory_limit_bytes", self.settings.memory_bytes()),
            ("alluvion_unreconciled_bytes", partitions.iter().map(|it| it.l0_bytes).sum()),
            ("alluvion_l1_bytes", partitions.iter().map(|it| it.l1_bytes).sum()),
            ("alluvion_schema_versions", self.controller.image().schemas.version_count as u64),
            ("alluvion_schema_bytes", self.controller.image().schemas.bytes as u64),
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
}
