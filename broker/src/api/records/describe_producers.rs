//! DescribeProducers 0. Any replica answers, as in Kafka.

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};

use crate::api::{locate::check_name, prelude::*};

const MAX_PRODUCERS: usize = 500_000;

impl Serve for DescribeProducersRequest {
    fn check_counts(&self, _: &Context) -> anyhow::Result<()> {
        // A partition can have thousands of producers.
        let asked = self
            .topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(|index| (&topic.name, index)));
        let repeats =
            asked.clone().count() - asked.collect::<std::collections::BTreeSet<_>>().len();
        check_count(repeats, 10, "repeats of partitions")
    }

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = self.topics.extract_if(.., |topic| {
            check_name(&topic.name).is_ok()
                && context.demand(Read, (Kind::Topic, &topic.name)).is_err()
        });
        let denied: Vec<_> = denied.collect();
        amend(|_, response: &mut Self::Response| {
            response.topics.extend(denied.into_iter().map(|topic| {
                let refused = denied!(PartitionResponse::default()).with_error_code(TOPIC_DENIED);
                let partitions = topic.partition_indexes.iter();
                let partitions = partitions.map(|it| refused.clone().with_partition_index(*it));
                TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
            }))
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        // A small request can name a partition with many producers many times.
        let mut listed = 0;
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|index| {
                let producers = match listed {
                    ..MAX_PRODUCERS => describe(broker, &topic.name, *index),
                    _ => Err(PolicyViolation.into()),
                };
                listed += producers.as_ref().map_or(0, Vec::len);
                let response = PartitionResponse::default().with_partition_index(*index);
                with_outcome!(response, producers.as_ref().err())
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
    let partition = broker.partitions.get(broker.locate(TopicRef::Name(topic), index)?.0);
    let partition = partition.ok_or(NotLeaderOrFollower)?;
    let log = partition.log();
    let producers = log.producers.active(broker.clock.forget_before_ms()).map(|active| {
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

register!(Api::plain::<DescribeProducersRequest>("DescribeProducers"));
