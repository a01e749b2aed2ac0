//! SyncGroup 0–5.

use super::check_named;
use crate::api::prelude::*;

impl Handle for SyncGroupRequest {
    async fn handle(self, broker: &Arc<Broker>, version: i16) -> SyncGroupResponse {
        let synced = async {
            if version >= 5 && (self.protocol_type.is_none() || self.protocol_name.is_none()) {
                return Err(ResponseError::InconsistentGroupProtocol);
            }
            let group_id = self.group_id.clone();
            check_named(&group_id)?;
            broker
                .await_coordinator(&group_id, move |coordinator, world, reply| {
                    coordinator.sync(world, &self, reply)
                })
                .await
        };
        synced
            .await
            .unwrap_or_else(|error| SyncGroupResponse::default().with_error_code(error.code()))
    }
}

impl Rule for SyncGroupRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = context.demand(Read, (Kind::Group, &self.group_id));
        whole(demanded, |code| Self::Response::default().with_error_code(code))
    }
}

register!(Api::plain::<SyncGroupRequest>("SyncGroup"));
