//! LeaveGroup 0–5. Before version 3 it names one member, whose error is the response's.

use kafka_protocol::messages::leave_group_request::MemberIdentity;

use super::check_named;
use crate::api::prelude::*;

impl Serve for LeaveGroupRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = context.demand(Read, (Kind::Group, &self.group_id));
        whole(demanded, |code| Self::Response::default().with_error_code(code))
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let members = match version {
            ..3 => vec![MemberIdentity::default().with_member_id(self.member_id)],
            _ => self.members,
        };
        let left = async {
            check_named(&self.group_id)?;
            broker
                .ask_coordinator(&self.group_id, |it, world, id| Ok(it.leave(world, id, members)))
                .await
        };
        let left: Result<_, ResponseError> = left.await;
        let response = LeaveGroupResponse::default();
        match left {
            Ok(members) if version < 3 => response.with_error_code(members[0].error_code),
            Ok(members) => response.with_members(members),
            Err(error) => response.with_error_code(error.code()),
        }
    }
}

register!(Api::plain::<LeaveGroupRequest>("LeaveGroup"));
