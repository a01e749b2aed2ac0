//! Share groups (KIP-932). Kafka sets up a partition's state in the background, so most scenarios first
//! give the group its offsets, which is answered only when that is done.

use alluvion_harness::message::Null;
use alluvion_harness::share::{ACCEPT, Member, REJECT, RELEASE, RENEW};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, ShareFetchRequest};

use super::configs::{GROUP, SET, changes};
use crate::differential::pair::Pair;

pub fn alteration(group: &str, offsets: &[(&str, i32, i64)]) -> AlterShareGroupOffsetsRequest {
    message!(AlterShareGroupOffsetsRequest { group_id: group, topics: [for one in offsets => {
        topic_name: one.0, partitions: [{ partition_index: one.1, start_offset: one.2 }],
    }] })
}

/// A fetch that is certain to find records.
pub fn patient(request: ShareFetchRequest) -> ShareFetchRequest {
    request.with_max_wait_ms(30_000)
}

pub async fn offsets(pair: &mut Pair, case: &str, group: &str) {
    let request =
        message!(DescribeShareGroupOffsetsRequest { groups: [{ group_id: group, topics: Null }] });
    pair.check(&format!("offsets after {case}"), &request).await;
}

async fn describe(pair: &mut Pair, case: &str, group: &str) {
    pair.check(
        &format!("after {case}"),
        &message!(ShareGroupDescribeRequest { group_ids: [group] }),
    )
    .await;
}

/// Topic `a` gets four batches of three records. Returns two members of a group that begins at its start.
pub async fn set_up(pair: &mut Pair) -> [Member; 2] {
    let group = pair.group("g");
    pair.create("a", 1, &[]).await;
    for _ in 0..4 {
        pair.append("a", 0, pair.plain(&[0, 1, 2])).await;
    }
    pair.call("set-up", &alteration(&group, &[("a", 0, 0)])).await;
    let members = ["one", "two"].map(|id| Member::new(&group, id, pair.id("a")));
    for member in &members {
        pair.call("set-up", &member.join("a")).await;
    }
    members
}

pub async fn membership(pair: &mut Pair) {
    let [one, two] = set_up(pair).await;
    let (group, join) = (one.group.clone(), one.join("a"));
    let beat = |epoch| amend!(one.leave(), { member_epoch: epoch });
    describe(pair, "joining", &group).await;
    for (case, request) in [
        ("no group id", amend!(join.clone(), { group_id: "" })),
        ("no member id", amend!(join.clone(), { member_id: "" })),
        ("no topics", amend!(join.clone(), { subscribed_topic_names: Null })),
        ("an empty rack", amend!(join.clone(), { rack_id: "" })),
        ("an epoch below all", beat(-2)),
        ("an epoch from the future", beat(99)),
        ("an unknown member", amend!(beat(1), { member_id: "nobody" })),
        ("an unknown group", amend!(beat(1), { group_id: "nowhere" })),
        ("joining again", amend!(join.clone(), { rack_id: "r" })),
        (
            "a topic that does not exist",
            amend!(join.clone(), { subscribed_topic_names: ["a", "absent"] }),
        ),
        ("leaving", two.leave()),
        ("leaving again", two.leave()),
    ] {
        pair.check(case, &request).await;
        describe(pair, case, &group).await;
    }
    let other = message!(ConsumerGroupHeartbeatRequest {
        group_id: &*group,
        member_id: "m",
        rebalance_timeout_ms: 1000,
        subscribed_topic_names: ["a"],
        topic_partitions: [],
    });
    pair.check("a consumer joins", &other).await;
    pair.check("described as classic", &super::classic::description(&group)).await;
    pair.call_in(8, "a commit", &message!(OffsetCommitRequest { group_id: &*group, topics: [{ name: "a", partitions: [{}] }] })).await;
    pair.check(
        "unknown groups",
        &message!(ShareGroupDescribeRequest { group_ids: ["nowhere", ""] }),
    )
    .await;
    let deletion = message!(DeleteGroupsRequest { groups_names: [&*group] });
    pair.check("deleted with a member", &deletion).await;
    pair.check("the last leaves", &one.leave()).await;
    describe(pair, "the last has left", &group).await;
    pair.check("deleted", &deletion).await;
    describe(pair, "deletion", &group).await;
    pair.check("a first member", &join).await;
}

