//! Committed offsets, and listing and deleting groups.

use alluvion_harness::message::Null;
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetFetchRequest};

use super::{
    classic::{Member, description},
    consumer::Consumer,
};
use crate::differential::pair::Pair;

pub type Partitions<'a> = &'a [(&'a str, &'a [i32])];

/// With no `topics`, asks for all.
pub fn committed(
    pair: &Pair,
    version: i16,
    group: &str,
    topics: Option<Partitions<'_>>,
) -> OffsetFetchRequest {
    let named = topics.unwrap_or_default();
    message!(OffsetFetchRequest {
        if version < 8 => {
            group_id: group,
            topics: [for &one in named => { name: one.0, partition_indexes: one.1 }],
            if topics.is_none() => { topics: Null },
        },
        if version >= 8 => { groups: [{
            group_id: group,
            topics: [for &one in named => {
                name: one.0, topic_id: pair.id(one.0), partition_indexes: one.1,
            }],
            if topics.is_none() => { topics: Null },
        }] },
    })
}

pub fn deletion(group: &str, topics: Partitions<'_>) -> OffsetDeleteRequest {
    message!(OffsetDeleteRequest { group_id: group, topics: [for &(name, indexes) in topics => {
        name: name, partitions: [for &index in indexes => { partition_index: index }],
    }] })
}

pub async fn read_back(pair: &mut Pair, case: &str, group: &str) {
    let version = pair.version::<OffsetFetchRequest>();
    let some: Partitions<'_> = &[("a", &[0, 1, 2, 9]), ("b", &[0]), ("unknown", &[0])];
    pair.check(&format!("{case}: some"), &committed(pair, version, group, Some(some))).await;
    if version >= 2 {
        pair.check(&format!("{case}: all"), &committed(pair, version, group, None)).await;
    }
}

pub async fn without_members(pair: &mut Pair) {
    pair.create("a", 3, &[]).await;
    pair.create("b", 1, &[]).await;
    let (group, version) = (pair.group("g"), pair.version::<OffsetFetchRequest>());
    let admin = Member::new(&group);
    read_back(pair, "an unknown group", &group).await;
    pair.check("only an unknown topic", &admin.commit(pair, &[("unknown", 0, 1)])).await;
    let with_generation = Member { generation: 1, ..admin.clone() };
    pair.check("a generation of no group", &with_generation.commit(pair, &[("a", 0, 1)])).await;
    pair.check("after refused commits", &description(&group)).await;
    for (case, offsets) in [
        ("plain", &[("a", 0, 5), ("a", 1, 0), ("b", 0, 1 << 40)][..]),
        ("backwards", &[("a", 0, 3)]),
        ("negative", &[("a", 1, -1), ("a", 2, -7)]),
        ("unknown partitions", &[("a", 9, 1), ("a", 0, 4), ("a", -1, 1), ("unknown", 0, 1)]),
        ("a partition twice", &[("a", 0, 8), ("a", 0, 6)]),
        ("nothing", &[]),
    ] {
        pair.check(case, &admin.commit(pair, offsets)).await;
        read_back(pair, case, &group).await;
    }
    let (longest, too_long) = ("m".repeat(4096), "m".repeat(4097));
    for (case, metadata) in [
        ("null", None),
        ("short", Some("é")),
        ("longest", Some(&longest)),
        ("too long", Some(&too_long)),
    ] {
        let mut request = admin.commit(pair, &[("a", 0, 9), ("a", 1, 9)]);
        let first = &mut request.topics[0].partitions[0];
        fill!(first, committed_metadata: metadata, committed_leader_epoch: 4);
        pair.check(&format!("{case} metadata"), &request).await;
        read_back(pair, &format!("{case} metadata"), &group).await;
    }
    let retained = amend!(admin.commit(pair, &[("a", 2, 2)]), { retention_time_ms: 86_400_000 });
    pair.check("a retention time", &retained).await;
    pair.check("a generation", &with_generation.commit(pair, &[("a", 0, 1)])).await;
    let named = Member { id: "stranger".into(), ..admin.clone() };
    pair.check("a member id", &named.commit(pair, &[("a", 0, 1)])).await;
    pair.check("described", &description(&group)).await;
    pair.check("no group id", &Member::new("").commit(pair, &[("a", 0, 1)])).await;
    read_back(pair, "no group id", "").await;

    let request = committed(pair, version, &group, Some(&[("a", &[0, 0, -1]), ("b", &[])]));
    pair.check("odd partitions", &request).await;
    pair.check("stable offsets", &amend!(request, { require_stable: true })).await;
    let mut request = committed(pair, version, &group, Some(&[]));
    pair.check("no topics", &request).await;
    request.groups.extend(committed(pair, version, "unknown", None).groups);
    pair.check("two groups", &request).await;

    pair.delete("b").await;
    read_back(pair, "a deleted topic", &group).await;
    pair.create("b", 1, &[]).await;
    read_back(pair, "its name used again", &group).await;
}

