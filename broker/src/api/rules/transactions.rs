//! The rules for transactions, which take a right on the transactional id besides the others.

use alluvion_security::acl::{
    Kind::{Group, Topic},
    Operation::*,
};
use kafka_protocol::messages::{
    add_partitions_to_txn_response::*, txn_offset_commit_response::*, *,
};

use super::*;
use crate::api::coordinated::code;

fn demand_id(context: &Context, id: &str) -> Result<(), ResponseError> {
    context.demand(Write, (Kind::TransactionalId, id))
}

impl Rule for EndTxnRequest {
    fn screen(&mut self, context: &Context) -> Verdict<EndTxnResponse> {
        whole(demand_id(context, &self.transactional_id), |code| {
            EndTxnResponse::default().with_error_code(code)
        })
    }
}

impl Rule for AddOffsetsToTxnRequest {
    fn screen(&mut self, context: &Context) -> Verdict<AddOffsetsToTxnResponse> {
        let demanded = demand_id(context, &self.transactional_id)
            .and_then(|()| context.demand(Read, (Group, &self.group_id)));
        whole(demanded, |code| AddOffsetsToTxnResponse::default().with_error_code(code))
    }
}

impl Rule for AddPartitionsToTxnRequest {
    /// All partitions are added, or none.
    fn screen(&mut self, context: &Context) -> Verdict<AddPartitionsToTxnResponse> {
        let (by_id, topics) =
            (demand_id(context, &self.v3_and_below_transactional_id), &self.v3_and_below_topics);
        let demanded = topics
            .iter()
            .map(|topic| by_id.and_then(|()| context.demand(Write, (Topic, &topic.name))));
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

impl Rule for TxnOffsetCommitRequest {
    fn screen(&mut self, context: &Context) -> Verdict<TxnOffsetCommitResponse> {
        let whole = demand_id(context, &self.transactional_id)
            .and_then(|()| context.demand(Read, (Group, &self.group_id)));
        let (permit, mut refused) = (Permit { whole, on_topics: Read }, Vec::new());
        self.topics.retain(|topic| {
            let named = if context.version < 6 {
                TopicRef::Name(&topic.name)
            } else {
                TopicRef::Id(topic.topic_id)
            };
            let demanded = permit.demand(context, named);
            refused.extend(demanded.is_err().then(|| {
                let partitions = topic.partitions.iter().map(|asked| {
                    TxnOffsetCommitResponsePartition::default()
                        .with_partition_index(asked.partition_index)
                        .with_error_code(code(&demanded))
                });
                TxnOffsetCommitResponseTopic::default()
                    .with_name(topic.name.clone())
                    .with_topic_id(topic.topic_id)
                    .with_partitions(partitions.collect())
            }));
            demanded.is_ok()
        });
        amend(|_, response: &mut TxnOffsetCommitResponse| response.topics.extend(refused))
    }
}

impl Rule for DescribeTransactionsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<DescribeTransactionsResponse> {
        let denied = withhold(
            context,
            &mut self.transactional_ids,
            (Describe, Kind::TransactionalId),
            |id| id,
        );
        amend(|context, response: &mut DescribeTransactionsResponse| {
            for state in &mut response.transaction_states {
                state.topics.retain(|topic| context.sees_topic(&topic.topic));
            }
            response.transaction_states.extend(denied.into_iter().map(|id| {
                describe_transactions_response::TransactionState::default()
                    .with_transactional_id(id)
                    .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
            }));
        })
    }
}

impl Rule for ListTransactionsRequest {
    fn screen(&mut self, _: &Context) -> Verdict<ListTransactionsResponse> {
        amend(|context, response: &mut ListTransactionsResponse| {
            let is_seen = |id: &str| context.may(Describe, (Kind::TransactionalId, id));
            response.transaction_states.retain(|state| is_seen(&state.transactional_id))
        })
    }
}
