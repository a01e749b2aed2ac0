//! Checkpoints and markers that are deleted, and a store that denies what it has.

use std::collections::BTreeSet;

use alluvion_harness::transactor::Transactor;
use alluvion_protocol::Offset;
use alluvion_storage::checkpoint::Checkpoint;
use kafka_protocol::messages::DeleteTopicsRequest;

use super::*;
use crate::simulation::{
    promises::replay,
    restores::{restore, values},
    store::{Fate, Verb},
    world::pass,
};

const SERIES: &str = "meta/1/metastore-0";

fn delete(world: &World, series: &str, is_whole: bool) {
    let all = world.store.peek(series);
    all.iter()
        .rev()
        .take(if is_whole { usize::MAX } else { 1 })
        .for_each(|(key, _)| world.store.remove(key));
}

async fn write_in_three_rounds(world: &Arc<World>) {
    create(world, "t", &[0], "object").await;
    for first in [0, 20, 40] {
        write(world, "t", first..first + 20).await;
        collected(world).await;
    }
}

#[test]
fn verify_misses_no_checkpoint_or_marker_and_repair_writes_it_again() {
    with_brokers(1, FAST, async |world| {
        write_in_three_rounds(world).await;
        let mut transactor = Transactor::new("one", "t", true);
        transactor.coordinator(&mut world.connect(0).await).await.unwrap();
        transactor.init(&mut world.connect(0).await).await.unwrap();
        pass(3000).await;
        for series in [SERIES, "meta/1/controller", "meta/1/offsets-0", "cluster"] {
            for is_whole in [false, true] {
                if series == "cluster" {
                    world.store.remove(series)
                } else {
                    delete(world, series, is_whole)
                }
                let problems = problems_in_bucket(world, 0).await;
                assert!(problems.len() == 1 && problems[0].contains(series), "{problems:?}");
                world.verify(0, Part::Bucket, true).await.unwrap();
                assert_eq!(problems_in_bucket(world, 0).await, [""; 0]);
            }
        }
        world.store.remove("cluster");
        delete(world, SERIES, true);
        complains_of(world, "marker").await;
        pass(3_700_000).await;
        assert_eq!(problems_in_bucket(world, 0).await, [""; 0], "they are written again unasked");
        restore(world, "1").await;
        assert_has(world, "t", 0..60).await;
    });
}

/// The series is deleted, and a former leader's delayed write puts an earlier state under its last number.
#[test]
fn a_checkpoint_that_takes_the_key_of_a_deleted_one_hides_nothing() {
    for (is_last, is_audited) in [(false, false), (false, true), (true, true)] {
        with_brokers(1, FAST, async |world| {
            let round = async |first| {
                write(world, "t", first..first + 20).await;
                collected(world).await;
                let (key, bytes) = world.store.peek(SERIES).pop().unwrap();
                (Checkpoint::open(&key, &bytes).unwrap(), key)
            };
            create(world, "t", &[0], "object").await;
            let (index, records) = (round(0).await.0.index, replay(world, SERIES));
            let (deleted, key) = round(20).await;
            delete(world, SERIES, true);
            let late = Checkpoint { index, full: true, base: None, ..deleted };
            let records = records.iter().map(|(key, value)| (key, Some(value)));
            world.store.plant(&key, late.seal_with(records.collect()));
            if !is_last {
                round(40).await;
            }
            let problems = problems_in_bucket(world, 0).await;
            let found = format!("{key} was deleted, and another has taken its key");
            assert!(problems.len() == 1 && problems[0].contains(&found), "{problems:?}");
            if is_audited {
                pass(3_700_000).await;
                assert_eq!(problems_in_bucket(world, 0).await, [""; 0]);
            }
            restore(world, "1").await;
            assert_has(world, "t", 0..if is_last { 40 } else { 60 }).await;
        });
    }
}

#[test]
fn a_restore_takes_back_the_files_that_no_checkpoint_has() {
    for (is_whole, is_merged) in [(false, false), (true, false), (true, true)] {
        let merges = ["log.retention.check.interval.ms=1s"].into_iter().filter(|_| is_merged);
        with_brokers(1, &Vec::from_iter(FAST.iter().copied().chain(merges)), async |world| {
            write_in_three_rounds(world).await;
            write(world, "t", 60..80).await;
            if is_merged {
                world
                    .until("the files are merged", async || world.store.peek("l1").len() == 1)
                    .await;
            }
            collected(world).await;
            write(world, "t", 80..83).await;
            world.crash(0);
            delete(world, SERIES, is_whole);
            restore(world, "1").await;
            pass(30_000).await;
            write(world, "t", 83..84).await;
            world.restart(0).await;
            assert_has(world, "t", 0..84).await;
            assert_eq!(problems_in_bucket(world, 0).await, [""; 0]);
        });
    }
}

