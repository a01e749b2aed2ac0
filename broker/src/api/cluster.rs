//! The requests about brokers and where replicas are, and Alluvion's own.

pub(super) mod alluvion;
mod alter_partition_reassignments;
pub(super) mod api_versions;
mod client_metrics;
mod describe_cluster;
mod describe_log_dirs;
mod describe_quorum;
mod elect_leaders;
mod list_partition_reassignments;
