//! ShareFetch 1–2. It answers as soon as it has a record, whatever `min_bytes` says.

use alluvion_coordinator::deliveries::Ask;
use alluvion_partition::{Handout, Operation as Step, Receipt};
use alluvion_protocol::{PartitionId, chunks::Chunks, frame};
use alluvion_runtime::Reservation;
use futures::FutureExt;
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareFetchableTopicResponse,
};
use metrics::counter;
use tokio::time::sleep_until;

use super::{Acknowledged, Call, batches, by_topic, confirmed, partition, permit};
use crate::{
    api::{Frame, Reply, prelude::*},
    share_sessions::{CLOSING, OPENING, Partitions},
};

const RECORD_LIMIT: i8 = 1;
const MAX_REPLY_BYTES: usize = 8 << 20;
/// A follower does not hear of records that come back at the leader, so it asks again this often.
const ASK_LEADER_EVERY: Duration = Duration::from_millis(100);

type Fetched = BTreeMap<PartitionId, Result<(Handout, Option<Receipt>), Failure>>;

async fn admit(context: Context, body: Bytes) -> anyhow::Result<Reply> {
    let request: ShareFetchRequest = context.decode(body)?;
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let reply = async move {
        match serve(&context, &request, deadline).await {
            Ok(frame) => frame.map(Some),
            Err(failure) => {
                // Or the client would ask again at once.
                if failure.error == ShareSessionLimitReached {
                    let _ = timeout_at(deadline, context.session.order.closed()).await;
                }
                context.frame(ShareFetchResponse::default().with_error_code(failure.code()))
            }
        }
    };
    Ok(reply.boxed())
}

async fn serve(
    context: &Context,
    request: &ShareFetchRequest,
    deadline: Instant,
) -> Result<anyhow::Result<Frame>, Failure> {
    let call = Call::begin(context, request.permit(context), &request.group_id, &request.member_id)
        .await?;
    let (broker, epoch, mut batches) =
        (&context.broker, request.share_session_epoch, batches!(request));
    let acknowledges = batches.values().any(|batches| !batches.is_empty());
    let limits = [request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms];
    if (request.is_renew_ack && limits != [0; 4]) || (acknowledges && epoch == OPENING) {
        return Err(InvalidRequest.into());
    }
    let reads = epoch != CLOSING && !request.is_renew_ack;
    let partitions = {
        let mut sessions = broker.state.share_sessions.lock();
        match epoch {
            OPENING => sessions.open(
                &call.member,
                context.session.client,
                broker.controller.settings().share_max_sessions,
            )?,
            _ => sessions.advance(&call.member, epoch)?,
        }
        let forgotten = request.forgotten_topics_data.iter().filter(|_| epoch > OPENING);
        let forgotten = forgotten
            .flat_map(|it| it.partitions.iter().map(|index| partition(it.topic_id, *index)));
        sessions.update(&call.member, batches.keys().copied(), forgotten, reads)?
    };
    batches.retain(|_, _| acknowledges);
    let acknowledged = call.acknowledge(batches, request.is_renew_ack).await;
    let (fetched, memory) = match reads {
        true => poll(&call, request, partitions, &acknowledged, deadline).await,
        false => Default::default(),
    };
    let bytes = respond(&call, fetched, acknowledged).await;
    if epoch == CLOSING {
        broker.close_share_session(&call.member).await;
    }
    Ok(bytes.map(|bytes| Frame { bytes, memory }))
}

