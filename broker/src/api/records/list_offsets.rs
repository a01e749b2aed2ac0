//! ListOffsets 1–11. To clients, no topic is tiered: the earliest local offset is the earliest.

use alluvion_protocol::{LeaderEpoch, Offset, batch::NO_TIMESTAMP};
use futures::{StreamExt, stream};
use kafka_protocol::messages::{
    list_offsets_request::ListOffsetsPartition,
    list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
};

use super::fetch::READ_COMMITTED;
use crate::api::prelude::*;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;
const PARTITIONS_AT_ONCE: usize = 64;

impl Serve for ListOffsetsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = context.withhold(&mut self.topics, Describe, Kind::Topic, |it| &it.name);
        amend(|_, response: &mut Self::Response| {
            response.topics.extend(denied.map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    ListOffsetsPartitionResponse::default()
                        .with_partition_index(asked.partition_index)
                        .with_error_code(TOPIC_DENIED)
                });
                ListOffsetsTopicResponse::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            }))
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let committed = self.isolation_level == READ_COMMITTED;
        let deadline = Instant::now() + patience(self.timeout_ms);
        let asked = || {
            let topics = self.topics.iter();
            topics.flat_map(|it| it.partitions.iter().map(|asked| (it.name.as_str(), asked)))
        };
        let repeated = &repeated(asked().map(|(topic, asked)| (topic, asked.partition_index)));
        let lookups = asked().map(|(topic, asked)| async move {
            let found = match repeated.contains(&(topic, asked.partition_index)) {
                true => Err(InvalidRequest.into()),
                false => before(deadline, look_up(broker, topic, asked, version, committed)).await,
            };
            let answer =
                ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match found {
                Ok(Some((offset, timestamp, epoch))) => answer
                    .with_offset(offset.0)
                    .with_timestamp(timestamp)
                    .with_leader_epoch(if version >= 4 { epoch.0 } else { -1 }),
                Ok(None) => answer,
                Err(failure) => answer.with_error_code(failure.code()),
            }
        });
        let answers = stream::iter(Vec::from_iter(lookups)).buffered(PARTITIONS_AT_ONCE);
        let mut answers = answers.collect::<Vec<_>>().await.into_iter();
        let mut answered = BTreeSet::new();
        let topics = self.topics.iter().map(|topic| {
            let partitions = answers.by_ref().take(topic.partitions.len());
            let partitions = partitions
                .filter(|answer| answered.insert((&topic.name, answer.partition_index)))
                .collect();
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

async fn look_up(
    broker: &Broker,
    topic: &str,
    asked: &ListOffsetsPartition,
    version: i16,
    committed: bool,
) -> Result<Option<(Offset, i64, LeaderEpoch)>, Failure> {
    let since_version = match asked.timestamp {
        EARLIEST.. => 1,
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        EARLIEST_PENDING_UPLOAD => 11,
        _ => i16::MAX,
    };
    if version < since_version {
        return Err(UnsupportedVersion.into());
    }
    let partition =
        broker.confirmed(topic, asked.partition_index, asked.current_leader_epoch).await?;
    let bounds = partition.bounds();
    let end = if committed { bounds.stable } else { bounds.end };
    let found = match asked.timestamp {
        LATEST => Some((end, NO_TIMESTAMP, partition.log().leader_epoch())),
        EARLIEST | EARLIEST_LOCAL => Some(partition.log())
            .map(|log| (log.start_offset, NO_TIMESTAMP, log.epoch_at(log.start_offset))),
        // If no record has a timestamp, the first is as late as any.
        MAX_TIMESTAMP
            if !partition.is_internal() && partition.log().max_timestamp == NO_TIMESTAMP =>
        {
            partition.reader.find_time(NO_TIMESTAMP).await?
        }
        MAX_TIMESTAMP => partition.reader.find_latest().await?,
        ..0 => None,
        timestamp => partition.reader.find_time(timestamp).await?,
    };
    let is_edge = matches!(asked.timestamp, LATEST | EARLIEST | EARLIEST_LOCAL);
    Ok(found.filter(|(offset, ..)| is_edge || *offset < end))
}

register!(Api::plain::<ListOffsetsRequest>("ListOffsets"));
