//! A fetch's response, with the records spliced in and not copied.

use alluvion_protocol::{chunks::Chunks, frame};
use kafka_protocol::messages::{
    BrokerId,
    fetch_response::{
        AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint,
        PartitionData,
    },
};

use super::{READ_COMMITTED, Target};
use crate::api::prelude::*;

const FIRST_FLEXIBLE_VERSION: i16 = 12;

pub(super) fn respond(
    context: &Context,
    request: &FetchRequest,
    targets: Vec<Target>,
) -> anyhow::Result<Chunks> {
    let (mut hints, mut targets, mut records) = (Hints::default(), targets.into_iter(), Vec::new());
    let mut response = FetchResponse::default();
    for topic in &request.topics {
        let partitions = topic.partitions.iter().zip(&mut targets).map(|(asked, target)| {
            let data = describe(context, request, &target, &mut hints)
                .with_partition_index(asked.partition);
            // Null for now marks where records go.
            let empty = target.records.is_empty().then(Bytes::new);
            records.extend(empty.is_none().then_some(target.records));
            data.with_records(empty)
        });
        let answer = FetchableTopicResponse::default()
            .with_topic(topic.topic.clone())
            .with_topic_id(topic.topic_id);
        response.responses.push(answer.with_partitions(partitions.collect()));
    }
    response.throttle_time_ms =
        context.throttle_ms(Traffic::Fetch, records.iter().map(Chunks::len).sum());
    if context.version >= 16 {
        let endpoints =
            hints.brokers().filter_map(|it| endpoint!(context, NodeEndpoint.node_id, it));
        response.node_endpoints = endpoints.collect();
    }
    context.broker.state.fetch_sessions.lock().end(request, &mut response);
    context.note_request_time(&mut response);
    let null = context.encode(&response)?;
    let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.for_each(|partition| partition.records = Some(Bytes::new()));
    let is_flexible = context.version >= FIRST_FLEXIBLE_VERSION;
    Ok(frame::splice(&context.encode(&response)?, &null, is_flexible, records))
}

fn describe(
    context: &Context,
    request: &FetchRequest,
    target: &Target,
    hints: &mut Hints,
) -> PartitionData {
    let mut data = PartitionData::default();
    match target.partition {
        Ok(ref partition) => {
            let bounds = partition.bounds();
            (data.high_watermark, data.last_stable_offset) = (bounds.end.0, bounds.stable.0);
            data.log_start_offset = bounds.start.0;
            data.preferred_read_replica = BrokerId(target.nearer.map_or(-1, |node| node.0));
            let aborted = target.aborted.iter().map(|it| {
                let aborted = AbortedTransaction::default().with_first_offset(it.first.0);
                aborted.with_producer_id(it.producer.0.into())
            });
            data.aborted_transactions =
                (request.isolation_level == READ_COMMITTED).then(|| aborted.collect());
            if let Some((epoch, end)) = target.diverging {
                data.diverging_epoch =
                    EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(end.0);
            }
        }
        Err(error) => {
            // Clients this old do not know that a storage error is retriable.
            let too_old = error == KafkaStorageError && context.version < 6;
            data.error_code = if too_old { NotLeaderOrFollower } else { error }.code();
            data.high_watermark = -1;
            // Kafka leaves this empty if it knows no such partition, and null if it does.
            data.aborted_transactions = target.group.is_none().then(Vec::new);
            let group = target.group.filter(|_| context.version >= 16);
            if let Some((leader, epoch)) = hints.hint(context, group, error) {
                data.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch);
            }
        }
    }
    data
}
