//! What single requests must get from one broker.

use alluvion_harness::{
    Broker, FAST, eventually,
    kafka::{Requests, name},
};
use alluvion_storage::checkpoint::Checkpoint;
use kafka_protocol::{ResponseError::*, messages::*};

use super::{PROMPT, requests::*};

async fn with_topic(settings: &[&str]) -> Broker {
    let broker = Broker::started(&[PROMPT, settings].concat()).await;
    broker.connect().await.create("events", 1).await.unwrap();
    broker
}

#[tokio::test]
async fn a_join_ends_as_soon_as_the_member_that_it_waits_for_leaves() {
    let broker = with_topic(&[]).await;
    let (mut first, mut second) = (connect(&broker, "g").await, broker.connect().await);
    let leaver = first.call(3, &join_request("g", "")).await.unwrap().member_id;
    second.send(3, &join_request("g", "")).await.unwrap();
    has_members(&broker, "g", 2).await;
    let leave = LeaveGroupRequest::default().with_group_id(text("g").into()).with_member_id(leaver);
    assert_eq!(first.call(2, &leave).await.unwrap().error_code, 0);
    let joined = second.receive::<JoinGroupRequest>(3).await.unwrap();
    assert_eq!((joined.error_code, joined.generation_id, joined.members.len()), (0, 2, 1));
    assert_eq!(joined.leader, joined.member_id);
}

#[tokio::test]
async fn a_waiting_join_is_answered_when_the_broker_stops() {
    let mut broker = with_topic(&["group.initial.rebalance.delay.ms=1h"]).await;
    let mut connection = connect(&broker, "g").await;
    connection.send(3, &join_request("g", "")).await.unwrap();
    has_members(&broker, "g", 1).await;
    broker.stop().await;
    let answer = connection.receive::<JoinGroupRequest>(3).await.unwrap();
    assert_eq!(answer.error_code, NotCoordinator.code());
}

#[tokio::test]
async fn a_deleted_group_stays_deleted_and_a_kept_one_keeps_every_field() {
    let mut broker = with_topic(&[]).await;
    let mut connection = connect(&broker, "deleted").await;
    assert_eq!(commit(&mut connection, "deleted", "events", 5).await.unwrap(), 0);
    let mut request = commit_request("kept", "events", 7, "a note");
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    connect(&broker, "kept").await.call(8, &request).await.unwrap();
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("deleted").into()]);
    assert_eq!(connection.call(2, &delete).await.unwrap().results[0].error_code, 0);

    broker.kill();
    broker.start().await;
    assert_eq!(list(&broker).await, ["kept classic Empty"]);
    let mut connection = broker.connect().await;
    assert_eq!(committed(&mut connection, "deleted", "events").await, Ok(-1));
    let kept = connection.call(7, &fetch_request("kept", "events")).await.unwrap();
    let kept = &kept.topics[0].partitions[0];
    let fields = (kept.committed_offset, kept.committed_leader_epoch, kept.metadata.as_deref());
    assert_eq!(fields, (7, 3, Some("a note")));
}

#[tokio::test]
async fn a_commit_whose_coordinator_died_before_answering_succeeds_when_retried() {
    let mut broker = Broker::new(PROMPT);
    broker.environment.push(("ALLUVION_TEST_CRASH_AT".into(), "group-records-committed:1".into()));
    broker.start().await;
    let mut connection = connect(&broker, "g").await;
    connection.create("events", 1).await.unwrap();
    assert!(commit(&mut connection, "g", "events", 9).await.is_err());
    broker.exited().await;
    broker.environment.pop();
    broker.start().await;
    let mut connection = connect(&broker, "g").await;
    assert_eq!(commit(&mut connection, "g", "events", 9).await.unwrap(), 0);
    assert_eq!(committed(&mut connection, "g", "events").await, Ok(9));
}

#[tokio::test]
async fn commits_that_are_sent_without_waiting_apply_in_order() {
    let broker = with_topic(&[]).await;
    let mut connection = connect(&broker, "g").await;
    for offset in 0..200 {
        connection.send(8, &commit_request("g", "events", offset, "")).await.unwrap();
    }
    for _ in 0..200 {
        let response = connection.receive::<OffsetCommitRequest>(8).await.unwrap();
        assert_eq!(response.topics[0].partitions[0].error_code, 0);
    }
    assert_eq!(committed(&mut connection, "g", "events").await, Ok(199));
}

#[tokio::test]
async fn offsets_go_with_their_topic_and_when_they_expire() {
    let broker = with_topic(&["offsets.retention.check.interval.ms=50"]).await;
    let mut connection = connect(&broker, "g").await;
    assert_eq!(commit(&mut connection, "g", "events", 5).await.unwrap(), 0);
    broker.cli("topic delete events --yes").await;
    connection.create("events", 1).await.unwrap();
    assert_eq!(committed(&mut connection, "g", "events").await, Ok(-1));

    let brief = commit_request("g", "events", 6, "").with_retention_time_ms(100);
    assert_eq!(connection.call(2, &brief).await.unwrap().topics[0].partitions[0].error_code, 0);
    eventually("the group is gone", async || list(&broker).await.is_empty()).await;
}

