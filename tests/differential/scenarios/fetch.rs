//! Fetches outside a session.

use alluvion_protocol::compression::Codec;
use kafka_protocol::messages::FetchRequest;

use crate::differential::pair::Pair;

/// Three batches of two records in each partition. Returns a batch's size.
async fn fill(pair: &mut Pair, topic: &str, partitions: i32) -> i32 {
    pair.create(topic, partitions, &[]).await;
    let batches: Vec<_> =
        (0..partitions).map(|index| (topic, index, pair.plain(&[0, 1]))).collect();
    for _ in 0..3 {
        pair.call_in(12, "set-up", &pair.produce(&batches)).await;
    }
    batches[0].2.len() as i32
}

pub async fn positions(pair: &mut Pair) {
    fill(pair, "a", 2).await;
    pair.create("b", 2, &[]).await;
    pair.append("b", 1, pair.batch(&[0], Codec::Zstd, None)).await;
    for isolation in [0, 1] {
        for (case, offsets) in [
            ("the start", &[("a", 0, 0)][..]),
            ("inside a batch", &[("a", 0, 3)]),
            ("the end", &[("a", 0, 6)]),
            ("past the end", &[("a", 0, 7), ("a", 1, 4)]),
            ("a negative offset", &[("a", 0, -1)]),
            ("an empty partition", &[("b", 0, 0)]),
            ("zstd", &[("b", 1, 0)]),
            ("a topic twice", &[("a", 1, 4), ("b", 0, 0), ("a", 0, 2)]),
            ("a partition twice", &[("a", 0, 0), ("a", 1, 4), ("a", 0, 4)]),
            ("unknown partitions", &[("a", 0, 4), ("a", 2, 0), ("a", -1, 0)]),
            ("an unknown topic", &[("a", 0, 4), ("unknown", 0, 0)]),
            ("nothing", &[]),
        ] {
            let request = amend!(pair.fetch(offsets), { isolation_level: isolation });
            pair.check(&format!("{case}, isolation {isolation}"), &request).await;
        }
    }
    let request = pair.fetch(&[("a", 0, 4)]);
    pair.check("an unknown isolation", &amend!(request.clone(), { isolation_level: 2 })).await;
    pair.check("a rack", &amend!(request.clone(), { rack_id: "elsewhere" })).await;
    for epoch in [0, 1, -2] {
        let mut request = request.clone();
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        pair.check(&format!("leader epoch {epoch}"), &request).await;
    }
    for (topic, epoch, offset) in
        [("a", 0, 4), ("a", 0, 9), ("a", 1, 4), ("a", 0, -1), ("b", 0, 0), ("b", 0, 1)]
    {
        let mut request = pair.fetch(&[(topic, 0, offset)]);
        request.topics[0].partitions[0].last_fetched_epoch = epoch;
        pair.check(&format!("offset {offset} of {topic} after epoch {epoch}"), &request).await;
    }
    pair.delete("b").await;
    pair.check("a deleted topic", &pair.fetch(&[("b", 0, 0)])).await;
}

pub async fn limits(pair: &mut Pair) {
    let size = fill(pair, "a", 3).await;
    let all = [("a", 2, 0), ("a", 0, 0), ("a", 1, 0)];
    for bytes in [-1, 0, 1, size - 1, size, size + 1, 2 * size, 4 * size] {
        pair.check(&format!("{bytes} bytes a partition"), &pair.fetch_up_to(&all, bytes)).await;
        let request = amend!(pair.fetch(&all), { max_bytes: bytes });
        pair.check(&format!("{bytes} bytes in all"), &request).await;
    }
    let request = pair.fetch_up_to(&[("a", 0, 6), ("a", 1, 0), ("a", 2, 0)], 1);
    pair.check("the first with records gets a batch", &request).await;
    let request = amend!(pair.fetch_up_to(&all, size), { max_bytes: 2 * size });
    pair.check("both limits", &request).await;
    let tails = [("a", 0, 4), ("a", 1, 4), ("a", 2, 0)];
    pair.check("room for the tails", &amend!(pair.fetch(&tails), { max_bytes: 4 * size })).await;
}

pub async fn waiting(pair: &mut Pair) {
    // Longer than the test waits for any reply.
    const FOREVER: i32 = 600_000;
    let size = fill(pair, "a", 2).await;
    let wait = |request: FetchRequest, min_bytes, max_wait_ms| amend!(request, { min_bytes: min_bytes, max_wait_ms: max_wait_ms });
    for (case, offsets, min_bytes, max_wait_ms) in [
        ("in vain", &[("a", 0, 6)][..], 1, 10),
        ("for more than there is", &[("a", 0, 4)], 9 * size, 10),
        ("a negative time", &[("a", 0, 6)], 1, -1),
        ("for no bytes", &[("a", 0, 6)], 0, FOREVER),
        ("for what there is", &[("a", 0, 4), ("a", 1, 4)], 2 * size, FOREVER),
        ("with an error", &[("a", 0, 6), ("a", 1, 7)], 1, FOREVER),
        ("for no partition", &[], 1, FOREVER),
    ] {
        pair.check(case, &wait(pair.fetch(offsets), min_bytes, max_wait_ms)).await;
    }
    let request = wait(pair.fetch(&[("a", 0, 6), ("a", 1, 6)]), 2 * size, FOREVER);
    let pending = pair.send("until two batches come", &request).await;
    pair.connection += 1;
    pair.append("a", 0, pair.plain(&[2, 3])).await;
    pair.append("a", 1, pair.plain(&[2, 3])).await;
    pair.receive(pending).await;
}
