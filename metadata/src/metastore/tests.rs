mod fragments;

use std::collections::BTreeMap;

use alluvion_protocol::{BootId, NodeId};
use alluvion_replication::Returns;
use alluvion_storage::checkpoint::{Checkpoint, Series};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::*;
use crate::view::MemoryPages;

fn empty() -> Metastore {
    empty_at_version_2(true)
}

fn empty_at_version_2(is_at_version_2: bool) -> Metastore {
    let view = View::new(std::sync::Arc::<MemoryPages>::default(), 2000);
    Metastore::new(Shard(1), view, move || is_at_version_2)
}

fn any<T>() -> Returns<T> {
    Returns::bind(|_| ()).1
}

fn run<T: DeserializeOwned>(store: &Metastore, command: Command) -> T {
    let applied = store.apply(store.head().applied + 1, &envelope::encode(&command)).unwrap();
    envelope::decode(&applied.reply).unwrap()
}

fn ask<T: DeserializeOwned>(store: &Metastore, query: Query) -> T {
    envelope::decode(&store.query(&envelope::encode(&query)).unwrap()).unwrap()
}

fn writer(boot: u64) -> WriterId {
    WriterId { node: NodeId(1), boot: BootId(boot) }
}

fn registration(count: u32) -> Command {
    Command::Register { incarnation: Incarnation(1), writer: writer(1), count, returns: any() }
}

fn register(store: &Metastore) -> L1Id {
    run::<Vec<L1Id>>(store, registration(1))[0]
}

fn partition(topic: u128) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(topic)), index: 3 }
}

/// Ten offsets from `base`.
fn extent(file: L1Id, partition: PartitionId, base: i64, max_timestamp: i64) -> Extent {
    let (base_offset, end_offset) = (Offset(base), Offset(base + 10));
    let blank = Extent { size: 5, index_size: 1, ..Extent::default() };
    Extent { partition, base_offset, end_offset, max_timestamp, file, ..blank }
}

fn commit(store: &Metastore, file: L1Id, extents: &[Extent]) -> Vec<i64> {
    let extents =
        extents.iter().map(|extent| (*extent, ResumeState::default(), Vec::new())).collect();
    let l1_states: Vec<L1State> =
        run(store, Command::Commit { file, extents, forget_before_ms: 0, returns: any() });
    l1_states.iter().map(|l1| l1.next_offset.0).collect()
}

fn is_purged(store: &Metastore, file: L1Id) -> bool {
    store.look(|it| it.standing(file, false)).unwrap() == Standing::Forgotten
}

fn is_dead(store: &Metastore, file: L1Id) -> bool {
    let files = store.look(|it| it.unsettled_files(0)).unwrap();
    files.iter().any(|(id, state)| *id == file && matches!(state, FileState::Dead { .. }))
}

#[test]
fn nothing_live_is_deleted_when_a_commit_is_repeated_or_abandoned_late() {
    let store = empty();
    let file = register(&store);
    let extents = [extent(file, partition(1), 0, 0)];
    assert_eq!(commit(&store, file, &extents), [10]);
    assert_eq!(commit(&store, file, &extents), [10]);
    run::<()>(&store, Command::Abandon { files: vec![file] });
    run::<()>(&store, Command::Purge(vec![file]));
    assert!(!is_dead(&store, file) && !is_purged(&store, file));
}

#[test]
fn a_swap_needs_its_inputs_unchanged_and_may_be_repeated() {
    let store = empty();
    let inputs = [(0, 20), (10, 90), (20, 50)]
        .map(|(base, time)| extent(register(&store), partition(1), base, time));
    inputs.iter().for_each(|extent| drop(commit(&store, extent.file, &[*extent])));
    let swap = |file, inputs: &[Extent]| {
        let end_offset = inputs[inputs.len() - 1].end_offset;
        let output = Extent { file, end_offset, max_timestamp: 20, ..inputs[0] };
        let inputs = inputs.iter().map(|it| (it.end_offset, it.file)).collect();
        let replacements =
            vec![Replacement { inputs, output, drops_records: true, forgets: Vec::new() }];
        run::<Vec<bool>>(&store, Command::Swap { file, replacements, returns: any() })[0]
    };
    let [winner, loser, gappy] = [(); 3].map(|()| register(&store));
    assert!(!swap(gappy, &[inputs[0], inputs[2]]));
    assert!(swap(winner, &inputs[..2]) && swap(winner, &inputs[..2]) && !swap(loser, &inputs[1..]));
    let files = [inputs[0].file, inputs[1].file, inputs[2].file, winner, loser, gappy];
    assert_eq!(files.map(|file| is_dead(&store, file)), [true, true, false, false, true, true]);
    assert_eq!(
        ask::<Option<Extent>>(&store, Query::Time(partition(1), 30, Offset(0), any())),
        Some(inputs[2])
    );
}

#[test]
fn a_replica_that_has_moved_away_is_not_read_as_empty() {
    let store = empty();
    let file = register(&store);
    store.clear();
    assert!(store.look(|it| it.standing(file, true)).is_err() && store.capture().is_err());
}

