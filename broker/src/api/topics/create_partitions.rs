//! CreatePartitions 0–3. As with CreateTopics, the new partitions have leaders by the answer.

use alluvion_metadata::controller::{Command, Refusal};
use alluvion_protocol::NodeId;
use kafka_protocol::messages::{
    create_partitions_request::CreatePartitionsTopic,
    create_partitions_response::CreatePartitionsTopicResult,
};

use crate::api::prelude::*;

impl Handle for CreatePartitionsRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, _: i16) -> CreatePartitionsResponse {
        let deadline = Instant::now() + patience(self.timeout_ms);
        let twice = repeated(self.topics.iter().map(|topic| &topic.name));
        let mut results: Vec<_> = twice
            .iter()
            .map(|name| {
                (
                    *name,
                    Err(Failure::new(
                        ResponseError::InvalidRequest,
                        "the request names the topic twice",
                    )),
                )
            })
            .collect();
        for topic in self.topics.iter().filter(|topic| !twice.contains(&topic.name)) {
            let grown = async {
                let command = plan(broker, topic)?;
                if !self.validate_only {
                    broker.controller.change(&command).await?;
                }
                Ok(())
            };
            results.push((
                &topic.name,
                timeout_at(deadline, grown)
                    .await
                    .unwrap_or(Err(ResponseError::RequestTimedOut.into())),
            ));
        }
        let grown: Vec<_> = results
            .iter()
            .filter(|(_, result)| result.is_ok())
            .map(|(name, _)| name.as_str())
            .collect();
        broker.await_topics(&grown, deadline - Instant::now()).await;
        let results = results.iter().map(|(name, result)| {
            let (code, message) = Failure::fields(result);
            CreatePartitionsTopicResult::default()
                .with_name((*name).clone())
                .with_error_code(code)
                .with_error_message(message)
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

fn plan(broker: &Broker, asked: &CreatePartitionsTopic) -> Result<Command, Failure> {
    let cluster = broker.controller.image();
    let topic = cluster.topic(&asked.name).ok_or(ResponseError::UnknownTopicOrPartition)?;
    if topic.is_internal() {
        return Err(Refusal::Internal.into());
    }
    let (has, width) =
        (topic.descriptor.partitions, cluster.placements[&topic.groups[0]].replicas.len());
    if asked.count <= has {
        return Err(Failure::new(
            ResponseError::InvalidPartitions,
            format!("the topic has {has} partitions already"),
        ));
    }
    let more = (asked.count - has) as usize;
    cluster.check_room(more)?;
    let replicas: Vec<Vec<_>> = match &asked.assignments {
        Some(assignments) => assignments
            .iter()
            .map(|one| one.broker_ids.iter().map(|id| NodeId(id.0)).collect())
            .collect(),
        None => broker.controller.planner(&cluster).place(more, width),
    };
    if replicas.len() != more || replicas.iter().any(|nodes| nodes.len() != width) {
        let message = format!("the {more} new partitions need {width} replicas each");
        return Err(Failure::new(ResponseError::InvalidReplicaAssignment, message));
    }
    replicas.iter().try_for_each(|nodes| cluster.check_replicas(nodes))?;
    broker.check_memory(&cluster, &replicas)?;
    Ok(Command::AddPartitions { topic: topic.descriptor.id, has, replicas })
}

impl Rule for CreatePartitionsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<CreatePartitionsResponse> {
        let denied = withhold(context, &mut self.topics, (Alter, Kind::Topic), |topic| &topic.name);
        amend(|_, response: &mut CreatePartitionsResponse| {
            response.results.extend(denied.into_iter().map(|topic| {
                CreatePartitionsTopicResult::default()
                    .with_name(topic.name)
                    .with_error_code(TOPIC_DENIED)
            }))
        })
    }
}

register!(Api::plain::<CreatePartitionsRequest>("CreatePartitions"));
