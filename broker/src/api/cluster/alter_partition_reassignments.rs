//! AlterPartitionReassignments 0–1. A move copies placeholders and no records, so it soon ends.

use alluvion_metadata::controller::Command;
use alluvion_protocol::NodeId;
use futures::{StreamExt, stream};
use kafka_protocol::messages::{
    alter_partition_reassignments_request::ReassignablePartition,
    alter_partition_reassignments_response::{
        ReassignablePartitionResponse, ReassignableTopicResponse,
    },
};

use crate::api::prelude::*;

const PARTITIONS_AT_ONCE: usize = 128;

impl Handle for AlterPartitionReassignmentsRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, _: i16) -> AlterPartitionReassignmentsResponse {
        let (deadline, may_resize) =
            (Instant::now() + patience(self.timeout_ms), self.allow_replication_factor_change);
        let mut responses = Vec::new();
        for topic in self.topics {
            let reassign = async |asked: ReassignablePartition| {
                let result =
                    timeout_at(deadline, reassign(broker, &topic.name, &asked, may_resize)).await;
                let (code, message) =
                    Failure::fields(&result.unwrap_or(Err(ResponseError::RequestTimedOut.into())));
                let answer = ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index);
                answer.with_error_code(code).with_error_message(message)
            };
            let partitions = stream::iter(topic.partitions)
                .map(reassign)
                .buffered(PARTITIONS_AT_ONCE)
                .collect()
                .await;
            responses.push(
                ReassignableTopicResponse::default()
                    .with_name(topic.name)
                    .with_partitions(partitions),
            );
        }
        broker.controller.spread().await;
        let response = AlterPartitionReassignmentsResponse::default()
            .with_error_message(responses.is_empty().then(Default::default));
        response.with_allow_replication_factor_change(may_resize).with_responses(responses)
    }
}

async fn reassign(
    broker: &Broker,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<(), Failure> {
    let (group, _) = broker
        .locate(TopicRef::Name(topic), asked.partition_index)
        .map_err(|error| Failure::from(error).explained())?;
    let nodes: Option<Vec<_>> =
        asked.replicas.as_ref().map(|ids| ids.iter().map(|id| NodeId(id.0)).collect());
    if let Some(nodes) = &nodes {
        let cluster = broker.controller.image();
        cluster.check_replicas(nodes)?;
        let placement = cluster.placements.get(&group);
        if placement.is_some_and(|now| now.moving_from.is_none() && now.nodes() == *nodes) {
            return Ok(());
        }
        if !may_resize && placement.is_some_and(|now| now.replicas.len() != nodes.len()) {
            return Err(Failure::new(
                ResponseError::InvalidReplicationFactor,
                "the request forbids a change in the number of replicas",
            ));
        }
    }
    broker.controller.change(&Command::Reassign(group, nodes)).await?;
    Ok(())
}

impl Rule for AlterPartitionReassignmentsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Alter, |reply: Self::Response| {
            let topics = self.topics.iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    denied!(ReassignablePartitionResponse::default())
                        .with_partition_index(asked.partition_index)
                });
                ReassignableTopicResponse::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect())
            });
            denied!(reply).with_responses(topics.collect())
        })
    }
}

register!(Api::plain::<AlterPartitionReassignmentsRequest>("AlterPartitionReassignments"));
