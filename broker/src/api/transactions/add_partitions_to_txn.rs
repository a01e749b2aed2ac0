//! AddPartitionsToTxn 0–3. Later versions are for Kafka's brokers among themselves.

use alluvion_coordinator::Participants;
use alluvion_protocol::PartitionId;
use kafka_protocol::{
    ResponseError::*,
    messages::add_partitions_to_txn_response::{
        AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
    },
};

use super::{code, demand_id, holder};
use crate::api::prelude::*;

impl Handle for AddPartitionsToTxnRequest {
    async fn handle(self, broker: &Arc<Broker>, version: i16) -> AddPartitionsToTxnResponse {
        let topics = self.v3_and_below_topics;
        let located: Vec<Vec<_>> = topics
            .iter()
            .map(|it| it.partitions.iter().map(|index| locate(broker, &it.name, *index)).collect())
            .collect();
        let sender = holder(self.v3_and_below_producer_id, self.v3_and_below_producer_epoch);
        let result = match located.iter().flatten().copied().collect() {
            Err(_) => Err(OperationNotAttempted),
            Ok(partitions) => {
                let to = Participants { partitions, ..Default::default() };
                let id = &self.v3_and_below_transactional_id;
                broker
                    .coordinators
                    .transact(id, move |it, world, id| it.enlist(world, (id, sender), &to))
                    .await
            }
        };
        let results = topics.into_iter().zip(located).map(|(topic, located)| {
            let partitions = topic.partitions.iter().zip(located).map(|(index, located)| {
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(*index)
                    .with_partition_error_code(code(&located.and(result), version >= 2))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }
}

fn locate(broker: &Broker, topic: &str, index: i32) -> Result<PartitionId, ResponseError> {
    let (_, topic) = broker.locate(TopicRef::Name(topic), index)?;
    Ok(PartitionId { topic: topic.id, index })
}

impl Rule for AddPartitionsToTxnRequest {
    /// All partitions are added, or none.
    fn screen(&mut self, context: &Context) -> Verdict<AddPartitionsToTxnResponse> {
        let (by_id, topics) =
            (demand_id(context, &self.v3_and_below_transactional_id), &self.v3_and_below_topics);
        let demanded = topics
            .iter()
            .map(|topic| by_id.and_then(|()| context.demand(Write, (Kind::Topic, &topic.name))));
        let demanded: Vec<_> = demanded.collect();
        if by_id.is_ok() && demanded.iter().all(Result::is_ok) {
            return Verdict::Pass;
        }
        let results = topics.iter().zip(demanded).map(|(topic, demanded)| {
            let partitions = topic.partitions.iter().map(|index| {
                let located = demanded
                    .and_then(|()| context.broker.locate(TopicRef::Name(&topic.name), *index));
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(*index)
                    .with_partition_error_code(
                        located.err().unwrap_or(ResponseError::OperationNotAttempted).code(),
                    )
            });
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        Verdict::Refuse(
            AddPartitionsToTxnResponse::default()
                .with_results_by_topic_v3_and_below(results.collect()),
        )
    }
}

register!(Api::plain::<AddPartitionsToTxnRequest>("AddPartitionsToTxn").up_to(3));
