//! DeleteRecords 0–2. An L1 file goes once all of its records have been deleted.

use alluvion_protocol::Offset;
use futures::{StreamExt, stream};
use kafka_protocol::messages::{
    delete_records_request::DeleteRecordsPartition,
    delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult},
};

use crate::api::prelude::*;

const UP_TO_THE_END: i64 = -1;
const PARTITIONS_AT_ONCE: usize = 64;

impl Handle for DeleteRecordsRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, _: i16) -> DeleteRecordsResponse {
        let (deadline, mut topics) = (Instant::now() + patience(self.timeout_ms), Vec::new());
        for topic in self.topics {
            let delete = async |asked: DeleteRecordsPartition| {
                let result = DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index);
                match timeout_at(deadline, delete(broker, &topic.name, &asked))
                    .await
                    .unwrap_or(Err(ResponseError::RequestTimedOut))
                {
                    Ok(start) => result.with_low_watermark(start.0),
                    Err(error) => result.with_low_watermark(-1).with_error_code(error.code()),
                }
            };
            let partitions = stream::iter(topic.partitions)
                .map(delete)
                .buffered(PARTITIONS_AT_ONCE)
                .collect()
                .await;
            topics.push(
                DeleteRecordsTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(partitions),
            );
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
        return Err(ResponseError::InvalidTopicException);
    }
    if broker.controller.image().config(partition.id.topic).is_some_and(|config| !config.deletes) {
        return Err(ResponseError::PolicyViolation);
    }
    let end = partition.bounds().end;
    let before = if asked.offset == UP_TO_THE_END { end } else { Offset(asked.offset) };
    if !(Offset(0)..=end).contains(&before) {
        return Err(ResponseError::OffsetOutOfRange);
    }
    broker
        .metastore
        .delete_before(partition.id, before)
        .await
        .map_err(|_| ResponseError::RequestTimedOut)?;
    Ok(partition.bounds().start.max(before))
}

impl Rule for DeleteRecordsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<DeleteRecordsResponse> {
        let denied =
            withhold(context, &mut self.topics, (Delete, Kind::Topic), |topic| &topic.name);
        amend(|_, response: &mut DeleteRecordsResponse| {
            response.topics.extend(denied.into_iter().map(|topic| {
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
}

register!(Api::plain::<DeleteRecordsRequest>("DeleteRecords"));
