//! A cluster under random faults. `SEED=7` replays one seed and prints its history, and
//! `SEED=0..500` runs a range.

use std::{sync::Arc, time::Duration};

use alluvion_harness::kafka::{self, Requests};
use alluvion_protocol::{NodeId, admin::Request};
use futures::future::join_all;
use kafka_protocol::messages::DeleteTopicsRequest;

use super::{
    changelogs::{self, Changelogs},
    modes, promises, restores,
    store::{Fate, Verb},
    transactors::{self, Transactors},
    workload::{REQUEST_TIMEOUT, TOPIC, Workload},
    world::{self, World, pass},
};

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..6;
const PARTITIONS: i32 = 4;
const SHARDS: u32 = 2;
const FAULTS: usize = 7;
const SETTINGS: &[&str] = &[
    "metastore.partitions=2",
    "offsets.topic.num.partitions=2",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=2s",
    "l0.window.ms=50",
    "reconciler.interval.ms=800",
    "metastore.checkpoint.interval.ms=800",
    "log.retention.check.interval.ms=1500",
    "log.roll.ms=6s",
    "storage.auto.bytes.per.second=600",
    "gc.grace.ms=0",
    "gc.sweep.interval.ms=3s",
];
/// The latest that a simulated PUT lands.
const LATE_MS: u64 = 12_000;

fn unreliable_store(world: &Arc<World>) {
    let weak = Arc::downgrade(world);
    world.store.set_rule(move |verb, _| {
        let world = weak.upgrade().unwrap();
        match world.between(0..if world.is_faulty() { 100 } else { 1 }) {
            96.. => Fate::FAILS,
            93.. => Fate::LOSES_REPLY,
            92 if verb == Verb::Put => {
                Fate { lands: Some(world.between(1000..LATE_MS)), ..Fate::FAILS }
            }
            90.. => Fate { replies: world.between(500..6000), ..Fate::QUICK },
            _ => Fate::after(world.between(10..120)),
        }
    });
}

fn host(node: usize) -> String {
    format!("broker-{node}")
}

/// Begins a fault, which lasts until [`mend`].
async fn inflict(world: &Arc<World>, members: &mut Vec<usize>) {
    let pick = |members: &[usize]| members[world.between(0..members.len() as u64) as usize];
    let (node, other) = (pick(members), pick(members));
    let Some(machine) = world.machine(node) else { return };
    let cut = |routes: Vec<(usize, usize)>| {
        world
            .wires
            .cuts
            .send_modify(|cuts| cuts.extend(routes.iter().map(|(a, b)| (host(*a), host(*b)))))
    };
    let fault = world.between(0..14);
    let what = match fault {
        0 => {
            world.crash(node);
            "crashes".to_owned()
        }
        1 | 2 => {
            machine.crash_after_steps(world.between(0..12) as u32);
            "will crash at a step".to_owned()
        }
        3 | 4 => {
            machine.pause();
            "pauses".to_owned()
        }
        5 if members.len() == 4 => {
            members
                .iter()
                .filter(|other| *other % 3 == node % 3)
                .for_each(|other| world.crash(*other));
            "goes down with all its zone".to_owned()
        }
        5 | 6 => {
            cut(members.iter().flat_map(|other| [(node, *other), (*other, node)]).collect());
            "is cut off".to_owned()
        }
        7 => {
            cut(vec![(node, other)]);
            format!("cannot send to {other}")
        }
        8 => {
            machine.skew_clock(world.between(0..7_200_000) as i64 - 3_600_000);
            "has its clock set wrong".to_owned()
        }
        9 => {
            world.stop(node).await;
            "has been stopped".to_owned()
        }
        10 => {
            world.store.set_rule(|_, _| Fate::FAILS);
            "and all the others lose the store".to_owned()
        }
        // An operator waits for health before these, and so must we: no cluster survives losing
        // two of three disks.
        _ if members.len() < 3 || !world.is_healthy().await => return,
        11 | 12 => {
            world.wipe(node);
            "loses its disk".to_owned()
        }
        _ if members.len() == 3 && !members.contains(&3) => {
            members.push(3);
            world.start(3);
            "is joined by broker 3".to_owned()
        }
        _ if members.len() == 4 => {
            let request =
                async || world.admin(Request::Decommission(NodeId(node as i32))).await.is_some();
            until_or_mended(world, members, "a decommission is accepted", request).await;
            let gone = async || {
                world
                    .admin(Request::ClusterStatus)
                    .await
                    .is_some_and(|status| status.brokers.len() == 3)
            };
            until_or_mended(world, members, "a broker has been decommissioned", gone).await;
            members.retain(|member| *member != node);
            world.wipe(node);
            "has been decommissioned".to_owned()
        }
        _ => return,
    };
    world.note(format!("broker {node} {what}"));
}

fn mend(world: &Arc<World>, members: &[usize]) {
    world.note("all is mended".to_owned());
    world.wires.cuts.send_modify(|cuts| cuts.clear());
    unreliable_store(world);
    for node in members {
        world.machine(*node).inspect(|machine| machine.resume());
        world.start(*node);
    }
}

/// For what an earlier fault may hold up: no broker joins without the store, and none leaves while
/// another that must take its replicas is down.
async fn until_or_mended(
    world: &Arc<World>,
    members: &[usize],
    what: &str,
    condition: impl AsyncFn() -> bool,
) {
    if tokio::time::timeout(Duration::from_secs(100), world.until(what, &condition)).await.is_err()
    {
        mend(world, members);
        world.until(what, &condition).await;
    }
}

