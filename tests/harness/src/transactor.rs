//! A transactional producer that is driven one request at a time.

use std::collections::BTreeMap;

use alluvion_client::{Connection, check};
use alluvion_protocol::{
    Offset, ProducerId,
    batch::{Batch, Producer, TRANSACTIONAL},
    builder::BatchBuilder,
    compression::Codec,
    isolation::Isolation,
    records::Record,
};
use bytes::Bytes;
use kafka_protocol::{
    messages::{
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        fetch_response::PartitionData,
        offset_fetch_request::OffsetFetchRequestTopic,
        txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
        *,
    },
    protocol::StrBytes,
};

use crate::kafka::{self, Requests};

fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// An error code is an `Err` that can be downcast to `ResponseError`.
#[derive(Clone)]
pub struct Transactor {
    pub id: String,
    topic: String,
    /// Whether it speaks `transaction.version` 2.
    pub is_implicit: bool,
    pub timeout_ms: i32,
    pub producer: (i64, i16),
    sequences: BTreeMap<i32, i32>,
}

impl Transactor {
    pub fn new(id: &str, topic: &str, is_implicit: bool) -> Self {
        let (id, topic, sequences) = (id.to_owned(), topic.to_owned(), BTreeMap::new());
        Self { id, topic, is_implicit, timeout_ms: 600_000, producer: (-1, -1), sequences }
    }

    /// The node that coordinates this id, and the group of the same name.
    pub async fn coordinator(&self, any: &mut Connection) -> anyhow::Result<i32> {
        let request = FindCoordinatorRequest::default().with_key(text(&self.id)).with_key_type(1);
        let found = any.call(3, &request).await?;
        check(found.error_code, None).map(|()| found.node_id.0)
    }

    pub async fn init(&mut self, coordinator: &mut Connection) -> anyhow::Result<()> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&self.id)))
            .with_transaction_timeout_ms(self.timeout_ms);
        let answer = coordinator.call(5, &request).await?;
        check(answer.error_code, None)?;
        self.becomes((answer.producer_id.0, answer.producer_epoch));
        Ok(())
    }

    fn becomes(&mut self, producer: (i64, i16)) {
        (self.producer, self.sequences) = (producer, BTreeMap::new());
    }

    /// Does nothing where that is implicit.
    pub async fn add(&self, coordinator: &mut Connection, partition: i32) -> anyhow::Result<()> {
        if self.is_implicit {
            return Ok(());
        }
        let topic = AddPartitionsToTxnTopic::default().with_name(text(&self.topic));
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer.0.into())
            .with_v3_and_below_producer_epoch(self.producer.1)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![partition])]);
        let topics = coordinator.call(3, &request).await?.results_by_topic_v3_and_below;
        check(topics[0].results_by_partition[0].partition_error_code, None)
    }

    /// Takes the partition's next sequence.
    pub fn batch(&mut self, partition: i32, record: &Record) -> Bytes {
        let (next, mut builder) =
            (self.sequences.entry(partition).or_default(), BatchBuilder::default());
        let (id, epoch, base_sequence) = (ProducerId(self.producer.0), self.producer.1, *next);
        *next += 1;
        builder.push(record);
        builder.finish_with(TRANSACTIONAL, Codec::None, Some(Producer { id, epoch, base_sequence }))
    }

    /// Returns the batch's offset.
    pub async fn send(
        &self,
        leader: &mut Connection,
        partition: i32,
        batch: Bytes,
    ) -> anyhow::Result<i64> {
        let request = kafka::produce_request(&self.topic, [(partition, batch)])
            .with_transactional_id(Some(text(&self.id)));
        let answer = leader.call(if self.is_implicit { 12 } else { 10 }, &request).await?;
        let answer = &answer.responses[0].partition_responses[0];
        check(answer.error_code, None).map(|()| answer.base_offset)
    }

    /// Adds and sends, on a broker that does everything.
    pub async fn write(
        &mut self,
        broker: &mut Connection,
        partition: i32,
        value: &str,
    ) -> anyhow::Result<i64> {
        self.add(broker, partition).await?;
        let batch = self.batch(partition, &kafka::keyed(value));
        self.send(broker, partition, batch).await
    }

    /// For partition 0, in the group that has this transactional id's name.
    pub async fn commit_offset(
        &self,
        coordinator: &mut Connection,
        offset: i64,
    ) -> anyhow::Result<()> {
        if !self.is_implicit {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(text(&self.id))
                .with_producer_id(self.producer.0.into())
                .with_producer_epoch(self.producer.1)
                .with_group_id(text(&self.id));
            check(coordinator.call(3, &request).await?.error_code, None)?;
        }
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(&self.topic));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_group_id(text(&self.id))
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let answer = coordinator.call(if self.is_implicit { 5 } else { 3 }, &request).await?;
        check(answer.topics[0].partitions[0].error_code, None)
    }

    pub async fn stable_offset(&self, coordinator: &mut Connection) -> anyhow::Result<i64> {
        let topic = OffsetFetchRequestTopic::default().with_name(text(&self.topic));
        let request = OffsetFetchRequest::default()
            .with_group_id(text(&self.id))
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
            .with_require_stable(true);
        let answer = coordinator.call(7, &request).await?;
        check(answer.error_code, None)?;
        let partition = &answer.topics[0].partitions[0];
        check(partition.error_code, None).map(|()| partition.committed_offset)
    }

    pub async fn end(&mut self, coordinator: &mut Connection, commits: bool) -> anyhow::Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(commits);
        let answer = coordinator.call(if self.is_implicit { 5 } else { 3 }, &request).await?;
        check(answer.error_code, None)?;
        if self.is_implicit {
            self.becomes((answer.producer_id.0, answer.producer_epoch));
        }
        Ok(())
    }
}

