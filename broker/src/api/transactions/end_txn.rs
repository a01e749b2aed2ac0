//! EndTxn 0–5. The answer waits a little for the markers, where Kafka's comes before them.

use alluvion_protocol::transaction::ProducerIdAndEpoch;

use super::{code, demand_id, sender_of};
use crate::api::prelude::*;

const FIRST_VERSION_WITH_EPOCHS: i16 = 5;

impl Serve for EndTxnRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        whole(demand_id(context, &self.transactional_id), |code| {
            EndTxnResponse::default().with_error_code(code)
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let result = end(broker, self, version).await;
        let response = EndTxnResponse::default().with_error_code(code(&result, version >= 2));
        match result {
            Ok(Some(next)) => {
                response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch)
            }
            _ => response,
        }
    }
}

/// In `object-first` mode a commit is decided only once its inline batches are in the bucket. Otherwise a
/// restore could find it committed in one partition, and its records gone in another.
async fn await_records_in_bucket(
    broker: &Broker,
    id: &str,
    sender: ProducerIdAndEpoch,
) -> Result<(), ResponseError> {
    let described = broker.coordinators.transact(id, |it, _, id| Ok(it.describe_transaction(id)));
    let partitions = described.await?.into_iter().flat_map(|it| it.participants.partitions);
    let stored = broker.writer.store_batches_of(sender.id, partitions.collect());
    stored.await.then_some(()).ok_or(CoordinatorLoadInProgress)
}

/// Returns who the producer is from now on, if that changes.
async fn end(
    broker: &Broker,
    request: EndTxnRequest,
    version: i16,
) -> Result<Option<ProducerIdAndEpoch>, ResponseError> {
    let (sender, commits) =
        (sender_of(request.producer_id, request.producer_epoch), request.committed);
    let is_last_epoch = sender.epoch == i16::MAX - 1;
    let spare = if is_last_epoch { Some(broker.new_producer_id().await?) } else { None };
    let id = &request.transactional_id;
    if commits {
        await_records_in_bucket(broker, id, sender).await?;
    }
    let ended = broker.coordinators.transact(id, move |it, world, id| match version {
        FIRST_VERSION_WITH_EPOCHS.. => it.end_epoch(world, id, sender, commits, spare).map(Some),
        _ => it.end_transaction(world, id, sender, commits).map(|()| None),
    });
    let next = ended.await?;
    broker.coordinators.let_markers_land(id).await;
    Ok(next)
}

register!(Api::plain::<EndTxnRequest>("EndTxn"));
