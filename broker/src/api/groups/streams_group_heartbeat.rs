//! StreamsGroupHeartbeat 0–1. It creates the group's internal topics before it answers.

use alluvion_coordinator::{InternalTopic, Topology};
use alluvion_metadata::controller::OFFSETS_TOPIC;
use kafka_protocol::protocol::Encodable;

use super::{MAX_MEMBER_BYTES, check_faults, is_blank, may_subscribe, subscription_faults};
use crate::api::{prelude::*, topics::NewTopic};

const MISSING_INTERNAL_TOPICS: i8 = 3;

fn topics_of(request: &StreamsGroupHeartbeatRequest) -> impl Iterator<Item = &TopicName> {
    request.topology.iter().flat_map(|it| &it.subtopologies).flat_map(|part| {
        let internal = part.repartition_source_topics.iter().chain(&part.state_changelog_topics);
        part.source_topics
            .iter()
            .chain(&part.repartition_sink_topics)
            .chain(internal.map(|it| &it.name))
    })
}

impl Serve for StreamsGroupHeartbeatRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = may_subscribe(context, &self.group_id, topics_of(self));
        whole(demanded, |code| Self::Response::default().with_error_code(code))
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let answer = heartbeat(context, self).await;
        answer.unwrap_or_else(|failure| with_outcome!(Self::Response::default(), Some(&failure)))
    }
}

async fn heartbeat(
    context: &Context,
    request: StreamsGroupHeartbeatRequest,
) -> Result<StreamsGroupHeartbeatResponse, Failure> {
    let (broker, caller, group_id) = (&context.broker, context.caller(), request.group_id.clone());
    broker.check_upgraded()?;
    check(&request, context.version)?;
    let topology = request.topology.as_ref().map(Topology::parse).transpose()?;
    let answer = broker.ask_coordinator(&group_id, move |it, world, _| {
        it.streams_heartbeat(world, &request, topology, &caller).map_err(Failure::from)
    });
    let (mut response, missing) = answer.await?;
    for topic in missing {
        let (name, Err(failure)) = (topic.name.clone(), create(context, topic).await) else {
            continue;
        };
        if failure.error != TopicAlreadyExists {
            let reason = failure.explained().message.unwrap_or_default();
            let statuses = response.status.iter_mut().flatten();
            for status in statuses.filter(|it| it.status_code == MISSING_INTERNAL_TOPICS) {
                status.status_detail =
                    text(format!("{}; cannot create {name}: {reason}", status.status_detail));
            }
            break;
        }
    }
    Ok(response)
}

async fn create(
    context: &Context,
    InternalTopic { name, partitions, replication_factor, configs }: InternalTopic,
) -> Result<(), Failure> {
    context.demand_of_cluster_or(Create, &name)?;
    let replication_factor = Some(replication_factor).filter(|count| *count > 0);
    let topic = NewTopic {
        name,
        partitions: Some(partitions),
        replication_factor,
        configs,
        replicas: None,
    };
    context.count_mutations(partitions as usize, false)?;
    context.broker.create_new_topic(topic).await
}

fn check(request: &StreamsGroupHeartbeatRequest, version: i16) -> Result<(), Failure> {
    if let Some(name) =
        topics_of(request).find(|name| check_name(name).is_err() || name.as_str() == OFFSETS_TOPIC)
    {
        let message = format!("a topology cannot use a topic called {:?}", name.as_str());
        return Err(Failure::new(StreamsInvalidTopology, message));
    }
    let (epoch, joins) = (request.member_epoch, request.member_epoch == 0);
    let lists = [&request.active_tasks, &request.standby_tasks, &request.warmup_tasks];
    check_faults([
        (is_blank(&request.member_id), "the member id is empty"),
        (is_blank(&request.group_id), "the group id is empty"),
        (request.instance_id.iter().any(is_blank), "the instance id is empty"),
        (request.rack_id.iter().any(is_blank), "the rack id is empty"),
        (joins && request.rebalance_timeout_ms == -1, "a join needs a rebalance timeout"),
        (
            joins && lists.iter().any(|it| it.as_ref().is_none_or(|it| !it.is_empty())),
            "a join needs empty lists of tasks",
        ),
        (joins != request.topology.is_some(), "a topology comes with a join, and only then"),
        (epoch == -2 && request.instance_id.is_none(), "epoch -2 needs an instance id"),
        (epoch < -2, "no epoch is below -2"),
        (
            lists.iter().any(|it| it.is_some() != lists[0].is_some()),
            "give all three lists of tasks, or none",
        ),
        (
            request.compute_size(version).is_ok_and(|size| size > 4 * MAX_MEMBER_BYTES),
            "the request exceeds 4 MiB",
        ),
    ])?;
    let ids = [&request.instance_id, &request.rack_id, &request.process_id].into_iter().flatten();
    check_faults(subscription_faults(ids.chain([&request.member_id]), &None))
}

register!(Api::plain::<StreamsGroupHeartbeatRequest>("StreamsGroupHeartbeat"));
