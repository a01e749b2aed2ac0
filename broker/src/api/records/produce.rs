//! Produce 3–13. `acks=1` waits as `acks=all` does. After a retriable failure the connection closes.

mod checks;
mod transactions;

use alluvion_config::StorageMode;
use alluvion_partition::{AppendError, Partition};
use alluvion_partition::{Path, Producer, ProducerName, Sender};
use alluvion_protocol::{
    LeaderEpoch, Offset, RaftGroupId,
    validate::{BatchError, ValidBatch},
};
use anyhow::ensure;
use futures::FutureExt;
use kafka_protocol::messages::{
    BrokerId,
    produce_response::{
        BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
        TopicProduceResponse,
    },
};
use metrics::{counter, histogram};
use tokio::time::Duration;

use crate::api::{Reply, prelude::*};
use checks::check;

const YIELD_AFTER: Duration = Duration::from_millis(2);
/// Memory is counted by a request's size, and each entry takes some however small it is. So beyond
/// the first few, they must be as large as ones with a batch are.
const FREE_ENTRIES: usize = 64;
const MIN_ENTRY_BYTES: usize = 32;

type Checked = ((Arc<Partition>, LeaderEpoch), ValidBatch, StorageMode);

/// Why a batch was not appended, with as much as Kafka tells of it.
struct Refusal {
    failure: Failure,
    /// Given when the log has judged the batch's contents.
    log_start: Option<Offset>,
    /// The places of the records at fault.
    records: Vec<i32>,
}

impl<T: Into<Failure>> From<T> for Refusal {
    fn from(failure: T) -> Self {
        Self { failure: failure.into(), log_start: None, records: Vec::new() }
    }
}

impl Refusal {
    fn of_batch(error: BatchError, partition: &Partition) -> Self {
        tracing::debug!(partition = ?partition.id, %error, "refused a batch");
        let (is_judged, records) = match &error {
            BatchError::Timestamps(records) | BatchError::Keys(records) => (true, records.clone()),
            BatchError::Schema(record, _) => (true, vec![*record]),
            error => (matches!(error, BatchError::Invalid(_) | BatchError::Record(_)), Vec::new()),
        };
        let is_explained = !records.is_empty() || matches!(error, BatchError::Unreadable(_));
        let mut failure = Failure::from(error);
        failure.message.take_if(|_| !is_explained);
        Self { failure, log_start: is_judged.then(|| partition.bounds().start), records }
    }

    fn of_append(error: AppendError, partition: &Partition) -> Self {
        match error {
            _ if error.is_final() => Self {
                log_start: Some(partition.bounds().start),
                ..Failure::from(error).error.into()
            },
            _ => error.into(),
        }
    }
}

impl Context {
    fn producer(&self) -> Arc<Producer> {
        let session = &self.session;
        let name = || ProducerName {
            user: session.user.get().cloned().unwrap_or_default(),
            client_id: format!("{:.256}", self.client_id.as_deref().unwrap_or_default()),
            host: session.client.ip().to_canonical(),
            software: session.software.get().cloned().unwrap_or_default(),
        };
        session.producer.get_or_init(|| self.broker.producers.connect(name())).clone()
    }
}

