//! The part of `alluvion consume --group` that is a member of the group, in the consumer protocol.

use std::time::Duration;

use alluvion_client::{Client, check};
use alluvion_runtime::Runtime;
use anyhow::Context;
use kafka_protocol::{
    ResponseError::{self, FencedMemberEpoch, StaleMemberEpoch, UnknownMemberId},
    messages::{
        ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest,
        consumer_group_heartbeat_request::TopicPartitions,
        metadata_response::MetadataResponseTopic,
    },
    protocol::StrBytes,
};
use tokio::time::Instant;

use crate::offsets::{Coordinator, Offsets};

const REBALANCE_TIMEOUT_MS: i32 = 300_000;
/// Sooner than the broker asks for, so that a person at a terminal sees a handover soon.
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const LEAVING: i32 = -1;

pub struct Member {
    group: String,
    topic: MetadataResponseTopic,
    id: StrBytes,
    epoch: i32,
    pub partitions: Vec<i32>,
    committed: Offsets,
    heartbeat_due: Instant,
    coordinator: Option<Coordinator>,
}

impl Member {
    pub fn new(group: String, topic: MetadataResponseTopic) -> Self {
        let id =
            StrBytes::from_string(format!("alluvion-{:032x}", Runtime::system().random_u128()));
        let (partitions, committed, coordinator) = Default::default();
        let heartbeat_due = Instant::now();
        Self { group, topic, id, epoch: 0, partitions, committed, heartbeat_due, coordinator }
    }

    async fn coordinator(&mut self, client: &mut Client) -> anyhow::Result<&mut Coordinator> {
        Ok(match &mut self.coordinator {
            Some(coordinator) => coordinator,
            none => none.insert(Coordinator::find(client, &self.group).await?),
        })
    }

    /// Drops the connection, after an error or a request that was cut short.
    pub fn disconnect(&mut self) {
        self.coordinator = None;
    }

    fn topic_name(&self) -> String {
        self.topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default()
    }

    pub async fn committed(&mut self, client: &mut Client) -> anyhow::Result<Offsets> {
        let mut topics = self.coordinator(client).await?.committed().await?;
        self.committed = topics.remove(&self.topic_name()).unwrap_or_default();
        Ok(self.committed.clone())
    }

    pub async fn commit(&mut self, client: &mut Client, mut read: Offsets) -> anyhow::Result<()> {
        read.retain(|partition, offset| self.committed.get(partition) != Some(offset));
        if !read.is_empty() {
            let (member, topic) = ((self.id.clone(), self.epoch), self.topic_name());
            self.coordinator(client).await?.commit(Some(member), &topic, &read).await?;
            self.committed.extend(read);
        }
        Ok(())
    }

    /// Commits, and sends a heartbeat if one is due. Returns whether the partitions have changed.
    pub async fn check_in(&mut self, client: &mut Client, read: Offsets) -> anyhow::Result<bool> {
        let before = self.partitions.clone();
        let mut result = self.commit(client, read).await;
        if result.is_ok() && self.heartbeat_due <= Instant::now() {
            result = self.heartbeat(client, self.epoch).await;
        }
        match result.as_ref().map_err(|error| error.downcast_ref::<ResponseError>()) {
            // The group has gone on without us, as it does when the output is blocked for long.
            Err(Some(UnknownMemberId | FencedMemberEpoch | StaleMemberEpoch)) => {
                (self.epoch, self.partitions, self.heartbeat_due) = (0, Vec::new(), Instant::now());
                Ok(true)
            }
            _ => result.map(|()| self.partitions != before),
        }
    }

    async fn heartbeat(&mut self, client: &mut Client, epoch: i32) -> anyhow::Result<()> {
        let owned = TopicPartitions::default()
            .with_topic_id(self.topic.topic_id)
            .with_partitions(self.partitions.clone());
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(StrBytes::from_string(self.group.clone()).into())
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(self.topic.name.iter().cloned().collect()))
            .with_topic_partitions(Some(if epoch == 0 { Vec::new() } else { vec![owned] }));
        let response = self.coordinator(client).await?.connection.call(1, &request).await?;
        check(response.error_code, response.error_message.as_ref())
            .with_context(|| format!("cannot be a member of {:?}", self.group))?;
        let interval = Duration::from_millis(response.heartbeat_interval_ms.max(0) as u64);
        self.heartbeat_due = Instant::now() + interval.min(MAX_HEARTBEAT_INTERVAL);
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.partitions = topics.flat_map(|topic| topic.partitions).collect();
        }
        Ok(())
    }

    /// Whether it has all the partitions that the group means to give it.
    pub async fn has_its_share(&mut self, client: &mut Client) -> anyhow::Result<bool> {
        let coordinator = self.coordinator(client).await?;
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![coordinator.group.clone()]);
        let group =
            coordinator.connection.call(0, &request).await?.groups.pop().unwrap_or_default();
        check(group.error_code, group.error_message.as_ref())?;
        let own = group.members.iter().find(|member| member.member_id == self.id);
        let has_target = own.is_some_and(|own| own.assignment == own.target_assignment);
        Ok(has_target && self.epoch == group.group_epoch)
    }

    pub async fn leave(&mut self, client: &mut Client) -> anyhow::Result<()> {
        if self.epoch == 0 { Ok(()) } else { self.heartbeat(client, LEAVING).await }
    }
}
