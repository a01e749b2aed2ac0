//! Heartbeat 0–4.

use alluvion_coordinator::Identity;

use super::check_named;
use crate::api::prelude::*;

impl Handle for HeartbeatRequest {
    async fn handle(self, broker: &Arc<Broker>, _: i16) -> HeartbeatResponse {
        let Self { group_id, member_id, group_instance_id, generation_id: epoch, .. } = self;
        let heard = async {
            check_named(&group_id)?;
            broker
                .ask_coordinator(&group_id, move |coordinator, world, group_id| {
                    let instance_id = group_instance_id.as_deref();
                    let sender = Identity { member_id: &member_id, instance_id, epoch };
                    coordinator.heartbeat(world, group_id, sender)
                })
                .await
        };
        HeartbeatResponse::default().with_error_code(code(&heard.await))
    }
}

impl Rule for HeartbeatRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = context.demand(Read, (Kind::Group, &self.group_id));
        whole(demanded, |code| Self::Response::default().with_error_code(code))
    }
}

register!(Api::plain::<HeartbeatRequest>("Heartbeat"));
