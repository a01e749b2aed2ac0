//! Creating, deleting and looking up topics.

use alluvion_harness::message::Null;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};
use uuid::Uuid;

use crate::differential::pair::Pair;

fn creation(topics: &[(&str, i32, i16)]) -> CreateTopicsRequest {
    message!(CreateTopicsRequest { timeout_ms: 30_000, topics: [for &topic in topics => {
        name: topic.0, num_partitions: topic.1, replication_factor: topic.2,
    }] })
}

pub async fn list_all(pair: &mut Pair, case: &str) {
    pair.call_in(12, case, &message!(MetadataRequest { topics: Null })).await;
}

pub async fn create(pair: &mut Pair) {
    let (longest, too_long) = ("n".repeat(249), "n".repeat(250));
    for (case, topics) in [
        ("plain", &[("a.b", 3, 1)][..]),
        ("defaults", &[("defaults", -1, -1)]),
        ("again", &[("a.b", 1, 1)]),
        ("again and invalid", &[("a.b", 0, 0)]),
        ("a colliding name", &[("a_b", 1, 1)]),
        ("the longest name", &[(&longest, 1, 1), (&too_long, 1, 1)]),
        ("illegal names", &[("", 1, 1), (".", 1, 1), ("..", 1, 1), ("a b", 1, 1), ("é", 1, 1)]),
        ("the metadata log's name", &[("__cluster_metadata", 1, 1)]),
        ("partitions", &[("zero", 0, 1), ("negative", -2, 1)]),
        ("too many partitions", &[("many", i32::MAX, 1)]),
        ("replicas", &[("zero", 1, 0), ("negative", 1, -2), ("two", 1, 2)]),
        ("partitions and replicas", &[("zero", 0, 0), ("two", 0, 2)]),
        ("a name twice", &[("twice", 1, 1), ("once", 1, 1), ("twice", 2, 1)]),
        ("nothing", &[]),
    ] {
        let dry = amend!(creation(topics), { validate_only: true });
        pair.check(&format!("{case}, only validated"), &dry).await;
        pair.check(case, &creation(topics)).await;
    }
    for (name, counts, assignments) in [
        ("assigned", (-1, -1), &[(1, &[1][..]), (0, &[1])][..]),
        ("assigned-and-counted", (1, -1), &[(0, &[1])]),
        ("assigned-and-replicated", (-1, 1), &[(0, &[1])]),
        ("assigned-with-a-gap", (-1, -1), &[(0, &[1]), (2, &[1])]),
        ("assigned-from-one", (-1, -1), &[(1, &[1])]),
        ("assigned-twice", (-1, -1), &[(0, &[1]), (0, &[1])]),
        ("assigned-to-none", (-1, -1), &[(0, &[])]),
        ("assigned-to-a-stranger", (-1, -1), &[(0, &[9])]),
        ("assigned-to-one-twice", (-1, -1), &[(0, &[1, 1])]),
        ("a.b", (1, 1), &[(0, &[9])]),
        ("assigned illegally", (1, 1), &[(0, &[9])]),
    ] {
        let request = message!(CreateTopicsRequest { timeout_ms: 30_000, topics: [{
            name: name, num_partitions: counts.0, replication_factor: counts.1,
            assignments: [for &one in assignments => { partition_index: one.0, broker_ids: one.1 }],
        }] });
        pair.check(name, &request).await;
    }
    let (size, kind) = ("max.message.bytes", "message.timestamp.type");
    for (name, configs) in [
        ("configured", &[(size, Some("2000")), (kind, Some("LogAppendTime"))][..]),
        ("config-at-its-default", &[(size, Some("1048588"))]),
        ("config-padded", &[(size, Some(" 2000 ")), (kind, Some(" CreateTime "))]),
        ("config-twice", &[(size, Some("2000")), (size, Some("3000"))]),
        ("config-unknown", &[("no.such.key", Some("1"))]),
        ("config-null", &[(size, None)]),
        ("config-empty", &[(size, Some(""))]),
        ("config-negative", &[(size, Some("-1"))]),
        ("config-too-large", &[(size, Some("2147483648"))]),
        ("config-with-a-unit", &[(size, Some("1MiB"))]),
        ("config-in-lower-case", &[(kind, Some("createtime"))]),
        ("a.b", &[(size, None)]),
    ] {
        let request = message!(CreateTopicsRequest { timeout_ms: 30_000, topics: [{
            name: name, num_partitions: 1, replication_factor: 1,
            configs: [for &config in configs => { name: config.0, value: config.1 }],
        }] });
        pair.check(name, &request).await;
    }
    list_all(pair, "what was created").await;
}

