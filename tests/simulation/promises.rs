//! The checks of what Alluvion promises. Each violation is named after its promise.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    sync::atomic::Ordering,
};

use alluvion_harness::{kafka, transactor::read_committed};
use alluvion_protocol::{batch::Batch, envelope, records::Record};
use alluvion_storage::{
    checkpoint::Checkpoint,
    l0::Sections,
    l1::{self, Extent},
};
use bytes::Bytes;

use super::{
    workload::{TOPIC, Workload},
    world::{World, pass},
};

pub fn values_in(batches: &[u8]) -> Vec<String> {
    let mut records = Vec::new();
    Batch::all(batches)
        .for_each(|batch| batch.scan(u64::MAX, |record: Record| records.push(record)).unwrap());
    kafka::values(&records)
}

/// The records of a series: its newest full checkpoint, and the changes after that.
pub fn replay(world: &World, series: &str) -> BTreeMap<Bytes, Bytes> {
    let (store, mut records) = (&world.store, BTreeMap::new());
    let mut checkpoints: Vec<_> = store
        .peek(series)
        .iter()
        .map(|(key, bytes)| Checkpoint::open(key, bytes).unwrap())
        .collect();
    checkpoints.drain(..checkpoints.iter().rposition(|checkpoint| checkpoint.full).unwrap_or(0));
    let numbers = Vec::from_iter(checkpoints.iter().map(|it| it.number));
    if !numbers.is_sorted_by(|a, b| a + 1 == *b) {
        world.violate(format!("{series} has a gap: {numbers:?}"));
    }
    for (key, value) in checkpoints.into_iter().flat_map(|checkpoint| checkpoint.records) {
        match value {
            Some(value) => records.insert(key, value),
            None => records.remove(&key),
        };
    }
    records
}

/// The values that a restore could find: in L0, or in L1 through the checkpoints.
fn restorable(world: &World, shards: u32) -> BTreeSet<String> {
    let (store, mut values) = (&world.store, BTreeSet::new());
    for (_, object) in store.peek("l0") {
        let spans = Sections::open(&object).unwrap().spans;
        let size: u32 = spans.iter().flat_map(|span| &span.batches).map(|batch| batch.size).sum();
        values.extend(values_in(&object[..size as usize]));
    }
    let (files, controller): (BTreeMap<_, _>, _) =
        (store.peek("l1").into_iter().collect(), replay(world, "meta/1/controller"));
    let records = (0..shards).flat_map(|shard| replay(world, &format!("meta/1/metastore-{shard}")));
    for (_, value) in records.filter(|(key, _)| key.starts_with(b"e")) {
        let extent: Extent = envelope::decode(&value).unwrap();
        let has_topic =
            controller.contains_key(format!("topic/{}", extent.partition.topic).as_bytes());
        if let Some(file) = files.get(&extent.file.to_string()).filter(|_| has_topic) {
            values.extend(values_in(&file[extent.position as usize..][..extent.size as usize]));
        }
    }
    values
}

/// Whenever something has been deleted: the bucket alone still has every acknowledged record.
pub async fn watch_restore_point(workload: Workload, shards: u32) {
    let (world, mut checked) = (&workload.world, 0);
    loop {
        pass(100).await;
        let deletions = world.store.deletions.load(Ordering::Relaxed);
        if world.store.is_tampered.load(Ordering::Relaxed)
            || std::mem::replace(&mut checked, deletions) == deletions
        {
            continue;
        }
        let restorable = restorable(world, shards);
        if let Some((_, lost)) =
            workload.ledger.lock().through_l0.iter().find(|(_, value)| !restorable.contains(value))
        {
            return world.violate(format!(
                "nothing live is deleted, the bucket is a restore point: {lost} is not in it"
            ));
        }
    }
}

/// Reads a partition whole, and holds it against all that was acknowledged or read before.
pub async fn check_partition(workload: &Workload, partition: i32) {
    let (world, mut records) = (&workload.world, Vec::new());
    let read = async || {
        let read = async {
            read_committed(&mut workload.leader(partition).await?, (TOPIC, partition), 1 << 20)
                .await
        };
        read.await.map(|read| records = read).is_ok()
    };
    world.until("a partition can be read", read).await;
    let values: BTreeMap<_, _> =
        records.iter().map(|it| it.offset.0).zip(kafka::values(&records)).collect();
    let (all, ledger) = (BTreeSet::from_iter(values.values()), workload.ledger.lock());
    if let Some((place, _)) =
        ledger.records.iter().find(|(at, _)| at.0 == partition && !values.contains_key(&at.1))
    {
        world.violate(format!("durable: {place:?} is gone"));
    }
    if let Some((_, lost)) =
        ledger.through_l0.iter().find(|(of, value)| *of == partition && !all.contains(value))
    {
        world.violate(format!("the bucket is a restore point: {lost} has not come back"));
    }
    if all.len() < values.len() {
        world.violate(format!("ordered, once: {partition} has a record twice"));
    }
    let (has_holes, mut last_numbers) = (ledger.has_holes, BTreeMap::new());
    drop(ledger);
    for (&offset, value) in &values {
        workload.witness(partition, offset, value);
        let (producer, number) = value
            .split_once(':')
            .map(|(a, b)| (a.parse::<i64>().unwrap(), b.parse::<i32>().unwrap()))
            .unwrap();
        let last = last_numbers.insert(producer, number).unwrap_or(-1);
        // A producer that is not idempotent skips what failed, and a batch that it gave up on may
        // still land behind those of its next connection. It must only never be doubled.
        if producer % 2 == 0 && (number <= last || (number > last + 1 && !has_holes)) {
            world.violate(format!("ordered, once: {value} follows {last} at {partition}@{offset}"));
        }
    }
}

/// With nothing being written, L0 drains, and L1 holds each record exactly once.
pub async fn check_nothing_dead_stays(world: &Arc<World>, records: usize) {
    let live_records = || {
        let extents = world
            .store
            .peek("l1")
            .into_iter()
            .flat_map(|(_, file)| l1::open_directory(&file).unwrap());
        extents.map(|extent| (extent.end_offset.0 - extent.base_offset.0) as usize).sum::<usize>()
    };
    // A shared file stays for its live extents, and may hold others that came too late.
    let drained = async || {
        world.store.peek("l0").is_empty()
            && live_records() >= records
            && (records > 0 || live_records() == 0)
    };
    if !world.until("nothing dead stays", drained).await {
        for (key, file) in ["l0", "l1"].into_iter().flat_map(|tier| world.store.peek(tier)) {
            world.note(format!(
                "{key} is left, with {:?}",
                l1::open_directory(&file).unwrap_or_default()
            ));
        }
        world.note(format!(
            "verify says {:?}",
            world.verify(0, alluvion_protocol::admin::Part::Bucket, false).await
        ));
    }
}

/// At rest, no memory is held for requests, uploads or placeholders.
pub async fn check_bounded(world: &World, node: usize) {
    let Some(budget) = world.broker(node).map(|broker| broker.budget.clone()) else { return };
    let pools = [&budget.requests, &budget.replies, &budget.uploads];
    let held = || {
        pools.iter().map(|pool| pool.used_bytes()).sum::<usize>()
            + budget.inline.used_bytes()
            + budget.backlog.used_bytes()
    };
    world.until("bounded: all memory has been given back", async || held() == 0).await;
}