pub async fn deliveries(pair: &mut Pair) {
    let [mut one, mut two] = set_up(pair).await;
    let group = one.group.clone();
    pair.check("whole batches", &patient(one.fetch(4, &[]))).await;
    pair.connection = 1;
    pair.check("the next member", &patient(two.fetch(1, &[]))).await;
    pair.check("another's records", &two.acknowledgement(&[(0, 0, &[ACCEPT])])).await;
    pair.connection = 0;
    for (case, acks) in [
        ("each its own way", &[(0, 2, &[ACCEPT, RELEASE, REJECT][..])][..]),
        ("twice", &[(2, 2, &[ACCEPT])]),
        ("before the start", &[(0, 0, &[ACCEPT])]),
        ("never handed out", &[(50, 60, &[ACCEPT])]),
        ("backwards", &[(4, 3, &[ACCEPT])]),
        ("overlapping", &[(3, 4, &[ACCEPT]), (3, 5, &[ACCEPT])]),
        ("too few types", &[(3, 5, &[ACCEPT, ACCEPT])]),
        ("no type", &[(3, 3, &[])]),
        ("an unknown type", &[(3, 3, &[9])]),
        ("one good and one bad", &[(3, 3, &[ACCEPT]), (6, 6, &[ACCEPT])]),
        ("nothing", &[]),
    ] {
        pair.check(case, &one.acknowledgement(acks)).await;
        offsets(pair, case, &group).await;
    }
    if pair.round >= 2 {
        pair.check("renew", &one.acknowledgement(&[(3, 3, &[RENEW])])).await;
        pair.check(
            "renew unannounced",
            &one.acknowledgement(&[(3, 3, &[RENEW])]).with_is_renew_ack(false),
        )
        .await;
        let renewal = amend!(one.fetch(0, &[(4, 4, &[RENEW])]), { is_renew_ack: true, max_wait_ms: 0, min_bytes: 0, max_bytes: 0 });
        pair.check("renew in a fetch", &renewal).await;
        pair.check("renew and read", &one.clone().fetch(1, &[]).with_is_renew_ack(true)).await;
        pair.check("no more than asked", &one.fetch(2, &[]).with_share_acquire_mode(1)).await;
    }
    pair.check("accept and fetch", &one.fetch(100, &[(3, 5, &[ACCEPT])])).await;
    pair.check("nothing left", &one.fetch(100, &[])).await;
    pair.connection = 1;
    pair.check("close", &two.acknowledgement(&[(6, 6, &[ACCEPT])]).with_share_session_epoch(-1))
        .await;
    pair.connection = 0;
    // Kafka releases them after it has answered, and wakes no fetch.
    pair.check("what the other held", &one.fetch(100, &[]).with_max_wait_ms(3000)).await;
    for _ in 0..4 {
        pair.check("release", &one.acknowledgement(&[(7, 7, &[RELEASE])])).await;
        pair.check("until the limit", &one.fetch(100, &[])).await;
    }
    offsets(pair, "the limit", &group).await;
}