async fn admit(context: Context, body: Bytes) -> anyhow::Result<Reply> {
    let (began, size) = (Instant::now(), body.len());
    let request: ProduceRequest = context.decode(body)?;
    let (acks, deadline) = (request.acks, began + patience(request.timeout_ms));
    let entries: usize =
        request.topic_data.iter().map(|topic| 1 + topic.partition_data.len()).sum();
    ensure!(
        entries <= FREE_ENTRIES + size / MIN_ENTRY_BYTES,
        "{entries} topics and partitions without records"
    );
    let (permit, mut yielded) = (request.permit(&context), began);
    // Everything that waits comes first, so that all of the request is admitted or none of it.
    let (mut response, mut checked) = (ProduceResponse::default(), Vec::new());
    for topic in request.topic_data {
        let mut partitions = Vec::new();
        for partition in topic.partition_data {
            let named = TopicRef::of(context.version >= 13, &topic.name, topic.topic_id);
            let (index, records) = (partition.index, partition.records.unwrap_or_default());
            let group = permit.locate(&context, named, index).map(|(group, _)| group);
            let result = match (group, acks) {
                (Err(denied), _) if !denied.is_retriable() => Err(denied.into()),
                (_, -1..=1) => check(&context, named, index, records, began).await,
                _ => Err(group.err().unwrap_or(InvalidRequiredAcks).into()),
            };
            checked.push((group.ok(), result));
            partitions.push(PartitionProduceResponse::default().with_index(partition.index));
            // One request can hold a great deal of decompression.
            if yielded.elapsed() > YIELD_AFTER {
                tokio::task::yield_now().await;
                yielded = Instant::now();
            }
        }
        // The name is copied, since a slice of the frame would keep all of it in memory.
        let topic = TopicProduceResponse::default()
            .with_name(text(&*topic.name).into())
            .with_topic_id(topic.topic_id);
        response.responses.push(topic.with_partition_responses(partitions));
    }
    transactions::number(&context, request.transactional_id.as_ref(), &mut checked).await;
    response.throttle_time_ms = context.throttle_ms(Traffic::Produce, size);
    // A request that is not answered, or has no batch to append, says nothing of its producer's pace.
    let partitions = checked.iter().filter_map(|(_, checked)| Some(checked.as_ref().ok()?.0.0.id));
    let is_paced = acks != 0 && partitions.clone().next().is_some();
    let producer = is_paced.then(|| context.producer());
    let is_transactional = request.transactional_id.is_some();
    let needs_relief =
        producer.as_ref().is_some_and(|it| it.sent(size, is_transactional, partitions));
    let (order, memory) = (context.session.order.clone(), context.memory.clone());
    let client = producer.as_ref().map_or(0, |it| it.client);
    let sender = Sender { order, memory, client, needs_relief, has_one_batch: checked.len() == 1 };
    let mut path = Path::Inline;
    let appends = checked.into_iter().map(|(group, checked)| {
        let append = checked.map(|((partition, epoch), batch, mode)| {
            let (writer, info) = (&context.broker.writer, batch.info);
            let (taken, append) = writer.append(&partition.queue, epoch, batch, mode, &sender);
            // The request is as slow as its slowest batch.
            if path == Path::Inline || matches!(taken, Path::Window(Some(_))) {
                path = taken;
            }
            (partition, info, append)
        });
        (group, append)
    });
    let appends: Vec<_> = appends.collect();
    context.session.order.close_if_failed();
    let finish = async move {
        let (mut hints, mut failed) = (Hints::default(), false);
        let answers =
            response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (answer, (group, append)) in answers.collect::<Vec<_>>().into_iter().zip(appends) {
            let appended = async {
                let (partition, info, append) = append?;
                let result = timeout_at(deadline, append).await;
                let appended = result.unwrap_or_else(|_| {
                    context.session.order.fail(partition.group.id);
                    Err(AppendError::Unknown)
                });
                let appended = appended.map_err(|error| Refusal::of_append(error, &partition))?;
                answer.base_offset = appended.base_offset.0;
                // Kafka gives a retry the time of its first arrival, whatever the kind of its timestamps.
                let has_time = info.has_append_time() || appended.is_retry;
                answer.log_append_time_ms = if has_time { appended.max_timestamp } else { -1 };
                answer.log_start_offset = partition.bounds().start.0;
                if !appended.is_retry {
                    let (traffic, topic) = (&context.broker.topic_traffic, partition.id.topic);
                    traffic.count_produced(topic, info.size.into(), info.offsets.into());
                }
                Ok(())
            };
            if let Err(refusal) = appended.await {
                failed = true;
                refuse(&context, answer, group, refusal, &mut hints);
            }
        }
        histogram!("alluvion_produce_seconds").record(began.elapsed());
        producer.inspect(|it| context.broker.producers.answered(it, size, path, began));
        if acks == 0 {
            // Closing is the only way to tell such a client that something is wrong.
            failed.then(|| context.session.order.close());
            return Ok(None);
        }
        let endpoints =
            hints.brokers().filter_map(|it| endpoint!(context, NodeEndpoint.node_id, it));
        context.frame(response.with_node_endpoints(endpoints.collect()))
    };
    Ok(finish.boxed())
}

fn refuse(
    context: &Context,
    answer: &mut PartitionProduceResponse,
    group: Option<RaftGroupId>,
    Refusal { failure, log_start, records }: Refusal,
    hints: &mut Hints,
) {
    let error = match failure.error {
        // Clients this old do not know that a storage error is retriable.
        KafkaStorageError if context.version < 4 => NotLeaderOrFollower,
        error => error,
    };
    counter!("alluvion_produce_errors_total", "error" => error.to_string()).increment(1);
    let fault = BatchIndexAndErrorMessage::default();
    let fault = fault.with_batch_index_error_message(failure.message.clone());
    let at_fault = records.into_iter().map(|index| fault.clone().with_batch_index(index));
    answer.record_errors = at_fault.collect();
    answer.log_start_offset = log_start.map_or(-1, |start| start.0);
    (answer.error_code, answer.error_message, answer.base_offset) =
        (error.code(), failure.message, -1);
    if let Some((leader, epoch)) =
        hints.hint(context, group.filter(|_| context.version >= 10), error)
    {
        answer.current_leader =
            LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch);
    }
}

impl PartitionRule for ProduceRequest {
    fn permit(&self, context: &Context) -> Permit {
        let whole = self
            .transactional_id
            .as_ref()
            .map(|id| context.demand(Write, (Kind::TransactionalId, id)));
        Permit { whole: whole.unwrap_or(Ok(())), on_topics: Write }
    }
}

register!(Api::of::<ProduceRequest>("Produce", |context, body| admit(context, body).boxed()));
