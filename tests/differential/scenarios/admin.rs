//! Growing, trimming and describing partitions.

use alluvion_harness::message::Null;
use alluvion_protocol::compression::Codec;
use kafka_protocol::messages::{DeleteRecordsRequest, describe_topic_partitions_request::Cursor};

use super::{
    log::{EARLIEST, LATEST, list_offsets, producer},
    topics::list_all,
};
use crate::differential::pair::Pair;

pub async fn grow(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    pair.create("b", 1, &[]).await;
    for (case, topics, assignments) in [
        ("plain", &[("a", 2)][..], None),
        ("no more", &[("a", 2)], None),
        ("fewer", &[("a", 1), ("b", -1)], None),
        ("an unknown topic", &[("unknown", 2), ("a b", 2), ("b", 2)], None),
        ("a topic twice", &[("a", 3), ("a", 4)], None),
        ("too few assignments", &[("a", 4)], Some(&[&[1][..]][..])),
        ("no assignments", &[("a", 3)], Some(&[])),
        ("an unknown broker", &[("a", 3)], Some(&[&[9]])),
        ("a broker twice", &[("a", 3)], Some(&[&[1, 1]])),
        ("no replicas", &[("a", 3)], Some(&[&[]])),
        ("assigned", &[("a", 4)], Some(&[&[1], &[1]])),
        ("nothing", &[], None),
    ] {
        let request = message!(CreatePartitionsRequest { timeout_ms: 30_000, topics: [
            for &(name, count) in topics => {
                name: name, count: count,
                assignments: [for &ids in assignments.unwrap_or_default() => { broker_ids: ids }],
                if assignments.is_none() => { assignments: Null },
            }
        ] });
        let dry = amend!(request.clone(), { validate_only: true });
        pair.check(&format!("{case}, only validated"), &dry).await;
        pair.check(case, &request).await;
    }
    list_all(pair, "what was added").await;
    pair.append("a", 3, pair.plain(&[0])).await;
}

fn trimming(offsets: &[(&str, i32, i64)]) -> DeleteRecordsRequest {
    message!(DeleteRecordsRequest { timeout_ms: 30_000, topics: [
        for run in offsets.chunk_by(|one, next| one.0 == next.0) => {
            name: run[0].0,
            partitions: [for one in run => { partition_index: one.1, offset: one.2 }],
        }
    ] })
}

pub async fn trim(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    pair.create("compacted", 1, &[("cleanup.policy", "compact")]).await;
    let first = pair.batch(&[10, 20], Codec::None, producer(7, 0, 0));
    for batch in [first, pair.plain(&[30, 40, 50]), pair.plain(&[60])] {
        pair.append("a", 0, batch).await;
    }
    for (case, offsets) in [
        ("nothing", &[][..]),
        ("unknown partitions", &[("a", 2, 0), ("a", -1, 0), ("unknown", 0, 0)]),
        ("a compacted topic", &[("compacted", 0, 0)]),
        ("an empty partition", &[("a", 1, 0)]),
        ("past the end", &[("a", 0, 7), ("a", 1, 1)]),
        ("a negative offset", &[("a", 0, -2)]),
        ("a whole batch", &[("a", 0, 2)]),
        ("part of a batch", &[("a", 0, 4)]),
        ("backwards", &[("a", 0, 1)]),
        ("all", &[("a", 0, -1), ("a", 1, -1)]),
    ] {
        pair.check(case, &trimming(offsets)).await;
        for offset in [0, 3, 4, 6] {
            let fetch = pair.fetch(&[("a", 0, offset)]);
            pair.call_in(12, &format!("offset {offset} after {case}"), &fetch).await;
        }
        for time in [EARLIEST, LATEST, 0, pair.earlier_ms() + 35] {
            pair.call_in(11, &format!("a lookup after {case}"), &list_offsets(&[("a", 0, time)]))
                .await;
        }
        let latest = list_offsets(&[("a", 0, -3)]);
        pair.call_in(11, &format!("the latest record after {case}"), &latest).await;
    }
    let epoch = message!(OffsetForLeaderEpochRequest { replica_id: -1, topics: [
        { topic: "a", partitions: [{ partition: 0, leader_epoch: 0 }] },
    ] });
    pair.check("the epoch's end", &epoch).await;
    pair.append("a", 0, pair.batch(&[70], Codec::None, producer(7, 0, 2))).await;
}

pub async fn pages(pair: &mut Pair) {
    for (topic, partitions) in [("c", 1), ("a", 3), ("b", 2)] {
        pair.create(topic, partitions, &[]).await;
    }
    let asking = |names: &[&str], limit: i32, from: Option<(&str, i32)>| {
        let cursor = from
            .map(|from| amend!(Cursor::default(), { topic_name: from.0, partition_index: from.1 }));
        message!(DescribeTopicPartitionsRequest {
            topics: [for &name in names => { name: name }],
            response_partition_limit: limit, cursor: cursor,
        })
    };
    let all = ["c", "b", "a"];
    for limit in [-1, 0, 1, 3, 4, 6, 2000] {
        pair.check(&format!("{limit} partitions"), &asking(&all, limit, None)).await;
    }
    for (case, request) in [
        ("every topic", asking(&[], 2000, None)),
        ("every topic from one", asking(&[], 2, Some(("a", 2)))),
        ("every topic from an unknown one", asking(&[], 2000, Some(("aa", 0)))),
        ("from the middle", asking(&all, 2, Some(("b", 1)))),
        ("from past a topic's end", asking(&all, 2, Some(("b", 5)))),
        ("from a negative partition", asking(&all, 2, Some(("b", -1)))),
        ("from a topic not asked for", asking(&["a"], 2, Some(("b", 0)))),
        ("unknown topics", asking(&["unknown", "a b", "c", "c"], 2000, None)),
        ("an unknown topic past the limit", asking(&["unknown", "a"], 3, None)),
    ] {
        pair.check(case, &request).await;
    }
}

pub async fn log_dirs(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    pair.append("a", 0, pair.plain(&[0, 1])).await;
    pair.check("all", &message!(DescribeLogDirsRequest { topics: Null })).await;
    pair.check("none", &message!(DescribeLogDirsRequest { topics: [] })).await;
    let some = message!(DescribeLogDirsRequest { topics: [
        { topic: "a", partitions: [0, 0, 9] },
        { topic: "unknown", partitions: [0] },
    ] });
    pair.check("some", &some).await;
}

pub async fn producers(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    for producer in [producer(7, 0, 0), producer(7, 0, 2), producer(8, 3, 100), None] {
        pair.append("a", 0, pair.batch(&[9, 5], Codec::None, producer)).await;
    }
    let request = message!(DescribeProducersRequest { topics: [
        for name in ["a", "unknown", "a b"] => { name: name, partition_indexes: [0, 1, 2, -1] }
    ] });
    pair.check("some", &request).await;
    pair.check("none", &message!(DescribeProducersRequest {})).await;
}
