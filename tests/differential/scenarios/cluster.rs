//! Requests about the cluster, and frames that are no request at all.

use alluvion_harness::message::Null;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeClusterRequest};

use crate::differential::{pair::Pair, side::encode};

pub async fn api_versions(pair: &mut Pair) {
    let named = |name: &str, version: &str| {
        message!(ApiVersionsRequest {
            client_software_name: name,
            client_software_version: version
        })
    };
    for (name, version) in
        [("a", "1.0-b"), ("", "1"), ("a", ""), ("-a", "1"), ("a b", "1"), ("a", "1.")]
    {
        pair.check(&format!("software {name:?} {version:?}"), &named(name, version)).await;
    }
    let cluster = pair.call_in(0, "set-up", &DescribeClusterRequest::default()).await.cluster_id;
    let (ours, other) = (Some(cluster.as_str()), Some("other"));
    for (case, cluster, node) in [
        ("this broker", ours, 1),
        ("another broker", ours, 2),
        ("another cluster", other, 1),
        ("only a cluster", ours, -1),
        ("only a node", None, 1),
    ] {
        pair.connection += 1;
        pair.check(case, &amend!(named("a", "1"), { cluster_id: cluster, node_id: node })).await;
    }
    let mut future = encode(3, &named("a", "1")).unwrap().to_vec();
    future[3] = 99;
    pair.check_bytes::<ApiVersionsRequest>(0, "a future version", &future).await;
}

pub async fn framing(pair: &mut Pair) {
    let version = pair.version::<DescribeClusterRequest>();
    let good = encode(version, &DescribeClusterRequest::default()).unwrap();
    let with = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    for (case, bytes) in [
        ("an unknown request", with(0, 3)),
        ("a future version", with(3, 99)),
        ("a negative version", with(2, 0xff)),
        ("a short header", good[..6].to_vec()),
        ("a short body", good[..good.len() - 1].to_vec()),
        ("bytes after the body", [&good[..], b"more"].concat()),
        ("an unknown tagged field", [&good[..good.len() - 1], &[1, 77, 2, 0, 0]].concat()),
        ("a null client id", [&good[..8], &[0xff; 2], &good[10 + usize::from(good[9])..]].concat()),
    ] {
        pair.check_bytes::<DescribeClusterRequest>(version, case, &bytes).await;
    }
}

pub async fn describe(pair: &mut Pair) {
    let operations =
        message!(DescribeClusterRequest { include_cluster_authorized_operations: true });
    pair.check("operations", &operations).await;
    pair.check("fenced", &message!(DescribeClusterRequest { include_fenced_brokers: true })).await;
    for kind in 0..4 {
        let request = message!(DescribeClusterRequest { endpoint_type: kind });
        pair.check(&format!("endpoint type {kind}"), &request).await;
    }
}

pub async fn quorum(pair: &mut Pair) {
    const METADATA: &str = "__cluster_metadata";
    for (case, topics) in [
        ("the metadata log", &[(METADATA, &[0][..])][..]),
        ("another partition", &[(METADATA, &[1])]),
        ("two partitions", &[(METADATA, &[0, 1])]),
        ("another topic", &[("other", &[0])]),
        ("two topics", &[(METADATA, &[0]), ("other", &[0])]),
        ("no topic", &[]),
    ] {
        let request = message!(DescribeQuorumRequest { topics: [for &(name, indexes) in topics => {
            topic_name: name, partitions: [for &index in indexes => { partition_index: index }],
        }] });
        pair.check(case, &request).await;
    }
}

pub async fn elections(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    for kind in 0..3 {
        let request = message!(ElectLeadersRequest {
            election_type: kind, timeout_ms: 30_000, topic_partitions: [
                { topic: "a", partitions: [0, 1, 2, -1] },
                { topic: "unknown", partitions: [0] },
            ],
        });
        pair.check(&format!("type {kind}"), &request).await;
        let all = amend!(request.clone(), { topic_partitions: Null });
        pair.check(&format!("type {kind} for all"), &all).await;
        let none = amend!(request, { topic_partitions: [] });
        pair.check(&format!("type {kind} for none"), &none).await;
    }
}

pub async fn reassignments(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    for (case, topic, index, replicas) in [
        ("no change", "a", 0, Some(&[1][..])),
        ("nothing to cancel", "a", 0, None),
        ("no replicas", "a", 0, Some(&[])),
        ("a replica twice", "a", 0, Some(&[1, 1])),
        ("an unknown broker", "a", 0, Some(&[9])),
        ("a further unknown broker", "a", 0, Some(&[1, 9])),
        ("a negative broker", "a", 0, Some(&[-1])),
        ("an unknown partition", "a", 2, Some(&[1])),
        ("an unknown topic", "unknown", 0, Some(&[1])),
        ("cancel in an unknown topic", "unknown", 0, None),
    ] {
        for may_resize in [true, false] {
            let request = message!(AlterPartitionReassignmentsRequest {
                allow_replication_factor_change: may_resize,
                topics: [{ name: topic, partitions: [{
                    partition_index: index,
                    replicas: Null,
                    if replicas.is_some() => { replicas: replicas.unwrap() },
                }] }],
            });
            pair.check(&format!("{case}, resizing {may_resize}"), &request).await;
        }
    }
    pair.check("nothing", &message!(AlterPartitionReassignmentsRequest {})).await;
    pair.check("list all", &message!(ListPartitionReassignmentsRequest { topics: Null })).await;
    let some = message!(ListPartitionReassignmentsRequest { topics: [
        { name: "a", partition_indexes: [0, 5] },
        { name: "unknown", partition_indexes: [0] },
    ] });
    pair.check("list some", &some).await;
}
