//! Groups on three brokers, whose coordinator is lost.

use alluvion_harness::{Cluster, eventually, load::Load};
use futures::future::join_all;
use kafka_protocol::{ResponseError::NotCoordinator, messages::JoinGroupRequest};

use super::{
    PROMPT,
    member::{COOPERATIVE, Group, Member, UNIFORM, each_has},
    requests::*,
};

/// Kills the coordinator of a group of each protocol while they read, and while no member leaves.
async fn lose_the_coordinator(members: [usize; 2], partitions: usize) {
    // With one partition, both groups have the same coordinator.
    // The producer has five batches in flight, and needs quick answers to get round 500 partitions.
    let settings =
        [PROMPT, &["offsets.topic.num.partitions=1", "storage.mode=replicated"]].concat();
    let mut cluster = Cluster::started(3, &settings).await;
    cluster.brokers[0].cli(&format!("topic create events --partitions {partitions}")).await;
    let victim = coordinator(&cluster.brokers[0], "classic", None).await;
    cluster.healthy().await;
    let mut load = Load::start(&cluster.bootstrap(), "events", partitions as i32, 200);
    let mut groups = Vec::new();
    for ((id, settings), count) in
        [("classic", COOPERATIVE), ("consumer", UNIFORM)].into_iter().zip(members)
    {
        let group = Group::new(&cluster.bootstrap(), id);
        let members: Vec<_> = (0..count).map(|_| group.join("events", settings)).collect();
        groups.extend((count > 0).then_some((group, members)));
    }
    for (group, members) in &groups {
        each_has(partitions / members.len(), &Vec::from_iter(members)).await;
        group.has_read(partitions).await;
    }
    let all = || groups.iter().flat_map(|(_, members)| members);
    let revocations: usize = all().map(Member::revocations).sum();

    cluster.brokers[victim].kill();
    // Until it is flushed, a producer that is behind may keep some partitions waiting for ever.
    let before = load.acks().len();
    eventually("more is written", async || load.acks().len() > before + 200 + partitions).await;
    load.finish().await;
    let (records, survivor) = (load.acks().len(), &cluster.brokers[(victim + 1) % 3]);
    for (group, _) in &groups {
        group.has_read(records).await;
        eventually("everything is committed", async || {
            let described = survivor.cli_json(&format!("group describe {}", group.id)).await;
            let offsets = described["partitions"].as_array().unwrap().iter();
            offsets.filter_map(|it| it["offset"].as_u64()).sum::<u64>() == records as u64
        })
        .await;
    }
    assert_eq!(all().map(Member::revocations).sum::<usize>(), revocations, "there was a rebalance");

    // The new coordinator can rebalance, and the offsets that it hands out are the last ones.
    for (group, mut members) in groups {
        let (deliveries, last) = (group.deliveries(), members.pop().unwrap());
        join_all(members.into_iter().map(Member::close)).await;
        each_has(partitions, &[&last]).await;
        group.has_read(records).await;
        last.close().await;
        assert_eq!(group.deliveries(), deliveries);
    }
}

#[tokio::test]
async fn groups_survive_the_loss_of_their_coordinator_without_a_rebalance() {
    lose_the_coordinator([2, 2], 6).await;
}

#[tokio::test]
#[ignore = "slow; make compat runs it"]
async fn fifty_members_on_five_hundred_partitions_survive_the_loss_of_their_coordinator() {
    lose_the_coordinator([50, 0], 500).await;
    lose_the_coordinator([0, 50], 500).await;
}

#[tokio::test]
async fn a_deposed_coordinator_acknowledges_nothing_and_gives_no_stale_offset() {
    let settings = [PROMPT, &["group.initial.rebalance.delay.ms=1h"]].concat();
    let mut cluster = Cluster::new(3, &settings).with_relays().await;
    cluster.start().await;
    cluster.brokers[0].cli("topic create events").await;
    coordinator(&cluster.brokers[0], "g", None).await;
    cluster.healthy().await;
    let old = coordinator(&cluster.brokers[0], "g", None).await;
    let (deposed, other) = (&cluster.brokers[old], &cluster.brokers[(old + 1) % 3]);
    let (mut stale, mut waiting) = (deposed.connect().await, deposed.connect().await);
    assert_eq!(commit(&mut stale, "g", "events", 1).await.unwrap(), 0);
    waiting.send(3, &join_request("g", "")).await.unwrap();
    has_members(deposed, "g", 1).await;

    cluster.cut_off(Some(old));
    let mut current = cluster.brokers[coordinator(other, "g", Some(old)).await].connect().await;
    assert_eq!(committed(&mut current, "g", "events").await, Ok(1));
    let refused = NotCoordinator.code();
    assert_eq!(commit(&mut stale, "g", "events", 99).await.unwrap(), refused);
    assert_eq!(committed(&mut stale, "g", "events").await, Err(refused));
    assert_eq!(waiting.receive::<JoinGroupRequest>(3).await.unwrap().error_code, refused);
}

#[tokio::test]
async fn offsets_follow_the_cluster_as_it_grows_and_outlive_their_first_broker() {
    let mut cluster = Cluster::started(1, PROMPT).await;
    cluster.brokers[0].cli("topic create events").await;
    let mut connection = connect(&cluster.brokers[0], "g").await;
    // Enough for the log to be trimmed, so that the new replicas start from a snapshot.
    for offset in 0..=100 {
        let request = commit_request("g", "events", offset, &"x".repeat(4000));
        assert_eq!(
            connection.call(8, &request).await.unwrap().topics[0].partitions[0].error_code,
            0
        );
    }
    for _ in 0..2 {
        cluster.add().start().await;
    }
    cluster.healthy().await;
    cluster.brokers[0].kill();
    eventually("another broker has the offset", async || {
        let node = coordinator(&cluster.brokers[1], "g", Some(0)).await;
        let offset = committed(&mut cluster.brokers[node].connect().await, "g", "events").await;
        offset.inspect(|offset| assert_eq!(*offset, 100)).is_ok()
    })
    .await;
}
