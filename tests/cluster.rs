//! Three real brokers.

use std::time::Duration;

use alluvion_harness::{
    Cluster, FAST, Minio, eventually,
    kafka::{self, Requests},
    load::Load,
};
use kafka_protocol::{
    ResponseError,
    messages::{
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        describe_quorum_request::{PartitionData, TopicData},
        *,
    },
};
use serde_json::{Value, json};

const PARTITIONS: i32 = 6;

async fn partitions(cluster: &Cluster, node: usize, topic: &str) -> Vec<Value> {
    serde_json::from_value(
        cluster.brokers[node].cli_json(&format!("topic describe {topic}")).await["partitions"]
            .take(),
    )
    .unwrap()
}

async fn leaders_are_preferred(cluster: &Cluster) {
    eventually("leaders are back", async || {
        cluster.brokers[0].cli_json("cluster status").await["unpreferred"] == 0
    })
    .await;
}

/// Kills, pauses, cuts off and wipes each of `victims` in turn, under load.
async fn each_fault_in_turn(mut cluster: Cluster, victims: &[usize], pause: Duration) {
    cluster.start().await;
    cluster.brokers[0].cli(&format!("topic create t --partitions {PARTITIONS}")).await;
    let mut load = Load::start(&cluster.bootstrap(), "t", PARTITIONS, 500);
    for (fault, node) in ["kill", "pause", "cut", "wipe"]
        .into_iter()
        .flat_map(|fault| victims.iter().map(move |node| (fault, *node)))
    {
        leaders_are_preferred(&cluster).await;
        load.progresses().await;
        match fault {
            "pause" => cluster.brokers[node].signal("STOP"),
            "cut" => cluster.cut_off(Some(node)),
            _ => cluster.brokers[node].kill(),
        }
        eventually("the others have taken over", async || {
            let replaced = |one: &Value| {
                one["leader"].as_u64().is_some_and(|leader| leader != node as u64)
                    && one["in_sync"].as_array().unwrap().len() == 2
            };
            partitions(&cluster, (node + 1) % 3, "t").await.iter().all(replaced)
        })
        .await;
        match fault {
            "pause" => {
                tokio::time::sleep(pause).await;
                cluster.brokers[node].signal("CONT");
            }
            "cut" => {
                load.progresses().await;
                cluster.cut_off(None);
            }
            _ => {
                load.progresses().await;
                if fault == "wipe" {
                    std::fs::remove_dir_all(cluster.brokers[node].data_dir()).unwrap();
                }
                cluster.brokers[node].start().await;
            }
        }
        cluster.healthy().await;
    }
    load.verify().await;
}

#[tokio::test]
async fn durable_and_once_when_a_broker_is_killed_paused_cut_off_and_wiped() {
    each_fault_in_turn(Cluster::new(3, FAST).with_relays().await, &[0], Duration::ZERO).await;
}

#[tokio::test]
#[ignore = "needs MinIO, and pauses each broker for a minute; make compat runs it"]
async fn durable_and_once_on_minio_when_each_broker_is_killed_paused_cut_off_and_wiped() {
    let minio = Minio::start().await;
    let settings =
        ["reconciler.interval.ms=2s", "metastore.checkpoint.interval.ms=2s", "gc.grace.ms=0"];
    let cluster = Cluster::new(3, &settings).on_s3(&minio.port, "faults").with_relays().await;
    each_fault_in_turn(cluster, &[0, 1, 2], Duration::from_secs(60)).await;
}

#[tokio::test]
async fn two_brokers_go_through_the_third_while_their_link_is_cut() {
    let mut cluster = Cluster::new(3, FAST).with_relays().await;
    cluster.start().await;
    cluster.brokers[0].cli(&format!("topic create t --partitions {PARTITIONS}")).await;
    let mut load = Load::start(&cluster.bootstrap(), "t", PARTITIONS, 500);
    for (cut, relayed) in [(Some((0, 2)), 1), (None, 0)] {
        cluster.cut(cut);
        cluster.brokers[0].has_relayed_links(relayed).await;
        cluster.brokers[2].has_relayed_links(relayed).await;
        cluster.healthy().await;
        load.progresses().await;
        cluster.brokers[0].reconciled_so_far().await;
    }
    assert!(cluster.brokers[0].log().contains("linked through a relay"));
    load.verify().await;
}

#[tokio::test]
async fn a_rolling_restart_shows_a_client_no_error() {
    let mut cluster = Cluster::started(3, FAST).await;
    cluster.brokers[1].cli(&format!("topic create t --partitions {PARTITIONS}")).await;
    let mut load = Load::start(&cluster.bootstrap(), "t", PARTITIONS, 500);
    for node in 0..3 {
        load.progresses().await;
        cluster.brokers[node].stop().await;
        assert!(!cluster.brokers[node].log().contains("could not be handed over"));
        let health = cluster.brokers[(node + 1) % 3].try_cli(&["cluster", "health"], b"").await;
        assert_eq!(health.status.code(), Some(1));
        cluster.brokers[node].start().await;
        cluster.healthy().await;
    }
    load.verify().await;
}

