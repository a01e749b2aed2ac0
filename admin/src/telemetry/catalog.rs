//! Every metric, with its help text.

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};

#[derive(Debug, Clone, Copy)]
enum Kind {
    Counter,
    Gauge,
    Histogram,
}

use Kind::*;

const PREFIX: &str = "alluvion_";

/// Each name follows the prefix.
#[rustfmt::skip]
const METRICS: &[(Kind, &str, &str)] = &[
    (Gauge, "build_info", "Always 1, with the release as `version`."),
    (Gauge, "ready", "1 while `/readyz` answers 200."),
    (Gauge, "connections", "Open client connections."),
    (Counter, "requests_total", "Kafka requests, by `api`."),
    (Counter, "logins_total", "SASL logins, by `mechanism` and `renewal`."),
    (Counter, "refused_logins_total", "Logins refused by SASL, TLS or the console."),
    (Gauge, "certificate_expiry_timestamp_seconds", "When the first certificate of the broker's chain ends, in Unix time."),
    (Counter, "denied_total", "Requests denied by ACLs, by `api`."),
    (Counter, "refused_connections_total", "Connections closed for being over a limit."),

    (Counter, "produced_bytes_total", "Bytes of the batches appended."),
    (Counter, "produced_records_total", "Records appended."),
    (Counter, "topic_produced_bytes_total", "Bytes that producers have appended to a `topic`."),
    (Counter, "topic_produced_records_total", "Records that they have appended to a `topic`."),
    (Counter, "produce_errors_total", "Batches refused, by Kafka's `error`."),
    (Histogram, "produce_seconds", "From reading a Produce request to its answer."),
    (Counter, "l0_objects_total", "Windows uploaded."),
    (Counter, "inline_bytes_total", "Bytes of the batches that went inline."),
    (Gauge, "producers", "Connections that have produced in the last 10 s, by `path`: `l0`, `inline` or `held`."),
    (Counter, "producer_switches_total", "Producers sent inline or back to L0, by `to`."),
    (Counter, "commit_uploads_total", "L0 objects written early, because a commit waited for its inline batches."),
    (Gauge, "inline_cross_zone_bytes_per_second", "What inline batches from this broker's producers send to other zones."),
    (Gauge, "write_behind_lag_seconds", "The age of the oldest inline batch that is not in the bucket."),
    (Histogram, "commit_seconds", "From proposing a partition's batches to Raft's verdict."),
    (Counter, "wal_syncs_total", "Fsyncs of the Raft log."),
    (Histogram, "wal_sync_seconds", "The time that each took."),
    (Histogram, "raft_snapshot_bytes", "The size of each Raft snapshot."),
    (Counter, "peer_sent_bytes_total", "Bytes sent to other brokers."),
    (Gauge, "peer_links_relayed", "Links of this broker that go through a third one."),
    (Counter, "cross_zone_bytes_total", "Bytes that crossed zones, by `traffic`."),

    (Counter, "fetched_bytes_total", "Bytes of the batches sent to consumers."),
    (Counter, "topic_fetched_bytes_total", "Those that are of a `topic`."),
    (Histogram, "read_seconds", "Reading a fetch's records from the caches or the store."),
    (Counter, "damaged_reads_total", "Reads that met a damaged or missing object."),
    (Gauge, "group_lag_records", "Offsets from a `group`'s commits to the end of a `topic`."),

    (Counter, "share_acknowledged_total", "Records that members of share groups have acknowledged, by `type`."),
    (Counter, "registry_requests_total", "Requests to the schema registry, by `status`."),
    (Gauge, "schema_versions", "Versions in the schema registry, deleted ones too."),
    (Gauge, "schema_bytes", "About what the schema registry takes of this broker's memory."),
(Counter, "table_records_total", "Records that this broker has taken into Iceberg tables, rejects too."),
    (Counter, "table_commits_total", "Commits that this broker has made to tables."),
    (Gauge, "table_lag_records", "Offsets in L1 that a `table` had yet to take when this broker, which keeps it, last looked."),
    (Gauge, "table_rows", "The rows of a `table` that this broker keeps."),
    (Gauge, "table_files", "Its data files and delete files."),
    (Gauge, "table_rejected_records", "The rows of its table of rejects."),
    (Gauge, "table_missed_offsets", "Offsets that its topic has deleted before it took them."),
    (Gauge, "table_problems", "The problems that `alluvion table list` shows for it."),
    (Counter, "mirrored_bytes_total", "Bytes that this broker has copied from other clusters, by `mirror`."),
    (Gauge, "mirror_lag_records", "Offsets that the source has and this broker's leaders lack, by `mirror`."),
    (Counter, "dead_letters_total", "Records that share groups with a topic for dead letters have given up on, by `written`."),
    (Counter, "client_samples_dropped_total", "Samples that clients pushed past `telemetry.max.series`, or with over 1 KiB of labels."),

(Counter, "store_requests_total", "Requests to the store, by `operation` and `tier`."),
    (Counter, "store_errors_total", "Those that failed, by `operation` and `tier`."),
    (Counter, "store_bytes_total", "Bytes put and got, by `operation` and `tier`."),
    (Histogram, "store_request_seconds", "Until the store answered, by `operation` and `tier`."),
    (Counter, "store_hedges_total", "Slow PUTs that were given a twin."),

    (Gauge, "unreconciled_bytes", "Bytes not yet in L1, of the partitions led here."),
    (Gauge, "l1_bytes", "Bytes in L1, of the partitions led here."),
    (Counter, "reconciled_bytes_total", "Bytes of the L1 files that the reconciler wrote."),
    (Histogram, "reconciler_round_seconds", "The time of each of its rounds."),
    (Counter, "jobs_total", "Jobs of compaction and of search that this broker has run."),
    (Counter, "rewritten_bytes_total", "Bytes that compaction wrote."),
    (Counter, "key_compaction_passes_total", "Passes of key compaction."),
    (Counter, "searches_total", "Pages of searches."),
    (Counter, "search_written_rows_total", "Rows written to fragments, by `kind` of work."),
    (Gauge, "cluster_epoch", "The epoch that L0 is written in."),
    (Gauge, "collected_epoch", "The epoch below which L0 has been deleted."),
    (Counter, "collected_objects_total", "Objects deleted, by `tier`."),
    (Gauge, "collection_lag_epochs", "How far a `topic`'s `partition` holds collection back."),
    (Counter, "background_errors_total", "Steps that failed and will be tried again, by `task`."),

    (Gauge, "member_brokers", "Brokers in the cluster."),
    (Gauge, "live_brokers", "Those that this broker hears from, itself among them."),
    (Gauge, "led_partitions", "Partitions led here."),
    (Gauge, "leaderless_partitions", "Partitions of the cluster with no leader."),
    (Gauge, "under_replicated_partitions", "Partitions of the cluster with a replica out of sync."),
    (Gauge, "memory_limit_bytes", "The setting `memory.limit.bytes`."),
    (Gauge, "memory_used_bytes", "Memory in use, by `share` of the budget."),
];

