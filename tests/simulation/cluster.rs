//! A cluster under random faults. `SEED=7` replays one seed and prints its history, and
//! `SEED=0..500` runs a range.

use std::sync::Arc;

use alluvion_harness::kafka;
use alluvion_protocol::{Offset, admin::Part};
use alluvion_storage::l1;
use futures::future::join_all;
use kafka_protocol::messages::DeleteTopicsRequest;

use super::{
    changelogs::{self, Changelogs},
    faults::{self, inflict, mend, unreliable_store},
    host::Machine,
    modes, promises,
    queue::{self, Queue},
    restores,
    transactors::{self, Transactors},
    workload::{REQUEST_TIMEOUT, TOPIC, Workload},
    world::{self, World, pass},
};
use crate::simulation::tables::Tables;

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..4;
const PARTITIONS: i32 = 4;
const SHARDS: u32 = 2;
const FAULTS: usize = 7;
pub const SETTINGS: &[&str] = &[
    "metastore.partitions=2",
    "offsets.topic.num.partitions=2",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=2s",
    "l0.window.ms=50",
    "reconciler.interval.ms=800",
    "metastore.checkpoint.interval.ms=800",
    "log.retention.check.interval.ms=1500",
    "log.roll.ms=6s",
    "storage.auto.bytes.per.second=600",
    "l0.write.behind.ms=300",
    "store=s3://simulated",
    "gc.grace.ms=0",
    "group.share.min.record.lock.duration.ms=1000",
    "gc.sweep.interval.ms=3s",
];

/// A restore can tear a transaction whose records went inline in `replicated` or `auto` mode.
async fn switch_modes(world: Arc<World>, is_restored: bool) {
    while world.is_faulty() {
        let topic =
            [TOPIC, TOPIC, changelogs::TOPICS[0], transactors::TOPIC][world.between(0..4) as usize];
        let modes = if is_restored && topic == transactors::TOPIC { 3 } else { 5 };
        let mode = ["object", "object-first", "object-first", "replicated", "auto"]
            [world.between(0..modes) as usize];
        let switch = async { modes::set_mode(&mut world.client().any().await?, topic, mode).await };
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, switch).await;
        pass(world.between(100..1500)).await;
    }
}

/// Wakes a broker of the old cluster once a restore has begun. It must stop.
async fn wake(world: Arc<World>, survivor: Arc<Machine>) {
    world.until("a restore has begun", async || world.store.has("meta/incarnations/000002")).await;
    pass(world.between(0..8000)).await;
    world.expect_failure("now owns the store");
    survivor.resume();
    pass(5000).await;
    if !survivor.has_crashed() {
        world.violate("a broker of a cluster that has been replaced goes on".to_owned());
    }
}

/// A checkpoint that is gone may have been the only one to say that retention had deleted some records.
async fn give_up_what_had_been_deleted(world: &Arc<World>) {
    for topic in changelogs::TOPICS {
        let repair = async || {
            let leader = world.client().topic(topic, false).await?.partitions[0].leader_id.0;
            let part = Part::L1 { topic: topic.to_owned(), partition: 0, from: Offset(0) };
            world.verify(leader as usize, part, true).await
        };
        world.until("the topic is repaired", async || repair().await.is_ok()).await;
    }
}

/// Nor can the restore account for the files that still have some of those. It keeps them, and they are reported
/// once they have no live extent.
async fn remove_what_is_kept(world: &Arc<World>, bounded: alluvion_protocol::TopicId) {
    let mut findings = Vec::new();
    let verify =
        async || world.verify(0, Part::Bucket, false).await.map(|it| findings = it).is_ok();
    world.until("the bucket is verified", verify).await;
    for (key, file) in world.store.peek("l1/1") {
        let is_reported =
            findings.iter().any(|it| it.text.contains(&format!("{key:?} is an orphan")));
        let extents = l1::open_directory(&file).unwrap();
        if is_reported && extents.iter().any(|it| it.partition.topic == bounded) {
            world.store.remove(&key);
        }
    }
}