pub async fn delete(pair: &mut Pair) {
    let by_id = pair.version::<DeleteTopicsRequest>() >= 6;
    for topic in ["a", "b", "c", "d", "e"] {
        pair.create(topic, 1, &[]).await;
    }
    pair.append("a", 0, pair.plain(&[0])).await;
    for (case, names) in [
        ("plain", &["a"][..]),
        ("again", &["a"]),
        ("illegal names", &["", "a b"]),
        ("a name twice", &["b", "c", "b"]),
        ("nothing", &[]),
    ] {
        let request = message!(DeleteTopicsRequest {
            timeout_ms: 30_000,
            if by_id => { topics: [for &name in names => { name: name }] },
            if !by_id => { topic_names: names },
        });
        pair.check(case, &request).await;
    }
    let (b, d, e, none) = (pair.id("b"), pair.id("d"), pair.id("e"), Uuid::nil());
    for (case, topics) in [
        ("by id", &[(None, d)][..]),
        ("by id again", &[(None, d)]),
        ("an id twice", &[(None, b), (None, b)]),
        ("a name with an id", &[(Some("b"), b)]),
        ("neither name nor id", &[(None, none)]),
        ("by name and by id", &[(Some("e"), none), (None, e)]),
    ] {
        let request = message!(DeleteTopicsRequest { timeout_ms: 30_000, topics: [
            for &(name, id) in topics => {
                name: Null, topic_id: id, if name.is_some() => { name: name.unwrap() },
            }
        ] });
        pair.check(case, &request).await;
    }
    list_all(pair, "what is left").await;
    pair.create("a", 1, &[]).await;
    pair.read_back("a name used again", "a", 0).await;
}

pub async fn metadata(pair: &mut Pair) {
    let version = pair.version::<MetadataRequest>();
    let named = |names: &[&str]| {
        message!(MetadataRequest {
            allow_auto_topic_creation: version < 4,
            topics: [for &name in names => { name: name }],
        })
    };
    pair.create("a.b", 3, &[]).await;
    pair.create("c", 1, &[]).await;
    if version > 0 {
        pair.check("all", &message!(MetadataRequest { topics: Null })).await;
    }
    pair.check("an empty list", &named(&[])).await;
    pair.check("some", &named(&["c", "a.b", "c"])).await;
    pair.check("illegal names", &named(&["", "..", "a b"])).await;
    let unknown = amend!(named(&["unknown", "c", "a b"]), { allow_auto_topic_creation: false });
    pair.check("an unknown topic", &unknown).await;
    let operations = amend!(unknown, { include_topic_authorized_operations: true });
    pair.check("topic operations", &operations).await;
    let operations = amend!(named(&[]), { include_cluster_authorized_operations: true });
    pair.check("cluster operations", &operations).await;
    if version >= 10 {
        let (c, unknown) = (pair.id("c"), pair.id("unknown"));
        let by_id = |id| message!(MetadataRequest { topics: [{ topic_id: id, name: Null }] });
        pair.check("by id", &by_id(c)).await;
        pair.check("an unknown id", &by_id(unknown)).await;
        pair.check("neither name nor id", &by_id(Uuid::nil())).await;
        let both = message!(MetadataRequest { topics: [{ topic_id: c, name: "a.b" }] });
        pair.check("a name with an id", &both).await;
        let mixed =
            message!(MetadataRequest { topics: [{ topic_id: c, name: "" }, { name: "a.b" }] });
        pair.check("by name and by id", &mixed).await;
    }
    let creating = |name| amend!(named(&[name]), { allow_auto_topic_creation: true });
    pair.check("creating an illegal name", &creating("a b")).await;
    pair.check("creating a colliding name", &creating("a_b")).await;
    pair.check("created on the way", &creating("new")).await;
    let lookup =
        message!(MetadataRequest { allow_auto_topic_creation: false, topics: [{ name: "new" }] });
    pair.until("it exists", (12, &lookup), |reply| reply.topics[0].error_code == 0).await;
    pair.settle().await;
    pair.check("after its creation", &creating("new")).await;
}
