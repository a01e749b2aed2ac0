//! Storage modes and zones, in chosen orders of events.

use std::sync::Arc;

use alluvion_client::{Connection, check};
use alluvion_harness::{
    kafka::{self, PRODUCE, Requests},
    transactor::{Transactor, read_committed},
};
use kafka_protocol::messages::{
    IncrementalAlterConfigsRequest,
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
};

use super::{
    restores,
    store::{Fate, Verb},
    world::{self, World, pass, with_broker},
};

pub async fn set_mode(
    broker: &mut Connection,
    topic: &str,
    mode: &'static str,
) -> anyhow::Result<()> {
    let config =
        AlterableConfig::default().with_name("storage.mode".into()).with_value(Some(mode.into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(kafka::name(topic).0);
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(vec![config])]);
    check(broker.call(1, &request).await?.responses[0].error_code, None)
}

/// Sends these, `gap_ms` apart and without waiting, and checks that they get their offsets in order.
async fn stream(broker: &mut Connection, numbers: std::ops::Range<i32>, size: usize, gap_ms: u64) {
    for number in numbers.clone() {
        let request =
            kafka::produce_request("t", [(0, kafka::sequenced(1, number, &"x".repeat(size)))]);
        broker.send(PRODUCE, &request).await.unwrap();
        pass(gap_ms).await;
    }
    for number in numbers {
        assert_eq!(broker.produced().await.unwrap().base_offset, i64::from(number));
    }
}

#[test]
fn in_auto_a_trickle_waits_for_no_put_and_a_flood_moves_to_l0_and_back_in_order() {
    let settings = ["storage.mode=auto", "reconciler.interval.ms=2s", "l0.write.behind.ms=1h"];
    with_broker(&settings, async |world, mut broker| {
        broker.create("t", 1).await.unwrap();
        let puts = || world.store.count(Verb::Put, "l0");
        stream(&mut broker, 0..300, 1000, 10).await;
        assert_eq!(puts(), 0);
        stream(&mut broker, 300..400, 50_000, 10).await;
        stream(&mut broker, 400..550, 1000, 10).await;
        let after_flood = puts();
        assert!(after_flood > 0);
        stream(&mut broker, 550..700, 1000, 10).await;
        let began = world.elapsed();
        stream(&mut broker, 700..701, 1000, 0).await;
        assert!((world.elapsed() - began).as_millis() < 20 && puts() == after_flood);
        assert_eq!(broker.read_all("t", 0).await.unwrap().len(), 701);
    });
}

#[test]
fn an_inline_batch_waits_for_the_upload_before_it_and_fails_with_it() {
    for (fate, is_appended) in [(Fate::after(2000), true), (Fate::FAILS, false)] {
        with_broker(&[], async |world, mut broker| {
            broker.create("t", 1).await.unwrap();
            world.store.set_rule(move |_, _| fate);
            let mut admin = world.connect(0).await;
            for (mode, value) in [("object", "first"), ("replicated", "second")] {
                set_mode(&mut admin, "t", mode).await.unwrap();
                broker
                    .send(PRODUCE, &kafka::produce_request("t", [(0, kafka::batch(value))]))
                    .await
                    .unwrap();
                pass(500).await;
            }
            for offset in [0, 1] {
                assert_eq!(
                    broker.produced().await.unwrap().base_offset,
                    if is_appended { offset } else { -1 }
                );
            }
        });
    }
}

