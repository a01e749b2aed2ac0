//! The sequences of requests. Each begins with no topics.

mod admin;
mod batches;
mod classic;
mod cluster;
mod commits;
mod configs;
mod consumer;
mod fetch;
mod internal;
mod isolation;
mod log;
mod offsets;
mod produce;
mod random;
mod random_groups;
mod random_shares;
mod random_transactions;
mod security;
mod sessions;
mod shares;
mod streams;
mod topics;
mod transactions;
mod transactor;

use std::ops::Range;

use alluvion_harness::message::Null;
use futures::future::LocalBoxFuture;
use kafka_protocol::{
    ResponseError,
    messages::ApiKey::{self, *},
};

use super::pair::Pair;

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
    batches::decompressed_size;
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
    security::off: SaslHandshake, SaslAuthenticate, DescribeAcls, CreateAcls, DeleteAcls;
    security::users: AlterUserScramCredentials;
    security::quotas: AlterClientQuotas;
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
    transactions::list: ListTransactions;
    transactions::init: InitProducerId;
    transactions::add: AddPartitionsToTxn, AddOffsetsToTxn;
    transactions::end: EndTxn;
    transactions::timeout;
    isolation::writes: Produce;
    isolation::reads;
    isolation::offsets: TxnOffsetCommit;
    shares::membership: ShareGroupHeartbeat, ShareGroupDescribe;
    shares::deliveries: ShareFetch, ShareAcknowledge;
    shares::sessions: ShareFetch;
    shares::admin: DescribeShareGroupOffsets, AlterShareGroupOffsets, DeleteShareGroupOffsets;
    shares::isolation;
    streams::refusals: StreamsGroupHeartbeat, StreamsGroupDescribe;
    streams::tasks: StreamsGroupHeartbeat;
    configs::groups;
    configs::client_metrics;
    random_groups::run;
    random_shares::run;
    random_transactions::run;
    random::records;
    random::reconciled;
    random_transactions::reconciled;
    internal::offsets_topic;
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

/// Kafka makes a coordinator's topic when it is first asked for, and then loads it. It asks its
/// controller for a block of producer ids when the first is wanted.
pub async fn await_coordinators(pair: &mut Pair) {
    for kind in [0, 1] {
        let find = message!(FindCoordinatorRequest { key: "any", key_type: kind });
        pair.until("there is a coordinator", (1, &find), |reply| reply.error_code == 0).await;
    }
    let group = classic::description("any");
    pair.until("groups have loaded", (0, &group), |reply| reply.groups[0].error_code == 0).await;
    pair.kafka.await_share_coordinator().await;
    let id = message!(DescribeTransactionsRequest { transactional_ids: ["any"] });
    pair.until("transactions have loaded", (0, &id), |reply| {
        reply.transaction_states[0].error_code == ResponseError::TransactionalIdNotFound.code()
    })
    .await;
    let init = message!(InitProducerIdRequest { transactional_id: Null });
    pair.until("ids are at hand", (0, &init), |reply| reply.error_code == 0).await;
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
