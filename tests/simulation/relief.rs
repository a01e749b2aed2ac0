//! `object-first`: a producer that L0 holds back goes inline, where that is safe.

use std::sync::Arc;

use alluvion_client::Connection;
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::{Transactor, read_committed},
};
use alluvion_protocol::admin::{Obstacle, ProducerStatus, Request};

use super::{
    restores,
    store::{Fate, Verb},
    world::{self, World, pass},
};

const SETTINGS: &[&str] =
    &["storage.mode=object-first", "store=s3://simulated", "offsets.topic.num.partitions=1"];

/// The topic `t` has three partitions.
pub fn with_cluster(
    seed: u64,
    size: usize,
    settings: &[&str],
    script: impl AsyncFnOnce(&Arc<World>),
) {
    let report = world::run(seed, async |world| {
        world.start_cluster(size, &[SETTINGS, settings].concat()).await;
        world.connect(0).await.create("t", 3).await.unwrap();
        world.until("the replicas are in sync", async || world.is_healthy().await).await;
        script(&world).await;
    });
    assert_eq!(report.violations, [""; 0]);
}

/// An idempotent producer that waits for each record's answer.
#[derive(Default)]
struct Waiter {
    sequences: [i32; 3],
}

impl Waiter {
    async fn send(&mut self, leader: &mut Connection, partition: usize) -> i16 {
        let sequence = &mut self.sequences[partition];
        let batch = kafka::sequenced(1, *sequence, &sequence.to_string());
        let answer = leader.produce("t", partition as i32, batch).await.unwrap();
        if answer.error_code == 0 {
            assert_eq!(answer.base_offset, i64::from(*sequence));
            *sequence += 1;
        }
        answer.error_code
    }

    /// Returns how many records it has sent to partition 0 in that time.
    async fn hurry(&mut self, world: &World, leader: &mut Connection, ms: u128) -> i32 {
        let (began, before) = (world.elapsed(), self.sequences[0]);
        while (world.elapsed() - began).as_millis() < ms {
            assert_eq!(self.send(leader, 0).await, 0);
        }
        self.sequences[0] - before
    }
}

async fn status(leader: &mut Connection) -> ProducerStatus {
    leader.admin::<Vec<_>>(&Request::Producers).await.unwrap().remove(0)
}

#[test]
fn a_producer_goes_inline_within_two_seconds_stays_across_a_reconnect_and_returns_when_slow() {
    with_cluster(1, 3, &[], async |world| {
        let (mut waiter, mut leader) = (Waiter::default(), world.leader("t", 0).await.unwrap());
        waiter.hurry(world, &mut leader, 2000).await;
        assert!(waiter.hurry(world, &mut leader, 1000).await > 50);
        drop(leader);
        pass(1000).await;
        let mut leader = world.leader("t", 0).await.unwrap();
        assert!(waiter.hurry(world, &mut leader, 500).await > 25);
        assert_eq!(status(&mut leader).await.path(), "inline");
        for _ in 0..25 {
            pass(1000).await;
            waiter.send(&mut leader, 0).await;
        }
        let status = status(&mut leader).await;
        assert_eq!((status.path(), status.inline_bytes_per_second), ("l0", 0));
        assert_eq!(leader.read_all("t", 0).await.unwrap().len(), waiter.sequences[0] as usize);
    });
}

#[test]
fn a_producer_that_waits_for_one_broker_after_another_goes_inline_on_all() {
    for seed in 0..3 {
        with_cluster(seed, 3, &[], async |world| {
            world.store.set_rule(|_, _| Fate::after(70));
            let (mut waiter, mut leaders) = (Waiter::default(), Vec::new());
            for partition in 0..3 {
                leaders.push(world.leader("t", partition).await.unwrap());
            }
            let began = world.elapsed();
            for _ in 0..400 {
                let partition = world.between(0..3) as usize;
                assert_eq!(waiter.send(&mut leaders[partition], partition).await, 0);
            }
            assert!((world.elapsed() - began).as_secs() < 14, "through L0, they take 36 s");
        });
    }
}

/// The default store, with which a single broker lets producers go inline. Nothing is written there.
fn bucket_in_data_dir() -> String {
    format!("store={}/bucket", std::env::temp_dir().display())
}

#[test]
fn a_producer_stays_in_l0_and_is_named_wherever_going_inline_is_unsafe_or_forbidden() {
    for (size, setting, obstacle) in [
        (1, "rack=a", Some(Obstacle::Replicas)),
        (3, "default.replication.factor=2", Some(Obstacle::Replicas)),
        (3, "storage.mode=object", Some(Obstacle::Mode)),
        (3, "storage.inline.max.bytes.per.second=0", Some(Obstacle::Cap)),
        (1, &bucket_in_data_dir(), None),
        (1, "storage.mode=auto", None),
    ] {
        with_cluster(1, size, &[setting, "storage.auto.bytes.per.second=100"], async |world| {
            let mut leader = world.leader("t", 0).await.unwrap();
            Waiter::default().hurry(world, &mut leader, 3000).await;
            let status = status(&mut leader).await;
            assert_eq!(status.held_by, obstacle, "{setting}");
            assert_eq!(status.inline_bytes_per_second == 0, obstacle.is_some(), "{setting}");
        });
    }
}

