//! InitProducerId 0–5. With a transactional id, it waits for the abort of the transaction that the
//! last holder left open.

use alluvion_protocol::{ProducerId, transaction::ProducerIdAndEpoch};

use super::{code, sender_of};
use crate::api::prelude::*;

const IDS_PER_BLOCK: u32 = 1000;

impl Serve for InitProducerIdRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = match &self.transactional_id {
            Some(id) => context.demand(Write, (Kind::TransactionalId, id)),
            None if context.may_write_some_topic() => Ok(()),
            None => context.demand(IdempotentWrite, THE_CLUSTER),
        };
        whole(demanded, |code| {
            InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1)
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let result = init(broker, self).await;
        let (id, epoch) = result.map_or((-1, -1), |holder| (holder.id.0, holder.epoch));
        InitProducerIdResponse::default()
            .with_error_code(code(&result, version >= 4))
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
    }
}

async fn init(
    broker: &Broker,
    request: InitProducerIdRequest,
) -> Result<ProducerIdAndEpoch, ResponseError> {
    let sender = match sender_of(request.producer_id, request.producer_epoch) {
        ProducerIdAndEpoch { id: ProducerId(-1), epoch: -1 } => None,
        ProducerIdAndEpoch { id: ProducerId(-1), .. } | ProducerIdAndEpoch { epoch: -1, .. } => {
            return Err(InvalidRequest);
        }
        sender => Some(sender),
    };
    let (spare, timeout_ms) = (broker.new_producer_id().await?, request.transaction_timeout_ms);
    let Some(id) = request.transactional_id else {
        return Ok(ProducerIdAndEpoch { id: spare, epoch: 0 });
    };
    let given = broker
        .coordinators
        .transact(&id, move |it, world, id| it.init_producer(world, id, sender, timeout_ms, spare));
    given.await
}

impl Broker {
    pub(crate) async fn new_producer_id(&self) -> Result<ProducerId, ResponseError> {
        let mut ids = self.state.producer_ids.lock().await;
        if ids.is_empty() {
            let block = self.controller.allocate_producer_ids(IDS_PER_BLOCK).await;
            *ids = block.ok_or(CoordinatorLoadInProgress)?;
        }
        ids.start.0 += 1;
        Ok(ProducerId(ids.start.0 - 1))
    }
}

register!(Api::plain::<InitProducerIdRequest>("InitProducerId"));
