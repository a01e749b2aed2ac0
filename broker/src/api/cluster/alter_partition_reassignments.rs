//! AlterPartitionReassignments 0–1. A move copies placeholders and no records, so it soon ends.

use alluvion_metadata::controller::Command;
use kafka_protocol::messages::{
    alter_partition_reassignments_request::ReassignablePartition,
    alter_partition_reassignments_response::{
        ReassignablePartitionResponse, ReassignableTopicResponse,
    },
};

use crate::api::prelude::*;

const PARTITIONS_AT_ONCE: usize = 128;

impl Serve for AlterPartitionReassignmentsRequest {
    const BLOCKS: bool = true;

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

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let (deadline, may_resize) =
            (Instant::now() + patience(self.timeout_ms), self.allow_replication_factor_change);
        let mut responses = Vec::new();
        for topic in self.topics {
            let reassign = async |asked: ReassignablePartition| {
                let result =
                    before(deadline, reassign(broker, &topic.name, &asked, may_resize)).await;
                let answer =
                    with_outcome!(ReassignablePartitionResponse::default(), result.as_ref().err());
                answer.with_partition_index(asked.partition_index)
            };
            let partitions = each(topic.partitions, PARTITIONS_AT_ONCE, reassign).await;
            let answer = ReassignableTopicResponse::default().with_name(topic.name);
            responses.push(answer.with_partitions(partitions));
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
    let located = broker.locate(TopicRef::Name(topic), asked.partition_index);
    let (group, _) = located.map_err(|error| Failure::from(error).explained())?;
    let nodes = asked.replicas.as_deref().map(node_ids);
    if let Some(nodes) = &nodes {
        let cluster = broker.controller.image();
        cluster.check_replicas(nodes)?;
        let placement = cluster.placements.get(&group);
        if placement.is_some_and(|now| now.moving_from.is_none() && now.nodes() == *nodes) {
            return Ok(());
        }
        if !may_resize && placement.is_some_and(|now| now.replicas.len() != nodes.len()) {
            let message = "the request forbids a change in the number of replicas";
            return Err(Failure::new(InvalidReplicationFactor, message));
        }
    }
    broker.controller.change(&Command::Reassign(group, nodes)).await?;
    Ok(())
}

register!(Api::plain::<AlterPartitionReassignmentsRequest>("AlterPartitionReassignments"));
