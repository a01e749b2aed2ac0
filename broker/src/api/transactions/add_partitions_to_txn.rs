//! AddPartitionsToTxn 0–3. Later versions are for Kafka's brokers among themselves.

use alluvion_config::{Mirrored, Stage};
use alluvion_coordinator::Participants;
use alluvion_protocol::PartitionId;
use kafka_protocol::{
    ResponseError::*,
    messages::add_partitions_to_txn_response::{
        AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
    },
};

use super::{code, demand_id, sender_of};
use crate::api::{prelude::*, transactions::enlist};

impl Serve for AddPartitionsToTxnRequest {
    /// All partitions are added, or none.
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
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
                let located = demanded.and_then(|()| locate(&context.broker, &topic.name, *index));
                (*index, located.err().unwrap_or(OperationNotAttempted).code())
            });
            answer(&topic.name, partitions)
        });
        let response = AddPartitionsToTxnResponse::default();
        Verdict::Refuse(response.with_results_by_topic_v3_and_below(results.collect()))
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let topics = self.v3_and_below_topics;
        let located = topics.iter().map(|it| {
            Vec::from_iter(it.partitions.iter().map(|index| locate(broker, &it.name, *index)))
        });
        let located: Vec<_> = located.collect();
        let sender = sender_of(self.v3_and_below_producer_id, self.v3_and_below_producer_epoch);
        let result = match located.iter().flatten().copied().collect() {
            Err(_) => Err(OperationNotAttempted),
            Ok(partitions) => {
                let to = Participants { partitions, ..Default::default() };
                enlist(broker, &self.v3_and_below_transactional_id, sender, to).await
            }
        };
        let results = topics.into_iter().zip(located).map(|(topic, located)| {
            let partitions = topic
                .partitions
                .iter()
                .zip(located)
                .map(|(index, located)| (*index, code(&located.and(result), version >= 2)));
            answer(&topic.name, partitions)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }
}

/// `codes` has each partition's index and error code.
fn answer(
    topic: &TopicName,
    codes: impl Iterator<Item = (i32, i16)>,
) -> AddPartitionsToTxnTopicResult {
    let at = |index| AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
    let results = codes.map(|(index, code)| at(index).with_partition_error_code(code)).collect();
    AddPartitionsToTxnTopicResult::default()
        .with_name(topic.clone())
        .with_results_by_partition(results)
}

fn locate(broker: &Broker, topic: &str, index: i32) -> Result<PartitionId, ResponseError> {
    let (_, topic) = broker.locate(TopicRef::Name(topic), index)?;
    // Its marker would take an offset of the source's.
    match Mirrored::of(&topic.configs).map(|it| it.stage) {
        Some(Stage::Borrowed) => Err(InvalidTopicException),
        Some(_) => Err(ConcurrentTransactions),
        None => Ok(PartitionId { topic: topic.id, index }),
    }
}

register!(Api::plain::<AddPartitionsToTxnRequest>("AddPartitionsToTxn").up_to(3));
