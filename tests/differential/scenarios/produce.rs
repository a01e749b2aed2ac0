//! Where a Produce goes, and what idempotent producers may send.

use alluvion_harness::message::Null;
use alluvion_protocol::compression::Codec;
use kafka_protocol::messages::ProduceRequest;

use super::log::{LATEST, list_offsets, producer};
use crate::differential::{pair::Pair, side::encode};

pub async fn producer_ids(pair: &mut Pair) {
    let plain = message!(InitProducerIdRequest { transactional_id: Null });
    for (case, id, epoch) in
        [("new", -1, -1), ("again", 5, 3), ("only an id", 5, -1), ("only an epoch", -1, 3)]
    {
        pair.check(case, &amend!(plain.clone(), { producer_id: id, producer_epoch: epoch })).await;
    }
    pair.check("any timeout", &amend!(plain.clone(), { transaction_timeout_ms: -5 })).await;
    pair.check("an empty transactional id", &amend!(plain, { transactional_id: "" })).await;
}

pub async fn routing(pair: &mut Pair) {
    pair.create("a", 3, &[]).await;
    pair.create("b", 1, &[]).await;
    let batch = pair.plain(&[0, 1]);
    let to = |pair: &Pair, targets: &[(&str, i32)]| {
        pair.produce(&targets.iter().map(|one| (one.0, one.1, batch.clone())).collect::<Vec<_>>())
    };
    for (case, targets) in [
        ("one partition", &[("a", 0)][..]),
        ("several", &[("b", 0), ("a", 2), ("a", 0)]),
        ("a topic twice", &[("a", 0), ("b", 0), ("a", 2)]),
        ("unknown partitions", &[("a", 3), ("a", 0), ("a", -1)]),
        ("an unknown topic", &[("unknown", 0), ("b", 0)]),
        ("an illegal name", &[("a b", 0)]),
        ("nothing", &[]),
    ] {
        pair.check(case, &to(pair, targets)).await;
    }
    pair.check("a partition twice", &to(pair, &[("b", 0), ("b", 0)])).await;
    for acks in [1, 2, -2] {
        let request = amend!(to(pair, &[("a", 0), ("unknown", 0)]), { acks: acks });
        pair.check(&format!("acks={acks}"), &request).await;
    }
    pair.check("no time", &amend!(to(pair, &[("a", 0)]), { timeout_ms: 0 })).await;
    pair.check(
        "a needless transactional id",
        &amend!(to(pair, &[("a", 0)]), { transactional_id: "t" }),
    )
    .await;

    pair.send("acks=0", &amend!(to(pair, &[("a", 1)]), { acks: 0 })).await;
    pair.check("after acks=0", &to(pair, &[("a", 1)])).await;
    pair.check("acks=0 that fails", &amend!(to(pair, &[("a", 3)]), { acks: 0 })).await;

    let mut pipelined = Vec::new();
    for _ in 0..5 {
        pipelined.push(pair.send("pipelined", &to(pair, &[("a", 1), ("a", 2)])).await);
    }
    for pending in pipelined {
        pair.receive(pending).await;
    }
    let ends = list_offsets(&[("a", 0, LATEST), ("a", 1, LATEST), ("a", 2, LATEST)]);
    pair.call_in(7, "the ends", &ends).await;

    pair.check("before its topic exists", &to(pair, &[("late", 0)])).await;
    pair.create("late", 1, &[]).await;
    pair.check("sent again on the same connection", &to(pair, &[("late", 0)])).await;
    pair.connection += 1;
    pair.delete("b").await;
    pair.check("a deleted topic", &to(pair, &[("b", 0)])).await;

    if pair.round == 3 {
        for version in 0..3 {
            // These versions are advertised but not served. They lack the transactional id.
            let mut bytes = encode(3, &to(pair, &[("a", 0)])).unwrap().to_vec();
            let body = 10 + usize::from(bytes[9]);
            bytes.drain(body..body + 2);
            bytes[3] = version;
            pair.check_bytes::<ProduceRequest>(version.into(), "a retired version", &bytes).await;
        }
    }
}

pub async fn sequences(pair: &mut Pair) {
    const LAST: i32 = i32::MAX;
    pair.create("a", 2, &[]).await;
    pair.create("stamped", 1, &[("message.timestamp.type", "LogAppendTime")]).await;
    for (case, id, epoch, sequence, records) in [
        ("the first, from the middle", 6, 0, 5, 1),
        ("the first", 7, 0, 0, 2),
        ("the next", 7, 0, 2, 1),
        ("a retry", 7, 0, 2, 1),
        ("an older retry", 7, 0, 0, 2),
        ("part of a batch again", 7, 0, 0, 1),
        ("an overlap", 7, 0, 2, 2),
        ("a gap", 7, 0, 4, 1),
        ("the third", 7, 0, 3, 1),
        ("the fourth", 7, 0, 4, 1),
        ("the fifth", 7, 0, 5, 1),
        ("the oldest retry that is remembered", 7, 0, 0, 2),
        ("the sixth", 7, 0, 6, 1),
        ("one that is forgotten", 7, 0, 0, 2),
        ("a new epoch from the middle", 7, 1, 7, 1),
        ("a new epoch", 7, 2, 0, 1),
        ("an old epoch", 7, 0, 7, 1),
        ("a retry from an old epoch", 7, 0, 6, 1),
        ("a stranger in the middle", 8, 3, 100, 1),
        ("a stranger near the end", 9, 0, LAST - 1, 1),
        ("across the end", 9, 0, LAST, 3),
        ("a retry across the end", 9, 0, LAST, 3),
        ("past the end", 9, 0, 2, 1),
        ("at the end", 10, 0, LAST, 1),
        ("from zero again", 10, 0, 0, 1),
        ("a negative sequence", 11, 0, -1, 1),
        ("a negative epoch", 12, -1, 0, 1),
        ("a negative epoch, further on", 12, -1, 5, 1),
        ("a negative id", -2, 0, 5, 1),
    ] {
        let batch = pair.batch(&vec![5; records], Codec::None, producer(id, epoch, sequence));
        pair.check(case, &pair.produce(&[("a", 0, batch)])).await;
    }
    pair.read_back("read back", "a", 0).await;
    let batch = pair.batch(&[0], Codec::None, producer(7, 0, 0));
    pair.check("another partition", &pair.produce(&[("a", 1, batch.clone())])).await;
    for case in ["stamped", "stamped, and retried"] {
        pair.check(case, &pair.produce(&[("stamped", 0, batch.clone())])).await;
    }
}
