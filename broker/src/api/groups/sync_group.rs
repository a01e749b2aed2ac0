//! SyncGroup 0–5.

use super::check_named;
use crate::api::prelude::*;

impl Serve for SyncGroupRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = context.demand(Read, (Kind::Group, &self.group_id));
        whole(demanded, |code| Self::Response::default().with_error_code(code))
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let synced = async {
            if version >= 5 && (self.protocol_type.is_none() || self.protocol_name.is_none()) {
                return Err(InconsistentGroupProtocol);
            }
            let group_id = self.group_id.clone();
            check_named(&group_id)?;
            broker
                .await_coordinator(&group_id, move |it, world, to| it.sync(world, &self, to))
                .await
        };
        synced
            .await
            .unwrap_or_else(|error| SyncGroupResponse::default().with_error_code(error.code()))
    }
}

register!(Api::plain::<SyncGroupRequest>("SyncGroup"));
