//! Heartbeat 0–4.

use alluvion_coordinator::Identity;

use super::check_named;
use crate::api::prelude::*;

impl Serve for HeartbeatRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = context.demand(Read, (Kind::Group, &self.group_id));
        whole(demanded, |code| Self::Response::default().with_error_code(code))
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let (group_id, epoch) = (self.group_id.clone(), self.generation_id);
        let heard = broker.ask_coordinator(&group_id, move |coordinator, world, id| {
            let sender = Identity::new(&self.member_id, &self.group_instance_id, epoch);
            coordinator.heartbeat(world, id, sender)
        });
        let heard = async {
            check_named(&group_id)?;
            heard.await
        };
        HeartbeatResponse::default().with_error_code(code(&heard.await))
    }
}

register!(Api::plain::<HeartbeatRequest>("Heartbeat"));
