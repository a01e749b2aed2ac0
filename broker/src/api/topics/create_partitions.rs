//! CreatePartitions 0–3. As with CreateTopics, the new partitions have leaders by the answer.

use alluvion_metadata::controller::{Command, Refusal};
use alluvion_protocol::plural::counted;
use kafka_protocol::messages::{
    create_partitions_request::CreatePartitionsTopic,
    create_partitions_response::CreatePartitionsTopicResult,
};

use crate::api::prelude::*;

impl Serve for CreatePartitionsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = context.withhold(&mut self.topics, Alter, Kind::Topic, |it| &it.name);
        let refused = CreatePartitionsTopicResult::default().with_error_code(TOPIC_DENIED);
        let refused = denied.map(move |topic| refused.clone().with_name(topic.name));
        amend(|_, response: &mut Self::Response| response.results.extend(refused))
    }

    async fn serve(self, context @ Context { broker, .. }: &Context) -> Self::Response {
        let deadline = Instant::now() + patience(self.timeout_ms);
        let twice = repeated(self.topics.iter().map(|topic| &topic.name));
        let named_twice = invalid("the request names the topic twice");
        let mut results: Vec<_> = twice.iter().map(|it| (*it, Err(named_twice.clone()))).collect();
        for topic in self.topics.iter().filter(|topic| !twice.contains(&topic.name)) {
            let grown = async {
                let command = plan(broker, topic)?;
                if let Command::AddPartitions { replicas, .. } = &command {
                    context.count_mutations(replicas.len(), context.version >= 3)?;
                }
                if !self.validate_only {
                    broker.controller.change(&command).await?;
                }
                Ok(())
            };
            results.push((&topic.name, before(deadline, grown).await));
        }
        let grown = results.iter().filter(|(_, result)| result.is_ok());
        let grown: Vec<_> = grown.map(|(name, _)| name.as_str()).collect();
        broker.await_topics(&grown, deadline - Instant::now()).await;
        let results = results.iter().map(|(name, result)| {
            let answer = CreatePartitionsTopicResult::default().with_name((*name).clone());
            with_outcome!(answer, result.as_ref().err())
        });
        CreatePartitionsResponse::default()
            .with_results(results.collect())
            .with_throttle_time_ms(context.throttle_ms(Traffic::Mutations, 0))
    }
}

fn plan(broker: &Broker, asked: &CreatePartitionsTopic) -> Result<Command, Failure> {
    let cluster = broker.controller.image();
    let topic = cluster.topic(&asked.name).ok_or(UnknownTopicOrPartition)?;
    if topic.is_internal() {
        return Err(Refusal::Internal.into());
    }
    if cluster.mirrored(topic.descriptor.id).is_some() {
        return Err(Failure::new(
            PolicyViolation,
            "a mirrored topic gets its partitions from its source",
        ));
    }
    let (has, width) =
        (topic.descriptor.partitions, cluster.placements[&topic.groups[0]].replicas.len());
    if asked.count <= has {
        let message = format!("the topic has {} already", counted(has, "partition"));
        return Err(Failure::new(InvalidPartitions, message));
    }
    let more = (asked.count - has) as usize;
    cluster.check_room(more)?;
    let replicas: Vec<_> = match &asked.assignments {
        Some(assignments) => assignments.iter().map(|it| node_ids(&it.broker_ids)).collect(),
        None => broker.controller.planner(&cluster).place(more, width),
    };
    if replicas.len() != more || replicas.iter().any(|nodes| nodes.len() != width) {
        let message = format!(
            "the request must assign {}, with {} each",
            counted(more, "new partition"),
            counted(width, "replica")
        );
        return Err(Failure::new(InvalidReplicaAssignment, message));
    }
    replicas.iter().try_for_each(|nodes| cluster.check_replicas(nodes))?;
    cluster.check_memory(&replicas).map_err(|reason| Failure::new(PolicyViolation, reason))?;
    Ok(Command::AddPartitions { topic: topic.descriptor.id, has, replicas })
}

register!(Api::plain::<CreatePartitionsRequest>("CreatePartitions"));
