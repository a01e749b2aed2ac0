//! A sound history passes, and each way of spoiling it is named.

use std::time::Duration;

use alluvion_harness::share::{ACCEPT, RELEASE};

use super::check;
use crate::history::{Kind::*, OffsetOperation::*, Outcome::*, *};

fn second(number: u64) -> Duration {
    Duration::from_secs(number)
}

fn id(number: u32) -> RecordId {
    RecordId { writer: 0, number }
}

/// Records 0 to 7 at those offsets. 4 and 5 were committed, and 6 was aborted.
fn sound() -> History {
    let mut history = History { transactions: vec![Succeeded, Failed], ..Default::default() };
    let writer = history.new_writer();
    for (offset, transaction) in
        (0..).zip([None, None, None, None, Some(0), Some(0), Some(1), None])
    {
        let (outcome, offset) = (Succeeded, Some(offset));
        history.send(writer, Sent { outcome, offset, transaction, ..Default::default() });
    }
    let all: Vec<_> = (0..8).map(|number| (number.into(), id(number))).collect();
    let committed: Vec<_> = all.iter().copied().filter(|(offset, _)| *offset != 6).collect();
    let records = committed.clone();
    history.runs.push(Run { is_committed: true, from: Some(0), records, ..Default::default() });
    let remains = Some(Remains { start: 0, all, committed });
    history.logs.push(Log { remains, ..Default::default() });
    history
}

fn remains(history: &mut History) -> &mut Remains {
    history.logs[0].remains.as_mut().unwrap()
}

#[track_caller]
fn finds(expected: &[Kind], spoil: impl FnOnce(&mut History)) {
    let mut history = sound();
    spoil(&mut history);
    let mut kinds: Vec<_> = check(&history).iter().map(|anomaly| anomaly.kind).collect();
    kinds.dedup();
    assert_eq!(kinds, expected);
}

#[test]
fn writes_are_held_to_their_acknowledgements() {
    finds(&[], |_| {});
    finds(&[Lost], |it| _ = remains(it).committed.remove(1));
    finds(&[Doubled], |it| remains(it).all.push((8, id(7))));
    finds(&[TwoValues], |it| {
        it.send(0, Sent { offset: Some(7), transaction: Some(1), ..Default::default() });
    });
    finds(&[Reordered], |it| {
        let (first, second) = (it.send(0, Sent::default()), it.send(0, Sent::default()));
        remains(it).committed.extend([(8, second), (9, first)]);
    });
    finds(&[Foreign], |it| it[id(2)].outcome = Failed);
}

#[test]
fn only_retention_and_compaction_excuse_a_missing_record() {
    let trim = |it: &mut History| (remains(it).start, _) = (1, remains(it).committed.remove(0));
    finds(&[Lost], trim);
    finds(&[], |it| (it.logs[0].expires, ()) = (true, trim(it)));
    let compact = |it: &mut History| {
        it.writers[0].resize(504, Sent::default());
        remains(it).committed[1] = (8, id(503));
        remains(it).committed.sort();
    };
    finds(&[Lost], compact);
    finds(&[], |it| (it.logs[0].is_compacted, ()) = (true, compact(it)));
}

#[test]
fn readers_may_neither_skip_nor_go_back() {
    finds(&[Skipped], |it| _ = it.runs[0].records.remove(2));
    finds(&[Skipped], |it| _ = it.runs[0].records.remove(0));
    let go_back = |it: &mut History, epoch_end: Option<i64>| {
        it.logs[0].epoch_ends.extend(epoch_end);
        it.runs[0].records.push((3, id(3)));
    };
    finds(&[Backwards], |it| go_back(it, None));
    finds(&[Backwards], |it| go_back(it, Some(2)));
    finds(&[], |it| go_back(it, Some(3)));
    finds(&[Backwards], |it| it.ends.push(End { log: 0, known_before: 8, answer: 7 }));
    let hand_over = |it: &mut History, to: usize| {
        let first = Run { is_in_group: true, from: None, ..it.runs.remove(0) };
        it.runs.push(Run { records: first.records[to..].to_vec(), ..first.clone() });
        it.runs.push(Run { records: first.records[..3].to_vec(), ..first });
    };
    finds(&[], |it| hand_over(it, 1));
    finds(&[Skipped], |it| hand_over(it, 4));
}

#[test]
fn a_transaction_is_seen_whole_or_not_at_all() {
    finds(&[AbortedRead], |it| it.runs[0].records.insert(6, (6, id(6))));
    finds(&[], |it| it.transactions[1] = Unknown);
    finds(&[Lost], |it| it.transactions[1] = Succeeded);
    finds(&[Torn], |it| (it.transactions[0], _) = (Unknown, remains(it).committed.remove(5)));
}

#[test]
fn committed_offsets_stay() {
    let asked = |operations: &[OffsetOperation]| {
        let operations = operations.to_vec();
        |it: &mut History| _ = it.offsets.insert("group".into(), operations)
    };
    finds(&[], asked(&[Fetch(-1), Commit(1, Unknown), Commit(2, Succeeded), Fetch(2), Fetch(1)]));
    finds(&[LostCommit], asked(&[Commit(1, Succeeded), Commit(2, Succeeded), Fetch(1)]));
    finds(&[LostCommit], asked(&[Commit(1, Unknown), Fetch(1), Fetch(-1)]));
    let copied = |originals: &'static [u32]| {
        move |it: &mut History| {
            let copy =
                |number: &u32| Sent { log: 1, copy_of: Some(id(*number)), ..Default::default() };
            let committed = (0..).zip(originals.iter().map(|at| it.send(0, copy(at)))).collect();
            let remains = Some(Remains { committed, ..Default::default() });
            it.logs.push(Log { source: Some(0), remains, ..Default::default() });
        }
    };
    finds(&[], copied(&[0, 1, 2, 3, 4, 5, 7]));
    finds(&[LostCommit], copied(&[0, 1, 0, 1]));
    finds(&[Skipped], copied(&[0, 2]));
}