pub(super) fn describe() {
    for &(kind, name, help) in METRICS {
        let name = format!("{PREFIX}{name}");
        match kind {
            Counter => describe_counter!(name, help),
            Gauge => describe_gauge!(name, help),
            Histogram => describe_histogram!(name, help),
        }
    }
    gauge!("alluvion_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    gauge!("alluvion_ready").set(0);
    // Prometheus sees no increase in a series that begins at 1, and these alert on the first.
    counter!("alluvion_damaged_reads_total").increment(0);
    counter!("alluvion_refused_connections_total").increment(0);
}

/// The opening lines of a metric that is rendered by hand.
pub(super) fn heading(name: &str) -> String {
    let known = METRICS.iter().find(|(_, known, _)| name.strip_prefix(PREFIX) == Some(known));
    let (kind, _, help) = known.expect("the metric is in the catalog");
    format!("# HELP {name} {help}\n# TYPE {name} {}\n", format!("{kind:?}").to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_list_every_metric() {
        let page = include_str!("../../../docs/monitoring.md");
        let rows =
            METRICS.iter().map(|(kind, name, help)| format!("| `{name}` | {kind:?} | {help} |\n"));
        let missing: String = rows.filter(|row| !page.contains(row)).collect();
        assert!(missing.is_empty(), "docs/monitoring.md lacks these rows:\n{missing}");
    }

    #[test]
    fn the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
        let alerts = include_str!("../../../config/monitoring/alerts.yml");
        let dashboard = include_str!("../../../config/monitoring/dashboard.json");
        for text in [alerts, dashboard] {
            let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let named: Vec<_> = words.filter_map(|word| word.strip_prefix(PREFIX)).collect();
            assert!(!named.is_empty());
            for name in named {
                let is_it = |&(kind, known, _): &(Kind, &str, &str)| match kind {
                    Histogram => matches!(name.strip_prefix(known), Some("_bucket" | "_count")),
                    _ => name == known,
                };
                assert!(METRICS.iter().any(is_it), "{name}");
            }
        }
    }
}