#[test]
fn without_the_store_replicated_records_gather_up_to_a_cap_and_then_leave_the_log() {
    let settings =
        ["storage.mode=replicated", "memory.limit.bytes=128MiB", "reconciler.interval.ms=1h"];
    with_broker(&settings, async |world, mut broker| {
        broker.create("t", 2).await.unwrap();
        world.store.set_rule(|verb, key| {
            if verb == Verb::Put && key.starts_with('l') { Fate::FAILS } else { Fate::QUICK }
        });
        let (batch, mut taken) = (kafka::batch(&"x".repeat(1_000_000)), 0);
        while broker.produce("t", 0, batch.clone()).await.unwrap().error_code == 0 {
            taken += 1;
        }
        assert_eq!(taken, 11, "8% of the limit, and the batch that passes it");
        assert_ne!(world.connect(0).await.produce("t", 1, batch).await.unwrap().error_code, 0);
        world.restart(0).await;
        assert_eq!(world.connect(0).await.read_all("t", 0).await.unwrap().len(), taken);
    });
    with_broker(&settings, async |world, mut broker| {
        broker.create("t", 1).await.unwrap();
        for offset in 0..25 {
            let batch = kafka::batch(&"x".repeat(1_000_000));
            assert_eq!(broker.produce("t", 0, batch).await.unwrap().base_offset, offset);
        }
        assert!(world.broker(0).unwrap().partitions.led()[0].log().inline_bytes < 11_000_000);
        assert_eq!(world.store.count(Verb::Put, "l1"), 0, "write-behind frees the memory");
    });
}

#[test]
fn a_restore_aborts_a_transaction_whose_inline_records_had_not_reached_the_bucket() {
    let report = world::run(1, async |world| {
        world.start_cluster(3, &["offsets.topic.num.partitions=1", "l0.write.behind.ms=1h"]).await;
        world.connect(0).await.create("t", 3).await.unwrap();
        world.until("the replicas are in sync", async || world.is_healthy().await).await;
        let mut one = Transactor::new("one", "t", true);
        let node = one.coordinator(&mut world.connect(0).await).await.unwrap();
        let mut coordinator = world.connect(node as usize).await;
        one.init(&mut coordinator).await.unwrap();
        // Its leader writes no object, so nothing takes the inline batch along.
        let partitions = world.client().topic("t", false).await.unwrap().partitions;
        let [near, far] = [true, false].map(|is_near| {
            partitions.iter().position(|it| (it.leader_id.0 == node) == is_near).unwrap() as i32
        });
        one.write(&mut coordinator, near, "through L0").await.unwrap();
        set_mode(&mut coordinator, "t", "replicated").await.unwrap();
        one.write(&mut world.leader("t", far).await.unwrap(), far, "inline").await.unwrap();
        one.end(&mut coordinator, true).await.unwrap();
        pass(1000).await;
        restores::restore_all(&world, 3).await;
        for partition in [near, far] {
            let mut leader = world.leader("t", partition).await.unwrap();
            assert_eq!(read_committed(&mut leader, ("t", partition), 1 << 20).await.unwrap(), []);
        }
    });
    assert_eq!(report.violations, [""; 0]);
}

#[test]
fn an_inline_batch_does_not_overtake_a_window_from_before_a_change_of_leader() {
    let report = world::run(1, async |world| {
        world.spread_over_zones();
        world.start_cluster(3, &["l0.window.ms=8s", "l0.window.early.close=false"]).await;
        world.connect(0).await.create("t", 1).await.unwrap();
        world.until("the replicas are in sync", async || world.is_healthy().await).await;
        let leader =
            world.client().topic("t", false).await.unwrap().partitions[0].leader_id.0 as usize;
        let mut broker = in_zone(&world, (leader + 1) % 3).await.1;
        broker
            .send(PRODUCE, &kafka::produce_request("t", [(0, kafka::batch("first"))]))
            .await
            .unwrap();
        pass(100).await;
        world.stop(leader).await;
        pass(1000).await;
        set_mode(&mut world.connect((leader + 1) % 3).await, "t", "replicated").await.unwrap();
        assert_ne!(broker.produce("t", 0, kafka::batch("second")).await.unwrap().error_code, 0);
        assert_eq!(world.leader("t", 0).await.unwrap().read_all("t", 0).await.unwrap(), []);
    });
    assert_eq!(report.violations, [""; 0]);
}

async fn in_zone(world: &Arc<World>, zone: usize) -> (i32, Connection) {
    let mut client = world.client();
    client.zone = Some(format!("zone-{zone}"));
    let node = client.topic("t", false).await.unwrap().partitions[0].leader_id.0;
    (node, client.to(node).await.unwrap())
}

