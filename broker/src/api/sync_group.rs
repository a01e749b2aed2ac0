//! SyncGroup 0–5.

use std::sync::Arc;

use kafka_protocol::{
    ResponseError,
    messages::{SyncGroupRequest, SyncGroupResponse},
};

use super::{Handle, coordinated::check_named};
use crate::Broker;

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
