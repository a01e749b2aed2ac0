//! StreamsGroupDescribe 0–1. As in a Kafka without a plug-in for them, no topology's description is stored.

use kafka_protocol::messages::streams_group_describe_response::DescribedGroup;

use super::{describe_each, screen_described};
use crate::api::prelude::*;

const NOT_STORED: i8 = 1;

impl Serve for StreamsGroupDescribeRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        screen_described!(self, context, topics_of)
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let status = if self.include_topology_description { NOT_STORED } else { 0 };
        let has_assignor = context.version >= 1;
        describe_each!(self, context, move |it, _, id| {
            let mut group = it.describe_streams(id)?.with_topology_description_status(status);
            group.assignor_name.take_if(|_| !has_assignor);
            Ok::<_, Failure>(group)
        })
    }
}

fn topics_of(group: &DescribedGroup) -> impl Iterator<Item = &TopicName> {
    group.topology.iter().flat_map(|it| it.subtopologies.iter().flatten()).flat_map(|part| {
        let internal = part.repartition_source_topics.iter().chain(&part.state_changelog_topics);
        part.source_topics
            .iter()
            .chain(&part.repartition_sink_topics)
            .chain(internal.map(|it| &it.name))
    })
}

register!(Api::plain::<StreamsGroupDescribeRequest>("StreamsGroupDescribe"));
