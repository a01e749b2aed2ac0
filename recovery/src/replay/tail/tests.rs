use alluvion_protocol::TransactionNumber;
use alluvion_protocol::{
    BootId, LeaderEpoch,
    batch::{BatchInfo, Producer},
    transaction::{Decision, Marker, ProducerIdAndEpoch},
};
use alluvion_storage::l0::{L0Object, WriterId};

use super::*;

/// One record, which the result names by `name`.
fn batch(name: u8, offset: Option<i64>) -> Candidate {
    let writer = WriterId { node: Default::default(), boot: BootId(1) };
    let id = L0Id { writer, sequence: name.into(), ..L0Id::default() };
    Candidate {
        object: L0Object { id, size: 100 },
        position: 0,
        crc: 0,
        info: BatchInfo { size: 70, offsets: 1, ..BatchInfo::default() },
        leader_epoch: LeaderEpoch(0),
        written_at_ms: 0,
        follows_inline: false,
        is_copy: false,
        not_before: Offset(0),
        offset: offset.map(Offset),
    }
}

fn sequenced(
    name: u8,
    offset: Option<i64>,
    base_sequence: i32,
    transaction: Option<u64>,
) -> Candidate {
    let mut batch = batch(name, offset);
    batch.info.producer = Some(Producer { id: ProducerId(1), epoch: 0, base_sequence });
    batch.info.transaction = transaction.map(TransactionNumber);
    batch
}

/// A letter for each offset: a batch's name, `+` and `-` for markers, and `_` for a gap.
fn restored(batches: &[Candidate], decision: Option<(Decision, Option<i64>)>) -> (String, Doubts) {
    let (mut log, mut tail, mut decisions) =
        (Log::default(), Tail::default(), Decisions::default());
    tail.batches = batches.to_vec();
    if let Some((decision, offset)) = decision {
        let producer = ProducerIdAndEpoch { id: ProducerId(1), epoch: 0 };
        let marker = Marker { producer, decision, coordinator_epoch: 0 };
        decisions.known.insert((ProducerId(1), decision));
        tail.markers
            .extend(offset.map(|at| (Offset(at), Marked { marker, batches: 1, written_at_ms: 0 })));
    }
    let doubts = replay(&mut log, tail, &[], &decisions, 1000, 0);
    assert_eq!(log.stable_offset(), log.end_offset);
    let letters = log.runs.iter().map(|run| match run.source {
        Source::L0(object) | Source::Copied(object) => {
            char::from(object.id.sequence as u8).to_string()
        }
        Source::Marker(marker, _) => if marker.decision.commits() { "+" } else { "-" }.to_owned(),
        Source::Gap | Source::Inline(_) => "_".repeat(run.batches[0].info.offsets as usize),
    });
    (letters.collect(), doubts)
}

#[test]
fn a_batch_without_an_outcome_stays_unless_the_anchors_leave_no_room() {
    let (a, b) = (batch(b'a', None), batch(b'b', None));
    assert_eq!(restored(&[a, b, batch(b'c', Some(0))], None), ("c".into(), Doubts::default()));
    assert_eq!(restored(&[a, b, batch(b'c', Some(2))], None), ("abc".into(), Doubts::default()));
    assert_eq!(restored(&[a, batch(b'c', Some(3)), batch(b'd', None)], None).0, "a__cd");
    let (log, doubts) = restored(&[a, b, batch(b'c', Some(1))], None);
    assert_eq!((log.as_str(), doubts.moved_from), ("abc", Some(Offset(1))));
}

#[test]
fn another_writers_batches_fill_the_gaps_and_keep_their_producers_order() {
    let far = |mut batch: Candidate| {
        batch.object.id.writer.boot = BootId(2);
        batch
    };
    let anchors = [batch(b'a', Some(0)), batch(b'b', Some(2))];
    let others = [far(batch(b'x', None)), far(batch(b'y', None))];
    assert_eq!(restored(&[anchors, others].concat(), None), ("axby".into(), Doubts::default()));
    let moved = [
        sequenced(b'a', Some(0), 0, None),
        sequenced(b'c', None, 2, None),
        far(sequenced(b'b', None, 1, None)),
    ];
    assert_eq!(restored(&moved, None).0, "abc");
}

#[test]
fn a_batch_after_lost_inline_ones_stays_in_its_own_transaction() {
    let first = Decision::default().next(true);
    let (log, doubts) = restored(&[sequenced(b'b', None, 0, Some(2))], Some((first, Some(2))));
    assert_eq!((log.as_str(), doubts.incomplete.len()), ("__+b-", 1));

    let mut late = Candidate { follows_inline: true, ..sequenced(b'b', None, 2, Some(1)) };
    late.object.id.writer.boot = BootId(2);
    let batches = [sequenced(b'a', Some(0), 0, None), late, batch(b'c', Some(4))];
    assert_eq!(restored(&batches, Some((first, Some(3)))).0, "ab_+c");
}

#[test]
fn a_retry_comes_back_once_and_in_order() {
    let sent = |name, offset, sequence| sequenced(name, offset, sequence, None);
    assert_eq!(
        restored(&[sent(b'a', None, 0), sent(b'b', None, 1), sent(b'c', Some(1), 1)], None),
        ("ac".into(), Doubts::default())
    );
    assert_eq!(
        restored(&[sent(b'a', None, 0), sent(b'b', None, 0), sent(b'c', None, 1)], None).0,
        "ac"
    );
    assert_eq!(
        restored(&[sent(b'a', None, 1), sent(b'b', None, 0), sent(b'c', None, 1)], None).0,
        "bc"
    );
    assert_eq!(restored(&[sent(b'a', Some(0), 0), sent(b'b', None, 2)], None).0, "a");
}

#[test]
fn a_marker_that_never_reached_the_bucket_is_written_where_it_was() {
    let batches = [
        sequenced(b'a', Some(0), 0, Some(1)),
        batch(b'b', Some(2)),
        sequenced(b'c', Some(3), 1, Some(2)),
    ];
    let second = Decision::default().next(true).next(true);
    assert_eq!(restored(&batches, Some((second, Some(4)))), ("a+bc+".into(), Doubts::default()));
    let (log, doubts) = restored(&batches, Some((Decision::default().next(true), None)));
    assert_eq!((log.as_str(), doubts.aborted.len()), ("a+bc-", 1));
}

#[test]
fn a_commit_is_not_put_before_its_own_batch_and_an_abort_rejects_a_late_one() {
    let (ghost, own) = (batch(b'a', None), sequenced(b'b', None, 0, Some(1)));
    assert_eq!(restored(&[ghost, own], Some((Decision::default().next(true), Some(1)))).0, "ab+");
    assert_eq!(restored(&[ghost, own], Some((Decision::default().next(false), Some(1)))).0, "a-");
}

#[test]
fn a_batch_does_not_take_the_place_of_a_lost_inline_one_that_came_before_it() {
    let copy = Candidate { is_copy: true, ..batch(b'a', Some(1)) };
    let later = Candidate { not_before: Offset(2), ..batch(b'b', None) };
    assert_eq!(restored(&[copy, later], None).0, "_ab");
}

#[test]
fn of_two_copies_the_one_that_is_collected_last_is_kept() {
    let (mut new, old) = (batch(b'a', Some(0)), batch(b'b', Some(0)));
    new.object.id.epoch.0 += 1;
    let batches = [old, new].map(|it| Candidate { is_copy: true, ..it }).to_vec();
    let mut tail = Tail { batches, ..Tail::default() };
    tail.drop_older_copies();
    assert_eq!(restored(&tail.batches, None).0, "a");
}