pub async fn delete(pair: &mut Pair) {
    pair.create("a", 3, &[]).await;
    pair.create("b", 1, &[]).await;
    let [idle, active, foreign] = ["idle", "active", "foreign"].map(|name| pair.group(name));
    let offsets = [("a", 0, 1), ("a", 1, 2), ("b", 0, 3)];
    pair.check("set-up", &Member::new(&idle).commit(pair, &offsets)).await;
    let member = Member::settled(pair, &active).await;
    pair.check("set-up", &member.commit(pair, &offsets)).await;
    pair.call_in(3, "set-up", &amend!(Member::new(&foreign).join(), { protocol_type: "connect" }))
        .await;
    let some: Partitions<'_> = &[("a", &[0, 2, 9]), ("b", &[0]), ("unknown", &[0])];
    for (case, group) in [
        ("idle", &*idle),
        ("active", &active),
        ("foreign", &foreign),
        ("unknown", "unknown"),
        ("nameless", ""),
    ] {
        pair.check(&format!("offsets of the {case} group"), &deletion(group, some)).await;
        pair.check(&format!("no offsets of the {case} group"), &deletion(group, &[])).await;
        read_back(pair, &format!("the {case} group"), group).await;
    }
    let all = message!(DeleteGroupsRequest { groups_names: [&*idle, &*active, "unknown", &*idle] });
    pair.check("groups", &all).await;
    pair.check("a deleted group", &description(&idle)).await;
    read_back(pair, "a deleted group", &idle).await;
    pair.check("set-up", &member.leave(pair)).await;
    pair.check("groups again", &all).await;
    pair.check("no groups", &message!(DeleteGroupsRequest {})).await;
    Member::settled(pair, &active).await;
}

/// Leaves no group behind, and must run before the scenarios that do.
pub async fn list(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    let [idle, stable, joining, modern] =
        ["idle", "stable", "joining", "modern"].map(|name| pair.group(name));
    pair.check("none", &message!(ListGroupsRequest {})).await;
    pair.check("set-up", &Member::new(&idle).commit(pair, &[("a", 0, 1)])).await;
    let (first, mut second) = (Member::settled(pair, &stable).await, Member::new(&joining));
    second.join_alone(pair, "set-up").await;
    let mut consumer = Consumer::new(&modern, "one");
    consumer.beat(pair, "set-up", consumer.join(&["a"])).await;
    for (states, types) in [
        (&[][..], &[][..]),
        (&["Stable"], &[]),
        (&["empty", " COMPLETINGREBALANCE "], &[]),
        (&["nonsense"], &[]),
        (&[], &["Classic"]),
        (&["Stable"], &["consumer", "share"]),
        (&[], &["nonsense"]),
    ] {
        let request = message!(ListGroupsRequest { states_filter: states, types_filter: types });
        pair.check(&format!("states {states:?}, types {types:?}"), &request).await;
    }
    pair.check("set-up", &first.leave(pair)).await;
    pair.check("set-up", &second.leave(pair)).await;
    pair.check("set-up", &amend!(consumer.heartbeat(), { member_epoch: -1 })).await;
    pair.check("all empty", &message!(ListGroupsRequest {})).await;
    let all = [&*idle, &*stable, &*joining, &*modern];
    pair.check("set-up", &message!(DeleteGroupsRequest { groups_names: all })).await;
}