#[test]
fn with_them_come_their_aborts_their_producers_and_a_transaction_that_is_open() {
    with_brokers(1, FAST, async |world| {
        let (mut broker, mut one) = (world.connect(0).await, Transactor::new("one", "t", true));
        broker.create("t", 1).await.unwrap();
        one.coordinator(&mut broker).await.unwrap();
        one.init(&mut broker).await.unwrap();
        broker.produce("t", 0, kafka::sequenced(1, 0, "once")).await.unwrap();
        for (value, commits) in [("aborted", false), ("committed", true), ("aborted", false)] {
            one.write(&mut broker, 0, value).await.unwrap();
            one.end(&mut broker, commits).await.unwrap();
        }
        one.write(&mut broker, 0, "begun").await.unwrap();
        collected(world).await;
        world
            .store
            .set_rule(|_, key| if key.starts_with("l1") { Fate::FAILS } else { Fate::QUICK });
        one.write(&mut broker, 0, "ended").await.unwrap();
        one.end(&mut broker, true).await.unwrap();
        pass(2000).await;
        world.crash(0);
        world.store.set_rule(|_, _| Fate::QUICK);
        delete(world, SERIES, true);
        broker = restore(world, "1").await;
        let expected = [(0, "once"), (3, "committed"), (7, "begun"), (8, "ended")];
        assert_eq!(values(&mut broker, "t", 0).await, expected.map(|(at, it)| (at, it.to_owned())));
        assert_eq!(
            broker.produce("t", 0, kafka::sequenced(1, 0, "once")).await.unwrap().base_offset,
            0
        );
    });
}

#[test]
fn what_a_restore_cannot_account_for_is_kept_and_reported() {
    with_brokers(1, FAST, async |world| {
        write_in_three_rounds(world).await;
        world.crash(0);
        let files = world.store.peek("l1");
        let (hole, bytes) = &files[files.len() / 2];
        world.store.plant(hole, bytes.slice(..bytes.len() - 1));
        world.store.remove_all("meta/1/controller");
        delete(world, SERIES, true);
        restore(world, "1").await;
        pass(30_000).await;
        assert!(files.iter().all(|(key, _)| world.store.has(key)));
        assert!(problems_in_bucket(world, 0).await[0].contains(hole));

        let topics = world.client().metadata(None, false).await.unwrap().topics;
        let topic = topics[0].name.as_ref().unwrap().to_string();
        assert!(topic.starts_with("recovered-"));
        let part = Part::L1 { topic: topic.clone(), partition: 0, from: Offset(0) };
        assert_eq!(world.verify(0, part, true).await.unwrap().len(), 1);
        let lost = alluvion_storage::l1::open_directory(bytes).unwrap()[0];
        let left =
            (0..60).filter(|offset| !(lost.base_offset.0..lost.end_offset.0).contains(offset));
        let left = Vec::from_iter(left.map(|offset| (offset, offset.to_string())));
        assert_eq!(values(&mut world.connect(0).await, &topic, 0).await, left);
    });
}

#[test]
fn a_broker_restarts_and_is_restored_without_the_marker() {
    with_brokers(1, FAST, async |world| {
        write_in_three_rounds(world).await;
        for (incarnation, marker) in [("1", "cluster"), ("2", "meta/incarnations/000002")] {
            world.store.remove(marker);
            world.restart(0).await;
            assert!(world.until("it is written again", async || world.store.has(marker)).await);
            world.store.remove(marker);
            restore(world, incarnation).await;
            assert_has(world, "t", 0..60).await;
            assert!(world.until("it is written again", async || world.store.has(marker)).await);
        }
    });
}

#[test]
fn a_store_that_has_nothing_of_the_cluster_is_not_repaired() {
    with_brokers(1, FAST, async |world| {
        write_in_three_rounds(world).await;
        world.store.remove("cluster");
        ["l1", "meta"].into_iter().for_each(|folder| world.store.remove_all(folder));
        let part = Part::L1 { topic: "t".into(), partition: 0, from: Offset(0) };
        assert!(world.verify(0, part, true).await.unwrap_err().to_string().contains("is mounted"));
    });
}

#[test]
fn one_denial_of_a_key_costs_no_record() {
    with_brokers(1, SLOW, async |world| {
        create(world, "t", &[0], "object").await;
        write(world, "t", 0..12).await;
        let deny_each_key_once = || {
            let mut denied = BTreeSet::new();
            world.store.set_rule(move |verb, key| {
                if verb == Verb::Get && denied.insert(key.to_owned()) {
                    Fate::FALSE_404
                } else {
                    Fate::QUICK
                }
            });
        };
        world.restart(0).await;
        deny_each_key_once();
        assert_eq!(
            world.verify(0, Part::L0 { after: String::new() }, true).await.unwrap().len(),
            0
        );
        deny_each_key_once();
        assert_eq!(world.connect(0).await.fetch("t", 0, 0).await.unwrap().error_code, 0);
        deny_each_key_once();
        restore(world, "1").await;
        assert_has(world, "t", 0..12).await;
    });
}

