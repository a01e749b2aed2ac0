//! OffsetDelete 0.

use std::sync::Arc;

use kafka_protocol::messages::{
    OffsetDeleteRequest, OffsetDeleteResponse,
    offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic},
};

use super::{
    Handle,
    coordinated::{check_named, code},
    locate::TopicRef,
};
use crate::Broker;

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
