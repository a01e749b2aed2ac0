//! Three brokers, and one of them acting on what is no longer true.

use std::sync::Arc;

use alluvion_harness::kafka::{self, PRODUCE, Requests};
use kafka_protocol::ResponseError;

use super::world::{self, World, pass};

const SETTINGS: &[&str] = &[
    "reconciler.interval.ms=300",
    "metastore.checkpoint.interval.ms=300",
    "gc.grace.ms=0",
    "gc.sweep.interval.ms=500",
];

/// Runs `script` with a topic whose partition `n` is led by broker `n`. Broker 0 is the controller.
fn with_cluster(replicas: i16, script: impl AsyncFnOnce(&Arc<World>)) {
    let report = world::run(1, async |world| {
        world.start_cluster(3, SETTINGS).await;
        let mut request = kafka::create_request("t", -1);
        let assignment = |index: i32| {
            let brokers = (index..index + i32::from(replicas)).map(|node| (node % 3).into());
            kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment::default()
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
            node.replicas.led_partitions()[0].log().floor.is_some(),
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
