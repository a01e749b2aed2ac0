//! Three brokers, and one of them acting on what is no longer true.

use std::{sync::Arc, time::Duration};

use alluvion_harness::kafka::{self, PRODUCE, Requests};
use kafka_protocol::{ResponseError, messages::create_topics_request::CreatableReplicaAssignment};

use super::{
    store::Fate,
    world::{self, World, pass},
};

const SETTINGS: &[&str] = &[
    "reconciler.interval.ms=300",
    "metastore.checkpoint.interval.ms=300",
    "gc.grace.ms=0",
    "gc.sweep.interval.ms=500",
    "log.retention.check.interval.ms=500",
];

/// Runs `script` with a topic whose partition `n` is led by broker `n`. Broker 0 is the controller.
pub fn with_cluster(replicas: i16, script: impl AsyncFnOnce(&Arc<World>)) {
    let report = world::run(1, async |world| {
        world.start_cluster(3, SETTINGS).await;
        let mut request = kafka::create_request("t", -1);
        let assignment = |index: i32| {
            let brokers = (index..index + i32::from(replicas)).map(|node| (node % 3).into());
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers.collect())
        };
        request.topics[0].assignments = (0..3).map(assignment).collect();
        assert_eq!(world.connect(0).await.call(7, &request).await.unwrap().topics[0].error_code, 0);
        script(&world).await;
    });
    assert_eq!(report.violations, [""; 0]);
}

fn cut_off_broker_2(world: &World) {
    let routes = [(0, 2), (1, 2), (2, 0), (2, 1)]
        .map(|(from, to)| (format!("broker-{from}"), format!("broker-{to}")));
    world.wires.cuts.send_replace(routes.into());
}

#[test]
fn nothing_live_is_deleted_since_an_object_of_a_collected_epoch_is_not_accepted() {
    with_cluster(1, async |world| {
        cut_off_broker_2(world);
        pass(6000).await;
        // Its upload lands, while its partition cannot open and the others move the epoch on.
        let mut stale = world.connect(2).await;
        stale
            .send(PRODUCE, &kafka::produce_request("t", [(2, kafka::batch("late"))]))
            .await
            .unwrap();
        let its_objects =
            || world.store.peek("l0").iter().filter(|(key, _)| key.contains("/2-")).count();
        pass(100).await;
        assert_eq!(its_objects(), 1);
        world.connect(0).await.produce("t", 0, kafka::batch("other")).await.unwrap();
        world.until("the object has been collected", async || its_objects() == 0).await;
        world.wires.cuts.send_replace(Default::default());

        let answer = stale.produced().await.unwrap();
        assert_eq!(
            answer.error_code,
            ResponseError::KafkaStorageError.code(),
            "a record that is not in the bucket was acknowledged"
        );
        let node = world.broker(2).unwrap();
        assert!(
            node.partitions.led()[0].log().floor.is_some(),
            "the floor refused it, not a closed partition"
        );
        assert_eq!(
            world
                .connect(2)
                .await
                .produce("t", 2, kafka::batch("again"))
                .await
                .unwrap()
                .base_offset,
            0
        );
    });
}

#[test]
fn a_leader_that_is_cut_off_acknowledges_nothing_and_names_no_end() {
    with_cluster(3, async |world| {
        let (mut writer, mut reader) = (world.connect(2).await, world.connect(2).await);
        writer.produce("t", 2, kafka::batch("first")).await.unwrap();
        cut_off_broker_2(world);
        writer
            .send(PRODUCE, &kafka::produce_request("t", [(2, kafka::batch("cut off"))]))
            .await
            .unwrap();
        pass(1100).await;
        assert_eq!(
            reader.offset_at("t", 2, -1).await.unwrap().error_code,
            ResponseError::NotLeaderOrFollower.code()
        );
        pass(1000).await;
        assert_eq!(
            world
                .connect(0)
                .await
                .produce("t", 2, kafka::batch("second"))
                .await
                .unwrap()
                .base_offset,
            1
        );
        assert_eq!(writer.produced().await.unwrap().base_offset, -1);

        world.wires.cuts.send_replace(Default::default());
        let read = async || {
            world
                .connect(2)
                .await
                .read_all("t", 2)
                .await
                .is_ok_and(|records| kafka::values(&records) == ["first", "second"])
        };
        world.until("the lead has gone back, with one history", read).await;
    });
}

