//! Places in partitions: where they begin and end, and where a group has got to.

use std::collections::BTreeMap;

use alluvion_client::{Client, Connection, check, only};
use alluvion_protocol::Address;
use anyhow::Context;
use kafka_protocol::{
    messages::{
        AlterShareGroupOffsetsRequest, BrokerId, DescribeShareGroupOffsetsRequest,
        FindCoordinatorRequest, GroupId, ListOffsetsRequest, OffsetCommitRequest,
        OffsetFetchRequest,
        alter_share_group_offsets_request::{
            AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
        },
        describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        metadata_response::MetadataResponseTopic,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    },
    protocol::StrBytes,
};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// As [`LATEST`], but before any open transaction. Kafka has no number for it.
pub const STABLE: i64 = i64::MIN;
/// The kinds of key that have a coordinator.
const GROUP: i8 = 0;
pub const TRANSACTION: i8 = 1;

/// An offset for each partition.
pub type Offsets = BTreeMap<i32, i64>;

pub fn parse_offset(text: &str) -> Result<i64, &'static str> {
    match text.to_lowercase().as_str() {
        "start" => Ok(EARLIEST),
        "end" => Ok(LATEST),
        number => number
            .parse()
            .ok()
            .filter(|offset| *offset >= 0)
            .ok_or("expected start, end or an offset"),
    }
}

/// The offsets at a time, or at [`EARLIEST`] or [`LATEST`], in those partitions that are `wanted`.
pub async fn offsets_at(
    client: &Client,
    topic: &MetadataResponseTopic,
    wanted: impl Fn(i32) -> bool,
    timestamp: i64,
) -> anyhow::Result<Offsets> {
    let (timestamp, isolation) = if timestamp == STABLE { (LATEST, 1) } else { (timestamp, 0) };
    let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
    for partition in topic.partitions.iter().filter(|it| wanted(it.partition_index)) {
        let asked = ListOffsetsPartition::default().with_partition_index(partition.partition_index);
        by_leader.entry(partition.leader_id.0).or_default().push(asked.with_timestamp(timestamp));
    }
    let mut offsets = Offsets::new();
    for (leader, partitions) in by_leader {
        let topic = ListOffsetsTopic::default()
            .with_name(topic.name.clone().unwrap_or_default())
            .with_partitions(partitions);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(isolation)
            .with_topics(vec![topic]);
        let response = client.to(leader).await?.call(7, &request).await?;
        for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            check(answer.error_code, None)?;
            offsets.insert(answer.partition_index, answer.offset);
        }
    }
    Ok(offsets)
}

pub async fn connect_to_coordinator(
    client: &mut Client,
    kind: i8,
    key: &str,
) -> anyhow::Result<Connection> {
    let request = FindCoordinatorRequest::default().with_key(StrBytes::from_string(key.to_owned()));
    let found = client.call(3, &request.with_key_type(kind)).await?;
    check(found.error_code, None).with_context(|| format!("{key:?} has no coordinator"))?;
    let address = Address { host: found.host.to_string(), port: found.port as u16 };
    client.brokers.insert(found.node_id.0, address);
    client.to(found.node_id.0).await
}

/// A connection to a group's coordinator.
pub struct Coordinator {
    pub group: GroupId,
    pub connection: Connection,
}

impl Coordinator {
    pub async fn find(client: &mut Client, group: &str) -> anyhow::Result<Self> {
        let connection = connect_to_coordinator(client, GROUP, group).await?;
        Ok(Self { group: StrBytes::from_string(group.to_owned()).into(), connection })
    }

    /// The group's committed offsets, by topic.
    pub async fn committed(&mut self) -> anyhow::Result<BTreeMap<String, Offsets>> {
        let request =
            OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(None);
        let response = self.connection.call(7, &request).await?;
        check(response.error_code, None)?;
        let topics = response.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().filter(|it| it.committed_offset >= 0);
            let offsets = partitions.map(|it| (it.partition_index, it.committed_offset));
            (topic.name.to_string(), offsets.collect())
        });
        Ok(topics.collect())
    }

    /// Where a share group begins in each partition, by topic, and its lag there.
    pub async fn share_offsets(&mut self) -> anyhow::Result<BTreeMap<String, (Offsets, Offsets)>> {
        let group =
            DescribeShareGroupOffsetsRequestGroup::default().with_group_id(self.group.clone());
        let request =
            DescribeShareGroupOffsetsRequest::default().with_groups(vec![group.with_topics(None)]);
        let group = only(self.connection.call(1, &request).await?.groups, "group")?;
        check(group.error_code, group.error_message.as_ref())?;
        let mut topics = BTreeMap::<_, (Offsets, Offsets)>::new();
        for topic in group.topics {
            let (starts, lags) = topics.entry(topic.topic_name.to_string()).or_default();
            for partition in topic.partitions.iter().filter(|it| it.start_offset >= 0) {
                check(partition.error_code, partition.error_message.as_ref())?;
                starts.insert(partition.partition_index, partition.start_offset);
                lags.insert(partition.partition_index, partition.lag);
            }
        }
        Ok(topics)
    }

    /// Makes a share group begin anew at these offsets. It must have no members.
    pub async fn set_share_offsets(
        &mut self,
        topic: &str,
        offsets: &Offsets,
    ) -> anyhow::Result<()> {
        let at =
            |index| AlterShareGroupOffsetsRequestPartition::default().with_partition_index(index);
        let partitions = offsets.iter().map(|(index, it)| at(*index).with_start_offset(*it));
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(StrBytes::from_string(topic.to_owned()).into())
            .with_partitions(partitions.collect());
        let request = AlterShareGroupOffsetsRequest::default().with_group_id(self.group.clone());
        let response = self.connection.call(0, &request.with_topics(vec![topic])).await?;
        check(response.error_code, response.error_message.as_ref())?;
        let mut partitions = response.responses.iter().flat_map(|it| &it.partitions);
        partitions.try_for_each(|it| check(it.error_code, it.error_message.as_ref()))
    }

    /// `member` is an id and its epoch. Without one, the group must have no members.
    pub async fn commit(
        &mut self,
        member: Option<(StrBytes, i32)>,
        topic: &str,
        offsets: &Offsets,
    ) -> anyhow::Result<()> {
        let at = |index| OffsetCommitRequestPartition::default().with_partition_index(index);
        let partitions = offsets.iter().map(|(index, it)| at(*index).with_committed_offset(*it));
        let topic = OffsetCommitRequestTopic::default()
            .with_name(StrBytes::from_string(topic.to_owned()).into())
            .with_partitions(partitions.collect());
        let (member_id, epoch) = member.unwrap_or((StrBytes::default(), -1));
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(member_id)
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(vec![topic]);
        let topics = self.connection.call(9, &request).await?.topics;
        topics.iter().flat_map(|it| &it.partitions).try_for_each(|it| check(it.error_code, None))
    }
}

/// Fails if one of `partitions` is not among a topic's `count`.
pub fn check_partitions(topic: &str, partitions: &[u32], count: u32) -> anyhow::Result<()> {
    let exist = partitions.iter().all(|index| *index < count);
    anyhow::ensure!(exist, "{topic} has partitions 0 to {}", count - 1);
    Ok(())
}
