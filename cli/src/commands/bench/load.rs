//! The three loads of `alluvion bench`. Each connection has one request in flight.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use alluvion_client::{Client, Connection, check, only};
use alluvion_protocol::{batch::Batch, builder::BatchBuilder, compression::Codec, records::Record};
use alluvion_runtime::Runtime;
use anyhow::Context;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use kafka_protocol::messages::{
    FetchRequest, ProduceRequest,
    fetch_request::{FetchPartition, FetchTopic},
    metadata_response::MetadataResponseTopic,
    produce_request::{PartitionProduceData, TopicProduceData},
};
use tokio::time::{Instant, sleep_until};

pub const RECORDS_PER_SECOND: usize = 1000;
const RECORDS_PER_TICK: usize = 5;
const TICK: Duration = Duration::from_millis((1000 * RECORDS_PER_TICK / RECORDS_PER_SECOND) as u64);
/// Enough for acknowledgements that take 2 s. Beyond that, a batch also waits for its turn, and that counts.
const MAX_CONNECTIONS: usize = 400;
/// Under Kafka's default `max.message.bytes`.
const BATCH_BYTES: usize = 900_000;
const FETCH_BYTES: i32 = 4 << 20;
const READERS: usize = 32;

pub struct Load<'a> {
    client: &'a Client,
    topic: MetadataResponseTopic,
    record_size: usize,
    /// By broker.
    idle: RefCell<BTreeMap<i32, Vec<Connection>>>,
}

pub struct Moved {
    pub bytes: u64,
    took: Duration,
}

impl Moved {
    pub fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.took.as_secs_f64()
    }
}

impl<'a> Load<'a> {
    pub fn new(client: &'a Client, topic: MetadataResponseTopic, record_size: usize) -> Self {
        Self { client, topic, record_size, idle: RefCell::default() }
    }

    /// Records of random bytes, which nothing on the way can compress.
    fn batch(&self, is_full: impl Fn(&BatchBuilder) -> bool) -> Bytes {
        let (mut batch, machine) = (BatchBuilder::default(), Runtime::system());
        while !is_full(&batch) {
            let noise = std::iter::repeat_with(|| machine.random().to_le_bytes()).flatten();
            let value = Some(noise.take(self.record_size).collect());
            batch.push(&Record { timestamp: machine.now_ms(), value, ..Default::default() });
        }
        batch.finish(Codec::None, None)
    }

    /// Makes a request on a connection that is idle, or else on a new one.
    async fn call<R: kafka_protocol::protocol::Request>(
        &self,
        partition: usize,
        request: &R,
    ) -> anyhow::Result<R::Response> {
        let leader = self.topic.partitions[partition].leader_id.0;
        let idle = self.idle.borrow_mut().entry(leader).or_default().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.client.to(leader).await?,
        };
        let response = connection.call(13, request).await?;
        self.idle.borrow_mut().entry(leader).or_default().push(connection);
        Ok(response)
    }

    /// Partitions take turns.
    async fn produce(&self, turn: usize, batch: &Bytes) -> anyhow::Result<()> {
        let partition = turn % self.topic.partitions.len();
        let data = PartitionProduceData::default()
            .with_index(self.topic.partitions[partition].partition_index)
            .with_records(Some(batch.clone()));
        let topic = TopicProduceData::default().with_topic_id(self.topic.topic_id);
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000);
        let request = request.with_topic_data(vec![topic.with_partition_data(vec![data])]);
        let topic = only(self.call(partition, &request).await?.responses, "topic")?;
        let answer = only(topic.partition_responses, "partition")?;
        check(answer.error_code, answer.error_message.as_ref()).context("a write has failed")
    }

    /// Writes at a steady rate, however slow the answers are. Returns how long each batch waited, sorted.
    pub async fn trickle(&self, length: Duration) -> anyhow::Result<Vec<Duration>> {
        let batch = &self.batch(|it| it.count() as usize == RECORDS_PER_TICK);
        let (began, ticks) = (Instant::now(), length.div_duration_f64(TICK).ceil() as u32);
        let due = stream::iter(0..ticks).then(|tick| async move {
            sleep_until(began + TICK * tick).await;
            tick
        });
        let sends = due.map(|tick| async move {
            self.produce(tick as usize, batch).await.map(|()| (began + TICK * tick).elapsed())
        });
        let mut waits: Vec<_> = sends.buffer_unordered(MAX_CONNECTIONS).try_collect().await?;
        waits.sort();
        Ok(waits)
    }

    /// Writes as fast as the cluster takes it.
    pub async fn flood(
        &self,
        length: Duration,
        max_bytes: u64,
        in_flight: usize,
    ) -> anyhow::Result<Moved> {
        let batch = self.batch(|it| it.size() >= BATCH_BYTES);
        let (began, turns) = (Instant::now(), Cell::new(0));
        let bytes = || (turns.get() * batch.len()) as u64;
        let write = |_| async {
            while turns.get() == 0 || (began.elapsed() < length && bytes() < max_bytes) {
                self.produce(turns.replace(turns.get() + 1), &batch).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..in_flight).map(write)).await?;
        Ok(Moved { bytes: bytes(), took: began.elapsed() })
    }

    /// Reads every partition from its start, until its end or the end of the time.
    pub async fn read(&self, length: Duration) -> anyhow::Result<Moved> {
        let began = Instant::now();
        let reads = stream::iter(0..self.topic.partitions.len())
            .map(|partition| self.read_partition(partition, began + length));
        let add = |sum, bytes| async move { Ok(sum + bytes) };
        let bytes = reads.buffer_unordered(READERS).try_fold(0, add).await?;
        Ok(Moved { bytes, took: began.elapsed() })
    }

    async fn read_partition(&self, partition: usize, deadline: Instant) -> anyhow::Result<u64> {
        let (mut offset, mut end, mut bytes) = (0, i64::MAX, 0);
        while offset < end && Instant::now() < deadline {
            let wanted = FetchPartition::default()
                .with_partition(self.topic.partitions[partition].partition_index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(FETCH_BYTES);
            let topic = FetchTopic::default().with_topic_id(self.topic.topic_id);
            let request = FetchRequest::default().with_max_bytes(FETCH_BYTES);
            let request = request.with_topics(vec![topic.with_partitions(vec![wanted])]);
            let topic = only(self.call(partition, &request).await?.responses, "topic")?;
            let answer = only(topic.partitions, "partition")?;
            check(answer.error_code, None).context("a read has failed")?;
            for batch in Batch::all(answer.records.as_deref().unwrap_or_default()) {
                (offset, bytes) = (batch.end_offset().0, bytes + u64::from(batch.info.size));
            }
            end = answer.high_watermark;
        }
        Ok(bytes)
    }
}
