//! ShareAcknowledge 1–2. The answer waits for Raft, and never for the object store.

use futures::FutureExt;
use kafka_protocol::messages::share_acknowledge_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareAcknowledgeTopicResponse,
};

use super::{Call, batches, by_topic, confirmed, permit};
use crate::{
    api::{Reply, prelude::*},
    share_sessions::{CLOSING, OPENING},
};

async fn admit(context: Context, body: Bytes) -> anyhow::Result<Reply> {
    let request: ShareAcknowledgeRequest = context.decode(body)?;
    let reply = async move {
        let refused =
            |failure: Failure| ShareAcknowledgeResponse::default().with_error_code(failure.code());
        context.frame(serve(&context, request).await.unwrap_or_else(refused))
    };
    Ok(reply.boxed())
}

async fn serve(
    context: &Context,
    request: ShareAcknowledgeRequest,
) -> Result<ShareAcknowledgeResponse, Failure> {
    let call = Call::begin(context, request.permit(context), &request.group_id, &request.member_id)
        .await?;
    let (broker, epoch) = (&context.broker, request.share_session_epoch);
    if epoch == OPENING {
        return Err(InvalidShareSessionEpoch.into());
    }
    broker.state.share_sessions.lock().advance(&call.member, epoch)?;
    let (mut hints, mut partitions) = (Hints::default(), Vec::new());
    let mut batches = batches!(request);
    batches.retain(|_, batches| !batches.is_empty());
    for (id, receipt) in call.acknowledge(batches, request.is_renew_ack).await {
        let failure = confirmed(receipt).await.err();
        let mut data = with_outcome!(
            PartitionData::default().with_partition_index(id.index),
            failure.as_ref()
        );
        if let Some((leader, epoch)) = call.hint(&mut hints, id, failure.as_ref()) {
            data.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch);
        }
        partitions.push((id, data));
    }
    if epoch == CLOSING {
        broker.close_share_session(&call.member).await;
    }
    let topics = by_topic(partitions).into_iter().map(|(id, partitions)| {
        ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let lock = broker.controller.image().group_config(&call.member.group).lock_duration();
    let endpoints = hints.brokers().filter_map(|it| endpoint!(context, NodeEndpoint.node_id, it));
    Ok(ShareAcknowledgeResponse::default()
        .with_acquisition_lock_timeout_ms(if context.version >= 2 {
            lock.as_millis() as i32
        } else {
            0
        })
        .with_responses(topics.collect())
        .with_node_endpoints(endpoints.collect()))
}

impl PartitionRule for ShareAcknowledgeRequest {
    fn permit(&self, context: &Context) -> Permit {
        permit(context, &self.group_id)
    }
}

register!(Api::of::<ShareAcknowledgeRequest>("ShareAcknowledge", |context, body| admit(
    context, body
)
.boxed()));
