//! Partitions that lose so many disks that they have no quorum left, while the controller survives.

use std::time::Duration;

use alluvion_harness::transactor::Transactor;
use alluvion_metadata::controller::planner::Planner;
use alluvion_protocol::{
    NodeId,
    admin::{Obstacle, ProducerStatus, Request},
};

use super::*;
use crate::simulation::{restores::values, store::Fate, world::pass};

async fn replace_disks(world: &Arc<World>, nodes: &[usize]) {
    nodes.iter().for_each(|node| world.wipe(*node));
    let began = world.elapsed();
    nodes.iter().for_each(|node| world.start(*node));
    world
        .until("they are ready", async || nodes.iter().all(|node| world.broker(*node).is_some()))
        .await;
    assert!(world.elapsed() - began < Duration::from_secs(20), "{:?}", world.elapsed() - began);
}

/// Some records are in L1 alone, and some in L0 alone.
async fn write_to_both_tiers(world: &Arc<World>) {
    write(world, "t", 0..10).await;
    pass(5000).await;
    world.store.set_rule(|_, key| if key.starts_with("l1") { Fate::FAILS } else { Fate::QUICK });
    write(world, "t", 10..20).await;
}

/// As `storage repair` does.
async fn rebuild(world: &Arc<World>, size: usize) {
    for node in (0..size).filter(|node| world.broker(*node).is_some()) {
        world.verify(node, Part::Stranded { asked: 0 }, true).await.unwrap();
    }
}

async fn assert_whole(world: &Arc<World>) {
    world.store.set_rule(|_, _| Fate::QUICK);
    healthy(world).await;
    write(world, "t", 20..21).await;
    collected(world).await;
    assert_has(world, "t", 0..21).await;
}

#[test]
fn one_that_can_have_lost_nothing_is_rebuilt_by_itself() {
    for (replicas, mode) in [(&[2][..], "object"), (&[2, 1], "replicated"), (&[1, 2], "replicated")]
    {
        with_brokers(3, FAST, async |world| {
            create(world, "t", replicas, mode).await;
            write_to_both_tiers(world).await;
            let epoch =
                async || world.client().topic("t", false).await.unwrap().partitions[0].leader_epoch;
            let before = epoch().await;
            replace_disks(world, &[2]).await;
            assert_whole(world).await;
            assert!(epoch().await > before);
        });
    }
}

#[test]
fn a_rebuild_may_crash_at_each_step() {
    for step in ["rebuild-decided", "rebuild-refounded"] {
        with_brokers(3, FAST, async |world| {
            create(world, "t", &[2, 1], "replicated").await;
            write_to_both_tiers(world).await;
            world.machine(1).unwrap().crash_at(step);
            world.wipe(2);
            world.start(2);
            world.until("it has crashed", async || world.machine(1).is_none()).await;
            world.start(1);
            assert_whole(world).await;
        });
    }
}

#[test]
fn one_that_may_have_lost_inline_records_waits_for_a_repair_which_says_so() {
    with_brokers(3, FAST, async |world| {
        create(world, "t", &[2], "replicated").await;
        write_to_both_tiers(world).await;
        replace_disks(world, &[2]).await;
        world.store.set_rule(|_, _| Fate::QUICK);
        pass(60_000).await;
        let problems = world.problems().await;
        assert!(
            problems.contains("t-0 has lost its quorum")
                && problems.contains("inline from offset 10 on"),
            "{problems}"
        );
        rebuild(world, 3).await;
        healthy(world).await;
        assert_has(world, "t", 0..10).await;
    });
}

#[test]
fn a_dead_broker_that_had_the_only_replica_can_be_removed() {
    with_brokers(4, FAST, async |world| {
        create(world, "t", &[3], "object").await;
        write_to_both_tiers(world).await;
        world.wipe(3);
        world.store.set_rule(|_, _| Fate::QUICK);
        world
            .until("it is to go", async || {
                world.admin(Request::Decommission(NodeId(3))).await.is_some()
            })
            .await;
        complains_of(world, "whatever broker 3 acknowledges").await;
        rebuild(world, 3).await;
        assert_whole(world).await;
        assert_eq!(world.admin(Request::ClusterStatus).await.unwrap().brokers.len(), 3);
    });
}

#[test]
fn transactions_end_as_their_coordinator_says() {
    with_brokers(3, SLOW, async |world| {
        create(world, "t", &[2], "object").await;
        let (mut one, mut leader) = (Transactor::new("one", "t", true), world.connect(2).await);
        let coordinator = async |one: &Transactor| {
            let node = one.coordinator(&mut world.connect(0).await).await.unwrap();
            world.connect(node as usize).await
        };
        one.init(&mut coordinator(&one).await).await.unwrap();
        for (value, commits) in
            [("aborted", Some(false)), ("committed", Some(true)), ("open", None)]
        {
            one.write(&mut leader, 0, value).await.unwrap();
            if let Some(commits) = commits {
                one.end(&mut coordinator(&one).await, commits).await.unwrap();
            }
        }
        replace_disks(world, &[2]).await;
        healthy(world).await;
        let mut leader = world.connect(2).await;
        assert_eq!(values(&mut leader, "t", 0).await, [(2, "committed".into())]);
        one.write(&mut leader, 0, "goes on").await.unwrap();
        one.end(&mut coordinator(&one).await, true).await.unwrap();
        assert_eq!(
            values(&mut leader, "t", 0).await[1..],
            [(4, "open".into()), (5, "goes on".into())]
        );
    });
}

