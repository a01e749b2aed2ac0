//! AlterShareGroupOffsets 0.

use alluvion_protocol::PartitionId;
use kafka_protocol::messages::{
    alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic as Asked,
    alter_share_group_offsets_response::{
        AlterShareGroupOffsetsResponsePartition as Partition,
        AlterShareGroupOffsetsResponseTopic as Topic,
    },
};

use crate::api::{groups::check_named, prelude::*};

/// Far beyond any log, and far enough from the largest number that nothing added to it overflows.
const MAX_OFFSET: i64 = i64::MAX / 2;

impl Serve for AlterShareGroupOffsetsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        if let Err(error) = context.demand(Read, (Kind::Group, &self.group_id)) {
            return Verdict::Refuse(
                Self::Response::default()
                    .with_error_code(error.code())
                    .with_error_message(denial()),
            );
        }
        let denied = context.withhold(&mut self.topics, Read, Kind::Topic, |it| &it.topic_name);
        amend(|_, response: &mut Self::Response| {
            let refused = denied.map(|topic| answer(&topic, |_| Some(TopicAuthorizationFailed)));
            response.responses.extend(refused.filter(|_| response.error_code == 0));
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let (cluster, mut starts) = (broker.controller.image(), Vec::new());
        let topics = self.topics.iter().map(|asked| {
            let topic = cluster.topic(&asked.topic_name);
            let id = |index| {
                topic
                    .filter(|it| it.group(index).is_some())
                    .map(|it| PartitionId { topic: it.descriptor.id, index })
            };
            let known = asked
                .partitions
                .iter()
                .filter_map(|it| Some((id(it.partition_index)?, it.start_offset.min(MAX_OFFSET))));
            starts.extend(known);
            let answered =
                answer(asked, |index| id(index).is_none().then_some(UnknownTopicOrPartition));
            answered.with_topic_id(topic.map(|it| it.descriptor.id.0).unwrap_or_default())
        });
        let topics = topics.collect();
        let altered = async {
            broker.check_upgraded()?;
            check_named(&self.group_id)?;
            broker
                .ask_coordinator(&self.group_id, |it, world, id| {
                    Ok(it.alter_share_offsets(world, id, starts)?)
                })
                .await
        };
        match altered.await.map_err(Failure::explained) {
            Ok(()) => Self::Response::default().with_responses(topics),
            Err(failure) => with_outcome!(Self::Response::default(), Some(&failure)),
        }
    }
}

fn answer(asked: &Asked, error_of: impl Fn(i32) -> Option<ResponseError>) -> Topic {
    let partitions = asked.partitions.iter().map(|it| {
        let failure = error_of(it.partition_index).map(|error| Failure::from(error).explained());
        with_outcome!(
            Partition::default().with_partition_index(it.partition_index),
            failure.as_ref()
        )
    });
    Topic::default().with_topic_name(asked.topic_name.clone()).with_partitions(partitions.collect())
}

register!(Api::plain::<AlterShareGroupOffsetsRequest>("AlterShareGroupOffsets"));
