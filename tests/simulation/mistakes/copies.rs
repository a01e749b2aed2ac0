//! A data directory that is put back from an old copy.

use super::*;
use crate::simulation::{restores::restore, store::Verb, world::pass};

const OLD_COPY: &str = "is an old copy";

async fn assert_refuses(world: &Arc<World>, node: usize, words: &str) {
    let before = [world.store.peek("l0"), world.store.peek("l1"), world.store.peek("meta")];
    world.start(node);
    pass(30_000).await;
    assert!(world.machine(node).is_none() && world.has_noted(words));
    assert_eq!(before, [world.store.peek("l0"), world.store.peek("l1"), world.store.peek("meta")]);
}

#[test]
fn a_single_broker_refuses_one_however_little_came_after_it() {
    for (settings, mode, more, stops) in [
        (FAST, "object", 60, false),
        (SLOW, "object", 1, false),
        (SLOW, "replicated", 1, true),
        (FAST, "replicated", 1, false),
    ] {
        with_brokers(1, settings, async |world| {
            create(world, "t", &[0], mode).await;
            write(world, "t", 0..5).await;
            pass(10_000).await;
            let copy = world.copy_disk(0);
            write(world, "t", 5..5 + more).await;
            if stops {
                world.stop(0).await;
            } else if settings == FAST {
                pass(3000).await;
            }
            let newest = world.copy_disk(0);
            world.put_back(0, copy);
            world.expect_failure(OLD_COPY);
            assert_refuses(world, 0, "--restore 1").await;
            if mode == "object" {
                restore(world, "1").await;
            } else {
                world.put_back(0, newest);
                world.restart(0).await;
            }
            assert_has(world, "t", 0..5 + more).await;
        });
    }
}

#[test]
fn the_checkpoints_show_it_up_where_there_are_no_stamps() {
    with_brokers(1, FAST, async |world| {
        create(world, "t", &[0], "object").await;
        let copy = world.copy_disk(0);
        write(world, "t", 0..5).await;
        collected(world).await;
        world.put_back(0, copy);
        world.store.remove_all("meta/1/disks");
        world.expect_failure(OLD_COPY);
        assert_refuses(world, 0, "--restore 1").await;
    });
}

#[test]
fn an_existing_key_is_never_given_other_bytes_nor_deleted() {
    with_brokers(1, FAST, async |world| {
        create(world, "t", &[0], "object").await;
        let key = "l1/1/0/000000000000";
        world.store.plant(key, "somebody's".into());
        write(world, "t", 0..5).await;
        collected(world).await;
        world.restart(0).await;
        pass(30_000).await;
        assert_eq!(world.store.peek("l1")[0], (key.to_owned(), "somebody's".into()));
        assert!(problems_in_bucket(world, 0).await[0].contains(key));
        assert_has(world, "t", 0..5).await;
    });
}

#[test]
fn one_does_not_vote_with_a_broker_that_lags() {
    for (settings, more) in [(SLOW, 1), (FAST, 100)] {
        with_brokers(3, settings, async |world| {
            create(world, "t", &[0, 1, 2], "object").await;
            write(world, "t", 0..50).await;
            world.crash(2);
            pass(10_000).await;
            let copy = world.copy_disk(1);
            write(world, "t", 50..50 + more).await;
            world.crash(0);
            world.put_back(1, copy);
            [1, 2].into_iter().for_each(|node| world.start(node));
            pass(60_000).await;
            assert!(
                world.broker(1).is_none() && world.broker(2).is_none(),
                "they have outvoted the records"
            );
            world.start(0);
            healthy(world).await;
            assert_has(world, "t", 0..50 + more).await;
        });
    }
}

#[test]
fn a_disk_that_has_been_replaced_does_not_either() {
    with_brokers(3, FAST, async |world| {
        let first = world.copy_disk(1);
        world.wipe(1);
        world.start(1);
        healthy(world).await;
        pass(3000).await;
        (0..3).for_each(|node| world.crash(node));
        world.put_back(1, first);
        world.expect_failure("replaced by another");
        assert_refuses(world, 1, "replaced by another").await;
    });
}

#[test]
fn one_of_three_rejoins_as_an_empty_one_does_even_if_only_its_peers_know() {
    for (knows, slow_peers) in [("l0", false), ("peers", false), ("peers", true)] {
        with_brokers(3, SLOW, async |world| {
            create(world, "t", &[0, 1, 2], if knows == "l0" { "object" } else { "replicated" })
                .await;
            write(world, "t", 0..5).await;
            pass(40_000).await;
            let copy = world.copy_disk(2);
            let stamps = world.store.count(Verb::Put, "meta/1/disks/2");
            write(world, "t", 5..10).await;
            world.put_back(2, copy);
            assert_eq!(world.store.count(Verb::Put, "meta/1/disks/2"), stamps);
            let others = [0, 1].map(|node| world.machine(node).unwrap());
            others.iter().filter(|_| slow_peers).for_each(|machine| machine.pause());
            world.start(2);
            pass(2000).await;
            others.iter().for_each(|machine| machine.resume());
            if slow_peers {
                world.expect_failure(OLD_COPY);
                world.until("it has stopped", async || world.machine(2).is_none()).await;
                world.start(2);
            }
            healthy(world).await;
            world.stop(0).await;
            write(world, "t", 10..11).await;
            assert_has(world, "t", 0..11).await;
        });
    }
}
