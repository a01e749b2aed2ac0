//! Three clusters under random faults: a source with the usual load, a second that copies it and is promoted,
//! and a third that reads its bucket. `SEED` chooses the seeds.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use alluvion_client::{Connection, check};
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::read_committed,
};
use alluvion_protocol::{
    admin,
    mirror::{Definition, Promotion, Request, Status},
    records::Record,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{task::spawn_local, time::timeout};

use super::{
    cluster::{SETTINGS, run_seeds},
    faults::{inflict, make_unreliable, mend, unreliable_store},
    restores,
    store::Fate,
    transactors::{self, Transactors},
    workload::{REQUEST_TIMEOUT, TOPIC, Workload},
    world::{World, pass},
};

const COPY: Range<usize> = 10..13;
const READER: Range<usize> = 20..21;
const PARTITIONS: [(&str, i32); 4] =
    [(TOPIC, 0), (TOPIC, 1), (transactors::TOPIC, 0), (transactors::TOPIC, 1)];

async fn ask<T: DeserializeOwned>(
    world: &Arc<World>,
    first: usize,
    request: Request,
) -> anyhow::Result<T> {
    world.client_of(first).any().await?.admin(&admin::Request::Mirror(request)).await
}

async fn leader(
    world: &Arc<World>,
    first: usize,
    (topic, index): (&str, i32),
) -> anyhow::Result<Connection> {
    let mut client = world.client_of(first);
    let leader = client.topic(topic, false).await?.partitions[index as usize].leader_id;
    client.to(leader.0).await
}

async fn read(world: &Arc<World>, first: usize, place: (&str, i32)) -> anyhow::Result<Vec<Record>> {
    let read =
        async { read_committed(&mut leader(world, first, place).await?, place, 1 << 20).await };
    timeout(4 * REQUEST_TIMEOUT, read).await?
}

async fn start_cluster(world: &Arc<World>, nodes: Range<usize>, from: &str) {
    let seeds = Vec::from_iter(nodes.clone().map(|node| format!("{node}@broker-{node}:9093")));
    let own = [format!("seeds={}", seeds.join(",")), "cluster.secret=other".to_owned()];
    world
        .other_settings
        .lock()
        .insert(nodes.start, SETTINGS.iter().map(ToString::to_string).chain(own).collect());
    bring_up(world, nodes.clone()).await;
    let (all, (follows_acls, bytes_per_second, is_paused, is_promoted, needs_login)) =
        (".*".to_owned(), Default::default());
    let definition = Definition {
        from: from.to_owned(),
        topics: all.clone(),
        groups: all,
        registry: None,
        lacks_schemas: false,
        follows_acls,
        bytes_per_second,
        is_paused,
        is_promoted,
        needs_login,
    };
    let create = Request::Create {
        name: "m".to_owned(),
        definition,
        login: Default::default(),
        is_dry_run: false,
    };
    world
        .until("the mirror exists", async || {
            ask::<Value>(world, nodes.start, create.clone()).await.is_ok()
        })
        .await;
}

async fn bring_up(world: &Arc<World>, nodes: Range<usize>) {
    make_unreliable(world, &world.other_store);
    let are_up = async || {
        for node in nodes.clone() {
            world.machine(node).inspect(|it| it.resume());
            world.start(node);
        }
        nodes.clone().all(|node| world.broker(node).is_some())
    };
    world.until("the other cluster is up", are_up).await;
}

async fn restore(world: &Arc<World>, nodes: Range<usize>, incarnation: u32) {
    world.note(format!("the cluster of {nodes:?} loses every disk"));
    nodes.clone().for_each(|node| world.wipe(node));
    pass(15_000).await;
    world
        .other_settings
        .lock()
        .entry(nodes.start)
        .or_default()
        .push(format!("restore={incarnation}"));
    bring_up(world, nodes).await;
}

async fn harm_a_mirror(world: &Arc<World>) {
    let node = [10, 11, 12, 20][world.between(0..4) as usize];
    let Some(machine) = world.machine(node) else { return };
    let fault = world.between(0..7);
    world.note(format!("broker {node} has fault {fault}"));
    match fault {
        0 => world.crash(node),
        1 | 2 => machine.crash_after_steps(world.between(0..8) as u32),
        3 => machine.pause(),
        4 => world.other_store.set_rule(|_, _| Fate::FAILS),
        _ => {
            let others = if fault == 5 { 0..4 } else { COPY };
            let routes = others
                .flat_map(|other| [(node, other), (other, node)])
                .map(|(a, b)| (format!("broker-{a}"), format!("broker-{b}")));
            world.wires.cuts.send_modify(|cuts| cuts.extend(routes));
        }
    }
}

/// Whatever a mirror shows at any time, the source must turn out to have at the same offset.
async fn watch(world: Arc<World>, first: usize) -> BTreeMap<(usize, i64), Record> {
    let mut seen = BTreeMap::new();
    while world.is_faulty() {
        let at = world.between(0..4) as usize;
        seen.extend(
            read(&world, first, PARTITIONS[at])
                .await
                .into_iter()
                .flatten()
                .map(|it| ((at, it.offset.0), it)),
        );
        pass(world.between(100..2000)).await;
    }
    seen
}

/// Waits until the cluster shows what the source does, and returns that.
async fn agree(world: &Arc<World>, first: usize) -> [Vec<Record>; 4] {
    let mut all: [Vec<Record>; 4] = Default::default();
    for (place, records) in PARTITIONS.into_iter().zip(&mut all) {
        let last = parking_lot::Mutex::new((None, Vec::new()));
        let is_same = async || {
            let shown = read(world, first, place).await.ok();
            let Ok(source) = read(world, 0, place).await else { return false };
            let is_same = shown.as_ref() == Some(&source);
            *last.lock() = (shown, source);
            is_same
        };
        let what = format!("the cluster of {first} has the source's {place:?}");
        let is_same = world.until(&what, is_same).await;
        let (shown, source) = last.into_inner();
        *records = source;
        if !is_same {
            let offsets = |records: &[Record]| Vec::from_iter(records.iter().map(|it| it.offset.0));
            let (shown, source) = (shown.map(|it| offsets(&it)), offsets(records));
            world.note(format!("it has {shown:?}, and the source {source:?}"));
            let status = ask::<Vec<Status>>(world, first, Request::Status(None)).await;
            world.note(format!("{status:?}"));
            break;
        }
    }
    all
}

async fn coordinator(world: &Arc<World>, first: usize) -> anyhow::Result<Connection> {
    let mut client = world.client_of(first);
    client.metadata(Some(&[]), false).await?;
    let found = client.call(3, &message!(FindCoordinatorRequest { key: "readers" })).await?;
    client.to(found.node_id.0).await
}

async fn scenario(world: Arc<World>) {
    let mut members = vec![0, 1, 2];
    world.start_cluster(3, SETTINGS).await;
    world.connect(0).await.create(TOPIC, 2).await.unwrap();
    let (transactors, workload) = (
        Transactors::create(&world).await,
        Workload { world: world.clone(), ledger: Default::default() },
    );
    start_cluster(&world, COPY, "broker-0:9092,broker-1:9092,broker-2:9092").await;
    start_cluster(&world, READER, "s3://simulated").await;
    world.set_faulty(true);
    unreliable_store(&world);
    let mut clients = transactors.start(false);
    clients.extend(
        [0, 1, 2].map(|it| spawn_local(workload.clone().produce(it, it as i32 % 2, false))),
    );
    let watchers = [COPY, READER].map(|nodes| spawn_local(watch(world.clone(), nodes.start)));
    for _ in 0..6 {
        pass(world.between(0..3000)).await;
        if world.chance(0.4) {
            inflict(&world, &mut members).await;
        }
        harm_a_mirror(&world).await;
        pass(world.between(100..8000)).await;
        mend(&world, &members);
        make_unreliable(&world, &world.other_store);
        for node in COPY.chain(READER) {
            world.machine(node).inspect(|it| it.resume());
            world.start(node);
        }
    }
    world.set_faulty(false);
    // A broker that was to crash at a step may not have reached it yet.
    COPY.chain(READER).for_each(|node| world.crash(node));
    let is_restored = world.chance(0.5);
    for nodes in [COPY, READER] {
        match is_restored {
            true => restore(&world, nodes, 1).await,
            false => bring_up(&world, nodes).await,
        }
    }
    let is_over = async || {
        members.iter().for_each(|node| world.start(*node));
        clients.iter().all(|it| it.is_finished()) && world.is_healthy().await
    };
    world.until("the load is over", is_over).await;
    // What is still open times out.
    pass(15_000).await;
    members.iter().for_each(|node| world.start(*node));
    let all = agree(&world, COPY.start).await;
    agree(&world, READER.start).await;
    for watcher in watchers {
        let mut seen = watcher.await.unwrap().into_iter();
        if let Some(wrong) = seen.find(|((at, _), record)| !all[*at].contains(record)) {
            world.violate(format!("one history: a mirror showed {wrong:?}"));
        }
    }

    let end = all[0].len() as i64;
    let commit = message!(OffsetCommitRequest { group_id: "readers", topics: [{ name: TOPIC, partitions: [{ committed_offset: end / 2 }] }] });
    let committed = async || {
        check(
            coordinator(&world, 0).await?.call(8, &commit).await?.topics[0].partitions[0]
                .error_code,
            None,
        )
    };
    world.until("the group has committed", async || committed().await.is_ok()).await;
    world.machine(COPY.start + world.between(0..3) as usize).inspect(|it| it.pause());
    let promote = async || {
        let promoted = timeout(
            4 * REQUEST_TIMEOUT,
            ask(
                &world,
                COPY.start,
                Request::Promote { name: "m".to_owned(), topics: None, forces: false },
            ),
        )
        .await;
        world.note(format!("the promotion: {promoted:?}"));
        bring_up(&world, COPY).await;
        matches!(promoted, Ok(Ok(Promotion::Done { .. })))
    };
    world.until("the mirror is promoted", promote).await;
    // The source has had a producer with this id and sequence.
    let write = async || {
        let produced = leader(&world, COPY.start, PARTITIONS[0])
            .await?
            .produce(TOPIC, 0, kafka::sequenced(0, 0, "ours"))
            .await?;
        check(produced.error_code, None).map(|()| produced.base_offset)
    };
    let mut offset = 0;
    world
        .until("the topic takes writes", async || write().await.map(|at| offset = at).is_ok())
        .await;
    let fetch = message!(OffsetFetchRequest { group_id: "readers", topics: [{ name: TOPIC, partition_indexes: [0] }] });
    let followed = async || {
        anyhow::Ok(coordinator(&world, COPY.start).await?.call(7, &fetch).await?.topics.pop())
    };
    world
        .until("the group has come over", async || {
            followed()
                .await
                .ok()
                .flatten()
                .is_some_and(|it| it.partitions[0].committed_offset == end / 2)
        })
        .await;
    if world.chance(0.4) {
        restore(&world, COPY, 1 + u32::from(is_restored)).await;
    }
    let mut records = Vec::new();
    world
        .until("the topic can be read", async || {
            read(&world, COPY.start, PARTITIONS[0]).await.map(|it| records = it).is_ok()
        })
        .await;
    if (offset, records.pop().map(|it| it.offset.0), &records) != (end, Some(end), &all[0]) {
        world.violate(format!(
            "after the promotion at {end}, a write got {offset}, and {} records are before it",
            records.len()
        ));
    }

    if world.chance(0.4) {
        (0..4).for_each(|node| world.wipe(node));
        restores::lose_all_and_restore(&world, 3).await;
        let write = async || {
            check(
                leader(&world, 0, PARTITIONS[0])
                    .await?
                    .produce(TOPIC, 0, kafka::batch("9:0"))
                    .await?
                    .error_code,
                None,
            )
        };
        world
            .until("the source takes writes", async || {
                (0..3).for_each(|node| world.start(node));
                write().await.is_ok()
            })
            .await;
        agree(&world, READER.start).await;
    }
    world.note(format!("{end} records"));
}

#[test]
fn mirrors_keep_one_history_under_random_faults() {
    run_seeds(0..2, scenario);
}

#[test]
fn a_mirror_stops_where_it_may_have_missed_a_tombstone() {
    const HOUR_MS: i64 = 3_600_000;
    for (hours, stops) in [(23, false), (25, true)] {
        let report = super::world::run(1, async |world| {
            world.start_cluster(3, SETTINGS).await;
            let mut source = world.connect(0).await;
            source.create(TOPIC, 1).await.unwrap();
            let configs = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
            kafka::set(&mut source, (2, TOPIC), &configs).await.unwrap();
            let write = async |value| {
                let record = Record { timestamp: world.now_ms(), ..kafka::keyed(value) };
                let batch =
                    kafka::batch_of(&[record], alluvion_protocol::compression::Codec::None, None);
                let write = async || {
                    leader(&world, 0, PARTITIONS[0]).await?.produce(TOPIC, 0, batch.clone()).await
                };
                world.until("it is written", async || write().await.is_ok()).await;
            };
            let has = async |first, offsets: &[i64]| {
                let records = read(&world, first, PARTITIONS[0]).await.unwrap_or_default();
                records.iter().map(|it| it.offset.0).eq(offsets.iter().copied())
            };
            write("a").await;
            start_cluster(&world, COPY, "broker-0:9092").await;
            world.until("it is copied", async || has(COPY.start, &[0]).await).await;
            ask::<Value>(&world, COPY.start, Request::Pause("m".to_owned())).await.unwrap();
            write("b").await;
            write("b").await;
            world.until("the source has a gap", async || has(0, &[0, 2]).await).await;

            COPY.for_each(|node| world.machine(node).unwrap().skew_clock(hours * HOUR_MS));
            pass(5000).await;
            let resume =
                Request::Resume { name: "m".to_owned(), login: None, bytes_per_second: None };
            ask::<Value>(&world, COPY.start, resume).await.unwrap();
            pass(10_000).await;
            let status: Vec<Status> = ask(&world, COPY.start, Request::Status(None)).await.unwrap();
            let has_stopped =
                status[0].problems.iter().any(|it| it.contains("delete.retention.ms"));
            assert_eq!(
                (has_stopped, has(COPY.start, &[0, 2]).await),
                (stops, !stops),
                "{status:?}"
            );
        });
        assert_eq!(report.violations, [""; 0]);
    }
}