#[test]
fn a_replica_that_missed_a_trimmed_log_catches_up_from_a_snapshot() {
    with_cluster(3, async |world| {
        world.crash(2);
        let mut connection = world.connect(0).await;
        for sequence in 0..30 {
            connection.produce("t", 0, kafka::sequenced(1, sequence, "x")).await.unwrap();
        }
        pass(2000).await;
        world.start(2);
        world.until("it is in sync", async || world.is_healthy().await).await;
        world.stop(0).await;
        world.stop(1).await;
        world.start(1);
        let retry = async || {
            world
                .connect(2)
                .await
                .produce("t", 0, kafka::sequenced(1, 29, "x"))
                .await
                .unwrap()
                .base_offset
                == 29
        };
        world.until("it leads, and knows the producer", retry).await;
        assert_eq!(world.connect(2).await.read_all("t", 0).await.unwrap().len(), 30);
    });
}

/// From whichever broker leads it, once one does.
pub async fn read_anywhere(world: &Arc<World>, topic: &str, partition: i32) -> Vec<String> {
    let mut values = Vec::new();
    let read = async || {
        let Ok(mut leader) = world.leader(topic, partition).await else { return false };
        leader.read_all(topic, partition).await.map(|read| values = kafka::values(&read)).is_ok()
    };
    world.until("the partition can be read", read).await;
    values
}

async fn restart_all(world: &Arc<World>) {
    (0..3).for_each(|node| world.crash(node));
    (0..3).for_each(|node| world.start(node));
    world.until("the cluster is back", async || world.is_healthy().await).await;
}

#[test]
fn ordered_once_the_next_leader_gives_a_retry_its_first_offset() {
    with_cluster(3, async |world| {
        let mut connection = world.connect(2).await;
        connection.produce("t", 2, kafka::sequenced(1, 0, "first")).await.unwrap();
        world.machine(2).unwrap().crash_at("write-committed");
        connection.produce("t", 2, kafka::sequenced(1, 1, "second")).await.unwrap_err();
        pass(3000).await;
        let mut connection = world.connect(0).await;
        connection.produce("t", 2, kafka::batch("third")).await.unwrap();
        let retried = connection.produce("t", 2, kafka::sequenced(1, 1, "second")).await.unwrap();
        assert_eq!((retried.error_code, retried.base_offset), (0, 1));
        assert_eq!(read_anywhere(world, "t", 2).await, ["first", "second", "third"]);
    });
}

#[test]
fn a_leader_that_wakes_past_its_lease_never_gives_an_old_end() {
    with_cluster(3, async |world| {
        let (mut old, machine) = (world.connect(2).await, world.machine(2).unwrap());
        old.produce("t", 2, kafka::batch("before")).await.unwrap();
        machine.pause();
        pass(5000).await;
        let mut new = world.connect(0).await;
        assert_eq!(kafka::values(&new.read_all("t", 2).await.unwrap()), ["before"]);
        new.produce("t", 2, kafka::batch("meanwhile")).await.unwrap();
        machine.resume();
        let leads_again = async || {
            let end = old.offset_at("t", 2, -1).await.unwrap();
            assert!(end.error_code != 0 || end.offset == 2, "{end:?}");
            end.error_code == 0
        };
        world.until("the lead has gone back", leads_again).await;
        assert_eq!(kafka::values(&old.read_all("t", 2).await.unwrap()), ["before", "meanwhile"]);
    });
}

