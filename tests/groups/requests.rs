//! Single group requests. An `Err` is a broken connection.

use alluvion_client::Connection;
use alluvion_harness::{Broker, eventually, kafka::name};
use kafka_protocol::{
    messages::{
        join_group_request::JoinGroupRequestProtocol,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
        *,
    },
    protocol::StrBytes,
};

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// The id of the broker that `broker` takes for the group's coordinator, or -1.
pub async fn find(broker: &Broker, group: &str) -> i32 {
    let request = FindCoordinatorRequest::default().with_key(text(group));
    broker.connect().await.call(3, &request).await.unwrap().node_id.0
}

/// Waits until `broker` knows of a coordinator other than `not`.
pub async fn coordinator(broker: &Broker, group: &str, not: Option<usize>) -> usize {
    let mut found = None;
    eventually("the group has a coordinator", async || {
        found = usize::try_from(find(broker, group).await).ok();
        found.is_some() && found != not
    })
    .await;
    found.unwrap()
}

/// A connection to a lone broker, once that coordinates the group.
pub async fn connect(broker: &Broker, group: &str) -> Connection {
    coordinator(broker, group, None).await;
    broker.connect().await
}

/// From outside the group, for partition 0.
pub fn commit_request(
    group: &str,
    topic: &str,
    offset: i64,
    metadata: &str,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_committed_offset(offset)
        .with_committed_metadata(Some(text(metadata)));
    let topic = OffsetCommitRequestTopic::default().with_name(name(topic));
    OffsetCommitRequest::default()
        .with_group_id(text(group).into())
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

pub async fn commit(
    connection: &mut Connection,
    group: &str,
    topic: &str,
    offset: i64,
) -> anyhow::Result<i16> {
    let response = connection.call(8, &commit_request(group, topic, offset, "")).await?;
    Ok(response.topics[0].partitions[0].error_code)
}

pub fn fetch_request(group: &str, topic: &str) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(name(topic));
    OffsetFetchRequest::default()
        .with_group_id(text(group).into())
        .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
}

/// Partition 0's offset, or the group's error.
pub async fn committed(connection: &mut Connection, group: &str, topic: &str) -> Result<i64, i16> {
    let response = connection.call(7, &fetch_request(group, topic)).await.unwrap();
    match response.error_code {
        0 => Ok(response.topics[0].partitions[0].committed_offset),
        code => Err(code),
    }
}

/// Its timeouts are longer than any test.
pub fn join_request(group: &str, member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(text(group).into())
        .with_member_id(text(member_id))
        .with_session_timeout_ms(1_000_000)
        .with_rebalance_timeout_ms(1_000_000)
        .with_protocol_type("test".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("only".into())])
}

pub async fn describe(broker: &Broker, group: &str) -> describe_groups_response::DescribedGroup {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(group).into()]);
    broker.connect().await.call(5, &request).await.unwrap().groups.remove(0)
}

pub async fn has_members(broker: &Broker, group: &str, count: usize) {
    let has = async || describe(broker, group).await.members.len() == count;
    eventually(&format!("{group} has {count} members"), has).await;
}

/// Each as `id type state`.
pub async fn list(broker: &Broker) -> Vec<String> {
    let response = broker.connect().await.call(5, &ListGroupsRequest::default()).await.unwrap();
    let groups = response.groups.iter();
    groups.map(|it| format!("{} {} {}", it.group_id.0, it.group_type, it.group_state)).collect()
}