/// As a partition changes brokers, librdkafka can send a batch ahead of the retry of the one before.
#[test]
fn a_batch_out_of_sequence_is_asked_for_again_before_the_gap_is_told() {
    let report = world::run(1, async |world| {
        world.start_cluster(3, &[]).await;
        world.connect(0).await.create("t", 1).await.unwrap();
        world.until("the replicas are in sync", async || world.is_healthy().await).await;
        let leader = world.client().topic("t", false).await.unwrap().partitions[0].leader_id.0;
        let mut answers = Vec::new();
        for sequence in [0, 2, 1, 2, 4, 4, 3] {
            let batch = kafka::sequenced(1, sequence, "value");
            let answer = world.connect(leader as usize).await.produce("t", 0, batch).await.unwrap();
            answers.push((answer.error_code, answer.base_offset));
        }
        assert_eq!(answers, [(0, 0), (6, -1), (0, 1), (0, 2), (6, -1), (45, -1), (0, 3)]);
    });
    assert_eq!(report.violations, [""; 0]);
}

#[test]
fn each_zone_writes_and_reads_at_its_own_replica_until_that_is_lost() {
    let report = world::run(1, async |world| {
        world.spread_over_zones();
        world.start_cluster(3, &["reconciler.interval.ms=1h"]).await;
        world.connect(0).await.create("t", 1).await.unwrap();
        world.until("the replicas are in sync", async || world.is_healthy().await).await;
        for zone in 0..3 {
            let (node, mut broker) = in_zone(&world, zone).await;
            assert_eq!(node, zone as i32);
            let answer = broker.produce("t", 0, kafka::sequenced(1, node, "near")).await.unwrap();
            assert_eq!(answer.base_offset, i64::from(node));
            let (key, _) = world.store.peek("l0").pop().unwrap();
            assert!(key.contains(&format!("/{node}-")), "{key}");
        }
        for zone in [0, 1, 2, 0, 1, 2] {
            let mut broker = in_zone(&world, zone).await.1;
            assert_eq!(broker.offset_at("t", 0, -1).await.unwrap().offset, 3);
            assert_eq!(broker.read_all("t", 0).await.unwrap().len(), 3);
        }
        assert_eq!(
            world.store.count(Verb::Get, "l0"),
            6,
            "each of the other zones fetches an object once"
        );

        let leader = world.client().topic("t", false).await.unwrap().partitions[0].leader_id.0;
        let other = (leader + 1) % 3;
        let fetch = kafka::fetch_request("t", [(0, 0)])
            .with_rack_id(kafka::name(&format!("zone-{other}")).0);
        let mut answers = Vec::new();
        // The third is in neither role, as an old leader that librdkafka has stayed with.
        let third = (leader + 2) % 3;
        let mut by_epoch = kafka::fetch_request("t", [(0, 0)]);
        let plain = by_epoch.clone();
        by_epoch.topics[0].partitions[0].current_leader_epoch =
            world.client().topic("t", false).await.unwrap().partitions[0].leader_epoch;
        for (node, fetch) in [
            (leader, &fetch),
            (other, &fetch),
            (third, &fetch),
            (third, &by_epoch),
            (third, &plain),
        ] {
            let data = world
                .connect(node as usize)
                .await
                .call(12, fetch)
                .await
                .unwrap()
                .responses
                .remove(0)
                .partitions
                .remove(0);
            let records = kafka::records(&data).len();
            answers.push((data.error_code, data.preferred_read_replica.0, records));
        }
        assert_eq!(answers, [(0, other, 0), (0, -1, 3), (0, other, 0), (0, -1, 3), (6, -1, 0)]);
        let mut unmoved = world.connect(leader as usize).await;
        unmoved.client_id = format!("az=zone-{other}");
        assert_eq!(unmoved.read_all("t", 0).await.unwrap().len(), 3);
        let stranger =
            world.connect(other as usize).await.produce("t", 0, kafka::batch("far")).await;
        assert_eq!(stranger.unwrap().error_code, 6);

        world.crash(other as usize);
        pass(5000).await;
        let (node, mut broker) = in_zone(&world, other as usize).await;
        let retry = broker.produce("t", 0, kafka::sequenced(1, 2, "near")).await.unwrap();
        assert_eq!((node, retry.base_offset), (leader, 2));
    });
    assert_eq!(report.violations, [""; 0]);
}
