//! Every request that is advertised, and how it is refused to a user without any ACL. The
//! differential test sends the same rows to Apache Kafka.
//!
//! Topics `a` and `hidden` exist, and `absent` and `new` do not. The group is `g`, and the
//! transactional id `t`.

use std::fmt::Debug;

use alluvion_harness::kafka;
use alluvion_harness::message::Null;
use kafka_protocol::{
    ResponseError::*, messages::streams_group_heartbeat_request::Topology, protocol::Request,
};
use uuid::Uuid;

#[derive(Clone, Copy)]
pub enum Refusal {
    /// Every error code in the reply is this or 0, and one is this.
    With(kafka_protocol::ResponseError),
    /// The reply names no topic, group or transactional id.
    Silence,
    /// The request needs no right.
    None,
}

pub trait Visitor {
    fn id(&self, topic: &str) -> Uuid;
    /// Both are given the version.
    async fn row<R: Request<Response: Debug>>(
        &mut self,
        refusal: impl Fn(i16) -> Refusal,
        request: impl Fn(i16) -> R,
    );
}

pub async fn visit(it: &mut impl Visitor) {
    let topics = ["a", "hidden"].map(|name| (name, it.id(name)));
    let names = ["a", "hidden", "absent"];
    let [topic, group, cluster, transaction] = [
        TopicAuthorizationFailed,
        GroupAuthorizationFailed,
        ClusterAuthorizationFailed,
        TransactionalIdAuthorizationFailed,
    ]
    .map(Refusal::With);
    macro_rules! rows {
        ($version:ident; $($refusal:expr => $kind:ident $fields:tt)*) => {$(
            it.row(|_| $refusal, |#[allow(unused_variables)] $version| message!($kind $fields)).await;
        )*};
    }
    // Its first versions have no field for an error.
    let log_dirs = |v| if v < 3 { Refusal::Silence } else { cluster };
    it.row(
        log_dirs,
        |_| message!(DescribeLogDirsRequest { topics: [{ topic: "a", partitions: [0] }] }),
    )
    .await;
    rows! { v;
        Refusal::None => ApiVersionsRequest { client_software_name: "a", client_software_version: "1" }
        Refusal::None => SaslHandshakeRequest { mechanism: "SCRAM-SHA-256" }
        Refusal::None => SaslAuthenticateRequest {}
        Refusal::None => DescribeClusterRequest { include_cluster_authorized_operations: true }

        topic => ProduceRequest { acks: -1, timeout_ms: 30_000, topic_data: [for (name, id) in topics => {
            name: name, topic_id: id, partition_data: [{ records: kafka::batch("value") }],
        }] }
        topic => FetchRequest { topics: [for (name, id) in topics => {
            topic: name, topic_id: id, partitions: [{ partition_max_bytes: 1000 }],
        }] }
        topic => ListOffsetsRequest { replica_id: -1, topics: [for name in names => { name: name, partitions: [{ timestamp: -1 }] }] }
        topic => OffsetForLeaderEpochRequest { topics: [for name in names => { topic: name, partitions: [{}] }] }
        topic => DescribeProducersRequest { topics: [for name in names => { name: name, partition_indexes: [0] }] }
        topic => DeleteRecordsRequest { timeout_ms: 30_000, topics: [for name in names => { name: name, partitions: [{}] }] }
        cluster => InitProducerIdRequest { transactional_id: Null, if v >= 3 => { producer_id: 5 } }
        transaction => InitProducerIdRequest { transactional_id: "other", transaction_timeout_ms: 1000 }

        topic => MetadataRequest { topics: [for name in ["a", "hidden", "absent"] => { name: name }], if v >= 8 => {
            include_topic_authorized_operations: true, include_cluster_authorized_operations: v <= 10,
        } }
        topic => MetadataRequest { topics: [for (name, id) in topics => { name: name, if v >= 12 => { name: Null, topic_id: id } }] }
        Refusal::Silence => MetadataRequest { if v > 0 => { topics: Null } }
        topic => DescribeTopicPartitionsRequest { topics: [for name in names => { name: name }] }
        Refusal::Silence => DescribeTopicPartitionsRequest {}
        topic => CreateTopicsRequest { timeout_ms: 30_000, topics: [for name in ["new", "hidden"] => {
            name: name, num_partitions: 1, replication_factor: 1,
        }] }
        topic => CreatePartitionsRequest { timeout_ms: 30_000, topics: [for name in names => { name: name, count: 2, assignments: Null }] }

        topic => DescribeConfigsRequest { resources: [for name in names => { resource_type: 2, resource_name: name, configuration_keys: ["flush.ms"] }] }
        cluster => DescribeConfigsRequest { resources: [{ resource_type: 4, resource_name: "1" }] }
        topic => AlterConfigsRequest { resources: [for name in names => { resource_type: 2, resource_name: name }] }
        cluster => AlterConfigsRequest { resources: [{ resource_type: 4 }] }
        topic => IncrementalAlterConfigsRequest { resources: [for name in names => { resource_type: 2, resource_name: name }] }
        cluster => IncrementalAlterConfigsRequest { resources: [{ resource_type: 4 }] }
        cluster => ListConfigResourcesRequest {}
        group => DescribeConfigsRequest { resources: [{ resource_type: 32, resource_name: "g", configuration_keys: ["share.isolation.level"] }] }
        group => IncrementalAlterConfigsRequest { resources: [{ resource_type: 32, resource_name: "g" }] }
        cluster => DescribeConfigsRequest { resources: [{ resource_type: 8, resource_name: "1" }, { resource_type: 16, resource_name: "m" }] }
        cluster => IncrementalAlterConfigsRequest { resources: [{ resource_type: 8, resource_name: "1" }, { resource_type: 16, resource_name: "m" }] }
        Refusal::None => GetTelemetrySubscriptionsRequest { client_instance_id: uuid::Uuid::from_u128(77) }
        Refusal::With(InvalidRequest) => PushTelemetryRequest {}

        group => FindCoordinatorRequest { if v < 4 => { key: "g" }, if v >= 4 => { coordinator_keys: ["g", "other"] } }
        group => JoinGroupRequest { group_id: "g", session_timeout_ms: 1 }
        group => SyncGroupRequest { group_id: "g", member_id: "m", protocol_type: "t", protocol_name: "p" }
        group => HeartbeatRequest { group_id: "g", member_id: "m" }
        group => LeaveGroupRequest { group_id: "g", if v < 3 => { member_id: "m" }, if v >= 3 => { members: [{ member_id: "m" }] } }
        group => ConsumerGroupHeartbeatRequest { group_id: "g", member_id: "m", member_epoch: 1, subscribed_topic_names: names }
        group => OffsetCommitRequest { group_id: "g", topics: [for (name, id) in topics => { name: name, topic_id: id, partitions: [{ committed_offset: 7 }] }] }
        group => OffsetFetchRequest {
            if v < 8 => { group_id: "g", topics: [for name in names => { name: name, partition_indexes: [0] }] },
            if v >= 8 => { groups: [{ group_id: "g", topics: [for (name, id) in topics => { name: name, topic_id: id, partition_indexes: [0] }] }] },
        }
        group => OffsetFetchRequest {
            if v < 2 => { topics: [{ name: "a", partition_indexes: [0] }] },
            if (2..8).contains(&v) => { topics: Null },
            if v < 8 => { group_id: "g" },
            if v >= 8 => { groups: [{ group_id: "g", topics: Null }] },
        }
        group => DescribeGroupsRequest { groups: ["g", "other"], include_authorized_operations: v >= 3 }
        group => ConsumerGroupDescribeRequest { group_ids: ["g", "other"], include_authorized_operations: true }
        group => ShareGroupHeartbeatRequest { group_id: "g", member_id: "m", member_epoch: 1, subscribed_topic_names: names }
        group => ShareGroupDescribeRequest { group_ids: ["g", "other"], include_authorized_operations: true }
        group => ShareFetchRequest { group_id: "g", member_id: "m", topics: [{ topic_id: topics[1].1, partitions: [{}] }] }
        group => ShareAcknowledgeRequest { group_id: "g", member_id: "m", share_session_epoch: -1, topics: [{
            topic_id: topics[1].1, partitions: [{ acknowledgement_batches: [{ acknowledge_types: [1] }] }],
        }] }
        group => DescribeShareGroupOffsetsRequest { groups: [{ group_id: "g", topics: [for name in names => { topic_name: name, partitions: [0] }] }] }
        group => AlterShareGroupOffsetsRequest { group_id: "g", topics: [{ topic_name: "hidden", partitions: [{}] }] }
        group => DeleteShareGroupOffsetsRequest { group_id: "g", topics: [{ topic_name: "hidden" }] }
        group => StreamsGroupHeartbeatRequest { group_id: "g", member_id: "m", member_epoch: 1 }
        group => StreamsGroupHeartbeatRequest { group_id: "g", member_id: "m", topology: Some(amend!(Topology::default(), {
            subtopologies: [{ source_topics: ["hidden"] }],
        })) }
        group => StreamsGroupDescribeRequest { group_ids: ["g", "other"], include_authorized_operations: true }
        Refusal::Silence => ListGroupsRequest {}
        group => OffsetDeleteRequest { group_id: "g", topics: [for name in names => { name: name, partitions: [{}] }] }
        group => DeleteGroupsRequest { groups_names: ["g", "other"] }

        transaction => AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: "t", v3_and_below_topics: [for name in names => { name: name, partitions: [0] }],
        }
        transaction => AddOffsetsToTxnRequest { transactional_id: "t", group_id: "other" }
        transaction => TxnOffsetCommitRequest { transactional_id: "t", group_id: "g", topics: [{ name: "hidden", topic_id: topics[1].1, partitions: [{}] }] }
        transaction => EndTxnRequest { transactional_id: "t" }
        transaction => DescribeTransactionsRequest { transactional_ids: ["t"] }
        Refusal::Silence => ListTransactionsRequest {}

        cluster => DescribeQuorumRequest { topics: [{ topic_name: "a", partitions: [{}] }] }
        cluster => ElectLeadersRequest { topic_partitions: [{ topic: "a", partitions: [0] }] }
        cluster => AlterPartitionReassignmentsRequest { topics: [{ name: "a", partitions: [{}] }] }
        cluster => ListPartitionReassignmentsRequest {}
        cluster => DescribeAclsRequest { resource_type_filter: 1, operation: 1, permission_type: 1 }
        cluster => CreateAclsRequest { creations: [{
            resource_type: 2, resource_name: "*", principal: "User:*", host: "*", operation: 2, permission_type: 3,
        }] }
        cluster => DeleteAclsRequest { filters: [{ resource_type_filter: 1, operation: 1, permission_type: 1 }] }
        cluster => DescribeUserScramCredentialsRequest { users: [{ name: "admin" }] }
        cluster => AlterUserScramCredentialsRequest { deletions: [{ name: "admin", mechanism: 1 }] }
        cluster => DescribeClientQuotasRequest {}
        cluster => AlterClientQuotasRequest { entries: [{
            entity: [{ entity_type: "user", entity_name: "admin" }], ops: [{ key: "producer_byte_rate", value: 1.0 }],
        }] }

        topic => DeleteTopicsRequest { timeout_ms: 30_000, if v < 6 => { topic_names: names }, if v >= 6 => {
            topics: [for (_, id) in topics => { name: Null, topic_id: id }],
        } }
    }
}
