//! Inline records reach the bucket within an interval, and a restore finds them there.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_harness::kafka::{self, Requests};

use super::{
    modes::set_mode,
    relief::with_cluster,
    restores,
    store::{Fate, Verb},
    world::{World, pass},
};

const NO_ROUNDS: &[&str] = &["storage.mode=replicated", "reconciler.interval.ms=1h"];

async fn values(world: &Arc<World>, partition: i32) -> Vec<(i64, String)> {
    restores::values(&mut world.leader("t", partition).await.unwrap(), "t", partition).await
}

async fn write(world: &Arc<World>, value: &str) -> i64 {
    let mut leader = world.leader("t", 0).await.unwrap();
    leader.produce("t", 0, kafka::batch(value)).await.unwrap().base_offset
}

fn inline_bytes(world: &World) -> usize {
    (0..3).filter_map(|node| world.broker(node)).map(|it| it.budget.inline.used_bytes()).sum()
}

#[test]
fn what_was_acknowledged_two_intervals_before_every_disk_is_lost_is_back_at_its_offset() {
    for seed in 0..6 {
        let rounds = ["reconciler.interval.ms=1h", "reconciler.interval.ms=3s"][seed as usize % 2];
        with_cluster(seed, 3, &[rounds], async |world| {
            let (mut admin, mut acks) = (world.connect(0).await, BTreeMap::new());
            for number in 0..world.between(100..200) {
                if world.chance(0.1) {
                    let mode = ["replicated", "replicated", "object"][world.between(0..3) as usize];
                    set_mode(&mut admin, "t", mode).await.unwrap();
                }
                let (partition, value) = (world.between(0..3) as i32, number.to_string());
                let mut leader = world.leader("t", partition).await.unwrap();
                let answer = leader.produce("t", partition, kafka::batch(&value)).await.unwrap();
                acks.insert((partition, answer.base_offset), (value, world.elapsed()));
                pass(world.between(0..100)).await;
            }
            let lost_at = world.elapsed();
            restores::restore_all(world, 3).await;
            for partition in 0..3 {
                let back = BTreeMap::from_iter(values(world, partition).await);
                let due = acks.iter().filter(|((of, _), (_, at))| {
                    *of == partition && (lost_at - *at).as_secs() >= 2
                });
                assert!(due.clone().count() > 10);
                for ((_, offset), (value, _)) in due {
                    assert_eq!(back.get(offset), Some(value), "seed {seed}, {partition}@{offset}");
                }
            }
        });
    }
}

#[test]
fn a_trickle_costs_a_put_an_interval_frees_its_memory_and_an_idle_cluster_makes_none() {
    with_cluster(1, 3, NO_ROUNDS, async |world| {
        let began = world.elapsed();
        for number in 0..200 {
            assert_eq!(write(world, "x").await, number);
            pass(50).await;
        }
        pass(1500).await;
        let puts = world.store.count(Verb::Put, "l0") as u64;
        assert!(puts > 5 && puts <= (world.elapsed() - began).as_secs() * 8 / 7, "{puts}");
        assert_eq!((inline_bytes(world), values(world, 0).await.len()), (0, 200));
        pass(60_000).await;
        assert_eq!(world.store.count(Verb::Put, "l0") as u64, puts);
    });
}

#[test]
fn a_new_leader_writes_what_the_old_one_had_not() {
    with_cluster(1, 3, NO_ROUNDS, async |world| {
        write(world, "orphaned").await;
        let leader = world.client().topic("t", false).await.unwrap().partitions[0].leader_id.0;
        world.crash(leader as usize);
        pass(4000).await;
        restores::restore_all(world, 3).await;
        assert_eq!(values(world, 0).await, [(0, "orphaned".to_owned())]);
    });
}

#[test]
fn a_clean_stop_leaves_everything_in_the_bucket_even_of_all_brokers_at_once() {
    for size in [1, 3] {
        with_cluster(1, size, &[NO_ROUNDS, &["l0.write.behind.ms=1h"]].concat(), async |world| {
            write(world, "last").await;
            futures::future::join_all((0..size).map(|node| world.stop(node))).await;
            restores::restore_all(world, size).await;
            assert_eq!(values(world, 0).await, [(0, "last".to_owned())]);
        });
    }
}

#[test]
fn a_batch_that_was_copied_twice_comes_back_once() {
    with_cluster(1, 1, NO_ROUNDS, async |world| {
        world
            .store
            .set_rule(|verb, _| if verb == Verb::Put { Fate::LOSES_REPLY } else { Fate::FAILS });
        write(world, "once").await;
        pass(15_000).await;
        world.store.set_rule(|_, _| Fate::QUICK);
        assert!(world.store.peek("l0").len() > 1);
        restores::restore_all(world, 1).await;
        assert_eq!(values(world, 0).await, [(0, "once".to_owned())]);
    });
}

#[test]
fn a_clean_stop_copies_again_what_the_store_has_just_refused() {
    for refused_for in [1000, 5300, 6500] {
        with_cluster(1, 1, NO_ROUNDS, async |world| {
            world.store.set_rule(|_, _| Fate::FAILS);
            write(world, "last").await;
            pass(refused_for).await;
            let mend = async {
                pass(4500).await;
                world.store.set_rule(|_, _| Fate::QUICK);
            };
            tokio::join!(world.stop(0), mend);
            restores::restore_all(world, 1).await;
            assert_eq!(values(world, 0).await, [(0, "last".to_owned())]);
        });
    }
}

#[test]
fn a_replica_that_is_left_without_a_leader_copies_what_it_has_once() {
    with_cluster(1, 3, NO_ROUNDS, async |world| {
        write(world, "stranded").await;
        write(world, "not known to be committed").await;
        pass(100).await;
        let leader = world.client().topic("t", false).await.unwrap().partitions[0].leader_id.0;
        [leader, (leader + 1) % 3].into_iter().for_each(|node| world.wipe(node as usize));
        pass(60_000).await;
        assert_eq!(world.store.count(Verb::Put, "l0"), 1);
        restores::restore_all(world, 3).await;
        assert_eq!(values(world, 0).await[0], (0, "stranded".to_owned()));
    });
}

#[test]
fn a_batch_through_l0_stays_behind_inline_ones_of_which_only_the_later_was_copied() {
    with_cluster(1, 1, NO_ROUNDS, async |world| {
        world.store.set_rule(|_, key| {
            if key.starts_with("l0") && key.ends_with('0') { Fate::HANGS } else { Fate::QUICK }
        });
        for value in ["lost", "copied"] {
            write(world, value).await;
            pass(1100).await;
        }
        set_mode(&mut world.connect(0).await, "t", "object").await.unwrap();
        assert_eq!(write(world, "last").await, 2);
        world.crash(0);
        world.store.set_rule(|_, _| Fate::QUICK);
        restores::restore_all(world, 1).await;
        assert_eq!(values(world, 0).await, [(1, "copied".to_owned()), (2, "last".to_owned())]);
    });
}
