//! What a transaction's coordinator is asked.

use kafka_protocol::messages::{InitProducerIdRequest, ListTransactionsRequest};

use super::transactor::{IMPLICIT, TIMEOUT_MS, Transactor};
use crate::differential::pair::Pair;

/// Must run before the other scenarios with transactions, whose ids it would list.
pub async fn list(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    let mut ids = Vec::new();
    for name in ["empty", "open", "committed", "aborted"] {
        let mut it = Transactor::started(pair, name).await;
        if name != "empty" {
            it.add(pair, "set-up", &[("a", &[0])]).await;
        }
        if name.ends_with("ted") {
            it.end(pair, "set-up", name == "committed").await;
        }
        ids.push(it.id);
    }
    for states in [
        &[][..],
        &["Ongoing"],
        &["Empty", "CompleteAbort", "Empty"],
        &["CompleteCommit", "ongoing"],
        &["nonsense"],
        &["Dead", "PrepareEpochFence", "PrepareCommit", "PrepareAbort"],
    ] {
        let request = message!(ListTransactionsRequest { state_filters: states });
        pair.check(&format!("states {states:?}"), &request).await;
    }
    let of = |ids: [i64; 3]| message!(ListTransactionsRequest { producer_id_filters: ids });
    let some = [ids[0], ids[1], 1 << 40];
    pair.call_each("producers", [of(some), of(some.map(|id| pair.our_number(id)))], |_| false)
        .await;
    for duration in [-2, 3_600_000, i64::MAX] {
        let request = message!(ListTransactionsRequest { duration_filter: duration });
        pair.check(&format!("older than {duration}"), &request).await;
    }
    for pattern in ["", "open", ".*open.*", ".*(empty|aborted)~[01]", "("] {
        let request: ListTransactionsRequest =
            message!(ListTransactionsRequest { transactional_id_pattern: pattern });
        pair.check(&format!("pattern {pattern:?}"), &request).await;
    }
    let open = pair.group("open");
    for ids in [&[][..], &[&*open, "unknown", "", &*open]] {
        let request = message!(DescribeTransactionsRequest { transactional_ids: ids });
        pair.check(&format!("{} described", ids.len()), &request).await;
    }
}

pub async fn init(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    let stranger = Transactor::new(&pair.group("t"));
    for timeout in [-1, 0, TIMEOUT_MS + 1, 1] {
        let request = amend!(stranger.initiation(), { transaction_timeout_ms: timeout });
        pair.check(&format!("a timeout of {timeout}"), &request).await;
        stranger.describe(pair, &format!("a timeout of {timeout}")).await;
    }
    let (mut old, mut new) = (stranger.clone(), stranger.clone());
    old.init(pair, "a second producer").await;
    old.add_and_write(pair, "set-up", &[0]).await;
    new.init(pair, "over an open transaction").await;
    old.write(pair, "a write of the one replaced", &[0]).await;
    old.end(pair, "a commit of the one replaced", true).await;
    old.init(pair, "the one replaced").await;
    new.add_and_write(pair, "set-up", &[0]).await;
    new.end(pair, "set-up", true).await;
    stranger.clone().init(pair, "over a committed transaction").await;
    pair.read_back("the markers", "a", 0).await;
    if pair.version::<InitProducerIdRequest>() < 3 {
        return;
    }

    let mut it = Transactor { id: 1 << 40, epoch: 7, ..Transactor::new(&pair.group("u")) };
    it.init(pair, "a new id from an old producer").await;
    let first = it.clone();
    it.init(pair, "a new epoch").await;
    first.clone().init(pair, "a new epoch, retried").await;
    it.init(pair, "another new epoch").await;
    first.clone().init(pair, "two epochs late").await;
    for (case, impostor) in &mut it.impostors()[1..] {
        impostor.init(pair, case).await;
    }
    it.add_and_write(pair, "set-up", &[0]).await;
    let before = it.clone();
    it.init(pair, "over its own transaction").await;
    before.clone().init(pair, "over its own transaction, retried").await;
    it.add_and_write(pair, "set-up", &[0]).await;
    let before = it.clone();
    it.end(pair, "set-up", false).await;
    before.clone().init(pair, "from before an abort").await;

    let mut it = Transactor::started(pair, "v").await;
    it.add(pair, "set-up", &[("a", &[0])]).await;
    Transactor { id: 1 << 40, ..it.clone() }.init(pair, "another producer, while open").await;
    it.epoch += 5;
    it.init(pair, "a wrong epoch, while open").await;
}

