//! Looking offsets up by time and by leader epoch.

use alluvion_protocol::compression::Codec;

use super::log::{EARLIEST, LATEST, list_offsets};
use crate::differential::pair::Pair;

pub async fn by_time(pair: &mut Pair) {
    let earlier = pair.earlier_ms();
    pair.create("a", 3, &[]).await;
    for (times, codec) in [
        (&[10, 30, 20][..], Codec::None),
        (&[15], Codec::None),
        (&[40, 60, 60, 50], Codec::Snappy),
        (&[60, 5], Codec::None),
    ] {
        pair.append("a", 0, pair.batch(times, codec, None)).await;
    }
    pair.append("a", 2, pair.plain(&[-earlier - 1])).await;
    let times =
        [0, 10, 11, 20, 31, 45, 60, 61].map(|time| (format!("time {time}"), earlier + time));
    for (case, time) in (-8..=0).map(|time| (format!("query {time}"), time)).chain(times) {
        let request = list_offsets(&[("a", 0, time), ("a", 1, time), ("a", 2, time)]);
        pair.check(&case, &request).await;
        pair.check(&format!("{case}, committed"), &amend!(request, { isolation_level: 1 })).await;
    }
    for (case, times) in [
        ("unknown partitions", &[("a", 3, LATEST), ("a", -1, EARLIEST), ("unknown", 0, 0)][..]),
        ("an unknown query of an unknown topic", &[("unknown", 0, -9)]),
        ("a partition twice", &[("a", 0, LATEST), ("a", 1, LATEST), ("a", 0, EARLIEST)]),
        ("a topic twice", &[("a", 0, LATEST), ("unknown", 0, LATEST), ("a", 1, LATEST)]),
        ("nothing", &[]),
    ] {
        pair.check(case, &list_offsets(times)).await;
    }
    let latest = list_offsets(&[("a", 0, LATEST)]);
    for epoch in [0, 1, -2] {
        let mut request = latest.clone();
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        pair.check(&format!("leader epoch {epoch}"), &request).await;
    }
    pair.check("as a debugger", &amend!(latest.clone(), { replica_id: -2 })).await;
    pair.check("as a replica", &amend!(latest.clone(), { replica_id: 0 })).await;
    pair.check("an unknown isolation", &amend!(latest.clone(), { isolation_level: 2 })).await;
    pair.check("no time", &amend!(latest, { timeout_ms: 0 })).await;
}

pub async fn by_epoch(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    pair.append("a", 0, pair.plain(&[0, 1, 2])).await;
    for current in [-2, -1, 0, 1] {
        for epoch in [-2, -1, 0, 1] {
            let request = message!(OffsetForLeaderEpochRequest { replica_id: -1, topics: [
                for topic in ["a", "unknown"] => { topic: topic, partitions: [for index in -1..3 => {
                    partition: index, current_leader_epoch: current, leader_epoch: epoch,
                }] }
            ] });
            pair.check(&format!("epoch {epoch} in epoch {current}"), &request).await;
        }
    }
    pair.check("nothing", &message!(OffsetForLeaderEpochRequest {})).await;
}
