//! ShareGroupDescribe 1.

use kafka_protocol::messages::share_group_describe_response::DescribedGroup;

use crate::api::{
    groups::{describe_each, screen_described},
    prelude::*,
};

impl Serve for ShareGroupDescribeRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        screen_described!(self, context, topics_of)
    }

    async fn serve(self, context: &Context) -> Self::Response {
        describe_each!(self, context, |it, world, id| it
            .describe_share(world, id)
            .map_err(Failure::from))
    }
}

fn topics_of(group: &DescribedGroup) -> impl Iterator<Item = &TopicName> {
    group
        .members
        .iter()
        .flat_map(|it| &it.assignment.topic_partitions)
        .map(|topic| &topic.topic_name)
}

register!(Api::plain::<ShareGroupDescribeRequest>("ShareGroupDescribe"));