#[test]
fn three_replicas_lose_two_and_so_do_the_metastore_and_the_offsets() {
    let settings = [FAST, &["metastore.partitions=10", "offsets.topic.num.partitions=10"]].concat();
    for (mode, survivor_lags) in [("object", false), ("object", true), ("replicated", false)] {
        with_brokers(5, &settings, async |world| {
            let cluster = || world.broker(0).unwrap().controller.image().clone();
            let voters = Planner::new(&cluster(), |_| true).controller().voters;
            let shard = |at: usize| cluster().placements[&cluster().shards[at]].nodes();
            let votes = |node: &NodeId| voters.iter().any(|replica_id| replica_id.node == *node);
            // Two replicas of a shard, of which at most one votes in the controller, and the third.
            let mut nodes = (0..10).map(shard).find(|nodes| !nodes.iter().all(votes)).unwrap();
            nodes.sort_by_key(votes);
            let [first, second, survivor] = [0, 1, 2].map(|at| nodes[at].0 as usize);
            Transactor::new("one", "t", true)
                .coordinator(&mut world.connect(0).await)
                .await
                .unwrap();
            create(world, "t", &Vec::from_iter(nodes.iter().map(|node| node.0)), mode).await;
            for topic in (0..20).map(|number| format!("u{number}")) {
                create(world, &topic, &Vec::from_iter(nodes.iter().map(|node| node.0)), "object")
                    .await;
            }
            healthy(world).await;
            if survivor_lags {
                world.crash(survivor);
            }
            for topic in (0..20).map(|number| format!("u{number}")) {
                write(world, &topic, 0..1).await;
            }
            write_to_both_tiers(world).await;
            pass(100).await;
            [first, second].into_iter().for_each(|node| world.crash(node));
            world.start(survivor);
            [first, second].into_iter().for_each(|node| world.wipe(node));
            [first, second].into_iter().for_each(|node| world.start(node));
            world.store.set_rule(|_, _| Fate::QUICK);
            pass(60_000).await;
            let stranded = world.admin(Request::ClusterStatus).await.unwrap().stranded;
            assert!(
                stranded
                    .iter()
                    .all(|it| it.starts_with("__consumer_offsets") || mode == "replicated"),
                "{stranded:?}"
            );
            rebuild(world, 5).await;
            assert_whole(world).await;
            for topic in (0..20).map(|number| format!("u{number}")) {
                assert_has(world, &topic, 0..1).await;
            }
            assert_eq!(problems_in_bucket(world, 0).await, [""; 0]);
        });
    }
}

#[test]
fn nothing_goes_inline_for_relief_while_a_rebuilt_partition_is_on_one_disk() {
    with_brokers(5, FAST, async |world| {
        let cluster = world.broker(0).unwrap().controller.image();
        let voters = Planner::new(&cluster, |_| true).controller().voters;
        let voters = Vec::from_iter(voters.iter().map(|replica_id| replica_id.node));
        let others = Vec::from_iter((0..5).filter(|node| !voters.contains(&NodeId(*node))));
        create(world, "t", &[voters[0].0, others[0], others[1]], "object-first").await;
        write(world, "t", 0..1).await;
        let others = Vec::from_iter(others.into_iter().map(|node| node as usize));
        replace_disks(world, &others).await;
        pass(20_000).await;
        let revisions = || {
            let cluster = world.broker(voters[0].0 as usize).unwrap().controller.image();
            Vec::from_iter(cluster.placements.values().map(|it| it.revision))
        };
        let (before, repair) = (revisions(), Part::Stranded { asked: 0 });
        let crash_before_they_join = async {
            while revisions() == before {
                pass(1).await;
            }
            others.iter().for_each(|node| world.crash(*node));
        };
        tokio::join!(world.verify(voters[0].0 as usize, repair, true), crash_before_they_join)
            .0
            .unwrap();
        pass(5000).await;
        let mut leader = world.leader("t", 0).await.unwrap();
        for _ in 0..100 {
            assert_eq!(leader.produce("t", 0, kafka::batch("x")).await.unwrap().error_code, 0);
        }
        let status: Vec<ProducerStatus> = leader.admin(&Request::Producers).await.unwrap();
        assert_eq!(status[0].held_by, Some(Obstacle::Replicas));
    });
}

#[test]
fn a_survivor_that_has_restarted_still_knows_that_it_was_in_every_quorum() {
    with_brokers(3, FAST, async |world| {
        create(world, "t", &[1, 2], "replicated").await;
        replace_disks(world, &[2]).await;
        healthy(world).await;
        world.wipe(1);
        world.crash(2);
        [1, 2].into_iter().for_each(|node| world.start(node));
        healthy(world).await;
    });
}