pub async fn sessions(pair: &mut Pair) {
    let [mut one, _] = set_up(pair).await;
    let fresh = one.clone();
    let fetch = |epoch| fresh.clone().fetch(1, &[]).with_share_session_epoch(epoch);
    let acknowledge = |epoch| fresh.clone().acknowledgement(&[]).with_share_session_epoch(epoch);
    for (case, request) in [
        ("no session", fetch(1)),
        ("closing none", fetch(-1)),
        ("no group", amend!(fetch(0), { group_id: Null })),
        ("no member", amend!(fetch(0), { member_id: Null })),
        ("an empty member", amend!(fetch(0), { member_id: "" })),
        ("opening with acknowledgements", fresh.clone().fetch(1, &[(0, 0, &[ACCEPT])])),
    ] {
        pair.check(case, &request).await;
    }
    for epoch in [0, 1, -1] {
        pair.check(&format!("acknowledging in epoch {epoch} of none"), &acknowledge(epoch)).await;
    }
    pair.check("open", &patient(one.fetch(1, &[]))).await;
    pair.check("a wrong epoch", &fetch(7)).await;
    pair.check("acknowledging in a wrong epoch", &acknowledge(7)).await;
    pair.check("the session's partitions", &amend!(one.fetch(1, &[]), { topics: [] })).await;
    let forgetting = amend!(one.fetch(1, &[]), { topics: [], forgotten_topics_data: [{ topic_id: pair.id("a"), partitions: [0] }] });
    pair.check("forgotten", &forgetting).await;
    pair.check("an unknown partition", &Member { partition: 5, ..fresh.clone() }.fetch(1, &[]))
        .await;
    pair.check(
        "an unknown topic",
        &Member { topic: pair.id("absent"), ..fresh.clone() }.fetch(1, &[]),
    )
    .await;
    pair.check("close", &amend!(fetch(-1), { topics: [] })).await;
    pair.check("after closing", &fetch(1)).await;
}

pub async fn admin(pair: &mut Pair) {
    let [mut one, two] = set_up(pair).await;
    let group = one.group.clone();
    pair.create("b", 2, &[]).await;
    let deletion = |group: &str, topics: &[&str]| message!(DeleteShareGroupOffsetsRequest { group_id: group, topics: [for &name in topics => { topic_name: name }] });
    pair.check("altered with members", &alteration(&group, &[("a", 0, 3)])).await;
    pair.check("deleted with members", &deletion(&group, &["a"])).await;
    for member in [&one, &two] {
        pair.call("set-up", &member.leave()).await;
    }
    pair.check("altered", &alteration(&group, &[("a", 0, 7), ("b", 1, 0), ("absent", 0, 0)])).await;
    pair.check("an unknown partition", &alteration(&group, &[("b", 2, 0)])).await;
    pair.check("no group id", &alteration("", &[("a", 0, 0)])).await;
    offsets(pair, "altering", &group).await;
    offsets(pair, "nothing, in an unknown group", "nowhere").await;
    let some = message!(DescribeShareGroupOffsetsRequest { groups: [{ group_id: &*group, topics: [
        for name in ["a", "b", "absent"] => { topic_name: name, partitions: [0] }
    ] }] });
    pair.check("some offsets", &some).await;
    pair.check("deleted", &deletion(&group, &["b", "absent"])).await;
    pair.check("deleted again", &deletion(&group, &["b"])).await;
    pair.check("deleted in an unknown group", &deletion("nowhere", &["a"])).await;
    offsets(pair, "deleting", &group).await;
    pair.call("set-up", &one.join("a")).await;
    pair.check("from the new offset", &patient(one.fetch(100, &[]))).await;
}

pub async fn isolation(pair: &mut Pair) {
    for level in ["read_committed", "read_uncommitted"] {
        let group = pair.group(level);
        pair.call_in(
            1,
            "set-up",
            &changes(GROUP, &group, &[("share.isolation.level", SET, Some(level))]),
        )
        .await;
    }
    pair.create("a", 1, &[]).await;
    let mut writer = super::transactor::Transactor::started(pair, "t").await;
    for commits in [false, true] {
        writer.add_and_write(pair, "set-up", &[0]).await;
        writer.finish(pair, "set-up", commits).await;
    }
    pair.append("a", 0, pair.plain(&[0])).await;
    for level in ["read_committed", "read_uncommitted"] {
        let mut member = Member::new(&pair.group(level), "one", pair.id("a"));
        pair.call("set-up", &alteration(&member.group, &[("a", 0, 0)])).await;
        pair.call("set-up", &member.join("a")).await;
        pair.check(level, &patient(member.fetch(100, &[]))).await;
    }
}
