//! InitProducerId 0–5. With a transactional id, it waits for the abort of the transaction that the
//! last holder left open.

use std::sync::Arc;

use alluvion_metadata::controller::{Command, Reply};
use alluvion_protocol::{ProducerId, transaction::Holder};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{InitProducerIdRequest, InitProducerIdResponse},
};

use super::{
    Handle,
    transactional::{code, holder},
};
use crate::Broker;

const IDS_PER_BLOCK: u32 = 1000;

impl Handle for InitProducerIdRequest {
    async fn handle(self, broker: &Arc<Broker>, version: i16) -> InitProducerIdResponse {
        let result = init(broker, self).await;
        let (id, epoch) = result.map_or((-1, -1), |holder| (holder.id.0, holder.epoch));
        InitProducerIdResponse::default()
            .with_error_code(code(&result, version >= 4))
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
    }
}

async fn init(broker: &Broker, request: InitProducerIdRequest) -> Result<Holder, ResponseError> {
    let sender = match holder(request.producer_id, request.producer_epoch) {
        Holder { id: ProducerId(-1), epoch: -1 } => None,
        Holder { id: ProducerId(-1), .. } | Holder { epoch: -1, .. } => return Err(InvalidRequest),
        sender => Some(sender),
    };
    let (spare, timeout_ms) = (broker.new_producer_id().await?, request.transaction_timeout_ms);
    let Some(id) = request.transactional_id else { return Ok(Holder { id: spare, epoch: 0 }) };
    broker
        .groups
        .transact(&id, move |it, world, id| {
            it.init_producer(world, id, (sender, timeout_ms), spare)
        })
        .await
}

impl Broker {
    pub(super) async fn new_producer_id(&self) -> Result<ProducerId, ResponseError> {
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty() {
            let reply = self.services.control(&Command::AllocateProducerIds(IDS_PER_BLOCK)).await;
            let Ok(Reply::ProducerIds(block)) = reply else {
                return Err(CoordinatorLoadInProgress);
            };
            *ids = block;
        }
        ids.start.0 += 1;
        Ok(ProducerId(ids.start.0 - 1))
    }
}
