//! AddOffsetsToTxn 0–4.

use std::sync::Arc;

use alluvion_coordinator::Participants;
use kafka_protocol::{
    ResponseError::InvalidGroupId,
    messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse},
};

use super::{
    Handle,
    coordinated::MAX_STRING_BYTES,
    transactional::{code, holder},
};
use crate::Broker;

impl Handle for AddOffsetsToTxnRequest {
    async fn handle(self, broker: &Arc<Broker>, version: i16) -> AddOffsetsToTxnResponse {
        let (id, sender) = (&self.transactional_id, holder(self.producer_id, self.producer_epoch));
        let to = Participants { groups: [self.group_id.to_string()].into(), ..Default::default() };
        let result = match self.group_id.len() {
            ..=MAX_STRING_BYTES => {
                broker
                    .groups
                    .transact(id, move |it, world, id| it.enlist(world, (id, sender), &to))
                    .await
            }
            _ => Err(InvalidGroupId),
        };
        AddOffsetsToTxnResponse::default().with_error_code(code(&result, version >= 2))
    }
}
