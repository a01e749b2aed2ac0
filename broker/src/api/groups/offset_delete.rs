//! OffsetDelete 0.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};

use super::check_named;
use crate::api::prelude::*;

impl Serve for OffsetDeleteRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        if let Err(error) = context.demand(Delete, (Kind::Group, &self.group_id)) {
            return Verdict::Refuse(OffsetDeleteResponse::default().with_error_code(error.code()));
        }
        let denied = context.withhold(&mut self.topics, Read, Kind::Topic, |it| &it.name);
        amend(|_, response: &mut Self::Response| {
            let refused = denied.map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    OffsetDeleteResponsePartition::default()
                        .with_partition_index(asked.partition_index)
                        .with_error_code(TOPIC_DENIED)
                });
                OffsetDeleteResponseTopic::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            });
            if response.error_code == 0 {
                response.topics.extend(refused);
            }
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        // Each partition that exists, and the place of its result in the response.
        let (mut topics, mut known, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for topic in self.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
            let mut partitions = Vec::new();
            for index in topic.partitions.iter().map(|partition| partition.partition_index) {
                let located = broker.locate(TopicRef::Name(&topic.name), index);
                if located.is_ok() {
                    known.push((topic.name.to_string(), index));
                    places.push((topics.len(), partitions.len()));
                }
                let answer = OffsetDeleteResponsePartition::default().with_partition_index(index);
                partitions.push(answer.with_error_code(code(&located)));
            }
            let answer = OffsetDeleteResponseTopic::default().with_name(topic.name);
            topics.push(answer.with_partitions(partitions));
        }
        let deleted = async {
            check_named(&self.group_id)?;
            let id = &self.group_id;
            broker
                .ask_coordinator(id, move |it, world, id| it.delete_offsets(world, id, &known))
                .await
        };
        let results = match deleted.await {
            Ok(results) => results,
            Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
        };
        for ((topic, partition), result) in places.into_iter().zip(results) {
            topics[topic].partitions[partition].error_code = code(&result);
        }
        OffsetDeleteResponse::default().with_topics(topics)
    }
}

register!(Api::plain::<OffsetDeleteRequest>("OffsetDelete"));
