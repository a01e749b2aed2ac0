//! InitProducerId 0–5, for idempotent producers. A transactional id is refused.

use std::sync::Arc;

use alluvion_metadata::controller::{Command, Reply};
use kafka_protocol::{
    ResponseError,
    messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId},
};

use super::Handle;
use crate::Broker;

const IDS_PER_BLOCK: u32 = 1000;

impl Handle for InitProducerIdRequest {
    async fn handle(self, broker: &Arc<Broker>, _: i16) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default();
        let half_named = (self.producer_id.0 == -1) != (self.producer_epoch == -1);
        let id = match self.transactional_id.is_some() || half_named {
            true => Err(ResponseError::InvalidRequest),
            false => next_id(broker).await.ok_or(ResponseError::CoordinatorLoadInProgress),
        };
        match id {
            Ok(id) => response.with_producer_id(ProducerId(id)).with_producer_epoch(0),
            Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
        }
    }
}

async fn next_id(broker: &Broker) -> Option<i64> {
    let mut ids = broker.producer_ids.lock().await;
    if ids.is_empty() {
        let reply = broker.services.control(&Command::AllocateProducerIds(IDS_PER_BLOCK)).await;
        let Ok(Reply::ProducerIds(block)) = reply else { return None };
        *ids = block;
    }
    ids.start.0 += 1;
    Some(ids.start.0 - 1)
}
