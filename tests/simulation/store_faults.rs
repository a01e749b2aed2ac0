//! One broker, and a store that fails in exactly the way a test needs.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use alluvion_harness::kafka::{self, PRODUCE, Requests};
use alluvion_storage::l0::{Outcome, Sections};
use kafka_protocol::ResponseError;

use super::{
    store::{Fate, Verb},
    world::{World, pass, with_broker},
};

/// Every batch fills a window of its own.
const ONE_BATCH_WINDOWS: &[&str] = &["l0.window.bytes=1"];
const FAST: &[&str] =
    &["reconciler.interval.ms=1s", "metastore.checkpoint.interval.ms=1s", "gc.grace.ms=1s"];

/// Gives a fate to each PUT of the L0 object with this sequence.
fn treat_l0(world: &World, sequence: u64, fate: Fate) {
    let suffix = format!("-{sequence:012}");
    world.store.set_rule(move |verb, key| {
        if verb == Verb::Put && key.starts_with("l0") && key.ends_with(&suffix) {
            fate
        } else {
            Fate::QUICK
        }
    });
}

async fn stored(world: &Arc<World>) -> Vec<String> {
    kafka::values(&world.connect(0).await.read_all("t", 0).await.unwrap())
}

#[test]
fn ordered_once_whichever_upload_ends_first() {
    with_broker(ONE_BATCH_WINDOWS, async |world, mut connection| {
        connection.create("t", 1).await.unwrap();
        treat_l0(world, 0, Fate::after(900));
        for value in ["a", "b", "c"] {
            connection
                .send(PRODUCE, &kafka::produce_request("t", [(0, kafka::batch(value))]))
                .await
                .unwrap();
        }
        pass(200).await;
        assert_eq!(world.store.peek("l0").len(), 2, "the later uploads did not wait");
        assert_eq!(stored(world).await, [""; 0]);
        for offset in 0..3 {
            assert_eq!(connection.produced().await.unwrap().base_offset, offset);
        }
        assert_eq!(stored(world).await, ["a", "b", "c"]);
    });
}

#[test]
fn ordered_once_nothing_is_appended_past_a_failed_upload() {
    let fates = [Fate::FAILS, Fate::LOSES_REPLY, Fate::HANGS];
    for (failing, idempotent, fate) in [0, 1]
        .into_iter()
        .flat_map(|at| [true, false].into_iter().flat_map(move |a| fates.map(|b| (at, a, b))))
    {
        with_broker(ONE_BATCH_WINDOWS, async |world, mut connection| {
            let values = ["a", "b", "c"];
            let batch = |at: usize| {
                if idempotent {
                    kafka::sequenced(9, at as i32, values[at])
                } else {
                    kafka::batch(values[at])
                }
            };
            connection.create("t", 1).await.unwrap();
            treat_l0(world, failing as u64, fate);
            for at in 0..3 {
                connection
                    .send(PRODUCE, &kafka::produce_request("t", [(0, batch(at))]))
                    .await
                    .unwrap();
            }
            for at in 0..3 {
                let answer = connection.produced().await.unwrap();
                let retriable = ResponseError::try_from_code(answer.error_code)
                    .map(|error| error.is_retriable());
                assert_eq!(
                    (retriable, answer.base_offset),
                    if at < failing { (None, at as i64) } else { (Some(true), -1) }
                );
            }
            assert!(connection.produced().await.is_err(), "the connection closes");
            assert_eq!(stored(world).await, values[..failing]);

            let mut connection = world.connect(0).await;
            for at in failing..3 {
                assert_eq!(
                    connection.produce("t", 0, batch(at)).await.unwrap().base_offset,
                    at as i64
                );
            }
            assert_eq!(stored(world).await, values);
            let outcomes = world
                .store
                .peek("l0")
                .into_iter()
                .flat_map(|(_, object)| Sections::open(&object).unwrap().outcomes);
            assert!(
                outcomes
                    .into_iter()
                    .any(|outcome| outcome == Outcome::Abandoned { sequence: failing as u64 })
            );
        });
    }
}