#[test]
fn nothing_live_is_deleted_when_the_write_that_raises_a_floor_fails() {
    with_cluster(3, async |world| {
        let mut connection = world.connect(2).await;
        connection.produce("t", 2, kafka::batch("first")).await.unwrap();
        let floor = || world.broker(2).unwrap().partitions.led()[0].log().floor;
        let before = floor();
        // The round has all that it needs for the metastore, and then no quorum for the partition.
        while world.store.peek("l1").is_empty() {
            pass(1).await;
        }
        world
            .store
            .set_rule(|_, key| if key.contains("/2-") { Fate::after(3000) } else { Fate::QUICK });
        let slow = kafka::produce_request("t", [(2, kafka::batch("stale"))]);
        connection.send(PRODUCE, &slow).await.unwrap();
        cut_off_broker_2(world);
        pass(1000).await;
        assert_eq!(floor(), before);
        assert_eq!(connection.produced().await.unwrap().base_offset, -1);
        world.connect(0).await.produce("t", 2, kafka::batch("second")).await.unwrap();
        world.until("L0 is collected", async || world.store.peek("l0").is_empty()).await;
        world.wires.cuts.send_replace(Default::default());
        restart_all(world).await;
        assert_eq!(read_anywhere(world, "t", 2).await, ["first", "second"]);
    });
}

#[test]
fn nothing_live_is_deleted_of_a_partition_that_is_created_on_a_stale_broker() {
    with_cluster(3, async |world| {
        let (mut controller, machine) = (world.connect(0).await, world.machine(2).unwrap());
        let mut stale = world.connect(2).await;
        machine.pause();
        pass(5000).await;
        for _ in 0..3 {
            controller.produce("t", 0, kafka::batch("moves the epoch")).await.unwrap();
            world.until("L0 is collected", async || world.store.peek("l0").is_empty()).await;
        }
        let mut create = kafka::create_request("new", -1);
        create.topics[0].assignments =
            vec![CreatableReplicaAssignment::default().with_broker_ids(vec![2.into()])];
        assert_eq!(controller.call(7, &create).await.unwrap().topics[0].error_code, 0);
        machine.resume();
        while !world
            .broker(2)
            .unwrap()
            .partitions
            .led()
            .iter()
            .any(|it| it.log().end_offset.0 == 0 && it.id.index == 0)
        {
            pass(1).await;
        }
        assert_eq!(stale.produce("new", 0, kafka::batch("first")).await.unwrap().base_offset, 0);
        world.until("L0 is collected", async || world.store.peek("l0").is_empty()).await;
        restart_all(world).await;
        assert_eq!(read_anywhere(world, "new", 0).await, ["first"]);
    });
}

#[test]
fn writes_resume_as_soon_as_a_quorum_is_back_though_its_heartbeats_came_first() {
    with_cluster(3, async |world| {
        let (mut writer, mut reader) = (world.connect(2).await, world.connect(2).await);
        writer.produce("t", 2, kafka::batch("first")).await.unwrap();
        world.crash(1);
        pass(5000).await;
        writer.produce("t", 2, kafka::batch("second")).await.unwrap();
        cut_off_broker_2(world);
        writer.produce("t", 2, kafka::batch("waits in the log")).await.unwrap();
        world.wires.cuts.send_replace(Default::default());
        // Each of these sends heartbeats.
        while reader.offset_at("t", 2, -1).await.unwrap().error_code != 0 {
            pass(1).await;
        }
        let answer = world.connect(2).await.produce("t", 2, kafka::batch("next")).await.unwrap();
        assert_eq!(answer.error_code, 0);
    });
}

#[test]
fn a_broker_that_cannot_start_yet_keeps_no_client_waiting() {
    with_cluster(3, async |world| {
        (0..3).for_each(|node| world.crash(node));
        world.start(0);
        pass(1000).await;
        let began = world.elapsed();
        let asked = async { world.try_connect(0).await?.offset_at("t", 0, -1).await };
        assert!(asked.await.is_err() && world.elapsed() - began < Duration::from_secs(1));
    });
}
