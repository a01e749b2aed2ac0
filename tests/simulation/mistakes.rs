//! An operator's mistakes and a store's quirks, each in a chosen order of events.

mod bucket;
mod copies;
mod few_replicas;
mod stuck;
mod survivors;

use std::{ops::Range, sync::Arc};

use alluvion_harness::kafka::{self, Requests};
use alluvion_protocol::admin::{Part, Severity};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopicConfig,
};

use super::{
    fences::read_anywhere,
    world::{self, World},
};

/// A record is in L1, and its L0 object gone, within a few seconds.
const FAST: &[&str] = &[
    "metastore.partitions=1",
    "offsets.topic.num.partitions=1",
    "reconciler.interval.ms=1s",
    "metastore.checkpoint.interval.ms=1s",
    "gc.grace.ms=0",
    "gc.sweep.interval.ms=2s",
];
/// Records stay in L0.
const SLOW: &[&str] = &["offsets.topic.num.partitions=1", "reconciler.interval.ms=1h"];

fn with_brokers(size: usize, settings: &[&str], script: impl AsyncFnOnce(&Arc<World>)) {
    let report = world::run(1, async |world| {
        world.start_cluster(size, settings).await;
        script(&world).await;
    });
    assert_eq!(report.violations, [""; 0]);
}

/// A topic of one partition, on these brokers and led by the first.
async fn create(world: &Arc<World>, topic: &str, brokers: &[i32], mode: &str) {
    let mut request = kafka::create_request(topic, -1);
    let brokers = brokers.iter().map(|node| (*node).into()).collect();
    request.topics[0].assignments =
        vec![CreatableReplicaAssignment::default().with_broker_ids(brokers)];
    let mode = CreatableTopicConfig::default()
        .with_name("storage.mode".into())
        .with_value(Some(kafka::name(mode).0));
    request.topics[0].configs = vec![mode];
    assert_eq!(world.client().call(7, &request).await.unwrap().topics[0].error_code, 0);
}

/// Writes each number as a record, in a batch of its own, once the partition has a leader that commits.
async fn write(world: &Arc<World>, topic: &str, numbers: Range<i32>) {
    let mut leader = None;
    let is_led = async || {
        leader = world.leader(topic, 0).await.ok();
        let Some(leader) = &mut leader else { return false };
        leader.offset_at(topic, 0, -1).await.is_ok_and(|end| end.error_code == 0)
    };
    assert!(world.until("the partition has a leader", is_led).await);
    for number in numbers {
        let answer = leader
            .as_mut()
            .unwrap()
            .produce(topic, 0, kafka::batch(&number.to_string()))
            .await
            .unwrap();
        assert_eq!((answer.error_code, answer.base_offset), (0, number.into()));
    }
}

async fn assert_has(world: &Arc<World>, topic: &str, numbers: Range<i32>) {
    assert_eq!(
        read_anywhere(world, topic, 0).await,
        Vec::from_iter(numbers.map(|it| it.to_string()))
    );
}

async fn collected(world: &World) {
    assert!(world.until("L0 is collected", async || world.store.peek("l0").is_empty()).await);
}

async fn healthy(world: &Arc<World>) {
    assert!(world.until("the cluster is healthy", async || world.is_healthy().await).await);
}

/// Waits until `cluster health` has these words.
async fn complains_of(world: &Arc<World>, words: &str) {
    assert!(world.until(words, async || world.problems().await.contains(words)).await);
}

/// What `verify` finds wrong with the bucket as a whole.
async fn problems_in_bucket(world: &Arc<World>, node: usize) -> Vec<String> {
    let findings = world.verify(node, Part::Bucket, false).await.unwrap().into_iter();
    findings.filter(|it| it.severity == Severity::Problem).map(|it| it.text).collect()
}
