//! Costs that must not grow faster than the work, and work that must not pile up on a few brokers.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use alluvion_harness::kafka::{self, PRODUCE, Requests};
use alluvion_runtime::Held;
use futures::future::join_all;
use kafka_protocol::ResponseError;

use super::{
    store::Verb,
    world::{self, World, pass, with_broker},
};

const PARTITIONS_EACH: usize = 9;
const WINDOWS: u64 = 24;
const RECORD_BYTES: usize = 5000;

/// Each is for one partition's share of one window.
#[derive(Debug, Default)]
struct Costs {
    requests: f64,
    peer_messages: f64,
    /// For each byte that was written.
    l0_bytes_read: f64,
}

fn with_cluster(
    size: usize,
    has_zones: bool,
    settings: &[&str],
    script: impl AsyncFnOnce(&Arc<World>),
) {
    let report = world::run(1, async |world| {
        has_zones.then(|| world.spread_over_zones());
        world.start_cluster(size, settings).await;
        script(&world).await;
    });
    assert_eq!(report.violations, [""; 0]);
}

/// Every partition gets a batch in every window. With zones, that goes to its replica in the first zone.
async fn write_everywhere(world: &Arc<World>, has_zones: bool, windows: u64) {
    let (mut client, mut served) = (world.client(), BTreeMap::<_, Vec<_>>::new());
    client.zone = has_zones.then(|| "zone-0".to_owned());
    for partition in client.topic("t", false).await.unwrap().partitions {
        served.entry(partition.leader_id.0).or_default().push(partition.partition_index);
    }
    let (client, batch) = (&client, &kafka::batch(&"x".repeat(RECORD_BYTES)));
    let write = async |(node, partitions): (i32, Vec<i32>)| {
        let mut connection = client.to(node).await.unwrap();
        let request = kafka::produce_request("t", partitions.iter().map(|it| (*it, batch.clone())));
        for _ in 0..windows {
            let (answer, ()) = tokio::join!(connection.call(PRODUCE, &request), pass(250));
            let answers = answer.unwrap().responses.remove(0).partition_responses;
            assert!(answers.iter().all(|it| it.error_code == 0));
        }
    };
    join_all(served.into_iter().map(write)).await;
}

fn costs(size: usize, has_zones: bool) -> Costs {
    let mut costs = Costs::default();
    let settings = ["reconciler.interval.ms=3s", "offsets.topic.num.partitions=1"];
    with_cluster(size, has_zones, &settings, async |world| {
        let partitions = size * PARTITIONS_EACH;
        world.connect(0).await.create("t", partitions as i32).await.unwrap();
        write_everywhere(world, has_zones, WINDOWS / 2).await;
        let counts = || {
            let sent = |node| world.broker(node).unwrap().node.peers.sent_messages.load(Relaxed);
            let requests = world.store.requests.lock().len() as u64;
            [requests, (0..size).map(sent).sum(), world.store.l0_bytes_read.load(Relaxed)]
        };
        let before = counts();
        write_everywhere(world, has_zones, WINDOWS).await;
        let each =
            |at: usize| (counts()[at] - before[at]) as f64 / (partitions as u64 * WINDOWS) as f64;
        costs = Costs {
            requests: each(0),
            peer_messages: each(1),
            l0_bytes_read: each(2) / RECORD_BYTES as f64,
        };
    });
    println!("{size} brokers, zones: {has_zones}, {costs:.2?}");
    costs
}

#[test]
fn a_commit_rides_on_the_next_window() {
    // An append and its reply for each of two followers, and these frequent rounds. Commits would add four.
    assert!(costs(3, false).peer_messages < 7.5);
}

#[test]
fn a_leader_fetches_only_its_part_of_an_object_that_a_follower_wrote() {
    // Two leaders each need a third. Whole objects would make it 2.
    assert!((0.5..0.9).contains(&costs(3, true).l0_bytes_read));
}

#[test]
#[ignore = "simulates 30 brokers, which is slow; make compat runs it"]
fn requests_and_peer_messages_stay_level_from_3_brokers_to_30() {
    for has_zones in [false, true] {
        let [few, many] = [3, 30].map(|size| costs(size, has_zones));
        assert!(many.requests <= 1.2 * few.requests);
        assert!(many.peer_messages <= 1.2 * few.peer_messages);
        assert!(many.l0_bytes_read <= 1.2 * few.l0_bytes_read);
    }
}

#[test]
fn brokers_that_do_not_lead_the_metastore_compact_and_index_too() {
    let settings = [
        "metastore.partitions=1",
        "reconciler.interval.ms=1s",
        "log.retention.check.interval.ms=1s",
    ];
    let kinds = [
        ("rewrite-registered", ("cleanup.policy", "compact")),
        ("search-registered", ("search.enable", "true")),
    ];
    for (step, config) in kinds {
        with_cluster(3, false, &settings, async |world| {
            world.connect(0).await.create_with("t", 1, &[config]).await.unwrap();
            let first = world.broker(0).unwrap();
            let leader =
                first.node.leader(first.controller.image().shards[0]).unwrap().node.0 as usize;
            let other = world.machine((leader + 1) % 3).unwrap();
            other.crash_at(step);
            let has_a_job = async || {
                let batch = kafka::batch_of(&[kafka::keyed("a")], Default::default(), None);
                let _ = async { world.leader("t", 0).await?.produce("t", 0, batch).await }.await;
                other.has_crashed()
            };
            world.until("another broker has begun a job", has_a_job).await;
        });
    }
}

#[test]
fn a_partition_has_a_new_leader_a_moment_after_its_leader_is_killed() {
    with_cluster(3, false, &[], async |world| {
        world.connect(0).await.create("t", 3).await.unwrap();
        write_everywhere(world, false, 2).await;
        let survivor = world.broker(1).unwrap();
        let groups = Vec::from_iter(survivor.controller.image().placements.keys().copied());
        world.crash(0);
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert!(groups.iter().all(|it| survivor.node.leader(*it).is_some_and(|it| it.node.0 != 0)));
    });
}

#[test]
fn a_backlog_that_a_broker_only_follows_starts_no_round_and_refuses_no_batch() {
    with_broker(&["reconciler.interval.ms=1h"], async |world, mut broker| {
        broker.create("t", 1).await.unwrap();
        let backlog = world.broker(0).unwrap().budget.backlog.clone();
        let [none, followed, led] = [(0, false), (2, false), (2, true)]
            .map(|(times, is_led)| Held { bytes: times * backlog.limit_bytes, is_led });
        backlog.change(none, followed);
        for _ in 0..60 {
            assert_eq!(broker.produce("t", 0, kafka::batch("a")).await.unwrap().error_code, 0);
        }
        assert_eq!(world.store.count(Verb::Put, "l1"), 0);
        backlog.change(followed, led);
        let refusal = broker.produce("t", 0, kafka::batch("a")).await.unwrap().error_code;
        assert!(ResponseError::try_from_code(refusal).is_some_and(|it| it.is_retriable()));
        pass(1000).await;
        assert_eq!(world.store.count(Verb::Put, "l1"), 1);
    });
}
