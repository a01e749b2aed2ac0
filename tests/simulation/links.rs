//! One link is cut, and its two brokers go on through the third.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use alluvion_harness::kafka::{self, Requests};
use alluvion_protocol::NodeId;
use futures::future::join_all;
use tokio::time::{Instant, timeout};

use super::world::{self, World, pass};
use alluvion_harness::Authority;

const PARTITIONS: i32 = 6;
const SETTINGS: &[&str] =
    &["reconciler.interval.ms=500", "metastore.checkpoint.interval.ms=500", "gc.grace.ms=0"];
/// Each pair of three brokers.
const PAIRS: [(usize, usize); 3] = [(0, 1), (0, 2), (1, 2)];

fn cut(world: &World, routes: &[(usize, usize)]) {
    let named = routes.iter().map(|(from, to)| (format!("broker-{from}"), format!("broker-{to}")));
    world.wires.cuts.send_replace(named.collect());
}

fn relay_of(world: &World, from: usize, to: usize) -> Option<usize> {
    let relay = world.broker(from).unwrap().node.peers.relay_of(NodeId(to as i32));
    relay.map(|relay| relay.0 as usize)
}

fn linked_since(world: &World, from: usize, to: usize) -> Option<Instant> {
    world.broker(from).unwrap().node.peers.linked_since(NodeId(to as i32))
}

fn sees(world: &World, from: usize, to: usize) -> bool {
    linked_since(world, from, to).is_some()
}

/// The term of each group's leader, as broker 0 knows it.
fn terms(world: &World) -> Vec<Option<u64>> {
    let node = world.broker(0).unwrap().node.clone();
    node.groups().iter().map(|group| node.leader(group.id).map(|leader| leader.term)).collect()
}

fn with_topic(settings: &[&str], script: impl AsyncFnOnce(&Arc<World>)) {
    let report = world::run(1, async |world| {
        world.start_cluster(3, &[SETTINGS, settings].concat()).await;
        world.connect(0).await.create("t", PARTITIONS).await.unwrap();
        works(&world, 0).await;
        // Leads move to the brokers that are preferred for them.
        pass(30_000).await;
        script(&world).await;
    });
    assert_eq!(report.violations, [""; 0]);
}

/// Writes record number `sequence` to each partition and reads them all back, trying again as a
/// client would. Then waits until L0 has been collected and the cluster is healthy.
async fn works(world: &Arc<World>, sequence: i32) {
    let write_and_read = async |partition| {
        let mut leader = world.leader("t", partition).await?;
        let answer = leader.produce("t", partition, kafka::sequenced(1, sequence, "x")).await?;
        alluvion_client::check(answer.error_code, None)?;
        leader.read_all("t", partition).await
    };
    let count = async |partition| loop {
        match write_and_read(partition).await {
            Ok(records) => return records.len(),
            Err(_) => pass(100).await,
        }
    };
    let counts = join_all((0..PARTITIONS).map(count)).await;
    assert_eq!(counts, [sequence as usize + 1; PARTITIONS as usize]);
    world.until("L0 has been collected", async || world.store.peek("l0").is_empty()).await;
    world.until("the cluster is healthy", async || world.is_healthy().await).await;
}

async fn works_within_ten_seconds(world: &Arc<World>, sequence: i32, case: &str) {
    assert!(timeout(Duration::from_secs(10), works(world, sequence)).await.is_ok(), "{case}");
}

