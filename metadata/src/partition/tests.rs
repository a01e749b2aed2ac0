use alluvion_protocol::{ProducerId, batch::Producer, envelope};
use alluvion_storage::l0::{L0Id, L0Object, WriterId};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Verdict::*, *};

fn grant(ticket: u64, floor: u64) -> Command {
    Command::Open(Grant { ticket: Ticket(ticket), floor: ClusterEpoch(floor) })
}

fn open_log() -> Log {
    let mut log = Log::default();
    log.begin_epoch(LeaderEpoch(0));
    log.apply(grant(1, 5));
    log
}

/// One batch of two records, from producer 1 if it has an epoch and a sequence.
fn placeholder(cluster_epoch: u64, producer: Option<(i16, i32)>) -> Placeholder {
    let writer = WriterId { node: Default::default(), boot: Default::default() };
    let id = L0Id { epoch: ClusterEpoch(cluster_epoch), writer, ..L0Id::default() };
    let producer =
        producer.map(|(epoch, base_sequence)| Producer { id: ProducerId(1), epoch, base_sequence });
    let info =
        BatchInfo { size: 100, offsets: 2, max_timestamp: 9, producer, ..Default::default() };
    Placeholder {
        source: Source::L0(L0Object { id, size: 200 }),
        leader_epoch: LeaderEpoch(0),
        batches: vec![(0, info)],
    }
}

fn append(log: &mut Log, placeholders: Vec<Placeholder>) -> Vec<Verdict> {
    log.apply(Command::Append { placeholders, now_ms: 1000, forget_before_ms: 0 })
}

fn send(log: &mut Log, epoch: i16, sequence: i32) -> Verdict {
    append(log, vec![placeholder(5, Some((epoch, sequence)))])[0]
}

fn reconciled(offset: Offset, floor: u64) -> Command {
    Command::Reconciled { offset, l1_bytes: 0, floor: ClusterEpoch(floor), forget_before_ms: 0 }
}

#[test]
fn a_transaction_holds_l0_until_its_marker_is_in_l1() {
    let (mut log, decision) =
        (open_log(), alluvion_protocol::transaction::Decision::default().next(true));
    let mut batch = placeholder(5, Some((0, 0)));
    batch.batches[0].1.transaction = Some(decision.number);
    append(&mut log, vec![batch]);
    let producer =
        alluvion_protocol::transaction::ProducerIdAndEpoch { id: ProducerId(1), epoch: 0 };
    let mark =
        Command::Mark { marker: Marker { producer, decision, coordinator_epoch: 0 }, now_ms: 0 };
    let commands = [
        reconciled(Offset(2), 6),
        Command::Close,
        mark,
        reconciled(Offset(2), 9),
        reconciled(Offset(3), 9),
        Command::Close,
    ];
    let holds = commands.map(|command| {
        log.apply(command);
        log.holds().map(|epoch| epoch.0)
    });
    assert_eq!(holds, [Some(6), Some(6), Some(6), Some(6), Some(9), None]);
}

#[test]
fn ordered_once_follows_kafkas_rules_for_sequences() {
    let mut log = open_log();
    assert_eq!(send(&mut log, 1, i32::MAX - 1), Appended(Offset(0)));
    assert_eq!(send(&mut log, 1, 2), OutOfOrder);
    assert_eq!(send(&mut log, 1, 0), Appended(Offset(2)));
    log.apply(reconciled(Offset(4), 5));
    assert_eq!(send(&mut log, 1, i32::MAX - 1), Duplicate(Offset(0), 9));
    assert_eq!(send(&mut log, 0, 2), StaleProducerEpoch);
    assert_eq!(send(&mut log, 2, 2), OutOfOrder);
    assert_eq!(send(&mut log, 2, 0), Appended(Offset(4)));
    for sequence in [2, 4, 6, 8, 10] {
        send(&mut log, 2, sequence);
    }
    assert_eq!(send(&mut log, 2, 2), Duplicate(Offset(6), 9));
    assert_eq!(send(&mut log, 2, 0), OutOfOrder);
}