#[tokio::test]
async fn without_a_quorum_nothing_is_acknowledged_and_a_follower_names_the_leader() {
    let mut cluster = Cluster::started(3, &[]).await;
    cluster.brokers[2].connect().await.create("t", 1).await.unwrap();
    let leader = partitions(&cluster, 2, "t").await[0]["leader"].as_u64().unwrap() as usize;
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    eventually("the followers know the leader", async || {
        partitions(&cluster, followers[0], "t").await[0]["leader"] == leader
    })
    .await;
    let response = cluster.brokers[followers[0]]
        .connect()
        .await
        .call(12, &kafka::produce_request("t", [(0, kafka::batch("x"))]))
        .await
        .unwrap();
    let answer = &response.responses[0].partition_responses[0];
    assert_eq!(
        (answer.error_code, answer.current_leader.leader_id.0),
        (ResponseError::NotLeaderOrFollower.code(), leader as i32)
    );
    assert_eq!(response.node_endpoints[0].port, i32::from(cluster.brokers[leader].port.number));

    assert_eq!(
        cluster.brokers[leader]
            .connect()
            .await
            .produce("t", 0, kafka::batch("kept"))
            .await
            .unwrap()
            .base_offset,
        0
    );
    followers.iter().for_each(|node| cluster.brokers[*node].kill());
    let refused = cluster.brokers[leader]
        .connect()
        .await
        .produce("t", 0, kafka::sequenced(1, 0, "maybe"))
        .await
        .unwrap();
    assert!(ResponseError::try_from_code(refused.error_code).unwrap().is_retriable());
    eventually("the broker is not ready", async || {
        cluster.brokers[leader].http("/readyz").await.0 == 503
    })
    .await;
    cluster.brokers[followers[0]].start().await;
    assert!(cluster.brokers[leader].cli("consume t").await.starts_with("kept\n"));
}

#[tokio::test]
async fn a_broker_joins_takes_its_share_and_another_leaves_without_a_record_being_copied() {
    let mut cluster = Cluster::started(1, &["reconciler.interval.ms=1h"]).await;
    cluster.brokers[0].cli("topic create t --partitions 12").await;
    let mut load = Load::start(&cluster.bootstrap(), "t", 12, 500);
    for _ in 1..4 {
        cluster.add().start().await;
        cluster.healthy().await;
    }
    leaders_are_preferred(&cluster).await;
    let described = partitions(&cluster, 0, "t").await;
    for node in 0..4 {
        assert_eq!(described.iter().filter(|one| one["leader"] == node).count(), 3);
        assert_eq!(
            described
                .iter()
                .filter(|one| one["replicas"].as_array().unwrap().contains(&json!(node)))
                .count(),
            9
        );
    }
    let status = cluster.brokers[0].cli_json("cluster decommission 1 --yes").await;
    assert_eq!(status["brokers"].as_array().unwrap().len(), 3);
    assert!(cluster.brokers[1].exited().await.success());
    assert!(cluster.brokers[1].refusal().await.contains("decommissioned"));
    load.progresses().await;
    load.finish().await;
    for node in [0, 2, 3] {
        assert_eq!(cluster.brokers[node].reads("l0").await, 0.0);
    }
    load.verify().await;
    let upgraded = cluster.brokers[2].cli_json("cluster upgrade --yes").await;
    assert_eq!(upgraded["version"], *alluvion_metadata::controller::VERSIONS.end());
}

#[tokio::test]
async fn kafkas_requests_for_placement() {
    let cluster = Cluster::started(3, &["auto.leader.rebalance.enable=false"]).await;
    cluster.brokers[0].cli("topic create t --replication-factor 2").await;
    cluster.brokers[0].try_cli(&["produce", "t"], b"kept\n").await;
    let mut connection = cluster.brokers[2].connect().await;
    assert_eq!(
        connection.call(2, &DescribeClusterRequest::default()).await.unwrap().brokers.len(),
        3
    );
    let quorum = TopicData::default()
        .with_topic_name(kafka::name("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    let quorum = connection
        .call(2, &DescribeQuorumRequest::default().with_topics(vec![quorum]))
        .await
        .unwrap();
    assert_eq!(quorum.topics[0].partitions[0].current_voters.len(), 3);

    let mut reassign = async |replicas: Option<&[i32]>| {
        let partition = ReassignablePartition::default()
            .with_replicas(replicas.map(|ids| ids.iter().map(|id| BrokerId(*id)).collect()));
        let topic = ReassignableTopic::default()
            .with_name(kafka::name("t"))
            .with_partitions(vec![partition]);
        let response = connection
            .call(1, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]))
            .await
            .unwrap();
        let listed = ListPartitionReassignmentsRequest::default().with_topics(None);
        eventually("the move has ended", async || {
            connection.call(0, &listed).await.unwrap().topics.is_empty()
        })
        .await;
        ResponseError::try_from_code(response.responses[0].partitions[0].error_code)
    };
    assert_eq!(reassign(Some(&[0, 7])).await, Some(ResponseError::InvalidReplicaAssignment));
    assert_eq!(reassign(None).await, Some(ResponseError::NoReassignmentInProgress));
    for replicas in [&[2][..], &[0], &[1, 0]] {
        assert_eq!(reassign(Some(replicas)).await, None);
        assert_eq!(partitions(&cluster, 2, "t").await[0]["replicas"], json!(replicas));
    }
    assert_eq!(partitions(&cluster, 2, "t").await[0]["leader"], 0);
    let elected = connection
        .call(2, &ElectLeadersRequest::default().with_topic_partitions(None))
        .await
        .unwrap();
    assert_eq!(elected.replica_election_results[0].partition_result[0].error_code, 0);
    assert_eq!(partitions(&cluster, 2, "t").await[0]["leader"], 1);
    assert_eq!(cluster.brokers[0].cli("consume t").await, "kept\n");
    assert_eq!(cluster.brokers[0].cli_json("cluster rebalance").await["moving"], 0);
}
