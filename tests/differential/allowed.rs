//! The intended differences. Each has a row of the same name in `docs/compatibility.md`.

use super::compare::Mismatch;

/// In each part, `*` stands for any text.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance {
    case: &'static str,
    path: &'static str,
    kafka: &'static str,
    ours: &'static str,
}

impl Allowance {
    /// Whether only some seeds or timings need it.
    pub fn is_by_chance(&self) -> bool {
        self.case.starts_with("random")
    }
}

macro_rules! differences {
    ($($name:literal { $($case:literal, $path:literal: $kafka:literal => $ours:literal;)* })*) => {
        pub const DIFFERENCES: &[(&str, &[Allowance])] = &[$(
            ($name, &[$(Allowance { case: $case, path: $path, kafka: $kafka, ours: $ours }),*])
        ),*];
    };
}

differences! {
    "Free text" {
        "*", "*error_message": "\"*\"" => "\"*\"";
        "*", "DescribeConfigs.*.documentation": "\"*\"" => "\"*\"";
        "*", "*.status_detail": "\"*\"" => "\"*\"";
        "shares.*", "*error_message": "null" => "\"*\"";
    }
    "Requests and features" {
        "*", "ApiVersions.api_keys[*]": "present" => "absent";
        "*", "ApiVersions.*_features[*]": "present" => "absent";
        "*", "ApiVersions.finalized_features_epoch": "*" => "0";
        "*", "ApiVersions.api_keys[24].max_version": "5" => "3";
        "*", "ApiVersions.api_keys[7*]": "absent" => "present";
        "*", "ApiVersions.supported_features[*.version]": "absent" => "present";
        "*", "ApiVersions.supported_features[*.version].min_version": "0" => "*";
    }
    "Internal topics" {
        "*", "*__transaction_state]": "present" => "absent";
        "*", "*__share_group_state]": "present" => "absent";
        "internal.*: its *", "ListOffsets.*.leader_epoch": "0" => "-1";
        "internal.*: its end", "ListOffsets.*.offset": "*" => "*";
        "internal.*: read", "Fetch.*.partitions[0].*": "*" => "*";
        "internal.*: changed *", "*.error_code": "0" => "17";
        "internal.*: changed *", "*.error_message": "null" => "*";
    }
    "A stale InitProducerId" {
        "*: after a wrong epoch, while open", "*.transaction_state": "\"CompleteAbort\"" => "\"Ongoing\"";
        "*: after a wrong epoch, while open", "*.producer_epoch": "1" => "0";
        "*: after a wrong epoch, while open", "*.topics[a]": "absent" => "present";
    }
    "A commit after an abort" {
        "transactions.end: abort, then the opposite", "EndTxn.error_code": "48" => "90";
        "transactions.timeout: commit afterwards", "EndTxn.error_code": "48" => "90";
        "random_transactions.*: end", "EndTxn.error_code": "48" => "90";
    }
    "A first sequence" {
        "isolation.writes: a first batch from the middle", "Produce.*.error_code": "45" => "0";
        "isolation.writes: a first batch from the middle", "Produce.*.base_offset": "-1" => "0";
    }
    "Configs" {

        "configs.*: this broker", "*.read_only": "true" => "false";
        "configs.groups: all keys", "*.configs[*.assignor.*]*": "*" => "*";
        "*", "*.configs[deletion.protection]": "absent" => "present";
        "*", "*.configs[schema.validation]": "absent" => "present";
        "*", "*.configs[iceberg.*]": "absent" => "present";
        "*", "*.configs[search.*]": "absent" => "present";
        "*", "*.configs[storage.mode]": "absent" => "present";

        "*", "CreateTopics.topics[with-remote.storage.enable].error_code": "40" => "0";
        "*", "CreateTopics.topics[with-remote.storage.enable].error_message": "*" => "null";
    }
    "Share groups" {
        "shares.*: a first member", "ShareGroupHeartbeat.assignment.*[a]": "absent" => "present";
        "shares.deliveries: offsets after *", "DescribeShareGroupOffsets.*.start_offset": "0" => "1";
        "random_shares.*", "DescribeShareGroupOffsets.*.start_offset": "*" => "*";
        "shares.isolation: read_*", "ShareFetch.*.acquired_records*": "*" => "*";
        "shares.isolation: read_committed", "ShareFetch.*.records.batches*": "*" => "*";
    }
    "Topics created on the way" {
        "streams.*: after *", "StreamsGroupDescribe.*_topics[log].partitions": "0" => "1";
        "streams.*: after a missing changelog", "*.group_state": "\"NotReady\"" => "\"Stable\"";
        "*: created on the way", "Metadata.topics[new].error_code": "3" => "0";
        "*: created on the way", "Metadata.topics[new].topic_id": "00000000-*" => "*";
        "*: created on the way", "Metadata.topics[new].partitions[0]": "absent" => "present";
        "*: creating a colliding name", "Metadata.topics[a_b].error_code": "3" => "17";
    }
    "Produce after a refusal" {
        "*: sent again on the same connection", "Produce.*[0].error_code": "0" => "6";
        "*: sent again on the same connection", "Produce.*[0].error_message": "null" => "*";
        "*: sent again on the same connection", "Produce.*[0].*_offset": "0" => "-1";
        "*: sent again on the same connection", "Produce.*[0].current_leader.*": "-1" => "*";
        "*: sent again on the same connection", "Produce.node_endpoints[#0]": "absent" => "present";
    }

    "Recompressed batches" {
        "configs.compression: recompressed*", "Fetch.*.batches[*].payload": "*" => "*";
    }
    "Latest record" {
        "admin.trim: the latest record after all", "ListOffsets.*": "*" => "-1";
        "isolation.reads: the latest record*trimmed*", "ListOffsets.*[2].*": "*" => "-1";
    }
    "Where a fetch ends" {
        "random*: fetch", "Fetch.*.aborted_transactions": "null" => "a list of 0";
        "*", "Fetch.*.records.partial_batch": "true" => "false";
        "*", "Fetch.*.aborted_later": "*" => "0";
        "random*.reconciled: fetch", "Fetch.*.records.batches": "more" => "fewer";
    }
    "Nonsense in a request" {
        "batches.malformed: *", "Produce.*.error_code": "-1" => "87";
        "*: a wrong offset delta", "Produce.*.error_code": "0" => "87";
        "*: a wrong offset delta", "Produce.*.base_offset": "0" => "-1";
        "produce.routing: a partition twice", "Produce.*[0]": "absent" => "present";
        "fetch.limits: -1 bytes *", "Fetch.responses[a].*": "*" => "*";
        "*: an unknown codec", "Produce.*.log_start_offset": "-1" => "0";
        "*: an unknown isolation", "*[a].partitions[0].*": "*" => "*";
        "*: an unknown isolation", "Fetch.error_code": "-1" => "0";
        "*: an unknown isolation", "Fetch.responses[a]": "absent" => "present";
        "*: an unknown operation", "IncrementalAlterConfigs.*.error_code": "-1" => "42";
        "*: an unknown operation", "IncrementalAlterConfigs.*.error_message": "null" => "*";
        "topics.metadata: neither name nor id", "Metadata.*": "*" => "*";
    }

    "Log directories" {
        "*", "DescribeLogDirs.results[#0].log_dir": "*" => "*";
        "*", "DescribeLogDirs.results[#0].*_bytes": "*" => "-1";
    }
    "The controller's log" {
        "*", "DescribeQuorum.*.leader_epoch": "1" => "0";
        "*: the metadata log", "DescribeQuorum.*.high_watermark": "*" => "*";
        "*: the metadata log", "DescribeQuorum.*.log_end_offset": "*" => "*";
        "*", "DescribeQuorum.*.replica_directory_id": "00000000-0000-0000-0000-000000000000" => "*";
        "*", "DescribeQuorum.nodes[#0].listeners[CONTROLLER]": "present" => "absent";
        "*", "DescribeQuorum.nodes[#0].listeners[PEER]": "absent" => "present";
    }
}

pub fn all() -> impl Iterator<Item = &'static Allowance> {
    DIFFERENCES.iter().flat_map(|(_, allowances)| *allowances)
}

pub fn find(case: &str, found: &Mismatch) -> Option<&'static Allowance> {
    all().find(|allowance| {
        matches(allowance.path, &found.path)
            && matches(allowance.case, case)
            && matches(allowance.kafka, &found.kafka)
            && matches(allowance.ours, &found.ours)
    })
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).any(|at| text.get(at..).is_some_and(|text| matches(rest, text)))
}
