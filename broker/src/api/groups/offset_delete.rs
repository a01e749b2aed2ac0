//! OffsetDelete 0.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};

use super::check_named;
use crate::api::prelude::*;

impl Handle for OffsetDeleteRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, _: i16) -> OffsetDeleteResponse {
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
            topics.push(
                OffsetDeleteResponseTopic::default()
                    .with_name(topic.name)
                    .with_partitions(partitions),
            );
        }
        let deleted = async {
            check_named(&self.group_id)?;
            broker
                .ask_coordinator(&self.group_id, move |coordinator, world, group_id| {
                    coordinator.delete_offsets(world, group_id, &known)
                })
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

impl Rule for OffsetDeleteRequest {
    fn screen(&mut self, context: &Context) -> Verdict<OffsetDeleteResponse> {
        if let Err(error) = context.demand(Delete, (Kind::Group, &self.group_id)) {
            return Verdict::Refuse(OffsetDeleteResponse::default().with_error_code(error.code()));
        }
        let denied = withhold(context, &mut self.topics, (Read, Kind::Topic), |topic| &topic.name);
        amend(|_, response: &mut OffsetDeleteResponse| {
            let refused = denied.into_iter().map(|topic| {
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
}

register!(Api::plain::<OffsetDeleteRequest>("OffsetDelete"));
