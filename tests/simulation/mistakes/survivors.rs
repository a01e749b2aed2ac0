//! Brokers of a cluster that a restore has replaced, and that go on running.

use std::time::Duration;

use super::*;
use crate::simulation::{restores::await_restore, world::pass};

const REPLACED: &str = "now owns the store";

#[test]
fn whatever_they_acknowledge_the_restore_has_and_they_stop_within_five_seconds() {
    // They wake before the restore begins, during its wait, and after it.
    for wake_ms in [0, 5000, 7000, 9000, 30_000] {
        with_brokers(5, SLOW, async |world| {
            create(world, "t", &[3, 4, 0], "object").await;
            write(world, "t", 0..5).await;
            let mut old = world.connect(3).await;
            let survivors = [3, 4].map(|node| world.machine(node).unwrap());
            survivors.iter().for_each(|machine| machine.pause());
            let routes =
                (0..3).flat_map(|new| [3, 4].map(|old| [(new, old), (old, new)])).flatten();
            world.wires.cuts.send_replace(
                routes.map(|(a, b)| (format!("broker-{a}"), format!("broker-{b}"))).collect(),
            );
            world.set("restore", "1");
            world.set("seeds", "0@broker-0:9093,1@broker-1:9093,2@broker-2:9093");
            (0..3).for_each(|node| world.wipe(node));
            (0..3).for_each(|node| world.start(node));
            world.expect_failure(REPLACED);
            pass(wake_ms).await;
            survivors.iter().for_each(|machine| machine.resume());

            let (mut acknowledged, mut since) = (Vec::new(), None);
            for number in 5.. {
                if world.store.has("meta/incarnations/000002") {
                    since.get_or_insert(world.elapsed());
                }
                if survivors.iter().all(|machine| machine.has_crashed()) {
                    break;
                }
                assert!(since.is_none_or(|since| world.elapsed() - since < Duration::from_secs(5)));
                match old.produce("t", 0, kafka::batch(&number.to_string())).await {
                    Ok(answer) if answer.error_code == 0 => acknowledged.push(number.to_string()),
                    _ => old = world.try_connect(3).await.unwrap_or(old),
                }
                pass(50).await;
            }
            assert!(wake_ms > 0 || !acknowledged.is_empty());
            await_restore(world, 3).await;
            let restored = read_anywhere(world, "t", 0).await;
            assert!(
                acknowledged.iter().all(|value| restored.contains(value)),
                "{acknowledged:?} {restored:?}"
            );
        });
    }
}

#[test]
fn an_idle_one_stops_when_it_wakes_and_an_idle_cluster_asks_the_store_nothing() {
    with_brokers(1, &[], async |world| {
        create(world, "t", &[0], "object").await;
        write(world, "t", 0..1).await;
        pass(900_000).await;
        let requests = world.store.requests.lock().len();
        pass(600_000).await;
        assert_eq!(world.store.requests.lock().len(), requests);

        let survivor = world.lose_touch(0).unwrap();
        crate::simulation::restores::restore(world, "1").await;
        world.expect_failure(REPLACED);
        survivor.resume();
        pass(5000).await;
        assert!(survivor.has_crashed());
    });
}
