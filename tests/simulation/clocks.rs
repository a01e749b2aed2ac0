//! Three brokers, and wall clocks that are wrong.

use alluvion_harness::kafka::{self, Requests};
use alluvion_protocol::{compression::Codec, records::Record};
use kafka_protocol::messages::DeleteTopicsRequest;

use super::{
    fences::{read_anywhere, with_cluster},
    store::Fate,
    world::pass,
};

const YEAR_MS: i64 = 365 * 86_400_000;

#[test]
fn nothing_live_is_deleted_or_forgotten_because_of_one_clock() {
    with_cluster(3, async |world| {
        let mut connection = world.connect(0).await;
        connection.produce("t", 0, kafka::sequenced(1, 0, "once")).await.unwrap();
        connection.create_with("kept", 4, &[("retention.ms", "3600000")]).await.unwrap();
        let record = Record { timestamp: world.now_ms(), ..kafka::record("kept") };
        for partition in 0..4 {
            let batch = kafka::batch_of(std::slice::from_ref(&record), Codec::None, None);
            world
                .leader("kept", partition)
                .await
                .unwrap()
                .produce("kept", partition, batch)
                .await
                .unwrap();
        }
        for machine in (0..3).map(|node| world.machine(node).unwrap()) {
            machine.skew_clock(YEAR_MS);
            pass(3000).await;
            let retried = connection.produce("t", 0, kafka::sequenced(1, 0, "once")).await.unwrap();
            assert_eq!(retried.base_offset, 0);
            machine.skew_clock(0);
            pass(1000).await;
        }
        for partition in 0..4 {
            assert_eq!(read_anywhere(world, "kept", partition).await, ["kept"]);
        }
        (0..3).for_each(|node| world.machine(node).unwrap().skew_clock(YEAR_MS));
        pass(3000).await;
        let start = world.leader("kept", 0).await.unwrap().offset_at("kept", 0, -2).await.unwrap();
        assert_eq!(start.offset, 1, "clocks that agree are believed");
    });
}

#[test]
fn nothing_dead_stays_and_l0_drains_whatever_the_clocks_say() {
    with_cluster(3, async |world| {
        let skew = |by_ms: [i64; 3]| {
            (0..3).for_each(|node| world.machine(node).unwrap().skew_clock(by_ms[node]))
        };
        skew([YEAR_MS, -YEAR_MS, 0]);
        world.store.set_rule(|_, key| Fate::after(if key.starts_with("l1") { 2000 } else { 20 }));
        for node in 0..3 {
            world.connect(node).await.produce("t", node as i32, kafka::batch("x")).await.unwrap();
        }
        world.until("L0 has drained", async || world.store.peek("l0").is_empty()).await;

        skew([YEAR_MS; 3]);
        world
            .store
            .set_rule(|_, key| if key.starts_with("l1") { Fate::FAILS } else { Fate::QUICK });
        let delete = DeleteTopicsRequest::default().with_topic_names(vec![kafka::name("t")]);
        world.connect(0).await.call(5, &delete).await.unwrap();
        pass(10_000).await;
        skew([0; 3]);
        world.store.set_rule(|_, _| Fate::QUICK);
        world.until("L1 has gone", async || world.store.peek("l1").is_empty()).await;
    });
}
