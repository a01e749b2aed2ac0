//! DescribeTopicPartitions 0: Metadata's view of topics, a page at a time.

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition,
    DescribeTopicPartitionsResponseTopic as Topic,
};

use super::{check_name, metadata};
use crate::api::prelude::*;

/// Kafka's default for `max.request.partition.size.limit`.
const MAX_PARTITIONS: i32 = 2000;

impl Serve for DescribeTopicPartitionsRequest {
    /// The handler skips the topics that the sender does not see, since they take no room in a page.
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let names = self.topics.iter().map(|topic| &topic.name);
        let denied = names.filter(|name| context.demand(Describe, (Kind::Topic, name)).is_err());
        let mut denied: BTreeSet<_> = denied.cloned().collect();
        amend(move |context, response: &mut Self::Response| {
            for topic in &mut response.topics {
                let name = topic.name.clone().unwrap_or_default();
                context.narrow(&mut topic.topic_authorized_operations, (Kind::Topic, &name));
                denied.remove(&name);
            }
            let refused = |name| Topic::default().with_name(name).with_error_code(TOPIC_DENIED);
            response.topics.extend(denied.into_iter().map(Some).map(refused));
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let (cluster, mut response) =
            (context.broker.controller.image(), DescribeTopicPartitionsResponse::default());
        let asked: BTreeSet<_> = self.topics.iter().map(|topic| topic.name.as_str()).collect();
        let named = |name: &str| Topic::default().with_name(Some(text(name).into()));
        let (first, first_index) = self
            .cursor
            .as_ref()
            .map_or(("", 0), |cursor| (cursor.topic_name.as_str(), cursor.partition_index));
        if first_index < 0 || (self.cursor.is_some() && !asked.is_empty() && !asked.contains(first))
        {
            let refused =
                asked.iter().map(|name| named(name).with_error_code(InvalidRequest.code()));
            return response.with_topics(refused.collect());
        }
        let all = || cluster.names.keys().map(String::as_str).collect();
        let names = if asked.is_empty() { all() } else { asked };
        let mut room = self.response_partition_limit.clamp(1, MAX_PARTITIONS) as usize;
        for name in names.range(first..).filter(|name| context.sees_topic(name)) {
            let from = if *name == first { first_index as usize } else { 0 };
            let cursor = |index: usize| {
                let cursor = Cursor::default().with_topic_name(text(name).into());
                Some(cursor.with_partition_index(index as i32))
            };
            if room == 0 {
                return response.with_next_cursor(cursor(0));
            }
            let described =
                named(name).with_topic_authorized_operations(metadata::TOPIC_OPERATIONS);
            let Some(topic) = cluster.topic(name) else {
                let error = check_name(name)
                    .map_or_else(|failure| failure.error, |()| UnknownTopicOrPartition);
                response.topics.push(described.with_error_code(error.code()));
                continue;
            };
            let partitions = metadata::describe(context, &cluster, topic).partitions;
            let partitions = partitions.into_iter().skip(from).take(room).map(|one| {
                Partition::default()
                    .with_partition_index(one.partition_index)
                    .with_leader_id(one.leader_id)
                    .with_leader_epoch(one.leader_epoch)
                    .with_replica_nodes(one.replica_nodes)
                    .with_isr_nodes(one.isr_nodes)
                    .with_offline_replicas(one.offline_replicas)
                    .with_eligible_leader_replicas(Some(Vec::new()))
                    .with_last_known_elr(Some(Vec::new()))
            });
            let partitions: Vec<_> = partitions.collect();
            let (next, described) =
                (from + partitions.len(), described.with_is_internal(topic.is_internal()));
            room -= partitions.len();
            response
                .topics
                .push(described.with_topic_id(topic.descriptor.id.0).with_partitions(partitions));
            if next < topic.groups.len() {
                return response.with_next_cursor(cursor(next));
            }
        }
        response
    }
}

register!(Api::plain::<DescribeTopicPartitionsRequest>("DescribeTopicPartitions"));
