//! Single Kafka requests, for tests that need to control each one.

use alluvion_client::{Connection, check};
use alluvion_protocol::{
    ProducerId,
    batch::{Batch, Producer},
    builder::BatchBuilder,
    compression::Codec,
    records::{MAX_PLAIN_BYTES, Record},
};
use bytes::Bytes;
use kafka_protocol::{
    messages::{
        BrokerId, CreateTopicsRequest, FetchRequest, ListOffsetsRequest, ProduceRequest, TopicName,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        list_offsets_response::ListOffsetsPartitionResponse,
        produce_request::{PartitionProduceData, TopicProduceData},
        produce_response::PartitionProduceResponse,
    },
    protocol::StrBytes,
};

/// The newest versions that name topics by name.
pub const PRODUCE: i16 = 12;
pub const FETCH: i16 = 12;

/// The types of resource that have settings.
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

pub async fn connect(address: &str) -> Connection {
    Connection::open(&alluvion_runtime::Tcp, &address.parse().unwrap()).await.unwrap()
}

pub fn name(topic: &str) -> TopicName {
    StrBytes::from_string(topic.to_owned()).into()
}

pub fn batch_of(records: &[Record], codec: Codec, producer: Option<Producer>) -> Bytes {
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|record| builder.push(record));
    builder.finish(codec, producer)
}

/// Its key is its value, so compaction keeps it.
pub fn keyed(value: &str) -> Record {
    Record { key: Some(value.into()), ..record(value) }
}

pub fn record(value: &str) -> Record {
    Record { value: Some(value.into()), timestamp: 1000, ..Default::default() }
}

/// One record, from no producer in particular.
pub fn batch(value: &str) -> Bytes {
    batch_of(&[record(value)], Codec::None, None)
}

/// One record from an idempotent producer.
pub fn sequenced(producer: i64, base_sequence: i32, value: &str) -> Bytes {
    batch_of(
        &[record(value)],
        Codec::None,
        Some(Producer { id: ProducerId(producer), epoch: 0, base_sequence }),
    )
}

pub fn create_request(topic: &str, partitions: i32) -> CreateTopicsRequest {
    let topic = CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(-1);
    CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000)
}

