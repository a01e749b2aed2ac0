use std::ops::Range;

use alluvion_protocol::search::Layout;

use super::*;
use crate::metastore::fragments::{Change, Edit, Fragment, Stretch};

const TOPIC: TopicId = TopicId::fixed(1);

fn change<T: DeserializeOwned>(store: &Metastore, change: Change) -> T {
    run(store, Command::Fragments(change))
}

fn define(store: &Metastore, bucket_ms: i64) -> bool {
    change(
        store,
        Change::Define(TOPIC, Some(Layout::new(Vec::new(), Vec::new(), bucket_ms)), any()),
    )
}

fn upload(store: &Metastore) -> Fragment {
    let (incarnation, writer) = (Incarnation(1), writer(1));
    let file = change(store, Change::Register { incarnation, writer, returns: any() });
    Fragment { file, size: 9, rows: 1, plain_bytes: 1, ..Fragment::default() }
}

/// One that indexes these offsets, as they were in generation 0.
fn plan(store: &Metastore, offsets: Range<i64>) -> Edit {
    let version = store.look(|it| it.catalog(TOPIC)).unwrap().unwrap().version;
    let stretch = Stretch { offsets: Offset(offsets.start)..Offset(offsets.end), generation: 0 };
    let (added, covered) = (vec![upload(store)], vec![(3, stretch)]);
    Edit { topic: TOPIC, version, added, covered, ..Edit::default() }
}

fn make(store: &Metastore, edit: &Edit) -> bool {
    change(store, Change::Edit(edit.clone(), any()))
}

fn is_dead(store: &Metastore, edit: &Edit) -> bool {
    matches!(store.look(|it| it.file(edit.added[0].file)).unwrap(), Some(FileState::Dead { .. }))
}

fn gaps(store: &Metastore) -> Vec<(i64, i64)> {
    let coverage = store.look(|it| it.coverage(partition(1))).unwrap();
    coverage.gaps(Offset(0)..Offset(30), 0).iter().map(|it| (it.start.0, it.end.0)).collect()
}

#[test]
fn an_edit_is_refused_from_a_stale_leader_or_with_an_abandoned_file_and_may_be_repeated() {
    let store = empty();
    assert!(define(&store, 1000));
    let (first, rival) = (plan(&store, 0..10), plan(&store, 0..20));
    assert!(make(&store, &first) && !make(&store, &rival) && !make(&store, &first));
    assert!(is_dead(&store, &rival) && !is_dead(&store, &first));

    let mut swap = Edit { removed: vec![first.added[0].file], ..plan(&store, 10..20) };
    swap.added.push(upload(&store));
    run::<()>(&store, Command::Abandon { files: vec![swap.added[1].file] });
    assert!(!make(&store, &swap) && is_dead(&store, &swap));
    assert_eq!(store.look(|it| it.fragments(TOPIC, 0)).unwrap(), first.added);
    assert_eq!(gaps(&store), [(10, 30)]);
}

#[test]
fn a_rewrite_that_removes_records_uncovers_them_even_while_they_are_being_indexed() {
    let store = empty();
    let (old, new) = (register(&store), register(&store));
    commit(&store, old, &[0, 10, 20].map(|base| extent(old, partition(1), base, 0)));
    assert!(define(&store, 1000) && make(&store, &plan(&store, 0..25)));
    let (late, output) = (plan(&store, 25..30), extent(new, partition(1), 10, 0));
    let inputs = vec![(Offset(20), old)];
    let replacements =
        vec![Replacement { inputs, output, drops_records: true, forgets: Vec::new() }];
    assert_eq!(
        run::<Vec<bool>>(&store, Command::Swap { file: new, replacements, returns: any() }),
        [true]
    );
    assert!(make(&store, &late));
    assert_eq!(gaps(&store), [(10, 20), (25, 30)]);
}

#[test]
fn fragments_go_with_their_layout_or_their_topic_a_few_at_a_time() {
    let store = empty();
    assert!(define(&store, 1000));
    let mut many = plan(&store, 0..10);
    many.added.extend((0..300).map(|_| upload(&store)));
    assert!(make(&store, &many) && define(&store, 1000) && !is_dead(&store, &many));
    let late = plan(&store, 10..20);
    assert!(!define(&store, 2000) && !make(&store, &plan(&store, 0..10)) && define(&store, 2000));
    assert!(!make(&store, &late) && is_dead(&store, &many));
    assert_eq!(gaps(&store), [(0, 30)]);

    let last = plan(&store, 0..10);
    assert!(make(&store, &last));
    assert!(run::<bool>(&store, Command::DropTopic { topic: TOPIC, returns: any() }));
    assert!(define(&store, 2000) && is_dead(&store, &last));
    assert_eq!(store.look(|it| Ok((it.catalogs()?, it.live_files(0)?))).unwrap(), (vec![], vec![]));
}
