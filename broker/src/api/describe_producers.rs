//! DescribeProducers 0. Any replica answers, as in Kafka.

use std::sync::Arc;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeProducersRequest, DescribeProducersResponse, ProducerId,
        describe_producers_response::{PartitionResponse, ProducerState, TopicResponse},
    },
};

use super::{Failure, Handle, locate::TopicRef};
use crate::{Broker, topics::check_name};

const MAX_PRODUCERS: usize = 500_000;

impl Handle for DescribeProducersRequest {
    async fn handle(self, broker: &Arc<Broker>, _: i16) -> DescribeProducersResponse {
        // A small request can name a partition with many producers many times.
        let mut listed = 0;
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|index| {
                let producers = match listed {
                    ..MAX_PRODUCERS => describe(broker, &topic.name, *index),
                    _ => Err(ResponseError::PolicyViolation.into()),
                };
                listed += producers.as_ref().map_or(0, Vec::len);
                let (code, message) = Failure::fields(&producers);
                let response =
                    PartitionResponse::default().with_partition_index(*index).with_error_code(code);
                response
                    .with_error_message(message)
                    .with_active_producers(producers.unwrap_or_default())
            });
            TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }
}

fn describe(broker: &Broker, topic: &str, index: i32) -> Result<Vec<ProducerState>, Failure> {
    check_name(topic)?;
    // Kafka explains an unknown topic, but not an unknown partition.
    broker.locate(TopicRef::Name(topic), 0).map_err(|error| Failure::from(error).explained())?;
    let partition = broker.replicas.partition(broker.locate(TopicRef::Name(topic), index)?.0);
    let partition = partition.ok_or(ResponseError::NotLeaderOrFollower)?;
    let log = partition.log();
    let producers = log.producers.active(broker.services.forget_before_ms()).map(|active| {
        ProducerState::default()
            .with_producer_id(ProducerId(active.producer.id.0))
            .with_producer_epoch(active.producer.epoch.into())
            .with_last_sequence(active.last_sequence.unwrap_or(-1))
            .with_last_timestamp(active.last_timestamp)
            .with_coordinator_epoch(active.coordinator_epoch.unwrap_or(-1))
            .with_current_txn_start_offset(active.open.map_or(-1, |open| open.first_offset.0))
    });
    Ok(producers.collect())
}
