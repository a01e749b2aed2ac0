//! Batches that are sent without waiting for each other, and again until all are acknowledged.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use alluvion_client::{Client, check};
use alluvion_protocol::batch::Batch;
use anyhow::ensure;
use bytes::Bytes;
use futures::future::join_all;
use kafka_protocol::messages::{
    ProduceRequest,
    metadata_response::MetadataResponseTopic,
    produce_request::{PartitionProduceData, TopicProduceData},
};

use crate::retry::Retry;

/// What a partition remembers of a producer, and so the most that may be unacknowledged there.
const BATCHES_PER_PARTITION: usize = 5;

/// By partition, a batch and how many records it has.
pub type Batches = BTreeMap<i32, (Bytes, i32)>;

/// Each round takes one request to each leader, and loses its batches as they are acknowledged.
#[derive(Default)]
pub struct Wave(Vec<RefCell<Batches>>);

impl Wave {
    pub fn push(&mut self, round: Batches) {
        self.0.push(round.into());
    }

    /// A partition's first batch goes alone: if it were refused, the next would be taken in its place.
    pub fn has_room_for(&self, round: &Batches) -> bool {
        let producer = |batch: &Bytes| Batch::first(batch)?.info.producer;
        let is_first = |batch: &Bytes| producer(batch).is_some_and(|it| it.base_sequence == 0);
        round.keys().all(|partition| {
            let ahead =
                Vec::from_iter(self.0.iter().filter_map(|it| it.borrow().get(partition).cloned()));
            ahead.len() < BATCHES_PER_PARTITION && !ahead.iter().any(|(batch, _)| is_first(batch))
        })
    }

    pub fn records(&self) -> u64 {
        let of = |round: &Batches| round.values().map(|(_, count)| *count as u64).sum::<u64>();
        self.0.iter().map(|round| of(&round.borrow())).sum()
    }

    pub async fn deliver(
        &self,
        client: &mut Client,
        topic: &mut MetadataResponseTopic,
    ) -> anyhow::Result<()> {
        let mut retry = Retry::default();
        loop {
            let mut by_leader = BTreeMap::<i32, BTreeSet<i32>>::new();
            for round in &self.0 {
                for &partition in round.borrow().keys() {
                    let leader =
                        topic.partitions.get(partition as usize).map_or(-1, |it| it.leader_id.0);
                    by_leader.entry(leader).or_default().insert(partition);
                }
            }
            let sends =
                by_leader.iter().map(|(leader, led)| self.send(client, topic, *leader, led));
            let Some(error) = join_all(sends).await.into_iter().find_map(Result::err) else {
                return Ok(());
            };
            retry.after(error).await?;
            if let Ok(fresh) = client.topic(&topic.name.clone().unwrap_or_default(), false).await {
                *topic = fresh;
            }
        }
    }

    async fn send(
        &self,
        client: &Client,
        topic: &MetadataResponseTopic,
        leader: i32,
        led: &BTreeSet<i32>,
    ) -> anyhow::Result<()> {
        let (mut connection, mut sent) = (client.to(leader).await?, Vec::new());
        for round in &self.0 {
            let data = |(partition, (batch, _)): (&i32, &(Bytes, i32))| {
                let data = PartitionProduceData::default().with_index(*partition);
                led.contains(partition).then(|| data.with_records(Some(batch.clone())))
            };
            let data = Vec::from_iter(round.borrow().iter().filter_map(data));
            if data.is_empty() {
                continue;
            }
            sent.push((round, data.len()));
            let data =
                TopicProduceData::default().with_topic_id(topic.topic_id).with_partition_data(data);
            let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000);
            connection.send(13, &request.with_topic_data(vec![data])).await?;
        }
        // The replies after a refusal are read too, so that the count of what was written is true.
        let mut result = Ok(());
        for (round, count) in sent {
            let topics = match connection.receive::<ProduceRequest>(13).await {
                Ok(response) => response.responses,
                Err(error) => return result.and(Err(error)),
            };
            let answers = Vec::from_iter(topics.into_iter().flat_map(|it| it.partition_responses));
            ensure!(answers.len() == count, "the broker left a partition out");
            for answer in answers {
                let checked = check(answer.error_code, answer.error_message.as_ref());
                result =
                    result.and(checked.map(|()| drop(round.borrow_mut().remove(&answer.index))));
            }
        }
        result
    }
}