fn each_cut_is_routed_around(is_refused: bool) {
    for (a, b) in PAIRS {
        with_topic(&[], async |world| {
            world.wires.refuses.store(is_refused, Ordering::Relaxed);
            let (before, mut sequences) = (terms(world), 1..);
            for routes in [&[(a, b), (b, a)][..], &[(a, b)], &[(b, a)]] {
                let case = format!("{routes:?}");
                cut(world, routes);
                let deadline = Instant::now() + Duration::from_secs(10);
                works_within_ten_seconds(world, sequences.next().unwrap(), &case).await;
                // That may have worked before the two had noticed the silence.
                tokio::time::sleep_until(deadline).await;
                assert_eq!([relay_of(world, a, b), relay_of(world, b, a)], [Some(3 - a - b); 2]);
                works_within_ten_seconds(world, sequences.next().unwrap(), &case).await;
                let since = linked_since(world, a, b);
                pass(20_000).await;
                assert_eq!(linked_since(world, a, b), since, "{case} makes the link flap");
                cut(world, &[]);
                let is_direct = async || sees(world, a, b) && relay_of(world, a, b).is_none();
                world.until("the link is direct again", is_direct).await;
                works_within_ten_seconds(world, sequences.next().unwrap(), &case).await;
                assert_eq!(terms(world), before, "{case} has caused an election");
            }
        });
    }
}

#[test]
fn everything_works_within_ten_seconds_of_a_link_going_silent() {
    each_cut_is_routed_around(false);
}

#[test]
fn everything_works_within_ten_seconds_of_a_link_being_refused() {
    each_cut_is_routed_around(true);
}

#[test]
fn a_broker_starts_with_or_without_its_disk_while_it_cannot_reach_the_controller() {
    with_topic(&[], async |world| {
        let node = world.broker(0).unwrap().node.clone();
        let controller = node.leader(alluvion_metadata::controller::GROUP).unwrap().node.0 as usize;
        let other = (controller + 1) % 3;
        cut(world, &[(controller, other), (other, controller)]);
        for (sequence, loses_disk) in [(1, false), (2, true)] {
            if loses_disk {
                world.wipe(other);
            }
            world.restart(other).await;
            world.until("it has caught up", async || world.is_healthy().await).await;
            works_within_ten_seconds(world, sequence, "after the start").await;
            assert!(relay_of(world, other, controller).is_some());
        }
    });
}

#[test]
fn a_death_is_noticed_as_soon_through_a_relay_and_a_relay_may_die_too() {
    with_topic(&[], async |world| {
        cut(world, &[(0, 2), (2, 0)]);
        let relayed = async || {
            world.until("the link is relayed", async || relay_of(world, 0, 2) == Some(1)).await;
            pass(1000).await;
        };
        for victim in [2, 1] {
            relayed().await;
            let machine = world.machine(victim).unwrap();
            machine.pause();
            pass(2600).await;
            assert!(!sees(world, 0, 2), "broker {victim} is silent");
            machine.resume();
            relayed().await;
            world.crash(victim);
            pass(50).await;
            assert!(!sees(world, 0, 2), "broker {victim} has closed its sockets");
            world.restart(victim).await;
        }
    });
}

#[test]
fn a_direct_way_that_keeps_failing_is_tried_ever_more_rarely() {
    with_topic(&[], async |world| {
        let mut waits = Vec::new();
        for _ in 0..4 {
            cut(world, &[(0, 2), (2, 0)]);
            world.until("the link is relayed", async || relay_of(world, 0, 2).is_some()).await;
            // The direct attempts that were under way have ended by then.
            pass(4000).await;
            cut(world, &[]);
            let mended = world.elapsed();
            world.until("it is direct", async || relay_of(world, 0, 2).is_none()).await;
            waits.push((world.elapsed() - mended).as_secs());
            pass(1000).await;
        }
        assert!(waits[0] < 10 && waits[3] > 30, "{waits:?}");
    });
}

#[test]
fn tls_runs_through_a_relay() {
    let authority = Authority::new();
    let [certificate, trusted] = authority.settings("broker");
    with_topic(&["peer.ssl=true", &certificate, &trusted], async |world| {
        cut(world, &[(0, 2), (2, 0)]);
        works_within_ten_seconds(world, 1, "with TLS").await;
        assert_eq!(relay_of(world, 0, 2), Some(1));
    });
}
