//! Groups and transactions through librdkafka, and what describes a cluster of many topics.

use std::time::Duration;

use alluvion_harness::{PATIENCE, crowd::create_topics, eventually, kafka, load::client_config};
use kafka_protocol::messages::MetadataRequest;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer},
};

use super::{Pair, add, new_topic, seconds};
use crate::{measure::noise, speed::Report};

fn member(address: &str, group: &str) -> BaseConsumer {
    client_config(address, &[("group.id", group)]).create().unwrap()
}

async fn commit(address: &str, count: usize) -> f64 {
    let topic = new_topic(address, 6, &[]).await;
    let consumer = member(address, &topic);
    let commit = |offset| {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_range(&topic, 0, 5);
        offsets.set_all_offsets(Offset::Offset(offset as i64)).unwrap();
        consumer.commit(&offsets, CommitMode::Sync)
    };
    eventually("the group has a coordinator", async || commit(0).is_ok()).await;
    seconds(async { (1..=count).try_for_each(commit).unwrap() }).await
}

/// From when they subscribe until each has a partition. Most of that is the wait for further members.
async fn rebalance(address: &str, count: usize) -> f64 {
    let topic = new_topic(address, count as i32, &[]).await;
    let members = Vec::from_iter((0..count).map(|_| member(address, &topic)));
    members.iter().for_each(|member| member.subscribe(&[&topic]).unwrap());
    let has_one = |member: &&BaseConsumer| {
        member.poll(Duration::ZERO);
        member.assignment().unwrap().count() == 1
    };
    seconds(eventually("the group is stable", async || {
        members.iter().filter(has_one).count() == count
    }))
    .await
}

pub async fn groups(report: &mut Report) {
    let pair = Pair::start(&[], &[]).await;
    pair.compare(report, "Offset commits, one at a time", 300, commit).await;
    pair.compare(report, "Members that form a group", 5, rebalance).await;
}

/// Each has ten records of 1 KiB.
async fn transact(address: &str, count: usize) -> f64 {
    let (topic, value) = (new_topic(address, 6, &[]).await, noise(1024));
    let producer: ThreadedProducer<DefaultProducerContext> =
        client_config(address, &[("transactional.id", &topic)]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let transaction = |_| {
        producer.begin_transaction().unwrap();
        for key in 0..10u8 {
            producer.send(BaseRecord::to(&topic).key(&[key]).payload(&value)).unwrap();
        }
        // The wrapper's own flush would poll only every 100 ms.
        while producer.in_flight_count() > 0 {
            std::thread::sleep(Duration::from_micros(200));
        }
        producer.commit_transaction(PATIENCE).unwrap();
    };
    transaction(0);
    seconds(async { (0..count).for_each(transaction) }).await
}

pub async fn transactions(report: &mut Report) {
    Pair::start(&[], &[]).await.compare(report, "Transactions, one at a time", 20, transact).await;
}

/// The quickest of twenty runs.
async fn best_of(mut work: impl AsyncFnMut()) -> f64 {
    let mut best = f64::MAX;
    for _ in 0..20 {
        best = best.min(seconds(work()).await);
    }
    best
}

pub async fn metadata(report: &mut Report) {
    const TOPICS: usize = 1000;
    let (pair, mut times, mut scrapes) = (Pair::start(&[], &[]).await, [[0.0; 2]; 2], [0.0; 2]);
    for (at, numbers) in [0..TOPICS, TOPICS..10 * TOPICS].into_iter().enumerate() {
        for (side, address) in pair.addresses().iter().enumerate() {
            create_topics(address, numbers.clone()).await;
            let (mut connection, all) =
                (kafka::connect(address).await, MetadataRequest::default().with_topics(None));
            let mut count = async || connection.call(12, &all).await.unwrap().topics.len();
            eventually("all topics are known", async || count().await == numbers.end).await;
            times[side][at] = best_of(async || _ = count().await).await;
        }
        scrapes[at] = best_of(async || assert_eq!(pair.ours.http("/metrics").await.0, 200)).await;
    }
    add(report, "Metadata for all topics", TOPICS, times[0], Some(("Kafka", times[1])));
    add(report, "/metrics, with topics", TOPICS, scrapes, None);
}