#[test]
fn without_the_store_relief_ends_after_two_intervals_and_returns_with_it() {
    with_cluster(1, 3, &[], async |world| {
        let (mut waiter, mut leader) = (Waiter::default(), world.leader("t", 0).await.unwrap());
        waiter.hurry(world, &mut leader, 3000).await;
        world.store.set_rule(|_, _| Fate::FAILS);
        let (began, mut last_taken) = (world.elapsed(), world.elapsed());
        while waiter.send(&mut leader, 0).await == 0 {
            last_taken = world.elapsed();
        }
        assert!((last_taken - began).as_millis() <= 2100);
        pass(20_000).await;
        world.store.set_rule(|_, _| Fate::QUICK);
        pass(2000).await;
        let mut leader = world.leader("t", 0).await.unwrap();
        waiter.hurry(world, &mut leader, 2000).await;
        assert!(waiter.hurry(world, &mut leader, 1000).await > 50);
    });
}

#[test]
fn a_commit_waits_until_its_inline_records_are_in_the_bucket() {
    commit_without_the_store("object-first");
}

/// As during a rolling change of the brokers' files.
#[test]
fn so_it_does_if_its_coordinator_has_another_default_mode() {
    commit_without_the_store("object");
}

fn commit_without_the_store(mode_of_coordinator: &str) {
    with_cluster(1, 3, &["l0.write.behind.ms=1h"], async |world| {
        let mut one = Transactor::new("one", "t", true);
        let node = one.coordinator(&mut world.connect(0).await).await.unwrap();
        world.set("storage.mode", mode_of_coordinator);
        world.restart(node as usize).await;
        pass(90_000).await;
        assert_eq!(one.coordinator(&mut world.connect(0).await).await.unwrap(), node);
        let mut inline_bytes_per_second = 0;
        let mut coordinator = world.connect(node as usize).await;
        one.init(&mut coordinator).await.unwrap();
        for partition in 0..3 {
            let mut leader = world.leader("t", partition).await.unwrap();
            for number in 0..40 {
                one.write(&mut leader, partition, &number.to_string()).await.unwrap();
            }
            inline_bytes_per_second += status(&mut leader).await.inline_bytes_per_second;
        }
        assert!(inline_bytes_per_second > 0);
        world.store.set_rule(|_, _| Fate::FAILS);
        let error = one.clone().end(&mut coordinator, true).await.unwrap_err();
        assert!(super::workload::is_retriable(&error), "{error}");
        world.store.set_rule(|_, _| Fate::QUICK);
        one.end(&mut coordinator, true).await.unwrap();
        pass(500).await;
        restores::restore_all(world, 3).await;
        for partition in 0..3 {
            let mut leader = world.leader("t", partition).await.unwrap();
            let records = read_committed(&mut leader, ("t", partition), 1 << 20).await.unwrap();
            assert_eq!(records.len(), 40);
        }
    });
}

#[test]
fn a_producer_is_relieved_though_another_keeps_its_partition_in_every_window() {
    with_cluster(1, 3, &[], async |world| {
        world.store.set_rule(|_, _| Fate::after(300));
        let mut steady = world.leader("t", 0).await.unwrap();
        let trickle = async {
            for _ in 0..100 {
                let request = kafka::produce_request("t", [(0, kafka::batch("steady"))]);
                steady.send(9, &request).await.unwrap();
                pass(47).await;
            }
        };
        let hurry = async {
            let (mut leader, mut sent) = (world.leader("t", 0).await.unwrap(), 0);
            let began = world.elapsed();
            while (world.elapsed() - began).as_millis() < 4500 {
                let answer = leader.produce("t", 0, kafka::sequenced(1, sent, "hasty")).await;
                assert_eq!(answer.unwrap().error_code, 0);
                sent += 1;
            }
            sent
        };
        let ((), sent) = tokio::join!(trickle, hurry);
        assert!(sent > 100, "{sent}, where L0 carries 10");
        pass(1000).await;
        let mut leader = world.leader("t", 0).await.unwrap();
        assert_eq!(leader.read_all("t", 0).await.unwrap().len(), 100 + sent as usize);
    });
}

#[test]
fn a_transaction_goes_inline_only_in_a_partition_that_will_hold_the_epoch_of_its_marker() {
    with_cluster(1, 1, &[&bucket_in_data_dir(), "l0.write.behind.ms=1h"], async |world| {
        let (mut broker, mut one) = (world.connect(0).await, Transactor::new("one", "t", true));
        one.coordinator(&mut broker).await.unwrap();
        one.init(&mut broker).await.unwrap();
        for number in 0..40 {
            one.write(&mut broker, 0, &number.to_string()).await.unwrap();
        }
        for (value, puts) in [("opens the partition", 1), ("goes inline", 0)] {
            let before = world.store.count(Verb::Put, "l0");
            one.write(&mut broker, 1, value).await.unwrap();
            assert_eq!(world.store.count(Verb::Put, "l0") - before, puts, "{value}");
        }
    });
}

#[test]
fn transactions_in_a_row_take_about_a_put_each_though_one_broker_gets_only_a_record_of_each() {
    with_cluster(1, 3, &[], async |world| {
        world.store.set_rule(|_, _| Fate::after(70));
        let mut one = Transactor::new("one", "t", true);
        let node = one.coordinator(&mut world.connect(0).await).await.unwrap();
        let mut coordinator = world.connect(node as usize).await;
        one.init(&mut coordinator).await.unwrap();
        let mut leaders =
            [world.leader("t", 0).await.unwrap(), world.leader("t", 1).await.unwrap()];
        let mut commits_in = async |seconds| {
            let (began, mut commits) = (world.elapsed(), 0);
            while (world.elapsed() - began).as_secs() < seconds {
                for partition in [0, 0, 0, 0, 0, 1] {
                    one.write(&mut leaders[partition], partition as i32, "x").await.unwrap();
                }
                one.end(&mut coordinator, true).await.unwrap();
                commits += 1;
            }
            commits
        };
        commits_in(10).await;
        let commits = commits_in(10).await;
        assert!(commits > 55, "{commits}, where windows allow 40");
    });
}
