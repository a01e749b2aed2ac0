//! Streams groups (KIP-1071). The topology has one task, so that the assignor has no choice to make.

use alluvion_harness::message::Null;
use kafka_protocol::messages::{
    StreamsGroupHeartbeatRequest as Heartbeat, streams_group_heartbeat_request::Topology,
};

use super::configs::{GROUP, SET, changes};
use crate::differential::pair::Pair;

fn topology(source: &str) -> Topology {
    amend!(Topology::default(), { subtopologies: [{ subtopology_id: "0", source_topics: [source], state_changelog_topics: [{ name: "log" }] }] })
}

fn join(group: &str, id: &str, source: &str) -> Heartbeat {
    message!(StreamsGroupHeartbeatRequest {
        group_id: group,
        member_id: id,
        process_id: id,
        rebalance_timeout_ms: 600_000,
        topology: Some(topology(source)),
        active_tasks: [],
        standby_tasks: [],
        warmup_tasks: [],
    })
}

fn beat(group: &str, id: &str, epoch: i32) -> Heartbeat {
    message!(StreamsGroupHeartbeatRequest { group_id: group, member_id: id, member_epoch: epoch })
}

/// Returns the member's epoch.
async fn send(pair: &mut Pair, case: &str, request: Heartbeat) -> i32 {
    let epoch = pair.call(case, &request).await.member_epoch;
    let description = message!(StreamsGroupDescribeRequest { group_ids: vec![request.group_id] });
    pair.check(&format!("after {case}"), &description).await;
    epoch
}

pub async fn refusals(pair: &mut Pair) {
    let group = pair.group("g");
    let join = || join(&group, "one", "a");
    let with = |change: fn(&mut Topology)| {
        let mut request = join();
        request.topology.iter_mut().for_each(change);
        request
    };
    for (case, request) in [
        ("no group id", amend!(join(), { group_id: "" })),
        ("no member id", amend!(join(), { member_id: "" })),
        ("no timeout", amend!(join(), { rebalance_timeout_ms: -1 })),
        ("no topology", amend!(join(), { topology: Null })),
        ("no list of tasks", amend!(join(), { active_tasks: Null })),
        (
            "tasks on joining",
            amend!(join(), { active_tasks: [{ subtopology_id: "0", partitions: [0] }] }),
        ),
        ("an empty rack", amend!(join(), { rack_id: "" })),
        ("a pattern", with(|it| it.subtopologies[0].source_topic_regex = vec!["a.*".into()])),
        (
            "a changelog with a size",
            with(|it| it.subtopologies[0].state_changelog_topics[0].partitions = 3),
        ),
        (
            "an illegal topic",
            with(|it| {
                it.subtopologies[0].state_changelog_topics[0].name =
                    alluvion_harness::kafka::name("a b")
            }),
        ),
        (
            "an internal topic",
            with(|it| {
                it.subtopologies[0].source_topics =
                    vec![alluvion_harness::kafka::name("__consumer_offsets")]
            }),
        ),
        ("an unknown group", beat(&group, "one", 1)),
        ("an epoch below all", beat(&group, "one", -3)),
        ("a missing source", join()),
        ("an unknown member", beat(&group, "nobody", 1)),
        ("an epoch from the future", beat(&group, "one", 99)),
        ("another topology", self::join(&group, "two", "b")),
        ("leaving", beat(&group, "one", -1)),
    ] {
        send(pair, case, request).await;
    }
}

pub async fn tasks(pair: &mut Pair) {
    let group = pair.group("g");
    pair.create("a", 1, &[]).await;
    pair.create("log", 1, &[]).await;
    pair.call_in(
        1,
        "set-up",
        &changes(GROUP, &group, &[("streams.num.standby.replicas", SET, Some("1"))]),
    )
    .await;
    let owning = |epoch| {
        amend!(beat(&group, "one", epoch), {
            active_tasks: [{ subtopology_id: "0", partitions: [0] }], standby_tasks: [], warmup_tasks: [],
        })
    };
    let one = send(pair, "the first joins", join(&group, "one", "a")).await;
    send(pair, "it has its task", owning(one)).await;
    let commit = message!(OffsetCommitRequest {
        group_id: &*group, member_id: "one", generation_id_or_member_epoch: one, topics: [{ name: "a", partitions: [{}] }],
    });
    pair.call_in(9, "a commit", &commit).await;
    pair.call_in(9, "a commit from the future", &commit.with_generation_id_or_member_epoch(99))
        .await;
    let two = send(pair, "the second joins", join(&group, "two", "a")).await;
    let one = send(pair, "the first hears of it", owning(one)).await;
    send(pair, "a shutdown", beat(&group, "one", one).with_shutdown_application(true)).await;
    send(pair, "the first leaves", beat(&group, "one", -1)).await;
    send(pair, "the second takes over", beat(&group, "two", two)).await;
    let deletion = message!(DeleteGroupsRequest { groups_names: [&*group] });
    pair.check("deleted with a member", &deletion).await;
    send(pair, "the second leaves", beat(&group, "two", -1)).await;
    pair.check("deleted", &deletion).await;

    pair.delete("log").await;
    send(pair, "a missing changelog", join(&group, "one", "a")).await;
    let metadata =
        message!(MetadataRequest { topics: [{ name: "log" }], allow_auto_topic_creation: false });
    pair.until("the changelog is created", (12, &metadata), |reply| {
        reply.topics[0].error_code == 0
    })
    .await;
}
