//! DescribeTransactions 0.

use alluvion_coordinator::{Described, Participants, partition_of};
use alluvion_metadata::controller::OFFSETS_TOPIC;
use kafka_protocol::{
    ResponseError::TransactionalIdNotFound,
    messages::describe_transactions_response::{TopicData, TransactionState},
};

use crate::api::{groups::ReplySize, prelude::*};

impl Serve for DescribeTransactionsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let ids = &mut self.transactional_ids;
        let denied = context.withhold(ids, Describe, Kind::TransactionalId, |id| id);
        amend(|context, response: &mut Self::Response| {
            for state in &mut response.transaction_states {
                state.topics.retain(|topic| context.sees_topic(&topic.topic));
            }
            response.transaction_states.extend(denied.map(|id| {
                describe_transactions_response::TransactionState::default()
                    .with_transactional_id(id)
                    .with_error_code(TransactionalIdAuthorizationFailed.code())
            }));
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let (mut states, mut size) = (Vec::new(), ReplySize::default());
        for id in self.transactional_ids {
            let described = broker.coordinators.transact(&id, |it, _, id| {
                it.describe_transaction(id).ok_or(TransactionalIdNotFound)
            });
            let described = described.await.and_then(|it| size.admit(state(broker, it), version));
            let failed = |error: kafka_protocol::ResponseError| {
                TransactionState::default().with_error_code(error.code())
            };
            states.push(described.unwrap_or_else(failed).with_transactional_id(id));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }
}

fn state(broker: &Broker, described: Described) -> TransactionState {
    TransactionState::default()
        .with_transaction_state(described.state.into())
        .with_transaction_timeout_ms(described.timeout_ms)
        .with_transaction_start_time_ms(described.started_ms)
        .with_producer_id(described.holder.id.0.into())
        .with_producer_epoch(described.holder.epoch)
        .with_topics(topics(broker, &described.participants))
}

/// A group shows as its partition of the offsets topic.
fn topics(broker: &Broker, participants: &Participants) -> Vec<TopicData> {
    let cluster = broker.controller.image();
    let partitions = participants.partitions.iter().filter_map(|partition| {
        Some((cluster.topics.get(&partition.topic)?.descriptor.name.as_str(), partition.index))
    });
    let groups = participants.groups.iter();
    let groups = groups.map(|id| (OFFSETS_TOPIC, partition_of(id, cluster.offsets.len()) as i32));
    let mut topics = BTreeMap::<_, BTreeSet<_>>::new();
    partitions
        .chain(groups)
        .for_each(|(name, index)| _ = topics.entry(name).or_default().insert(index));
    let topics = topics.into_iter().map(|(name, indexes)| {
        TopicData::default().with_topic(text(name).into()).with_partitions(Vec::from_iter(indexes))
    });
    topics.collect()
}

register!(Api::plain::<DescribeTransactionsRequest>("DescribeTransactions"));
