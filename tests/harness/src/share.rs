//! A member of a share group, request by request.

use alluvion_client::{Client, Connection, check, only};
use alluvion_protocol::{
    batch::Batch,
    records::{MAX_PLAIN_BYTES, Record},
};
use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatRequest,
};
use uuid::Uuid;

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;

/// A first offset, a last offset, and one type for all of them or for each.
pub type Acks<'a> = &'a [(i64, i64, &'a [i8])];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    pub offset: i64,
    pub count: i16,
    pub value: String,
}

pub async fn coordinator(client: &Client, group: &str) -> anyhow::Result<Connection> {
    let found = client.call(3, &message!(FindCoordinatorRequest { key: group })).await?;
    client.to(found.node_id.0).await
}

/// Fails unless the group is done with all of the topic's records.
pub async fn ensure_no_lag(
    mut client: Client,
    group: &str,
    (topic, partitions): (&str, i32),
) -> anyhow::Result<()> {
    client.metadata(Some(&[]), false).await?;
    let request = message!(DescribeShareGroupOffsetsRequest { groups: [{ group_id: group, topics: [{
        topic_name: topic, partitions: Vec::from_iter(0..partitions),
    }] }] });
    let answer = coordinator(&client, group).await?.call(1, &request).await?;
    let partitions = only(only(answer.groups, "group")?.topics, "topic")?.partitions;
    anyhow::ensure!(partitions.iter().all(|it| it.lag == 0), "{partitions:?}");
    Ok(())
}

/// It reads one partition.
#[derive(Clone)]
pub struct Member {
    pub group: String,
    pub id: String,
    pub topic: Uuid,
    pub partition: i32,
    /// Of its session's next request.
    pub epoch: i32,
}

impl Member {
    pub fn new(group: &str, id: &str, topic: Uuid) -> Self {
        Self { group: group.to_owned(), id: id.to_owned(), topic, partition: 0, epoch: 0 }
    }

    /// One that has joined its group.
    pub async fn joined(
        mut client: Client,
        group: &str,
        id: &str,
        topic: &str,
    ) -> anyhow::Result<Self> {
        let member = Self::new(group, id, client.topic(topic, false).await?.topic_id);
        let answer = coordinator(&client, group).await?.call(1, &member.join(topic)).await?;
        check(answer.error_code, None).map(|()| member)
    }

    pub fn join(&self, topic: &str) -> ShareGroupHeartbeatRequest {
        message!(ShareGroupHeartbeatRequest {
            group_id: &*self.group,
            member_id: &*self.id,
            subscribed_topic_names: [topic]
        })
    }

    pub fn leave(&self) -> ShareGroupHeartbeatRequest {
        message!(ShareGroupHeartbeatRequest {
            group_id: &*self.group,
            member_id: &*self.id,
            member_epoch: -1
        })
    }

    fn next_epoch(&mut self) -> i32 {
        self.epoch += 1;
        self.epoch - 1
    }

    pub fn fetch(&mut self, max_records: i32, acks: Acks<'_>) -> ShareFetchRequest {
        message!(ShareFetchRequest {
            group_id: &*self.group, member_id: &*self.id, share_session_epoch: self.next_epoch(),
            max_wait_ms: 50, min_bytes: 1, max_records: max_records, batch_size: max_records,
            topics: [{ topic_id: self.topic, partitions: [{
                partition_index: self.partition,
                acknowledgement_batches: [for one in acks => { first_offset: one.0, last_offset: one.1, acknowledge_types: one.2 }],
            }] }],
        })
    }

    pub fn acknowledgement(&mut self, acks: Acks<'_>) -> ShareAcknowledgeRequest {
        message!(ShareAcknowledgeRequest {
            group_id: &*self.group, member_id: &*self.id, share_session_epoch: self.next_epoch(),
            is_renew_ack: acks.iter().any(|one| one.2.contains(&RENEW)),
            topics: [{ topic_id: self.topic, partitions: [{
                partition_index: self.partition,
                acknowledgement_batches: [for one in acks => { first_offset: one.0, last_offset: one.1, acknowledge_types: one.2 }],
            }] }],
        })
    }

    /// Acquires at most `count` records, and waits a second for the first.
    pub async fn take(
        &mut self,
        leader: &mut Connection,
        count: i32,
    ) -> anyhow::Result<Vec<Delivery>> {
        let request = amend!(self.fetch(count, &[]), { share_acquire_mode: 1, max_wait_ms: 1000 });
        let (reply, mut taken) = (leader.call(2, &request).await?, Vec::new());
        check(reply.error_code, reply.error_message.as_ref())?;
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            check(data.error_code, data.error_message.as_ref())?;
            for batch in Batch::all(data.records.as_deref().unwrap_or_default()) {
                batch.scan(MAX_PLAIN_BYTES, |Record { offset, value, .. }: Record| {
                    let mut ranges = data.acquired_records.iter();
                    let range =
                        ranges.find(|it| (it.first_offset..=it.last_offset).contains(&offset.0));
                    let value = String::from_utf8_lossy(&value.unwrap_or_default()).into_owned();
                    taken.extend(range.map(|it| Delivery {
                        offset: offset.0,
                        count: it.delivery_count,
                        value,
                    }));
                })?;
            }
        }
        Ok(taken)
    }

    pub async fn acknowledge(
        &mut self,
        leader: &mut Connection,
        acks: Acks<'_>,
    ) -> anyhow::Result<()> {
        let reply = leader.call(2, &self.acknowledgement(acks)).await?;
        check(reply.error_code, reply.error_message.as_ref())?;
        let answer = &reply.responses[0].partitions[0];
        check(answer.error_code, answer.error_message.as_ref())
    }
}