#[tokio::test]
async fn offsets_are_checkpointed_to_the_bucket() {
    let broker = with_topic(FAST).await;
    let mut connection = connect(&broker, "g").await;
    for note in ["the first note", "the second note"] {
        connection.call(8, &commit_request("g", "events", 1, note)).await.unwrap();
        let holds_note = |path: &std::path::PathBuf| {
            let checkpoint = std::fs::read(path).ok().and_then(|it| Checkpoint::open("", &it).ok());
            let mut values = checkpoint.into_iter().flat_map(|it| it.records).filter_map(|it| it.1);
            values.any(|value| String::from_utf8_lossy(&value).contains(note))
        };
        eventually(note, async || broker.objects("meta").iter().any(holds_note)).await;
    }
}

#[tokio::test]
async fn groups_cannot_outgrow_their_share_of_memory() {
    let broker =
        with_topic(&["memory.limit.bytes=128MiB", "offset.metadata.max.bytes=32000"]).await;
    let mut connection = connect(&broker, "0").await;
    connection.create("wide", 32).await.unwrap();
    let mut fill = async |group: usize| {
        let mut request = commit_request(&group.to_string(), "wide", 1, &"x".repeat(32_000));
        let partitions = &mut request.topics[0].partitions;
        *partitions = (0..32).map(|at| partitions[0].clone().with_partition_index(at)).collect();
        connect(&broker, &group.to_string()).await;
        connection.call(8, &request).await.unwrap().topics[0].partitions[0].error_code
    };
    let mut filled = 0;
    while fill(filled).await == 0 {
        filled += 1;
        assert!(filled <= 16, "they may have 16 MiB");
    }
    assert_eq!(fill(filled).await, InvalidCommitOffsetSize.code());
    assert_eq!(fill(0).await, 0, "what does not grow still works");
    let joined = connection.call(3, &join_request("0", "")).await.unwrap();
    assert_eq!(joined.error_code, GroupMaxSizeReached.code());

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("1").into()]);
    connection.call(2, &delete).await.unwrap();
    assert_eq!(connection.call(3, &join_request("0", "")).await.unwrap().error_code, 0);
}

/// A field that is set in a version that lacks it would close the connection.
#[tokio::test]
async fn a_static_member_can_be_described_and_answered_in_every_version() {
    let broker = with_topic(&[]).await;
    let mut connection = connect(&broker, "g").await;
    let (group, instance) = (GroupId(text("g")), Some(text("instance")));
    let join = join_request("g", "").with_group_instance_id(instance);
    let member_id = connection.call(9, &join).await.unwrap().member_id;
    for version in 0..=9 {
        let again = connection.call(version, &join_request("g", &member_id)).await.unwrap();
        assert_eq!((again.error_code, again.members.len()), (0, 1));
        let stranger = connection.call(version, &join_request("g", "stranger")).await.unwrap();
        assert_eq!(stranger.error_code, UnknownMemberId.code());
    }
    for version in 0..=5 {
        let sync = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_member_id(member_id.clone())
            .with_generation_id(1)
            .with_protocol_type(Some(text("test")))
            .with_protocol_name(Some(text("only")));
        assert_eq!(connection.call(version, &sync).await.unwrap().error_code, 0);
        let listed = connection.call(version, &ListGroupsRequest::default()).await.unwrap();
        assert_eq!(listed.groups.len(), 1);
    }
    for version in 0..=6 {
        let describe = DescribeGroupsRequest::default()
            .with_groups(vec![group.clone(), text("none").into()])
            .with_include_authorized_operations(version >= 3);
        let groups = connection.call(version, &describe).await.unwrap().groups;
        assert_eq!((&*groups[0].group_state, &*groups[1].group_state), ("Stable", "Dead"));
        let find = FindCoordinatorRequest::default().with_key_type((version > 0).into());
        connection.call(version, &find).await.unwrap();
    }
    connect(&broker, "tool").await;
    for version in 2..=9 {
        let mut request = commit_request("tool", "events", version.into(), "");
        request.topics[0].partitions[0].committed_leader_epoch = 1;
        request.topics.push(request.topics[0].clone().with_name(name("missing")));
        let topics = connection.call(version, &request).await.unwrap().topics;
        let mut codes: Vec<_> = topics.iter().map(|it| it.partitions[0].error_code).collect();
        codes.sort();
        assert_eq!(codes, [0, UnknownTopicOrPartition.code()]);
    }
    for version in 1..=7 {
        let fetched = connection.call(version, &fetch_request("tool", "events")).await.unwrap();
        assert_eq!(fetched.topics[0].partitions[0].committed_offset, 9);
    }
}
