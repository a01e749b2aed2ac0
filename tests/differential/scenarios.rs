//! The sequences of requests. Each begins with no topics.

mod admin;
mod batches;
mod classic;
mod cluster;
mod commits;
mod configs;
mod consumer;
mod fetch;
mod log;
mod offsets;
mod produce;
mod random;
mod random_groups;
mod sessions;
mod topics;

use std::ops::Range;

use futures::future::LocalBoxFuture;
use kafka_protocol::messages::ApiKey::{self, *};

use super::pair::Pair;
pub use classic::await_coordinator;

const DEFAULT_SEEDS: Range<u64> = 0..4;

pub struct Scenario {
    pub name: &'static str,
    /// It runs once for each version of these.
    requests: &'static [ApiKey],
    pub run: for<'a> fn(&'a mut Pair) -> LocalBoxFuture<'a, ()>,
}

macro_rules! scenarios {
    ($($module:ident::$function:ident $(: $($request:ident),+)?;)*) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario {
            name: concat!(stringify!($module), ".", stringify!($function)),
            requests: &[$($($request),+)?],
            run: |pair| Box::pin($module::$function(pair)),
        }),*];
    };
}

scenarios! {
    cluster::api_versions: ApiVersions;
    cluster::framing: DescribeCluster;
    cluster::describe: DescribeCluster;
    cluster::quorum: DescribeQuorum;
    cluster::elections: ElectLeaders;
    cluster::reassignments: AlterPartitionReassignments, ListPartitionReassignments;
    topics::create: CreateTopics;
    topics::delete: DeleteTopics;
    topics::metadata: Metadata;
    produce::producer_ids: InitProducerId;
    produce::routing: Produce;
    produce::sequences: Produce;
    batches::well_formed: Produce;
    batches::malformed: Produce;
    batches::timestamps: Produce;
    fetch::positions: Fetch;
    fetch::limits: Fetch;
    fetch::waiting: Fetch;
    offsets::by_time: ListOffsets;
    offsets::by_epoch: OffsetForLeaderEpoch;
    sessions::incremental: Fetch;
    admin::grow: CreatePartitions;
    admin::trim: DeleteRecords;
    admin::pages: DescribeTopicPartitions;
    admin::log_dirs: DescribeLogDirs;
    admin::producers: DescribeProducers;
    configs::describe: DescribeConfigs;
    configs::values;
    configs::replace: AlterConfigs;
    configs::change: IncrementalAlterConfigs;
    configs::list: ListConfigResources;
    configs::compression;
    commits::list: ListGroups;
    classic::find: FindCoordinator;
    classic::alone: JoinGroup, SyncGroup, Heartbeat, LeaveGroup, DescribeGroups;
    classic::rebalance: JoinGroup;
    classic::static_members: JoinGroup;
    commits::without_members: OffsetCommit, OffsetFetch;
    commits::delete: DeleteGroups, OffsetDelete;
    consumer::refusals: ConsumerGroupHeartbeat, ConsumerGroupDescribe;
    consumer::rebalance: ConsumerGroupHeartbeat;
    consumer::migration: ConsumerGroupHeartbeat;
    random_groups::run;
    random::records;
    random::reconciled;
}

impl Scenario {
    /// Versions, or for a random scenario seeds.
    pub fn rounds(&self, pair: &Pair) -> Range<u64> {
        if self.name.starts_with("random") {
            return seeds();
        }
        let oldest = self.requests.iter().map(|request| request.valid_versions().min).min();
        let newest = self.requests.iter().map(|key| *pair.served[&(*key as i16)].end()).max();
        oldest.unwrap_or(0) as u64..newest.unwrap_or(0) as u64 + 1
    }
}

fn seeds() -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("SEED is a number, or a range like 0..50");
    let chosen = std::env::var("SEED").unwrap_or_default();
    match chosen.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None if chosen.is_empty() => DEFAULT_SEEDS,
        None => number(&chosen)..number(&chosen) + 1,
    }
}