#[test]
fn dead_is_final() {
    let store = empty();
    let file = register(&store);
    run::<()>(&store, Command::Restarted { writer: writer(1) });
    assert!(!is_dead(&store, file));
    run::<()>(&store, Command::Restarted { writer: writer(2) });
    assert_eq!(commit(&store, file, &[extent(file, partition(1), 0, 0)]), [0]);
    run::<()>(&store, Command::Purge(vec![file]));
    assert_eq!(commit(&store, file, &[extent(file, partition(1), 0, 0)]), [0]);
    assert!(is_purged(&store, file));
    assert!(!is_purged(&store, L1Id { number: file.number + 1, ..file }));
}

#[test]
fn a_shared_file_dies_with_its_last_topic() {
    let store = empty();
    let file = register(&store);
    commit(&store, file, &[extent(file, partition(1), 0, 0), extent(file, partition(2), 0, 0)]);
    for (topic, dead) in [(1, false), (2, true)] {
        assert!(run::<bool>(
            &store,
            Command::DropTopic { topic: partition(topic).topic, returns: any() }
        ));
        assert_eq!(is_dead(&store, file), dead);
    }
    let late = register(&store);
    assert_eq!(commit(&store, late, &[extent(late, partition(1), 0, 0)]), [0]);
    assert!(is_dead(&store, late));
}

#[test]
fn deleting_records_frees_whole_extents_and_hides_no_later_one() {
    let store = empty();
    let extents = [(0, 90), (10, 20), (20, 50)]
        .map(|(base, time)| extent(register(&store), partition(1), base, time));
    extents.iter().for_each(|extent| drop(commit(&store, extent.file, &[*extent])));
    let l1: Option<L1State> =
        run(&store, Command::Trim { partition: partition(1), start: Offset(15), returns: any() });
    assert_eq!(
        (l1.unwrap().bytes, extents.map(|extent| is_dead(&store, extent.file))),
        (10, [true, false, false])
    );
    assert_eq!(
        ask::<Option<Extent>>(&store, Query::Time(partition(1), 30, Offset(15), any())),
        Some(extents[2])
    );

    run::<Option<L1State>>(
        &store,
        Command::Trim { partition: partition(1), start: Offset(40), returns: any() },
    );
    let late = register(&store);
    assert_eq!(commit(&store, late, &[extent(late, partition(1), 30, 0)]), [40]);
    assert!(is_dead(&store, late));
}

#[test]
fn lookups_snapshots_and_checkpoints_agree_with_a_model() {
    for seed in 0..30 {
        let (mut random, mut store) = (StdRng::seed_from_u64(seed), empty());
        let (mut model, mut restored) = (Vec::<Extent>::new(), BTreeMap::new());
        for _ in 0..60 {
            let (file, next) = (register(&store), 10 * model.len() as i64);
            let base = next + [0, 0, 0, -10, 10][random.random_range(0..5)];
            let new = extent(file, partition(1), base, random.random_range(-1..100));
            commit(&store, file, &[new]);
            model.extend((base == next).then_some(new));
            assert_eq!(is_dead(&store, file), base != next);

            let (offset, time) =
                (Offset(random.random_range(0..=next)), random.random_range(0..110));
            let expected =
                model.iter().filter(|extent| extent.end_offset > offset).take(EXTENTS_PER_LOOKUP);
            let query = Query::Extents(partition(1), offset, any());
            assert!(ask::<(L1State, Vec<Extent>)>(&store, query).1.iter().eq(expected));
            let expected = model.iter().find(|extent| extent.max_timestamp >= time).copied();
            assert_eq!(
                ask::<Option<Extent>>(&store, Query::Time(partition(1), time, Offset(0), any())),
                expected
            );

            if random.random_bool(0.5) {
                let (head, records) = store.capture().unwrap();
                let records: Vec<(Bytes, Option<Bytes>)> =
                    envelope::decode(&records.after(&())).unwrap();
                let (number, full) = (head.checkpoints.number + 1, head.checkpoints.wants_full());
                restored.retain(|_, _| !full);
                restored.extend(records.clone());
                restored.retain(|_, value| value.is_some());
                let all = store.records().unwrap().into_iter().map(|(key, it)| (key, Some(it)));
                assert!(restored.clone().into_iter().eq(all));
                // A change that comes while the checkpoint is uploaded belongs to the next one.
                run::<()>(&store, Command::Purge(vec![file]));
                let blank = Checkpoint::fence(
                    Default::default(),
                    Incarnation(1),
                    Series::Controller,
                    number,
                );
                let checkpoint = Checkpoint { index: head.applied, full, records, ..blank };
                run::<()>(&store, Command::Checkpointed(Some(Written::of(&checkpoint, 9000))));
            } else if random.random_bool(0.2) {
                let snapshot = store.snapshot().unwrap();
                store = empty_at_version_2(random.random());
                store.restore(&snapshot).unwrap();
            }
        }
    }
}

#[test]
fn a_long_read_such_as_a_checkpoint_holds_up_no_entry_and_sees_none() {
    let store = empty();
    let first = register(&store);
    let during = |it: &Transaction<'_>| {
        commit(&store, first, &[extent(first, partition(1), 0, 0)]);
        run::<Vec<L1Id>>(&store, registration(500));
        store.snapshot()?;
        it.unsettled_files(0)
    };
    assert_eq!(store.look(during).unwrap().len(), 1);
    assert_eq!(store.look(|it| it.unsettled_files(0)).unwrap().len(), 500);
}
