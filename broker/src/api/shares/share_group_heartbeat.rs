//! ShareGroupHeartbeat 1. Unlike Kafka, it gives a member its partitions with the first answer.

use crate::api::{
    groups::{check_faults, is_blank, may_subscribe, subscription_faults},
    prelude::*,
};

impl Serve for ShareGroupHeartbeatRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let names = self.subscribed_topic_names.iter().flatten();
        whole(may_subscribe(context, &self.group_id, names), |code| {
            Self::Response::default().with_error_code(code)
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let (broker, caller, group_id) = (&context.broker, context.caller(), self.group_id.clone());
        let answer = async {
            broker.check_upgraded()?;
            check(&self)?;
            let answer = broker.ask_coordinator(&group_id, move |it, world, _| {
                Ok(it.share_heartbeat(world, &self, &caller)?)
            });
            answer.await
        };
        answer.await.unwrap_or_else(|failure: Failure| {
            with_outcome!(Self::Response::default(), Some(&failure))
        })
    }
}

fn check(request: &ShareGroupHeartbeatRequest) -> Result<(), Failure> {
    let (names, joins) = (&request.subscribed_topic_names, request.member_epoch == 0);
    check_faults([
        (is_blank(&request.member_id), "the member id is empty"),
        (is_blank(&request.group_id), "the group id is empty"),
        (request.rack_id.iter().any(is_blank), "the rack id is empty"),
        (joins && names.as_ref().is_none_or(Vec::is_empty), "a join needs topic names"),
        (request.member_epoch < -1, "no epoch is below -1"),
    ])?;
    check_faults(subscription_faults(request.rack_id.iter().chain([&request.member_id]), names))
}

register!(Api::plain::<ShareGroupHeartbeatRequest>("ShareGroupHeartbeat"));