async fn switch_modes(world: Arc<World>, topics: Vec<&'static str>) {
    while world.is_faulty() {
        let topic = topics[world.between(0..topics.len() as u64) as usize];
        let mode = ["object", "replicated", "auto"][world.between(0..3) as usize];
        let switch = async { modes::set_mode(&mut world.client().any().await?, topic, mode).await };
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, switch).await;
        pass(world.between(100..1500)).await;
    }
}

async fn scenario(world: Arc<World>) {
    let (is_restored, switches) = (world.chance(0.4), world.chance(0.6));
    if world.chance(0.6) {
        world.spread_over_zones();
    }
    let mut members: Vec<usize> = (0..if world.chance(0.15) { 1 } else { 3 }).collect();
    world.start_cluster(members.len(), SETTINGS).await;
    world.connect(0).await.create(TOPIC, PARTITIONS).await.unwrap();
    let (size, transactors) = (members.len(), Transactors::create(&world).await);
    let changelogs = Changelogs::create(&world).await;
    let workload = Workload { world: world.clone(), ledger: Default::default() };
    world.set_faulty(true);
    unreliable_store(&world);
    let restore_point = tokio::spawn(promises::watch_restore_point(workload.clone(), SHARDS));
    let producers =
        [0, 2, 4, 6, 1, 3].map(|producer| workload.clone().produce(producer, producer as i32 / 2));
    let producers_count = producers.len();
    let mut clients: Vec<_> = producers.into_iter().map(tokio::spawn).collect();
    clients
        .extend((0..PARTITIONS).map(|partition| tokio::spawn(workload.clone().consume(partition))));

    clients.extend(transactors.start().into_iter().chain(changelogs.start()));

    if switches {
        // A restore can tear a transaction whose records were inline.
        let topics = [TOPIC, TOPIC, changelogs::TOPICS[0]]
            .into_iter()
            .chain((!is_restored).then_some(transactors::TOPIC));
        clients.push(tokio::task::spawn_local(switch_modes(world.clone(), topics.collect())));
    }

    for _ in 0..FAULTS {
        pass(world.between(0..3000)).await;
        inflict(&world, &mut members).await;
        if world.chance(0.75) {
            pass(world.between(100..6500)).await;
            mend(&world, &members);
        }
    }
    world.set_faulty(false);
    if is_restored {
        // A producer cannot go on past a hole in its sequence.
        clients.iter().take(producers_count).filter(|_| switches).for_each(|client| client.abort());
        restore_point.abort();
        (0..4).for_each(|node| world.wipe(node));
        world.wires.cuts.send_modify(|cuts| cuts.clear());
        unreliable_store(&world);
        // The last answers are still on their way.
        pass(10_000).await;
        workload.ledger.lock().begin_incarnation(switches);
        changelogs.forget();
        restores::lose_all_and_restore(&world, size).await;
        members = (0..size).collect();
    }
    mend(&world, &members);
    if !world
        .until("the clients have finished", async || {
            clients.iter().all(|client| client.is_finished())
        })
        .await
        || !world.until("the cluster is healthy", async || world.is_healthy().await).await
    {
        return;
    }
    let check_all = async || {
        join_all((0..PARTITIONS).map(|partition| promises::check_partition(&workload, partition)))
            .await;
        transactors.check(is_restored).await;
        changelogs.check().await;
    };
    check_all().await;
    let records = workload.ledger.lock().records.len();
    promises::check_nothing_dead_stays(&world, records).await;
    // Once more from L1 alone.
    members.iter().for_each(|node| world.crash(*node));
    mend(&world, &members);
    check_all().await;

    restore_point.abort();
    let delete = DeleteTopicsRequest::default().with_topic_names(
        [TOPIC, transactors::TOPIC]
            .into_iter()
            .chain(changelogs::TOPICS)
            .map(kafka::name)
            .collect(),
    );
    let deleted = async || {
        world.client().call(5, &delete).await.is_ok_and(|response| {
            response.responses.iter().all(|it| matches!(it.error_code, 0 | 3))
        })
    };
    world.until("the topic is deleted", deleted).await;
    promises::check_nothing_dead_stays(&world, 0).await;
    join_all(members.iter().map(|node| promises::check_bounded(&world, *node))).await;
    world.note(format!("{records} records"));
}

#[test]
fn every_promise_holds_under_random_faults() {
    let asked = std::env::var("SEED").unwrap_or_default();
    let seeds = match asked.split_once("..") {
        Some((from, to)) => from.parse().unwrap()..to.parse().unwrap(),
        None => asked.parse().map_or(DEFAULT_SEEDS, |seed| seed..seed + 1),
    };
    let failures = seeds.clone().filter_map(|seed| {
        let report = std::panic::catch_unwind(|| world::run(seed, scenario));
        let Ok(report) = report else { return Some(format!("seed {seed}: a panic\n")) };
        match seeds.end - seeds.start {
            1 => println!("{}", report.history.join("\n")),
            _ => println!(
                "seed {seed}: {}",
                report.violations.first().or(report.history.last()).unwrap()
            ),
        }
        report.violations.first().map(|violation| format!("seed {seed}: {violation}\n"))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "replay with `make sim SEED=n`:\n{failures}");
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [(); 2].map(|()| world::run(1000, scenario).history);
    assert!(first.len() > 100);
    assert_eq!(first, second);
}