#[test]
fn ordered_once_when_a_partition_appears_between_two_pipelined_batches() {
    with_broker(&[], async |world, mut connection| {
        let first = connection.produce("t", 0, kafka::sequenced(9, 0, "a")).await.unwrap();
        assert_eq!(first.error_code, ResponseError::UnknownTopicOrPartition.code());
        world.connect(0).await.create("t", 1).await.unwrap();
        assert_eq!(
            connection.produce("t", 0, kafka::sequenced(9, 1, "b")).await.unwrap().base_offset,
            -1
        );
        assert_eq!(stored(world).await, [""; 0]);
    });
}

#[test]
fn durable_when_the_first_put_of_every_object_loses_its_reply() {
    with_broker(FAST, async |world, mut connection| {
        let mut seen = BTreeSet::new();
        world.store.set_rule(move |verb, key| {
            if verb == Verb::Put && seen.insert(key.to_owned()) {
                Fate::LOSES_REPLY
            } else {
                Fate::QUICK
            }
        });
        connection.create("t", 1).await.unwrap();
        for (offset, value) in (0..).zip(["a", "b", "c"]) {
            assert_eq!(
                connection.produce("t", 0, kafka::batch(value)).await.unwrap().base_offset,
                offset
            );
            pass(1500).await;
        }
        world.until("L0 is empty", async || world.store.peek("l0").is_empty()).await;
        assert_eq!(stored(world).await, ["a", "b", "c"]);
    });
}

#[test]
fn an_outage_gives_retriable_errors_in_time_and_service_resumes() {
    for fate in [Fate::FAILS, Fate::HANGS] {
        with_broker(FAST, async |world, mut connection| {
            connection.create("t", 1).await.unwrap();
            connection.produce("t", 0, kafka::batch("before")).await.unwrap();
            world.store.set_rule(move |_, _| fate);
            let began = world.elapsed();
            connection
                .send(
                    PRODUCE,
                    &kafka::produce_request("t", [(0, kafka::batch("lost"))]).with_timeout_ms(2000),
                )
                .await
                .unwrap();
            let error =
                ResponseError::try_from_code(connection.produced().await.unwrap().error_code);
            assert!(error.unwrap().is_retriable() && (world.elapsed() - began).as_millis() < 2000);
            assert!(world.broker(0).unwrap().is_ready());
            assert_eq!(stored(world).await, ["before"]);
            pass(60_000).await;
            world.store.set_rule(|_, _| Fate::QUICK);
            assert_eq!(
                world
                    .connect(0)
                    .await
                    .produce("t", 0, kafka::batch("after"))
                    .await
                    .unwrap()
                    .base_offset,
                1
            );
            world.until("L0 is empty", async || world.store.peek("l0").is_empty()).await;
            assert_eq!(stored(world).await, ["before", "after"]);
        });
    }
}

#[test]
fn a_slow_put_is_hedged() {
    with_broker(&[], async |world, mut connection| {
        connection.create("t", 1).await.unwrap();
        let puts = AtomicUsize::new(0);
        world.store.set_rule(move |_, key| {
            if key.starts_with("l0") && puts.fetch_add(1, Ordering::Relaxed) == 0 {
                Fate::HANGS
            } else {
                Fate::QUICK
            }
        });
        let began = world.elapsed();
        assert_eq!(connection.produce("t", 0, kafka::batch("a")).await.unwrap().base_offset, 0);
        assert!((world.elapsed() - began).as_millis() < 1200);
    });
}