pub fn produce_request(
    topic: &str,
    batches: impl IntoIterator<Item = (i32, Bytes)>,
) -> ProduceRequest {
    let data = batches.into_iter().map(|(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    });
    let topic =
        TopicProduceData::default().with_name(name(topic)).with_partition_data(data.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

pub fn fetch_request(topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = offsets.into_iter().map(|(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

pub fn offsets_request(topic: &str, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(name(topic)).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
}

/// Changes settings. A resource is a type and a name.
pub async fn set(
    connection: &mut Connection,
    (kind, name): (i8, &str),
    configs: &[(&str, &str)],
) -> anyhow::Result<()> {
    let request = message!(IncrementalAlterConfigsRequest { resources: [{
        resource_type: kind, resource_name: name,
        configs: [for &(key, value) in configs => { name: key, value: value }],
    }] });
    let answer = connection.call(1, &request).await?.responses.remove(0);
    check(answer.error_code, answer.error_message.as_ref())
}

/// The records in a fetched partition, with the timestamps that a consumer sees.
pub fn records(data: &PartitionData) -> Vec<Record> {
    let mut records = Vec::new();
    for batch in Batch::all(data.records.as_deref().unwrap_or_default()) {
        assert!(batch.crc_matches());
        let visit = |record: Record| {
            records.push(Record { timestamp: batch.timestamp_of(&record), ..record })
        };
        batch.scan(MAX_PLAIN_BYTES, visit).unwrap();
    }
    records
}

pub fn values(records: &[Record]) -> Vec<String> {
    records
        .iter()
        .map(|record| String::from_utf8(record.value.clone().unwrap_or_default()).unwrap())
        .collect()
}

/// One request and its answer for one partition. An `Err` is a broken connection.
#[expect(async_fn_in_trait)]
pub trait Requests {
    async fn create(&mut self, topic: &str, partitions: i32) -> anyhow::Result<()> {
        self.create_with(topic, partitions, &[]).await
    }
    async fn create_with(
        &mut self,
        topic: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> anyhow::Result<()>;
    async fn produce(
        &mut self,
        topic: &str,
        partition: i32,
        batch: Bytes,
    ) -> anyhow::Result<PartitionProduceResponse>;
    /// The answer to a Produce that was sent earlier.
    async fn produced(&mut self) -> anyhow::Result<PartitionProduceResponse>;
    async fn fetch(
        &mut self,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> anyhow::Result<PartitionData>;
    async fn offset_at(
        &mut self,
        topic: &str,
        partition: i32,
        timestamp: i64,
    ) -> anyhow::Result<ListOffsetsPartitionResponse>;
    /// All records of a partition, which must have consecutive offsets. An error code is an `Err` too.
    async fn read_all(&mut self, topic: &str, partition: i32) -> anyhow::Result<Vec<Record>>;
}

impl Requests for Connection {
    async fn create_with(
        &mut self,
        topic: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> anyhow::Result<()> {
        let mut request = create_request(topic, partitions);
        let config = |(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(name(key).0).with_value(Some(name(value).0))
        };
        request.topics[0].configs = configs.iter().map(config).collect();
        let result = self.call(7, &request).await?.topics.remove(0);
        check(result.error_code, result.error_message.as_ref())
    }

    async fn produce(
        &mut self,
        topic: &str,
        partition: i32,
        batch: Bytes,
    ) -> anyhow::Result<PartitionProduceResponse> {
        self.send(PRODUCE, &produce_request(topic, [(partition, batch)])).await?;
        self.produced().await
    }

    async fn produced(&mut self) -> anyhow::Result<PartitionProduceResponse> {
        Ok(self
            .receive::<ProduceRequest>(PRODUCE)
            .await?
            .responses
            .remove(0)
            .partition_responses
            .remove(0))
    }

    async fn fetch(
        &mut self,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> anyhow::Result<PartitionData> {
        Ok(self
            .call(FETCH, &fetch_request(topic, [(partition, offset)]))
            .await?
            .responses
            .remove(0)
            .partitions
            .remove(0))
    }

    async fn offset_at(
        &mut self,
        topic: &str,
        partition: i32,
        timestamp: i64,
    ) -> anyhow::Result<ListOffsetsPartitionResponse> {
        Ok(self
            .call(11, &offsets_request(topic, partition, timestamp))
            .await?
            .topics
            .remove(0)
            .partitions
            .remove(0))
    }

    async fn read_all(&mut self, topic: &str, partition: i32) -> anyhow::Result<Vec<Record>> {
        let mut all = Vec::new();
        loop {
            let data = self.fetch(topic, partition, all.len() as i64).await?;
            check(data.error_code, None)?;
            for record in records(&data) {
                assert_eq!(record.offset.0, all.len() as i64, "offsets must be consecutive");
                all.push(record);
            }
            if all.len() as i64 >= data.high_watermark {
                return Ok(all);
            }
        }
    }
}

/// Waits until partition 0 of a topic, which need not exist yet, has reached `end`. It works on Kafka too.
pub async fn await_records(bootstrap: &str, topic: &str, end: i64) {
    let addresses = bootstrap.split(',').map(|address| address.parse().unwrap()).collect();
    let (mut client, mut leader) =
        (alluvion_client::Client::new(std::sync::Arc::new(alluvion_runtime::Tcp), addresses), None);
    let mut look = async || {
        let connection = match &mut leader {
            Some(connection) => connection,
            None => {
                let node = client.topic(topic, false).await?.partitions[0].leader_id.0;
                leader.insert(client.to(node).await?)
            }
        };
        anyhow::Ok(connection.offset_at(topic, 0, -1).await?.offset)
    };
    crate::eventually(&format!("{topic} has {end} records"), async || {
        look().await.is_ok_and(|at| at >= end)
    })
    .await;
}