#[test]
fn a_table_has_each_committed_record_once() {
    let with_rows = |spoil: fn(&mut Vec<(i64, RecordId)>)| {
        move |it: &mut History| {
            let mut rows = remains(it).committed.clone();
            spoil(&mut rows);
            it.logs[0].rows = Some(rows);
        }
    };
    finds(&[], with_rows(|_| {}));
    finds(&[Lost], with_rows(|rows| _ = rows.pop()));
    finds(&[Doubled], with_rows(|rows| rows.insert(2, rows[2])));
    finds(&[Backwards], |it| {
        it.logs[0].epoch_ends.insert(7);
        it.runs[0].records.push((7, id(7)));
        it.runs[0].is_table = true;
    });
}

#[test]
fn a_share_group_skips_nothing_and_leaves_alone_what_is_done() {
    finds(&[], |it| it.logs[0].done = Some((0..8).map(id).collect()));
    finds(&[Skipped], |it| it.logs[0].done = Some((1..8).map(id).collect()));
    let deliver_again = |answered, kind| {
        move |it: &mut History| {
            let first = it.holds.begin((0, 0), second(0), second(1));
            it.holds.confirm(first, second(1), second(answered), kind);
            it.holds.begin((0, 0), second(3), second(4));
        }
    };
    finds(&[], deliver_again(2, RELEASE));
    finds(&[Redelivered], deliver_again(2, ACCEPT));
    finds(&[], deliver_again(5, ACCEPT));
}

#[test]
fn a_search_finds_the_committed_records_of_its_key() {
    let searched = |key, known_before, found: &'static [u32]| {
        let found = found.iter().map(|it| (i64::from(*it), id(*it))).collect();
        move |it: &mut History| it.searches.push(Search { log: 0, key, known_before, found })
    };
    finds(&[], searched(3, 8, &[3]));
    finds(&[], searched(3, 3, &[]));
    finds(&[Skipped], searched(3, 4, &[]));
    finds(&[Doubled], searched(3, 8, &[3, 3]));
    finds(&[Foreign], searched(3, 8, &[3, 2]));
    finds(&[AbortedRead], searched(6, 8, &[6]));
}

#[test]
fn no_two_schemas_have_one_id() {
    let named = |name: &str| Registered { id: 1, name: name.to_owned(), may_be_deleted: true };
    finds(&[TwoValues], |it| it.schemas = vec![named("a"), named("b")]);
}

#[test]
fn a_restore_excuses_only_recent_inline_records_and_whole_transactions() {
    let restored = |safe_end, kept: usize, prepare: fn(&mut History)| {
        move |it: &mut History| {
            it.logs[0].known_end = safe_end;
            prepare(it);
            it.forget_after(&it.safe_at(Duration::ZERO));
            remains(it).all.truncate(kept);
            remains(it).committed.truncate(kept);
        }
    };
    finds(&[], restored(3, 3, |_| {}));
    finds(&[Lost], restored(3, 2, |_| {}));
    finds(&[Lost], restored(3, 3, |it| it.logs[0].is_never_inline = true));
    finds(&[Torn], restored(3, 5, |_| {}));
    finds(&[Lost], restored(3, 6, |it| it.runs[0].is_table = true));
}

#[test]
fn a_restore_may_tear_only_a_transaction_that_lost_records_of_an_early_commit() {
    let torn = |is_restored: bool, is_lost: bool| {
        move |it: &mut History| {
            (it.logs[0].commits_early, it.transactions[0]) = (true, Unknown);
            if is_restored {
                it.forget_after(&it.safe_at(Duration::ZERO));
            }
            remains(it).committed.remove(5);
            remains(it).all.retain(|(offset, _)| *offset != 5 || !is_lost);
        }
    };
    finds(&[], torn(true, true));
    finds(&[Torn], torn(true, false));
    finds(&[Torn], torn(false, true));
}

#[test]
fn a_record_that_compaction_has_removed_excuses_no_torn_transaction() {
    let torn = |other_sent_at: u64| {
        move |it: &mut History| {
            // Record 5 is gone, and another writer's record with its key is left. Record 8 is gone from a second log.
            (it.logs[0].commits_early, it.logs[0].is_compacted) = (true, true);
            it.logs.push(Log { remains: Some(Remains::default()), ..Default::default() });
            it[id(5)].at = second(2);
            it.send(0, Sent { log: 1, transaction: Some(0), ..Default::default() });
            let writer = it.new_writer();
            let other = Sent { at: second(other_sent_at), ..Default::default() };
            let same_key = (0..6).map(|_| it.send(writer, other.clone())).last().unwrap();
            it.forget_after(&it.safe_at(Duration::ZERO));
            let Remains { all, committed, .. } = remains(it);
            (all[5].1, committed[5].1) = (same_key, same_key);
        }
    };
    finds(&[], torn(1));
    finds(&[Torn], torn(3));
}