/// What a `read_committed` consumer makes of one fetch.
pub struct Committed {
    pub records: Vec<Record>,
    pub next: i64,
    pub data: PartitionData,
}

pub async fn fetch_committed(
    leader: &mut Connection,
    (topic, partition): (&str, i32),
    from: i64,
    max_bytes: i32,
) -> anyhow::Result<Committed> {
    let request = kafka::fetch_request(topic, [(partition, from)]).with_isolation_level(1);
    let mut answer = leader.call(kafka::FETCH, &request.with_max_bytes(max_bytes)).await?;
    let data = answer.responses.remove(0).partitions.remove(0);
    check(data.error_code, None)?;
    let aborted = data.aborted_transactions.iter().flatten();
    let mut isolation =
        Isolation::new(aborted.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))));
    let (mut records, mut next) = (Vec::new(), from);
    for batch in Batch::all(data.records.as_deref().unwrap_or_default()) {
        assert!(batch.crc_matches() && batch.end_offset().0 > next);
        next = batch.end_offset().0;
        assert!(next <= data.last_stable_offset, "a batch is past the last stable offset");
        if isolation.shows(&batch)? {
            batch.scan(u64::MAX, |record: Record| {
                records.extend((record.offset.0 >= from).then_some(record))
            })?;
        }
    }
    Ok(Committed { records, next, data })
}

/// From the partition's start to its last stable offset, in fetches of `max_bytes`.
pub async fn read_committed(
    leader: &mut Connection,
    (topic, partition): (&str, i32),
    max_bytes: i32,
) -> anyhow::Result<Vec<Record>> {
    let start = leader.offset_at(topic, partition, -2).await?;
    check(start.error_code, None)?;
    let (mut all, mut next) = (Vec::new(), start.offset);
    loop {
        let fetched = fetch_committed(leader, (topic, partition), next, max_bytes).await?;
        all.extend(fetched.records);
        next = fetched.next;
        if next >= fetched.data.last_stable_offset {
            return Ok(all);
        }
    }
}