pub async fn add(pair: &mut Pair) {
    pair.create("a", 3, &[]).await;
    pair.create("b", 1, &[]).await;
    let (mut it, group) = (Transactor::started(pair, "t").await, pair.group("g"));
    it.clone().init(pair, "set-up").await;
    Transactor::new(&it.name).init(pair, "set-up").await;
    let old = ("an earlier epoch", it.clone());
    it = Transactor::new(&it.name);
    it.init(pair, "set-up").await;
    for (case, impostor) in it.impostors().into_iter().chain([old]) {
        impostor.add(pair, case, &[("a", &[0])]).await;
        impostor.add_group(pair, case, &group).await;
    }
    for (case, topics) in [
        ("unknown partitions", &[("a", &[0, 3, -1][..]), ("unknown", &[0])][..]),
        ("one", &[("a", &[0])]),
        ("the same again", &[("a", &[0])]),
        ("nothing more", &[]),
        ("no partitions", &[("b", &[])]),
        ("several", &[("b", &[0]), ("a", &[2, 0])]),
        ("a partition twice", &[("a", &[1, 1])]),
        ("a topic twice", &[("a", &[1]), ("b", &[0]), ("a", &[2])]),
    ] {
        it.add(pair, case, topics).await;
        it.describe(pair, case).await;
    }
    for (case, group) in [("a group", &*group), ("the group again", &group), ("no group id", "")] {
        it.add_group(pair, case, group).await;
        it.describe(pair, case).await;
    }
    pair.delete("b").await;
    it.end(pair, "with a deleted topic", true).await;
    pair.read_back("a marker alone", "a", 1).await;
    it.add_group(pair, "a group first", &group).await;
    it.end(pair, "with only a group", false).await;
    it.add(pair, "nothing first", &[]).await;
    it.describe(pair, "nothing first").await;
    it.end(pair, "with nothing", true).await;
}

pub async fn end(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    for (verb, commits) in [("commit", true), ("abort", false)] {
        let mut it = Transactor::started(pair, verb).await;
        it.end(pair, &format!("{verb} before any transaction"), commits).await;
        it.add(pair, "set-up", &[("a", &[0, 1])]).await;
        it.write(pair, "set-up", &[0]).await;
        for (case, mut impostor) in it.impostors() {
            impostor.end(pair, &format!("{verb} from {case}"), commits).await;
        }
        let before = it.clone();
        it.end(pair, verb, commits).await;
        before.clone().end(pair, &format!("{verb}, retried"), commits).await;
        before.clone().end(pair, &format!("{verb}, then the opposite"), !commits).await;
        it.end(pair, &format!("{verb}, then a commit of nothing"), true).await;
        let empty = it.clone();
        it.end(pair, &format!("{verb}, then an abort of nothing"), false).await;
        empty.clone().end(pair, &format!("{verb}, then that abort retried"), false).await;
        it.add(pair, "set-up", &[("a", &[0])]).await;
        it.write(pair, "set-up", &[0]).await;
        it.in_epoch(-1).end(pair, &format!("{verb}, delayed into the next"), commits).await;
        it.end(pair, &format!("{verb} of the next"), commits).await;
    }
    pair.read_back("the markers", "a", 0).await;
    pair.read_back("the markers alone", "a", 1).await;
}

/// Nothing is compared while the transaction may or may not have timed out.
pub async fn timeout(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    for round in [3, 4, IMPLICIT] {
        pair.round = round;
        for next in ["add", "write", "commit", "abort", "init"] {
            let new = Transactor::new(&pair.group(next));
            let hasty = amend!(new.initiation(), { transaction_timeout_ms: 1 });
            let reply = pair.call("set-up", &hasty).await;
            let mut it = Transactor { id: reply.producer_id.0, epoch: reply.producer_epoch, ..new };
            it.add(pair, "set-up", &[("a", &[0])]).await;
            let state = message!(DescribeTransactionsRequest { transactional_ids: [&*it.name] });
            pair.call_each("timed out", [state.clone(), state], |reply| {
                reply.transaction_states[0].transaction_state.as_str() != "CompleteAbort"
            })
            .await;
            let case = format!("{next} afterwards");
            match next {
                "add" => it.add(pair, &case, &[("a", &[0])]).await,
                "write" => it.write(pair, &case, &[0]).await,
                "init" => it.init(pair, &case).await,
                _ => it.end(pair, &case, next == "commit").await,
            }
        }
    }
    pair.read_back("the markers", "a", 0).await;
}
