//! DeleteRecords 0–2. An L1 file goes once all of its records have been deleted.

use alluvion_protocol::Offset;
use kafka_protocol::messages::{
    delete_records_request::DeleteRecordsPartition,
    delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult},
};

use crate::api::prelude::*;

const UP_TO_THE_END: i64 = -1;
const PARTITIONS_AT_ONCE: usize = 64;

impl Serve for DeleteRecordsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = context.withhold(&mut self.topics, Delete, Kind::Topic, |it| &it.name);
        amend(|_, response: &mut Self::Response| {
            response.topics.extend(denied.map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    DeleteRecordsPartitionResult::default()
                        .with_partition_index(asked.partition_index)
                        .with_low_watermark(-1)
                        .with_error_code(TOPIC_DENIED)
                });
                DeleteRecordsTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            }))
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let (deadline, mut topics) = (Instant::now() + patience(self.timeout_ms), Vec::new());
        for topic in self.topics {
            let delete = async |asked: DeleteRecordsPartition| {
                let result = DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index);
                match before(deadline, delete(broker, &topic.name, &asked)).await {
                    Ok(start) => result.with_low_watermark(start.0),
                    Err(error) => result.with_low_watermark(-1).with_error_code(error.code()),
                }
            };
            let partitions = each(topic.partitions, PARTITIONS_AT_ONCE, delete).await;
            let answer = DeleteRecordsTopicResult::default().with_name(topic.name);
            topics.push(answer.with_partitions(partitions));
        }
        DeleteRecordsResponse::default().with_topics(topics)
    }
}

async fn delete(
    broker: &Broker,
    topic: &str,
    asked: &DeleteRecordsPartition,
) -> Result<Offset, ResponseError> {
    let partition = broker.confirmed(topic, asked.partition_index, ANY_EPOCH).await?;
    if partition.is_internal() {
        return Err(InvalidTopicException);
    }
    let config = broker.controller.image().config(partition.id.topic).copied();
    if config.is_some_and(|config| !config.deletes || config.mirrored.is_some()) {
        return Err(PolicyViolation);
    }
    let end = partition.bounds().end;
    let before = if asked.offset == UP_TO_THE_END { end } else { Offset(asked.offset) };
    if !(Offset(0)..=end).contains(&before) {
        return Err(OffsetOutOfRange);
    }
    broker.metastore.delete_before(partition.id, before).await.map_err(|_| RequestTimedOut)?;
    Ok(partition.bounds().start.max(before))
}

register!(Api::plain::<DeleteRecordsRequest>("DeleteRecords"));