async fn scenario(world: Arc<World>) {
    let (is_restored, switches) = (world.chance(0.4), world.chance(0.6));
    if world.chance(0.6) {
        world.spread_over_zones();
    }
    let mut members: Vec<usize> = (0..if world.chance(0.15) { 1 } else { 3 }).collect();
    world.start_cluster(members.len(), SETTINGS).await;
    // With one replica, a lost disk would take inline records with it.
    let few = if switches || world.chance(0.2) { 2 } else { 1 };
    let replicas = if members.len() > 1 && world.chance(0.4) { few } else { -1 };
    let mut create = kafka::create_request(TOPIC, PARTITIONS);
    create.topics[0].replication_factor = replicas;
    assert_eq!(world.connect(0).await.call(7, &create).await.unwrap().topics[0].error_code, 0);
    let (size, transactors) = (members.len(), Transactors::create(&world).await);
    let changelogs = Changelogs::create(&world).await;
    let queue = Queue::create(&world, PARTITIONS).await;
    let tables = Tables::enable(&world, world.chance(0.6)).await;
    let workload = Workload { world: world.clone(), ledger: Default::default() };
    world.set_faulty(true);
    unreliable_store(&world);
    let restore_point = tokio::spawn(promises::watch_restore_point(workload.clone(), SHARDS));
    let produce = |producer| {
        workload.clone().produce(
            producer,
            producer as i32 / 2 % PARTITIONS,
            switches && producer >= 8,
        )
    };
    let producers = [0, 2, 4, 6, 1, 3, 8].map(produce);
    let producers_count = producers.len();
    let mut clients: Vec<_> = producers.into_iter().map(tokio::spawn).collect();
    clients
        .extend((0..PARTITIONS).map(|partition| tokio::spawn(workload.clone().consume(partition))));

    clients.extend(transactors.start(switches).into_iter().chain(changelogs.start()));
    clients.push(tokio::task::spawn_local(tables.clone().watch()));
    let workers = queue.start();

    if switches {
        clients.push(tokio::task::spawn_local(switch_modes(world.clone(), is_restored)));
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
    let mut may_be_kept = None;
    if is_restored {
        // A producer cannot go on past a hole in its sequence.
        clients.iter().take(producers_count).filter(|_| switches).for_each(|client| client.abort());
        restore_point.abort();
        let survivor = world.chance(0.4).then(|| world.lose_touch(members[0])).flatten();
        workload.note_copies();
        (0..4).for_each(|node| world.wipe(node));
        world.wires.cuts.send_modify(|cuts| cuts.clear());
        unreliable_store(&world);
        // The last answers are still on their way.
        pass(10_000).await;
        workload.ledger.lock().begin_incarnation(switches);
        changelogs.forget();
        workers.iter().for_each(|worker| worker.abort());
        queue.check_deliveries();
        let deleted = world.chance(0.4).then(|| faults::delete_metadata(&world));
        deleted.iter().for_each(|key| world.note(format!("{key} is deleted")));
        let woken =
            survivor.map(|survivor| tokio::task::spawn_local(wake(world.clone(), survivor)));
        restores::lose_all_and_restore(&world, size).await;
        futures::future::OptionFuture::from(woken).await;
        members = (0..size).collect();
        if deleted.is_some() {
            give_up_what_had_been_deleted(&world).await;
            let bounded = world.broker(0).unwrap().controller.image().names[changelogs::BOUNDED];
            remove_what_is_kept(&world, bounded).await;
            may_be_kept = Some(bounded);
        }
    }
    mend(&world, &members);
    if !world
        .until("the clients have finished", async || {
            clients.iter().chain(&workers).all(|client| client.is_finished())
        })
        .await
        || !world.until("the cluster is healthy", async || world.is_healthy().await).await
    {
        return world.note(format!("health says: {}", world.problems().await));
    }
    let check_all = async || {
        join_all((0..PARTITIONS).map(|partition| promises::check_partition(&workload, partition)))
            .await;
        transactors.check(is_restored).await;
        changelogs.check().await;
        let expired_before = *changelogs.expired_before.lock();
        tables.check(may_be_kept.is_some(), expired_before).await;
    };
    check_all().await;
    queue.drain().await;
    let records = workload.ledger.lock().records.len();
    promises::check_nothing_dead_stays(&world, records).await;
    // Once more from L1 alone.
    members.iter().for_each(|node| world.crash(*node));
    mend(&world, &members);
    check_all().await;

    restore_point.abort();
    let delete = DeleteTopicsRequest::default().with_topic_names(
        [TOPIC, transactors::TOPIC, queue::DEAD_LETTERS]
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
    tables.delete().await;
    if let Some(bounded) = may_be_kept {
        pass(30_000).await;
        remove_what_is_kept(&world, bounded).await;
    }
    promises::check_nothing_dead_stays(&world, 0).await;
    join_all(members.iter().map(|node| promises::check_bounded(&world, *node))).await;
    world.note(format!("{records} records"));
}

#[test]
fn every_promise_holds_under_random_faults() {
    run_seeds(DEFAULT_SEEDS, scenario);
}

/// Runs the seeds that `SEED` names, or else the default ones.
pub fn run_seeds(
    default: std::ops::Range<u64>,
    scenario: impl AsyncFnOnce(Arc<World>) + Copy + std::panic::RefUnwindSafe,
) {
    let asked = std::env::var("SEED").unwrap_or_default();
    let seeds = match asked.split_once("..") {
        Some((from, to)) => from.parse().unwrap()..to.parse().unwrap(),
        None => asked.parse().map_or(default, |seed| seed..seed + 1),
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
