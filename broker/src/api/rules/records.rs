//! The rules for writing, reading and trimming partitions.

use alluvion_security::acl::{Kind::Topic, Operation::*};
use kafka_protocol::messages::{
    delete_records_response::*, describe_producers_response as producers, list_offsets_response::*,
    offset_for_leader_epoch_response as epochs, *,
};

use super::*;
use crate::{api::access::THE_CLUSTER, topics::check_name};

impl PartitionRule for ProduceRequest {
    fn permit(&self, context: &Context) -> Permit {
        let whole = self
            .transactional_id
            .as_ref()
            .map(|id| context.demand(Write, (Kind::TransactionalId, id)));
        Permit { whole: whole.unwrap_or(Ok(())), on_topics: Write }
    }
}

impl PartitionRule for FetchRequest {
    fn permit(&self, _: &Context) -> Permit {
        Permit { whole: Ok(()), on_topics: Read }
    }
}

impl Rule for InitProducerIdRequest {
    fn screen(&mut self, context: &Context) -> Verdict<InitProducerIdResponse> {
        let demanded = match &self.transactional_id {
            Some(id) => context.demand(Write, (Kind::TransactionalId, id)),
            None if context.may_write_some_topic() => Ok(()),
            None => context.demand(IdempotentWrite, THE_CLUSTER),
        };
        whole(demanded, |code| {
            InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1)
        })
    }
}

impl Rule for ListOffsetsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<ListOffsetsResponse> {
        let denied = withhold(context, &mut self.topics, (Describe, Topic), |topic| &topic.name);
        amend(|_, response: &mut ListOffsetsResponse| {
            response.topics.extend(denied.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    ListOffsetsPartitionResponse::default()
                        .with_partition_index(asked.partition_index)
                        .with_error_code(TOPIC_DENIED)
                });
                ListOffsetsTopicResponse::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            }))
        })
    }
}

impl Rule for OffsetForLeaderEpochRequest {
    fn screen(&mut self, context: &Context) -> Verdict<OffsetForLeaderEpochResponse> {
        if context.may(ClusterAction, THE_CLUSTER) {
            return Verdict::Pass;
        }
        let denied = withhold(context, &mut self.topics, (Describe, Topic), |topic| &topic.topic);
        amend(|_, response: &mut OffsetForLeaderEpochResponse| {
            response.topics.extend(denied.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    epochs::EpochEndOffset::default()
                        .with_partition(asked.partition)
                        .with_error_code(TOPIC_DENIED)
                });
                epochs::OffsetForLeaderTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_topic(topic.topic)
            }))
        })
    }
}

impl Rule for DeleteRecordsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<DeleteRecordsResponse> {
        let denied = withhold(context, &mut self.topics, (Delete, Topic), |topic| &topic.name);
        amend(|_, response: &mut DeleteRecordsResponse| {
            response.topics.extend(denied.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    DeleteRecordsPartitionResult::default()
                        .with_partition_index(asked.partition_index)
                        .with_low_watermark(-1)
                        .with_error_code(TOPIC_DENIED)
                });
                DeleteRecordsTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            }))
        })
    }
}

impl Rule for DescribeProducersRequest {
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

    fn screen(&mut self, context: &Context) -> Verdict<DescribeProducersResponse> {
        let denied = self.topics.extract_if(.., |topic| {
            check_name(&topic.name).is_ok() && context.demand(Read, (Topic, &topic.name)).is_err()
        });
        let denied: Vec<_> = denied.collect();
        amend(|_, response: &mut DescribeProducersResponse| {
            response.topics.extend(denied.into_iter().map(|topic| {
                let partitions = topic.partition_indexes.iter().map(|index| {
                    producers::PartitionResponse::default()
                        .with_partition_index(*index)
                        .with_error_code(TOPIC_DENIED)
                        .with_error_message(denial())
                });
                producers::TopicResponse::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            }))
        })
    }
}
