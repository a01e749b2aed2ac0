//! DescribeShareGroupOffsets 0–1.

use alluvion_coordinator::ShareOffset;
use alluvion_protocol::{PartitionId, TopicId};
use kafka_protocol::messages::{
    describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as Asked,
    describe_share_group_offsets_response::{
        DescribeShareGroupOffsetsResponseGroup as Group,
        DescribeShareGroupOffsetsResponsePartition as Partition,
        DescribeShareGroupOffsetsResponseTopic as Topic,
    },
};

use crate::api::{groups::ReplySize, prelude::*};

const LEADERS_AT_ONCE: usize = 64;

impl Serve for DescribeShareGroupOffsetsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = context.withhold(&mut self.groups, Describe, Kind::Group, |it| &it.group_id);
        let withheld = self.groups.iter_mut().map(|group| {
            let topics = group.topics.as_mut();
            topics
                .map(|topics| context.withhold(topics, Describe, Kind::Topic, |it| &it.topic_name))
        });
        let withheld = Vec::from_iter(withheld);
        amend(|context, response: &mut Self::Response| {
            for (group, withheld) in response.groups.iter_mut().zip(withheld) {
                group.topics.retain(|topic| context.sees_topic(&topic.topic_name));
                group.topics.extend(withheld.into_iter().flatten().map(|topic| {
                    let refused =
                        Partition::default().with_start_offset(-1).with_error_code(TOPIC_DENIED);
                    let refused = refused.with_error_message(denial());
                    let partitions = topic
                        .partitions
                        .iter()
                        .map(|index| refused.clone().with_partition_index(*index));
                    Topic::default()
                        .with_partitions(partitions.collect())
                        .with_topic_name(topic.topic_name)
                }));
            }
            let refused = Group::default().with_error_code(GROUP_DENIED);
            response
                .groups
                .extend(denied.map(|group| refused.clone().with_group_id(group.group_id)));
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let (mut groups, mut size) = (Vec::new(), ReplySize::default());
        for asked in self.groups {
            let described =
                async { Ok(size.admit(describe(context, &asked).await?, context.version)?) };
            let group = described
                .await
                .unwrap_or_else(|failure: Failure| with_outcome!(Group::default(), Some(&failure)));
            groups.push(group.with_group_id(asked.group_id));
        }
        Self::Response::default().with_groups(groups)
    }
}

async fn describe(context: &Context, asked: &Asked) -> Result<Group, Failure> {
    let broker = &context.broker;
    let offsets = broker
        .ask_coordinator(&asked.group_id, |it, _, id| Ok::<_, Failure>(it.share_offsets(id)))
        .await?;
    let cluster = broker.controller.image();
    let wanted: Vec<(TopicName, TopicId, Vec<i32>)> = match &asked.topics {
        Some(topics) => Vec::from_iter(topics.iter().map(|it| {
            let id = cluster.names.get(it.topic_name.as_str()).copied().unwrap_or_default();
            (it.topic_name.clone(), id, it.partitions.clone())
        })),
        None => {
            let topics = super::by_topic(offsets.keys().map(|id| (*id, id.index))).into_iter();
            topics
                .filter_map(|(id, indexes)| {
                    Some((text(context.name_of(id)?).into(), TopicId(id), indexes))
                })
                .collect()
        }
    };
    let mut topics = Vec::new();
    for (name, topic, indexes) in wanted {
        let partitions = each(indexes, LEADERS_AT_ONCE, |index| {
            let id = PartitionId { topic, index };
            partition(context, id, offsets.get(&id).copied().unwrap_or_default())
        });
        topics.push(
            Topic::default()
                .with_topic_name(name)
                .with_topic_id(topic.0)
                .with_partitions(partitions.await),
        );
    }
    Ok(Group::default().with_topics(topics))
}

async fn partition(context: &Context, id: PartitionId, offset: ShareOffset) -> Partition {
    let answer =
        Partition::default().with_partition_index(id.index).with_leader_epoch(offset.leader_epoch);
    let answer = answer.with_start_offset(offset.start.unwrap_or(-1));
    if offset.start.is_none() || context.version == 0 {
        return answer;
    }
    match context.broker.shares.end_of(id).await {
        Ok(end) => answer.with_lag(offset.lag(end.0).unwrap_or(-1)),
        Err(error) => with_outcome!(answer, Some(&Failure::from(error).explained())),
    }
}

register!(Api::plain::<DescribeShareGroupOffsetsRequest>("DescribeShareGroupOffsets"));
