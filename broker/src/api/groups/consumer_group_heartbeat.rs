//! ConsumerGroupHeartbeat 0–1. Unlike Kafka, it resolves a regex before it answers, and limits the
//! size of a subscription.

use alluvion_config::Settings;

use super::{check_faults, is_blank, may_subscribe, subscription_faults};
use crate::api::prelude::*;

impl Serve for ConsumerGroupHeartbeatRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let topics = self.subscribed_topic_names.iter().flatten();
        if let Err(error) = may_subscribe(context, &self.group_id, topics) {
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
    check(&request, context.version, &broker.controller.settings())?;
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
    let (epoch, joins) = (request.member_epoch, request.member_epoch == 0);
    let (names, regex) = (&request.subscribed_topic_names, &request.subscribed_topic_regex);
    let strings = [&request.instance_id, &request.rack_id, regex]
        .into_iter()
        .flatten()
        .chain([&request.member_id]);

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
    ];
    check_faults(faults.into_iter().chain(subscription_faults(strings, names)))?;
    let Some(asked) = request.server_assignor.as_deref() else { return Ok(()) };
    let offered: Vec<_> = settings.consumer_assignors.iter().map(ToString::to_string).collect();
    if offered.iter().any(|name| name == asked) {
        return Ok(());
    }
    Err(Failure::new(UnsupportedAssignor, format!("the assignors are: {}", offered.join(", "))))
}

register!(Api::plain::<ConsumerGroupHeartbeatRequest>("ConsumerGroupHeartbeat"));
