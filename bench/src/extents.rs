//! One partition of the metastore on sled, without Raft or a store, as its extents grow tenfold.

use std::{hint::black_box, path::Path, sync::Arc, time::Instant};

use alluvion_metadata::{
    checkpoints::Written,
    metastore::{Command, Metastore, ResumeState},
    view::{SledPages, View},
};
use alluvion_protocol::{Incarnation, Offset, PartitionId, Shard, envelope};
use alluvion_replication::{Returns, StateMachine};
use alluvion_storage::{
    checkpoint::{Checkpoint, Series},
    l0::WriterId,
    l1::{Extent, L1Id},
};
use bytes::Bytes;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    measure::{MIB, resident_mib, show},
    speed::Report,
};

const PARTITIONS: i32 = 1000;
const LOOKUPS: u32 = 20_000;
/// Of the default memory limit: sled's share, and that of one of four partitions for its changes.
const CACHE_BYTES: usize = 5 << 20;
const CHANGES_BYTES: usize = 4 << 20;
/// The most log that follows a snapshot of either size.
const LOG_BYTES: usize = 2 << 20;

fn any<T>() -> Returns<T> {
    Returns::bind(|_| ()).1
}

fn apply(metastore: &Metastore, command: &Command) -> Bytes {
    metastore.apply(metastore.head().applied + 1, &envelope::encode(command)).unwrap().reply
}

fn partition(index: i32) -> PartitionId {
    PartitionId { topic: Default::default(), index }
}

/// One shared file, with an extent of every partition. Returns the size of its commit.
fn add_round(metastore: &Metastore, round: i64) -> usize {
    let writer = WriterId { node: Default::default(), boot: Default::default() };
    let register =
        Command::Register { incarnation: Incarnation(1), writer, count: 1, returns: any() };
    let file = envelope::decode::<Vec<L1Id>>(&apply(metastore, &register)).unwrap()[0];
    let at_ms = 1_800_000_000_000 + round * 30_000;
    let extent = |index| Extent {
        partition: partition(index),
        base_offset: Offset(round * 30),
        end_offset: Offset(round * 30 + 30),
        max_timestamp: at_ms,
        file,
        position: index as u64 * 31_000,
        size: 30_000,
        index_size: 40,
        appended_ms: (at_ms, at_ms),
        merges: 0,
    };
    let extents = (0..PARTITIONS).map(|index| (extent(index), ResumeState::default(), Vec::new()));
    let commit =
        Command::Commit { file, extents: extents.collect(), forget_before_ms: 0, returns: any() };
    apply(metastore, &commit);
    envelope::encode(&commit).len()
}

/// Returns whether it was a full one, and its bytes.
fn checkpoint(metastore: &Metastore) -> (bool, f64) {
    let (head, records) = metastore.capture().unwrap();
    let blank = Checkpoint::fence(
        Default::default(),
        Incarnation(1),
        Series::Controller,
        head.checkpoints.number + 1,
    );
    let checkpoint =
        Checkpoint { index: head.applied, full: head.checkpoints.wants_full(), ..blank };
    let bytes = checkpoint.seal_with(records).len() as u64;
    apply(metastore, &Command::Checkpointed(Some(Written::of(&checkpoint, bytes))));
    (checkpoint.full, bytes as f64)
}

fn open(folder: &Path) -> Metastore {
    let pages = Arc::new(SledPages::open(folder, CACHE_BYTES).unwrap());
    Metastore::new(Shard(0), View::new(pages, CHANGES_BYTES), || true)
}

fn disk_bytes(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |it| it.len()),
    }
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let (began, result) = (Instant::now(), work());
    show(what, began.elapsed().as_secs_f64() * 1000.0, "ms");
    result
}

pub fn run(report: &mut Report) {
    let mut restarts = Vec::new();
    for rounds in [100, 1000] {
        println!("  with {} extents", rounds * i64::from(PARTITIONS));
        let (folder, idle_mib) = (tempfile::tempdir().unwrap(), resident_mib(std::process::id()));
        let (path, mut random) = (folder.path().join("sled"), StdRng::seed_from_u64(1));
        let metastore = open(&path);
        let mut written = 0.0;
        for round in 0..rounds - 1 {
            add_round(&metastore, round);
            written += checkpoint(&metastore).1;
        }
        timed("a commit of 1,000 extents", || add_round(&metastore, rounds - 1));
        let (is_full, bytes) = timed("the checkpoint after it", || checkpoint(&metastore));
        show(if is_full { "its size, a full one" } else { "its size" }, bytes / MIB, "MiB");
        show(
            "all checkpoints so far, for each extent",
            written / (rounds * i64::from(PARTITIONS)) as f64,
            "bytes",
        );
        let began = Instant::now();
        for _ in 0..LOOKUPS {
            let (id, offset) = (
                partition(random.random_range(0..PARTITIONS)),
                random.random_range(0..rounds * 30),
            );
            black_box(metastore.look(|it| it.extents(id, Offset(offset), 32)).unwrap());
        }
        show(
            "a lookup of 32 extents at a random offset",
            (began.elapsed() / LOOKUPS).as_secs_f64() * 1e6,
            "µs",
        );
        show("memory since the start", resident_mib(std::process::id()) - idle_mib, "MiB");
        apply(&metastore, &Command::Checkpointed(None));
        show("its size", timed("a full checkpoint", || checkpoint(&metastore)).1 / MIB, "MiB");
        let snapshot = timed("a Raft snapshot", || metastore.snapshot().unwrap());
        show("its size", snapshot.len() as f64 / MIB, "MiB");
        show("sled's disk", disk_bytes(&path) as f64 / MIB, "MiB");
        drop(metastore);
        let (began, metastore, mut log_bytes) = (Instant::now(), open(&path), 0);
        timed("loading the snapshot", || metastore.restore(&snapshot).unwrap());
        for round in rounds.. {
            log_bytes += add_round(&metastore, round);
            if log_bytes > LOG_BYTES {
                break;
            }
        }
        restarts.push(began.elapsed().as_secs_f64());
    }
    report.add("A restart with a million extents", restarts[1], "s").at_most(5.0);
    report.add("The same, as extents grow", restarts[1], "s").against("100,000", restarts[0]);
}
