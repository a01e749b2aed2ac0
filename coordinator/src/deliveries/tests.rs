use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Acknowledgement::*, *};

const LIMITS: Limits =
    Limits { lock_ms: 100, deliveries: 5, locks: 40, may_renew: true, has_dead_letters: true };

fn ask(member: &str, max_records: i64, is_exact: bool) -> Ask {
    Ask { member: member.into(), max_records, is_exact, lot_size: max_records }
}

/// Reads what is wanted of a log that has these batches and ends at `end`, as a leader does.
fn fetch(
    it: &mut Deliveries,
    ask: &Ask,
    log: &[Range<i64>],
    end: i64,
    now_ms: i64,
) -> Vec<Acquired> {
    let Some(wanted) = it.wanted(ask, LIMITS) else { return Vec::new() };
    let batches = log.iter().filter(|batch| batch.end > wanted.start && batch.start < wanted.end);
    let batches = Vec::from_iter(batches.cloned());
    let read_end = batches.last().map_or(0, |last| last.end).max(wanted.end.min(end));
    it.acquire(ask, wanted.start..read_end, &batches, LIMITS, now_ms)
}

#[test]
fn a_batch_that_keeps_coming_back_goes_out_in_ever_smaller_parts() {
    let (mut it, mut sizes) = (Deliveries::from(&Saved::at(0)), Vec::new());
    while it.dead().next().is_none() {
        let acquired = fetch(&mut it, &ask("a", 8, false), &[0..8, 8..16], 16, 0).remove(0);
        sizes.push((acquired.offsets.end, acquired.deliveries));
        assert!(it.release("a", LIMITS));
    }
    assert_eq!(sizes, [(8, 1), (8, 2), (8, 3), (4, 4), (1, 5)]);
    let dead = Dead { offsets: 0..1, cause: Cause::DeliveredTooOften, deliveries: 5 };
    assert_eq!(Vec::from_iter(it.dead()), [dead]);
}

#[test]
fn acknowledgements_are_taken_whole_or_not_at_all() {
    let mut it = Deliveries::from(&Saved::at(0));
    fetch(&mut it, &ask("a", 3, true), &[0..4, 4..8], 8, 0);
    let mut error = |member, end| {
        it.acknowledge(member, &[(0..1, Accept), (1..end, Reject)], LIMITS, 0)
            .err()
            .map(|it| it.error)
    };
    let errors = [error("b", 3), error("a", 4), error("a", 9), error("a", 3)];
    assert_eq!(
        errors,
        [Some(InvalidRecordState), Some(InvalidRecordState), Some(InvalidRequest), None]
    );
    assert_eq!((it.start, it.dead().count()), (1, 1));
}

/// Members fetch, answer, stall and go away, and leaders change. A plain table says what should have happened.
#[test]
fn every_record_ends_once_and_none_is_held_twice() {
    for seed in 0..300 {
        let (mut random, mut log, mut end) = (StdRng::seed_from_u64(seed), Vec::new(), 0);
        while end < 200 {
            let batch = end..end + random.random_range(1..15);
            end = batch.end;
            log.extend(random.random_bool(0.8).then_some(batch));
        }
        let mut open = BTreeSet::from_iter(log.iter().cloned().flatten());
        let (mut it, mut held) =
            (Deliveries::from(&Saved::at(0)), BTreeMap::<i64, (&str, i64)>::new());
        for now_ms in (0..).step_by(7) {
            assert!(now_ms < 1_000_000, "seed {seed} is stuck: {it:?}");
            it.expire(LIMITS, now_ms);
            held.retain(|_, (_, until_ms)| *until_ms > now_ms);
            let member = ["a", "b", "c"][random.random_range(0..3)];
            match random.random_range(0..40) {
                0 => (it, held) = (Deliveries::from(&Saved::from(&it)), BTreeMap::new()),
                1 => {
                    it.release(member, LIMITS);
                    held.retain(|_, (holder, _)| *holder != member);
                }
                2..20 => {
                    let ask = ask(member, random.random_range(1..30), random.random());
                    let acquired = fetch(&mut it, &ask, &log, end, now_ms);
                    assert!(acquired.iter().all(|it| it.deliveries <= LIMITS.deliveries));
                    let offsets = Vec::from_iter(acquired.into_iter().flat_map(|it| it.offsets));
                    assert!(!ask.is_exact || offsets.len() as i64 <= ask.max_records);
                    for offset in offsets {
                        let before = held.insert(offset, (member, now_ms + LIMITS.lock_ms));
                        assert!(
                            open.contains(&offset) && before.is_none(),
                            "seed {seed}: {offset}"
                        );
                    }
                }
                _ => {
                    let own = held.iter().filter(|(_, (holder, _))| *holder == member);
                    let kinds = [Accept, Accept, Release, Reject, Renew];
                    let said = own
                        .map(|(offset, _)| (*offset..offset + 1, kinds[random.random_range(0..5)]));
                    let said = Vec::from_iter(said);
                    it.acknowledge(member, &said, LIMITS, now_ms).unwrap();
                    for (offsets, kind) in said {
                        held.remove(&offsets.start);
                        held.extend(
                            (kind == Renew)
                                .then_some((offsets.start, (member, now_ms + LIMITS.lock_ms))),
                        );
                        assert!(kind != Accept || open.remove(&offsets.start));
                    }
                }
            }
            for dead in Vec::from_iter(it.dead()) {
                assert!(dead.cause == Cause::Rejected || dead.deliveries == LIMITS.deliveries);
                assert!(dead.offsets.clone().all(|offset| open.remove(&offset)), "seed {seed}");
                it.finish(dead.offsets);
            }
            assert!(
                open.first().is_none_or(|first| it.start <= *first),
                "seed {seed} skipped a record"
            );
            if it.start == end {
                break;
            }
        }
        assert!(open.is_empty());
    }
}

#[test]
fn a_partition_that_has_lost_its_end_has_those_offsets_delivered_again() {
    let mut it = Deliveries::from(&Saved::at(0));
    fetch(&mut it, &ask("a", 8, false), &[0..4, 4..8], 8, 0);
    it.acknowledge("a", &[(2..8, Accept)], LIMITS, 0).unwrap();
    let mut saved = Saved::from(&it);
    saved.truncate(4);
    let acquired = fetch(&mut Deliveries::from(&saved), &ask("a", 8, false), &[0..4, 4..6], 6, 0);
    assert_eq!(Vec::from_iter(acquired.into_iter().map(|it| it.offsets)), [0..2, 4..6]);
}
