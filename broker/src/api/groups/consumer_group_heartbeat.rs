//! ConsumerGroupHeartbeat 0–1. Unlike Kafka, it resolves a regex before it answers, and limits the
//! size of a subscription.

use alluvion_config::Settings;

use super::{MAX_MEMBER_BYTES, MAX_STRING_BYTES};
use crate::api::prelude::*;

impl Serve for ConsumerGroupHeartbeatRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let mut topics = self.subscribed_topic_names.iter().flatten();
        let demanded = context.demand(Read, (Kind::Group, &self.group_id));
        if let Err(error) = demanded.and_then(|()| {
            topics.try_for_each(|name| context.demand(Describe, (Kind::Topic, name)))
        }) {
            return Verdict::Refuse(
                ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()),
            );
        }
        // A regex is matched against all topics.
        amend(|context, response: &mut Self::Response| {
            if let Some(assignment) = &mut response.assignment {
                let is_seen = |id| context.name_of(id).is_none_or(|name| context.sees_topic(&name));
                assignment.topic_partitions.retain(|topic| is_seen(topic.topic_id));
            }
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let answer = heartbeat(context, self).await;
        answer.unwrap_or_else(|failure| with_outcome!(Self::Response::default(), Some(&failure)))
    }
}

async fn heartbeat(
    context: &Context,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Failure> {
    let (broker, caller) = (&context.broker, context.caller());
    check(&request, context.version, &broker.settings)?;
    let group_id = request.group_id.clone();
    let answer = broker.ask_coordinator(&group_id, move |coordinator, world, _| {
        Ok(coordinator.consumer_heartbeat(world, &request, &caller)?)
    });
    answer.await
}

fn check(
    request: &ConsumerGroupHeartbeatRequest,
    version: i16,
    settings: &Settings,
) -> Result<(), Failure> {
    let is_blank = |text: &StrBytes| text.trim().is_empty();
    let (epoch, joins) = (request.member_epoch, request.member_epoch == 0);
    let (names, regex) = (&request.subscribed_topic_names, &request.subscribed_topic_regex);
    let mut strings = [&request.instance_id, &request.rack_id, regex]
        .into_iter()
        .flatten()
        .chain([&request.member_id]);
    let name_bytes: usize = names.iter().flatten().map(|name| name.len() + 2).sum();
    let faults = [
        (
            is_blank(&request.member_id) && (version >= 1 || epoch > 0 || epoch == -1),
            "the member id is empty",
        ),
        (is_blank(&request.group_id), "the group id is empty"),
        (request.instance_id.iter().any(is_blank), "the instance id is empty"),
        (request.rack_id.iter().any(is_blank), "the rack id is empty"),
        (joins && request.rebalance_timeout_ms == -1, "a join needs a rebalance timeout"),
        (
            joins && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()),
            "a join needs an empty list of partitions",
        ),
        (joins && names.is_none() && regex.is_none(), "a join needs topic names or a regex"),
        (epoch == -2 && request.instance_id.is_none(), "epoch -2 needs an instance id"),
        (epoch < -2, "no epoch is below -2"),
        (strings.any(|text| text.len() > MAX_STRING_BYTES), "an id or regex exceeds 32 KiB"),
        (name_bytes > MAX_MEMBER_BYTES, "the topic names exceed 1 MiB"),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(applies, _)| *applies) {
        return Err(invalid(fault));
    }
    let Some(asked) = request.server_assignor.as_deref() else { return Ok(()) };
    let offered: Vec<_> = settings.consumer_assignors.iter().map(ToString::to_string).collect();
    if offered.iter().any(|name| name == asked) {
        return Ok(());
    }
    Err(Failure::new(UnsupportedAssignor, format!("the assignors are: {}", offered.join(", "))))
}

register!(Api::plain::<ConsumerGroupHeartbeatRequest>("ConsumerGroupHeartbeat"));
