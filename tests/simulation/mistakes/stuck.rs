//! One thing that is stuck stops only itself, and says so.

use alluvion_storage::l0::Sections;

use super::*;
use crate::simulation::{
    restores::await_restore,
    store::{Fate, Verb},
    world::pass,
};

/// Writes to a second topic, and waits until only the first of those objects may be left, which has the
/// outcome of the last one before.
async fn others_are_collected(world: &Arc<World>) {
    let before = world.store.peek("l0").len();
    write(world, "other", 0..20).await;
    assert!(
        world
            .until("their objects have gone", async || world.store.peek("l0").len() <= before + 1)
            .await
    );
}

#[test]
fn a_partition_with_an_object_that_cannot_be_read_holds_only_its_own() {
    for fate in [Fate::FALSE_404, Fate::FAILS] {
        with_brokers(1, FAST, async |world| {
            create(world, "t", &[0], "object").await;
            create(world, "other", &[0], "object").await;
            world
                .store
                .set_rule(|_, key| if key.starts_with("l1") { Fate::FAILS } else { Fate::QUICK });
            write(world, "t", 0..3).await;
            let objects = world.store.peek("l0");
            let first = objects[0].0.clone();
            world.store.set_rule(move |verb, key| {
                if (verb, key) == (Verb::Get, &first) { fate } else { Fate::QUICK }
            });

            world.restart(0).await;
            complains_of(world, "t-0 cannot be reconciled").await;
            others_are_collected(world).await;
            assert!(objects.iter().all(|(key, _)| world.store.has(key)));
            world.store.set_rule(|_, _| Fate::QUICK);
            collected(world).await;
            healthy(world).await;
            assert_has(world, "t", 0..3).await;
        });
    }
}

#[test]
fn so_does_one_without_a_leader_and_a_restore_still_finds_it_all() {
    with_brokers(3, FAST, async |world| {
        create(world, "t", &[2], "object").await;
        create(world, "other", &[0, 1], "object").await;
        world
            .store
            .set_rule(|_, key| if key.starts_with("l1") { Fate::FAILS } else { Fate::QUICK });
        write(world, "t", 0..3).await;
        world.crash(2);
        world.store.set_rule(|_, _| Fate::QUICK);
        others_are_collected(world).await;
        pass(30_000).await;
        let writers = world
            .store
            .peek("l0")
            .into_iter()
            .map(|(_, it)| Sections::open(&it).unwrap().id.writer.node.0);
        assert_eq!(Vec::from_iter(writers), [2; 3]);
        (0..3).for_each(|node| world.wipe(node));
        world.set("restore", "1");
        await_restore(world, 3).await;
        assert_has(world, "t", 0..3).await;
        assert_has(world, "other", 0..20).await;
    });
}

#[test]
fn health_fails_while_the_store_refuses_writes_though_nobody_writes() {
    with_brokers(3, &[], async |world| {
        pass(60_000).await;
        world.store.set_rule(|verb, _| if verb == Verb::Put { Fate::FAILS } else { Fate::QUICK });
        let problems = world.problems().await;
        assert!(
            problems.contains("broker 2 cannot write to the store") && problems.contains("a fault"),
            "{problems}"
        );
        assert!(world.broker(0).unwrap().is_ready());
        world.store.set_rule(|_, _| Fate::QUICK);
        healthy(world).await;
    });
}