#[test]
fn the_bucket_is_a_restore_point_so_l0_stays_while_checkpoints_fail() {
    for series in ["meta/1/controller", "meta/1/metastore"] {
        with_broker(FAST, async |world, mut connection| {
            world.store.set_rule(
                move |_, key| if key.starts_with(series) { Fate::FAILS } else { Fate::QUICK },
            );
            connection.create("t", 1).await.unwrap();
            connection.produce("t", 0, kafka::batch("a")).await.unwrap();
            pass(60_000).await;
            assert_eq!((world.store.peek("l0").len(), world.store.peek("l1").len()), (1, 1));
            world.store.set_rule(|_, _| Fate::QUICK);
            world.until("L0 is empty", async || world.store.peek("l0").is_empty()).await;
        });
    }
}

#[test]
fn nothing_dead_stays_when_puts_land_long_after_they_failed() {
    with_broker(&[FAST, &["gc.sweep.interval.ms=10m"]].concat(), async |world, mut connection| {
        connection.create("t", 1).await.unwrap();
        connection.produce("t", 0, kafka::batch("a")).await.unwrap();
        let late = Fate { lands: Some(180_000), ..Fate::FAILS };
        world.store.set_rule(move |verb, key| {
            if verb == Verb::Put && !key.starts_with("meta") { late } else { Fate::QUICK }
        });
        assert_ne!(connection.produce("t", 0, kafka::batch("b")).await.unwrap().error_code, 0);
        // The reconciler tries one file for two minutes, before it gives that up for another.
        pass(150_000).await;
        world.store.set_rule(|_, _| Fate::QUICK);
        pass(200_000).await;
        assert!(!world.store.peek("l0").is_empty() && world.store.peek("l1").len() > 1);
        pass(600_000).await;
        assert_eq!((world.store.peek("l0").len(), world.store.peek("l1").len()), (0, 1));
        assert_eq!(stored(world).await, ["a"]);
    });
}

#[test]
fn a_throttling_store_is_waited_for_at_the_start() {
    with_broker(&[], async |world, _| {
        world.crash(0);
        world.store.set_rule(|_, _| Fate::FAILS);
        world.start(0);
        pass(200_000).await;
        assert!(world.machine(0).is_some() && world.broker(0).is_none());
        world.store.set_rule(|_, _| Fate::QUICK);
        world.until("the broker is up", async || world.broker(0).is_some()).await;
    });
}

#[test]
fn bounded_a_slow_store_slows_producers() {
    with_broker(&["memory.limit.bytes=128MiB"], async |world, mut connection| {
        connection.create("t", 1).await.unwrap();
        world.store.set_rule(|_, _| Fate::after(9000));
        let request = kafka::produce_request("t", [(0, kafka::batch(&"x".repeat(1_000_000)))]);
        let mut sent = 0;
        let flood = async {
            while connection.send(PRODUCE, &request).await.is_ok() {
                sent += 1;
            }
        };
        assert!(tokio::time::timeout(std::time::Duration::from_secs(5), flood).await.is_err());
        // One connection gets half of the 17 MB for requests.
        assert!((5..=9).contains(&sent), "{sent} MB were taken in");
        for offset in 0..sent - 1 {
            assert_eq!(connection.produced().await.unwrap().base_offset, offset);
        }
    });
}

#[test]
fn checkpoints_and_collection_go_on_while_listings_hang() {
    with_broker(
        &[
            "metastore.checkpoint.interval.ms=200",
            "reconciler.interval.ms=200",
            "gc.grace.ms=0",
            "gc.sweep.interval.ms=1s",
        ],
        async |world, mut broker| {
            world.store.set_rule(|verb, key| {
                if verb == Verb::List && !key.starts_with("l0") { Fate::HANGS } else { Fate::QUICK }
            });
            for round in 0..40 {
                let (topic, before) =
                    (format!("t{round}"), world.store.count(Verb::Put, "meta/1/"));
                broker.create(&topic, 1).await.unwrap();
                broker.produce(&topic, 0, kafka::batch("record")).await.unwrap();
                pass(2000).await;
                assert!(world.store.count(Verb::Put, "meta/1/") >= before + 2, "round {round}");
            }
            assert!(
                world.store.count(Verb::List, "meta/1/") > 0
                    && world.store.count(Verb::List, "l1") > 0
            );
        },
    );
}
