//! The faults that a seed draws.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use alluvion_protocol::{
    NodeId,
    admin::{Part, Request},
};
use alluvion_replication::Disk;
use alluvion_storage::{checkpoint::Checkpoint, stamps};

use super::{
    store::{Fate, Verb},
    workload::TOPIC,
    world::{World, pass},
};

/// The latest that a simulated PUT lands.
const LATE_MS: u64 = 12_000;

pub fn unreliable_store(world: &Arc<World>) {
    make_unreliable(world, &world.store);
}

pub fn make_unreliable(world: &Arc<World>, store: &super::store::Store) {
    store.set_rule(random_fates(world));
}

/// One in three of a broker's L0 objects fails however often it is sent, while those around it get through.
fn fail_some_uploads(world: &Arc<World>, node: usize) {
    let (mut usual, writer) = (random_fates(world), format!("/{node}-"));
    world.store.set_rule(move |verb, key| {
        let is_its = verb == Verb::Put && key.starts_with("l0") && key.contains(&writer);
        if is_its && key.ends_with(['0', '3', '6']) { Fate::FAILS } else { usual(verb, key) }
    });
}

fn random_fates(world: &Arc<World>) -> impl FnMut(Verb, &str) -> Fate + use<> {
    let weak = Arc::downgrade(world);
    move |verb, key| {
        let world = weak.upgrade().unwrap();
        match world.between(0..if world.is_faulty() { 100 } else { 1 }) {
            96.. => Fate::FAILS,
            93.. => Fate::LOSES_REPLY,
            92 if verb == Verb::Put => {
                Fate { lands: Some(world.between(1000..LATE_MS)), ..Fate::FAILS }
            }
            // A broker looks for its successor's marker only once at a time.
            86..90
                if verb == Verb::Get
                    && !key.contains("incarnations")
                    && world.store.denied.lock().insert(key.to_owned()) =>
            {
                Fate::FALSE_404
            }
            90.. => Fate { replies: world.between(500..6000), ..Fate::QUICK },
            _ => Fate::after(world.between(10..120)),
        }
    }
}

fn host(node: usize) -> String {
    format!("broker-{node}")
}

/// Begins a fault, which lasts until [`mend`].
pub async fn inflict(world: &Arc<World>, members: &mut Vec<usize>) {
    let pick = |members: &[usize]| members[world.between(0..members.len() as u64) as usize];
    let (node, other) = (pick(members), pick(members));
    let Some(machine) = world.machine(node) else { return };
    let cut = |routes: Vec<(usize, usize)>| {
        world
            .wires
            .cuts
            .send_modify(|cuts| cuts.extend(routes.iter().map(|(a, b)| (host(*a), host(*b)))))
    };
    let fault = world.between(0..23);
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
        14 => {
            cut(vec![(node, other), (other, node)]);
            format!("loses its link with {other}")
        }
        15 | 16 => {
            let key = delete_metadata(world);
            // A checkpoint that is deleted before Raft has heard of it is missed by a repair until it has.
            let repair = async || {
                world.verify(node, Part::Bucket, true).await.is_ok() && !is_needed(world, &key)
            };
            until_or_mended(world, members, "the bucket is repaired", repair).await;
            world.store.is_tampered.store(false, Relaxed);
            format!("has repaired the loss of {key}")
        }
        17 | 18 if put_back_old_copy(world, members, node).await => {
            "has had an old copy of its disk".to_owned()
        }
        17 | 18 => return,
        19 | 20 => {
            fail_some_uploads(world, node);
            "has some of its uploads fail".to_owned()
        }
        21 | 22 => {
            let Some(leader) = leader_of_a_closed_partition(world, members).await else { return };
            cut(members.iter().flat_map(|other| [(leader, *other), (*other, leader)]).collect());
            world.note(format!("broker {leader} is cut off while its uploads' epoch is collected"));
            return pass(12_000).await;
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

/// Such a partition holds no epoch, and needs the controller before it can take its next upload.
async fn leader_of_a_closed_partition(world: &World, members: &[usize]) -> Option<usize> {
    let leads_one = |node: &&usize| {
        let Some(broker) = world.broker(**node) else { return false };
        let topic = broker.controller.image().names.get(TOPIC).copied();
        broker
            .partitions
            .led()
            .iter()
            .any(|it| Some(it.id.topic) == topic && it.log().floor.is_none())
    };
    for _ in 0..100 {
        if let Some(node) = members.iter().find(leads_one) {
            return Some(*node);
        }
        pass(100).await;
    }
    None
}

/// Deletes the marker, or a metastore partition's newest checkpoint, or all of them. Returns what it was.
pub fn delete_metadata(world: &World) -> String {
    let series = format!("meta/1/metastore-{}", world.between(0..2));
    let (keys, kind) = (world.store.peek(&series), world.between(0..3));
    world.store.is_tampered.store(true, Relaxed);
    match keys.last() {
        Some((newest, _)) if kind == 0 => {
            world.store.remove(newest);
            newest.clone()
        }
        Some(_) if kind == 1 => {
            world.store.remove_all(&series);
            series
        }
        _ => {
            world.store.remove("cluster");
            "the marker".to_owned()
        }
    }
}

/// Whether `key` is that of a checkpoint or a series which is gone, and which no full checkpoint has replaced.
fn is_needed(world: &World, key: &str) -> bool {
    let series =
        key.trim_end_matches(|it: char| it.is_ascii_digit()).strip_suffix('/').unwrap_or(key);
    let is_full = |key, bytes| Checkpoint::open(key, bytes).unwrap().full;
    let stored = world.store.peek(series);
    key.starts_with("meta")
        && !stored.iter().any(|(it, bytes)| it == key || (it.as_str() > key && is_full(it, bytes)))
}

/// Copies a broker's disk as it runs, and puts that back a while later. One of several must rejoin, and a
/// single one refuse the copy, whereupon it gets its disk back. Returns false if the time was not right.
async fn put_back_old_copy(world: &Arc<World>, members: &[usize], node: usize) -> bool {
    let copy = world.copy_disk(node);
    pass(world.between(500..5000)).await;
    let stamps =
        world.store.peek("meta/1/disks").into_iter().filter_map(|(key, _)| stamps::parse_key(&key));
    let is_known =
        members.len() > 1 || stamps.into_iter().any(|stamp| stamp.writes > copy.writes());
    if !is_known || !world.is_healthy().await {
        return false;
    }
    world.expect_failure("is an old copy");
    world.crash(node);
    let newest = world.copy_disk(node);
    world.put_back(node, copy);
    let has_ended = async || world.machine(node).is_none() || world.broker(node).is_some();
    world.start(node);
    until_or_mended(world, members, "the old copy is refused or given up", has_ended).await;
    if members.len() == 1 {
        if world.broker(node).is_some() {
            world.violate("durable: the broker has started from an old copy".to_owned());
        }
        world.put_back(node, newest);
    }
    true
}

pub fn mend(world: &Arc<World>, members: &[usize]) {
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
        // A broker may still be due to crash at a named step.
        let with_all_up = async || {
            members.iter().for_each(|node| world.start(*node));
            condition().await
        };
        world.until(what, with_all_up).await;
    }
}
