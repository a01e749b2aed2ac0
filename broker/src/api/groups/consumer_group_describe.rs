//! ConsumerGroupDescribe 0–1.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;

use super::{describe_each, screen_described};
use crate::api::prelude::*;

impl Serve for ConsumerGroupDescribeRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        screen_described!(self, context, topics_of)
    }

    async fn serve(self, context: &Context) -> Self::Response {
        describe_each!(self, context, |it, world, id| it
            .describe_consumer(world, id)
            .map_err(Failure::from))
    }
}

fn topics_of(group: &DescribedGroup) -> impl Iterator<Item = &TopicName> {
    let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
    assignments.flat_map(|assignment| &assignment.topic_partitions).map(|topic| &topic.topic_name)
}

register!(Api::plain::<ConsumerGroupDescribeRequest>("ConsumerGroupDescribe"));