#[test]
fn batches_that_are_put_back_in_another_order_than_their_objects_can_be_read() {
    use alluvion_protocol::{batch::Batch, builder};

    let batches = [1, 2, 3].map(builder::gap);
    let (object, size) = (batches.concat(), batches[0].len());
    for order in [[0, 1, 2], [1, 0, 2], [2, 1, 0], [0, 2, 1], [1, 2, 0]] {
        let mut log = Log::default();
        for at in order {
            let (source, info) =
                (placeholder(1, None).source, Batch::first(&batches[at]).unwrap().info);
            log.put_back(source, (at * size) as u32, info, LeaderEpoch(0), 0);
        }
        let read = log.runs.iter().flat_map(|run| run.checked(&object[run.range()]));
        let sizes = Vec::from_iter(read.map(|batch| batch.unwrap().info.offsets as usize));
        assert_eq!(sizes, order.map(|at| at + 1));
    }
}

#[test]
fn an_expired_producer_may_send_any_sequence() {
    let mut log = open_log();
    send(&mut log, 0, 0);
    let placeholders = vec![placeholder(5, Some((0, 77)))];
    let verdicts =
        log.apply(Command::Append { placeholders, now_ms: 9000, forget_before_ms: 1001 });
    assert_eq!(verdicts, [Appended(Offset(2))]);
}

#[test]
fn nothing_is_appended_past_a_refused_placeholder() {
    let mut log = open_log();
    let verdicts = append(&mut log, [5, 4, 6].map(|epoch| placeholder(epoch, None)).into());
    assert_eq!(verdicts, [Appended(Offset(0)), Fenced, Fenced]);
    log.begin_epoch(LeaderEpoch(1));
    assert_eq!(append(&mut log, vec![placeholder(5, None)]), [StaleLeaderEpoch]);
}

#[test]
fn an_epoch_without_records_ends_where_the_next_begins() {
    let mut log = open_log();
    send(&mut log, 0, 0);
    log.apply(reconciled(Offset(2), 5));
    log.begin_epoch(LeaderEpoch(1));
    log.begin_epoch(LeaderEpoch(3));
    let end = |epoch| log.epoch_end(LeaderEpoch(epoch)).map(|(epoch, end)| (epoch.0, end.0));
    assert_eq!([-1, 0, 1, 3, 4].map(end), [None, Some((0, 2)), Some((0, 2)), Some((3, 2)), None]);
}

#[test]
fn nothing_live_is_deleted_since_a_hold_only_rises_under_its_ticket() {
    for seed in 0..200 {
        let (mut random, mut log) = (StdRng::seed_from_u64(seed), open_log());
        for _ in 0..100 {
            let before = (log.ticket, log.holds());
            let epoch = random.random_range(0..12);
            match random.random_range(0..6) {
                0 => log.apply(grant(random.random_range(0..30), epoch)),
                1 => log.apply(Command::Close),
                2 => {
                    log.apply(reconciled(Offset(random.random_range(0..=log.end_offset.0)), epoch))
                }
                _ => append(&mut log, vec![placeholder(epoch, None)]),
            };
            let never = ClusterEpoch(u64::MAX);
            assert!(
                log.ticket != before.0 || log.holds().unwrap_or(never) >= before.1.unwrap_or(never)
            );
            let mut next = log.reconciled_offset;
            for run in &log.runs {
                assert_eq!(std::mem::replace(&mut next, run.end_offset()), run.base_offset());
            }
            assert_eq!((next, log.l0_bytes), (log.end_offset, 100 * log.runs.len() as u64));
        }
        assert_eq!(envelope::decode::<Log>(&envelope::encode(&log)), Ok(log));
    }
}

#[test]
fn a_flood_of_producer_ids_pushes_out_only_those_that_have_been_idle_longest() {
    let mut log = open_log();
    for now_ms in 0..25_000 {
        let mut placeholder = placeholder(5, None);
        let (id, base_sequence) = if now_ms % 5000 == 0 { (0, now_ms / 2500) } else { (now_ms, 0) };
        let producer = Producer { id: ProducerId(id.into()), epoch: 0, base_sequence };
        placeholder.batches[0].1.producer = Some(producer);
        let placeholders = vec![placeholder];
        log.apply(Command::Append { placeholders, now_ms: now_ms.into(), forget_before_ms: 0 });
        assert!(log.producers.knows(ProducerId(0)));
    }
    assert!((9000..=10_000).contains(&log.producers.active(0).count()));
    assert_eq!([1, 16_001].map(|id| log.producers.knows(ProducerId(id))), [false, true]);
}
