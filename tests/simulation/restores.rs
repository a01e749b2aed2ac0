//! Restoring a cluster from its bucket, in chosen orders of events.

use std::sync::Arc;

use alluvion_client::Connection;
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::{Transactor, read_committed},
};
use alluvion_protocol::Incarnation;
use alluvion_storage::checkpoint::{Checkpoint, Series, parse_key};
use kafka_protocol::messages::DeleteTopicsRequest;

use super::{
    store::{Fate, Verb},
    world::{self, World, pass, with_broker},
};

const SETTINGS: &[&str] = &["offsets.topic.num.partitions=2", "gc.grace.ms=0"];

const TAKEN_OVER: &str = "has taken over while this broker was joining";
/// A broker that was down while the others took over its unfinished restore stops with these words.
const LEFT_BEHIND: &str = "stopped: the data directory is from incarnation";

/// A restore that is taken over leaves an incarnation with nothing but its successor's fence.
fn newest_complete(world: &World) -> Incarnation {
    let complete = world.store.peek("meta").into_iter().filter_map(|(key, bytes)| {
        let (of, series, _) = parse_key(&key)?;
        let writer = Checkpoint::open(&key, &bytes).unwrap().incarnation;
        (series == Series::Controller && writer == of).then_some(of)
    });
    complete.max().unwrap()
}

/// Loses every disk, and restores the first `size` brokers. The restore itself may be cut short, and
/// its disks lost too.
pub async fn lose_all_and_restore(world: &Arc<World>, size: usize) {
    world.expect_failure(TAKEN_OVER);
    world.expect_failure("which now owns the store");
    for is_last in [world.chance(0.7), true] {
        (0..4).for_each(|node| world.wipe(node));
        // What was on its way to the bucket has landed by then.
        pass(15_000).await;
        world.set("restore", &newest_complete(world).to_string());
        world.note("every disk is lost, and a restore begins".to_owned());
        (0..size).for_each(|node| world.start(node));
        world.machine(0).unwrap().crash_after_steps(world.between(0..16) as u32);
        pass(world.between(0..6000)).await;
        if is_last {
            break;
        }
    }
    world.crash(0);
    await_restore(world, size).await;
}

/// Starts again any broker that stops, as a supervisor would. One that asks for an empty data directory
/// gets it.
pub async fn await_restore(world: &Arc<World>, size: usize) {
    world.expect_failure(LEFT_BEHIND);
    let asked = |node| world.times_noted(&format!("broker-{node} {LEFT_BEHIND}"));
    let mut heeded = Vec::from_iter((0..size).map(asked));
    world
        .until("the restore is complete", async || {
            for (node, heeded) in heeded.iter_mut().enumerate() {
                if std::mem::replace(heeded, asked(node)) < *heeded {
                    world.wipe(node);
                }
                world.start(node);
            }
            (0..size).all(|node| world.broker(node).is_some())
        })
        .await;
}

/// Loses every disk now, and restores the first `size` brokers.
pub async fn restore_all(world: &Arc<World>, size: usize) {
    (0..size).for_each(|node| world.wipe(node));
    world.set("restore", "1");
    await_restore(world, size).await;
    world.until("the cluster is healthy", async || world.is_healthy().await).await;
}

pub async fn restore(world: &Arc<World>, incarnation: &str) -> Connection {
    world.wipe(0);
    world.set("restore", incarnation);
    world.restart(0).await;
    world.connect(0).await
}

pub async fn values(broker: &mut Connection, topic: &str, partition: i32) -> Vec<(i64, String)> {
    let records = read_committed(broker, (topic, partition), 1 << 20).await.unwrap();
    records.iter().map(|it| it.offset.0).zip(kafka::values(&records)).collect()
}

#[test]
fn records_come_back_at_their_offsets_from_l1_from_l0_and_in_a_topic_made_a_moment_ago() {
    with_broker(SETTINGS, async |world, mut broker| {
        for topic in ["old", "deleted", "replaced"] {
            broker.create(topic, 1).await.unwrap();
            broker.produce(topic, 0, kafka::sequenced(1, 0, "in L1")).await.unwrap();
        }
        let delete =
            |topic| DeleteTopicsRequest::default().with_topic_names(vec![kafka::name(topic)]);
        broker.call(5, &delete("deleted")).await.unwrap();
        pass(70_000).await;
        // From here on, no checkpoint is written.
        world.store.set_rule(|verb, key| {
            if verb == Verb::Put && key.starts_with("meta") { Fate::FAILS } else { Fate::QUICK }
        });
        broker.call(5, &delete("replaced")).await.unwrap();
        for topic in ["replaced", "new"] {
            broker.create_with(topic, 2, &[("max.message.bytes", "200")]).await.unwrap();
            broker.produce(topic, 1, kafka::batch("in L0")).await.unwrap();
        }
        for sequence in [1, 1, 5, 2] {
            broker
                .produce("old", 0, kafka::sequenced(1, sequence, &sequence.to_string()))
                .await
                .unwrap();
        }
        let epoch = world.client().topic("old", false).await.unwrap().partitions[0].leader_epoch;
        world.store.set_rule(|_, _| Fate::QUICK);
        for incarnation in ["1", "2"] {
            broker = restore(world, incarnation).await;
            assert_eq!(
                values(&mut broker, "old", 0).await,
                [(0, "in L1".into()), (1, "1".into()), (2, "2".into())]
            );
            assert_eq!(
                broker.produce("old", 0, kafka::sequenced(1, 2, "2")).await.unwrap().base_offset,
                2
            );
            for topic in ["replaced", "new"] {
                assert_eq!(values(&mut broker, topic, 0).await, []);
                assert_eq!(values(&mut broker, topic, 1).await, [(0, "in L0".into())]);
                assert_eq!(
                    broker
                        .produce(topic, 0, kafka::batch(&"x".repeat(200)))
                        .await
                        .unwrap()
                        .error_code,
                    10
                );
            }
            assert!(world.client().topic("deleted", false).await.is_err());
            assert!(
                world.client().topic("old", false).await.unwrap().partitions[0].leader_epoch
                    > epoch
            );
        }
        world
            .until("the old L0 objects have gone", async || world.store.peek("l0/1").is_empty())
            .await;
    });
}