#[test]
fn an_object_that_is_listed_and_cannot_be_read_stops_a_restore() {
    with_brokers(1, SLOW, async |world| {
        create(world, "t", &[0], "object").await;
        write(world, "t", 0..12).await;
        let denied = world.store.peek("l0").remove(5).0;
        let stop = format!("object {denied} is missing");
        world.store.set_rule(move |verb, key| {
            if (verb, key) == (Verb::Get, &denied) { Fate::FALSE_404 } else { Fate::QUICK }
        });
        world.wipe(0);
        world.set("restore", "1");
        world.expect_failure("is missing");
        world.start(0);
        pass(30_000).await;
        assert!(world.has_noted(&stop));
        world.store.set_rule(|_, _| Fate::QUICK);
        world.restart(0).await;
        assert_has(world, "t", 0..12).await;
    });
}

#[test]
fn a_topic_that_was_deleted_a_moment_before_stays_deleted() {
    with_brokers(1, &[], async |world| {
        create(world, "t", &[0], "object").await;
        write(world, "t", 0..1).await;
        pass(31_000).await;
        let delete = DeleteTopicsRequest::default().with_topic_names(vec![kafka::name("t")]);
        world.client().call(5, &delete).await.unwrap();
        restore(world, "1").await;
        assert_eq!(world.client().metadata(None, false).await.unwrap().topics, []);
    });
}

#[test]
fn repair_asks_every_broker_for_a_lost_l0_object() {
    // With so little memory, the objects have left the tail cache for scratch files.
    for (memory, value_bytes) in
        [("memory.limit.bytes=1GiB", 1), ("memory.limit.bytes=128MiB", 1_000_000)]
    {
        with_brokers(
            3,
            &[SLOW, &[memory, "auto.leader.rebalance.enable=false", "data.dir=/tmp"]].concat(),
            async |world| {
                create(world, "t", &[0, 1, 2], "object").await;
                for _ in 0..20 {
                    let batch = kafka::batch(&"x".repeat(value_bytes));
                    assert_eq!(
                        world.connect(0).await.produce("t", 0, batch).await.unwrap().error_code,
                        0
                    );
                }
                let partition = world.broker(0).unwrap().partitions.led().remove(0);
                assert!(partition.group.transfer(alluvion_protocol::NodeId(1)).await);
                pass(3000).await;
                let lost = world.store.peek("l0").remove(0);
                world.store.remove(&lost.0);
                let findings =
                    world.verify(1, Part::L0 { after: String::new() }, true).await.unwrap();
                assert!(findings[0].text.contains("from the cache of broker 0"), "{findings:?}");
                assert_eq!(world.store.peek("l0")[0], lost);
            },
        );
    }
}

#[test]
fn a_restore_goes_on_past_a_gap_in_a_series() {
    with_brokers(1, FAST, async |world| {
        write_in_three_rounds(world).await;
        delete(world, SERIES, false);
        write(world, "t", 60..80).await;
        collected(world).await;
        restore(world, "1").await;
        assert_has(world, "t", 0..80).await;
    });
}

#[test]
fn a_marker_that_is_deleted_during_a_start_does_not_stop_it() {
    with_brokers(1, FAST, async |world| {
        let (store, mut is_first) = (world.store.clone(), true);
        world.store.set_rule(move |verb, key| {
            if (verb, key) == (Verb::Put, "cluster") && std::mem::take(&mut is_first) {
                store.remove(key);
            }
            Fate::QUICK
        });
        world.restart(0).await;
        assert!(world.store.has("cluster"));
    });
}

#[test]
fn a_late_upload_from_before_the_first_file_does_not_take_the_place_of_the_files() {
    with_brokers(1, FAST, async |world| {
        create(world, "t", &[0], "object").await;
        write(world, "t", 0..1).await;
        let (key, late) = world.store.peek("l0").remove(0);
        collected(world).await;
        let expired = world.store.peek("l1").remove(0).0;
        write(world, "t", 1..20).await;
        collected(world).await;
        world.crash(0);
        world.store.remove(&expired);
        world.store.plant(&key, late);
        delete(world, SERIES, true);
        let back = values(&mut restore(world, "1").await, "t", 0).await;
        assert!((1..20).all(|offset| back.contains(&(offset, offset.to_string()))), "{back:?}");
    });
}

#[test]
fn an_open_transaction_that_only_l1_has_is_not_taken_for_an_earlier_one_that_committed() {
    with_brokers(1, FAST, async |world| {
        let (mut broker, mut one) = (world.connect(0).await, Transactor::new("one", "t", true));
        broker.create("t", 2).await.unwrap();
        one.coordinator(&mut broker).await.unwrap();
        one.init(&mut broker).await.unwrap();
        one.write(&mut broker, 0, "committed").await.unwrap();
        one.end(&mut broker, true).await.unwrap();
        one.write(&mut broker, 1, "open").await.unwrap();
        collected(world).await;
        world.wipe(0);
        delete(world, SERIES, true);
        let mut broker = restore(world, "1").await;
        assert_eq!(values(&mut broker, "t", 0).await, [(0, "committed".into())]);
        assert_eq!(values(&mut broker, "t", 1).await, []);
    });
}