async fn poll(
    call: &Call<'_>,
    request: &ShareFetchRequest,
    partitions: Partitions,
    acknowledged: &Acknowledged,
    deadline: Instant,
) -> (Fetched, Option<Reservation>) {
    let (context, mut partitions) = (call.context, Vec::from_iter(partitions));
    // Each partition has its turn at being first.
    let first = request.share_session_epoch as usize % partitions.len().max(1);
    partitions.rotate_left(first);
    // A client that is over its quota is told so at once, and gets no records.
    while let Some(allowance) = context.fetch_allowance().filter(|_| !partitions.is_empty()) {
        let limit = allowance.min(MAX_REPLY_BYTES).min(request.max_bytes.max(0) as usize);
        let (limit, mut memory) = context.broker.reserve_reply(limit).await;
        let (mut fetched, mut bytes, mut left, mut wake_at) =
            (Fetched::new(), 0, i64::from(request.max_records), deadline);
        for (id, is_new) in &mut partitions {
            let is_full = left <= 0 || (bytes > 0 && bytes >= limit);
            if is_full && !*is_new {
                continue;
            }
            let ask = Ask {
                member: call.member.id.clone(),
                max_records: if is_full { 0 } else { left },
                is_exact: request.share_acquire_mode == RECORD_LIMIT,
                lot_size: request.batch_size.into(),
            };
            let (max_bytes, is_new) = (limit.saturating_sub(bytes), std::mem::take(is_new));
            let result = async {
                let partition = call.locate(*id)?;
                if partition.leader_epoch().is_none() {
                    wake_at = wake_at.min(Instant::now() + ASK_LEADER_EVERY);
                }
                let earlier =
                    acknowledged.get(id).and_then(|receipt| receipt.as_ref().ok()?.as_ref());
                call.visit(
                    &partition,
                    Step::Acquire { ask, max_bytes, at_least_one: bytes == 0, is_new },
                    earlier,
                )
                .await
            };
            let result = result.await;
            if let Ok((handout, _)) = &result {
                bytes += handout.records.len();
                left -= handout
                    .acquired
                    .iter()
                    .map(|it| it.offsets.end - it.offsets.start)
                    .sum::<i64>();
            }
            if !result.as_ref().is_ok_and(|(handout, _)| handout.acquired.is_empty()) {
                fetched.insert(*id, result);
            }
        }
        memory.shrink_to(bytes);
        if !fetched.is_empty() || Instant::now() >= deadline {
            return (fetched, Some(memory));
        }
        drop(memory);
        tokio::select! {
            biased;
            () = context.session.order.closed() => break,
            () = call.changed.notified() => {}
            () = sleep_until(wake_at) => {}
        }
    }
    Default::default()
}

async fn respond(
    call: &Call<'_>,
    mut fetched: Fetched,
    mut acknowledged: Acknowledged,
) -> anyhow::Result<Chunks> {
    let (context, mut hints, mut partitions, mut records) =
        (call.context, Hints::default(), Vec::new(), Vec::new());
    for id in BTreeSet::from_iter(fetched.keys().chain(acknowledged.keys()).copied()) {
        let handout = async {
            let (handout, receipt) = fetched.remove(&id).transpose()?.unwrap_or_default();
            confirmed(Ok(receipt)).await.map(|()| handout)
        };
        let (handout, refusal) =
            (handout.await, confirmed(acknowledged.remove(&id).unwrap_or(Ok(None))).await.err());
        let mut data = with_outcome!(
            PartitionData::default().with_partition_index(id.index),
            handout.as_ref().err()
        );
        (data.acknowledge_error_code, data.acknowledge_error_message) =
            Failure::fields(refusal.as_ref());
        if let Some((leader, epoch)) =
            call.hint(&mut hints, id, handout.as_ref().err().or(refusal.as_ref()))
        {
            data.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch);
        }
        let Handout { records: batches, acquired } = handout.unwrap_or_default();
        let acquired = acquired.into_iter().map(|it| {
            let range = AcquiredRecords::default().with_first_offset(it.offsets.start);
            range.with_last_offset(it.offsets.end - 1).with_delivery_count(it.deliveries.into())
        });
        context.broker.topic_traffic.count_fetched(id.topic, batches.len());
        // Null for now marks where records go.
        data.records = batches.is_empty().then(Bytes::new);
        records.extend(data.records.is_none().then(|| Frame::from(batches).bytes));
        partitions.push((id, data.with_acquired_records(acquired.collect())));
    }
    let topics = by_topic(partitions).into_iter().map(|(id, partitions)| {
        ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let bytes = records.iter().map(Chunks::len).sum();
    counter!("alluvion_fetched_bytes_total").increment(bytes as u64);
    context.count_crossing(context.zone().as_deref(), "fetch", bytes);
    let lock = context.broker.controller.image().group_config(&call.member.group).lock_duration();
    let endpoints = hints.brokers().filter_map(|it| endpoint!(context, NodeEndpoint.node_id, it));
    let mut response = ShareFetchResponse::default()
        .with_throttle_time_ms(context.throttle_ms(Traffic::Fetch, bytes))
        .with_acquisition_lock_timeout_ms(lock.as_millis() as i32)
        .with_responses(topics.collect())
        .with_node_endpoints(endpoints.collect());
    context.note_request_time(&mut response);
    let null = context.encode(&response)?;
    let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.for_each(|partition| partition.records = Some(Bytes::new()));
    Ok(frame::splice(&context.encode(&response)?, &null, true, records))
}

impl PartitionRule for ShareFetchRequest {
    fn permit(&self, context: &Context) -> Permit {
        permit(context, &self.group_id)
    }
}

register!(Api::of::<ShareFetchRequest>("ShareFetch", |context, body| admit(context, body).boxed()));