#[test]
fn a_transaction_comes_back_whole_or_aborted_and_offsets_as_checkpointed() {
    with_broker(SETTINGS, async |world, mut broker| {
        broker.create("t", 2).await.unwrap();
        let mut one = Transactor::new("one", "t", true);
        one.coordinator(&mut broker).await.unwrap();
        one.init(&mut broker).await.unwrap();
        for (value, commits, wait_ms) in
            [("L1", true, 70_000), ("aborted", false, 0), ("L0", true, 1000), ("late", true, 0)]
        {
            for partition in [0, 1] {
                one.write(&mut broker, partition, value).await.unwrap();
            }
            one.commit_offset(&mut broker, 1000).await.unwrap();
            if value == "late" {
                world.store.set_rule(|_, _| Fate::FAILS);
            }
            one.end(&mut broker, commits).await.unwrap();
            pass(wait_ms).await;
        }
        world.crash(0);
        world.store.set_rule(|_, _| Fate::QUICK);
        broker = restore(world, "1").await;
        for partition in [0, 1] {
            assert_eq!(
                values(&mut broker, "t", partition).await,
                [(0, "L1".into()), (4, "L0".into())]
            );
            assert_eq!(broker.fetch("t", partition, 0).await.unwrap().last_stable_offset, 8);
        }
        assert_eq!(one.stable_offset(&mut broker).await.unwrap(), 8, "it is clamped to the end");
        let old_id = one.producer.0;
        assert!(one.write(&mut broker, 0, "zombie").await.is_err());
        one.init(&mut broker).await.unwrap();
        assert!(one.producer.0 > old_id + 1_000_000);
    });
}

#[test]
fn an_old_cluster_that_comes_back_stops_and_deletes_nothing() {
    let settings =
        ["reconciler.interval.ms=1s", "log.retention.check.interval.ms=1s", "gc.grace.ms=0"];
    with_broker(&settings, async |world, mut old| {
        old.create("t", 1).await.unwrap();
        for number in 0..6 {
            old.produce("t", 0, kafka::batch(&number.to_string())).await.unwrap();
            pass(1500).await;
        }
        world.machine(0).unwrap().pause();
        // The new cluster leaves the files as they are, where the old one is about to merge them.
        let new = [
            ("seeds", "1@broker-1:9093"),
            ("restore", "1"),
            ("log.retention.check.interval.ms", "1d"),
            ("log.initial.task.delay.ms", "1d"),
        ];
        new.into_iter().for_each(|(key, value)| world.set(key, value));
        world.start(1);
        world.until("the restore is complete", async || world.broker(1).is_some()).await;
        pass(120_000).await;

        let deletions = world.store.count(Verb::Delete, "l1");
        world.expect_failure("now owns the store");
        world.machine(0).unwrap().resume();
        world.until("the old broker has stopped", async || world.machine(0).is_none()).await;
        assert_eq!(world.store.count(Verb::Delete, "l1"), deletions);
        assert_eq!(world.connect(1).await.read_all("t", 0).await.unwrap().len(), 6);
    });
}

#[test]
fn a_broker_that_was_joining_a_restore_which_is_taken_over_joins_the_next() {
    let report = world::run(0, async |world| {
        world.start_cluster(3, SETTINGS).await;
        world.connect(0).await.create("t", 1).await.unwrap();
        pass(40_000).await;
        (0..3).for_each(|node| world.wipe(node));
        world.set("restore", "1");
        world.expect_failure(TAKEN_OVER);
        // Each broker's check of the new marker is slow, and until it ends nobody is seen to have joined.
        let mut puts = 0;
        world.store.set_rule(move |verb, key| {
            let is_marker = verb == Verb::Put && key == "meta/incarnations/000002";
            puts += usize::from(is_marker);
            if is_marker && puts > 1 { Fate::after(8000) } else { Fate::QUICK }
        });
        [0, 2].into_iter().for_each(|node| world.start(node));
        pass(3000).await;
        world.crash(0);
        world.start(1);
        world.until("broker 2 has stopped", async || world.machine(2).is_none()).await;
        await_restore(&world, 3).await;
        assert_eq!(newest_complete(&world), Incarnation(3));
        world.client().topic("t", false).await.unwrap();
    });
    assert_eq!(report.violations, [""; 0]);
}
