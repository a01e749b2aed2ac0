//! Records and offsets that are written in transactions, and who sees them when.

use alluvion_harness::message::Null;
use alluvion_protocol::compression::Codec;
use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest, OffsetFetchRequest, TxnOffsetCommitRequest,
};

use super::{
    classic::Member,
    commits::{committed, deletion},
    consumer::Consumer,
    log::{EARLIEST, LATEST, list_offsets, producer},
    transactor::{IMPLICIT, Transactor},
};
use crate::differential::pair::Pair;

pub async fn producers(pair: &mut Pair, case: &str) {
    let request = message!(DescribeProducersRequest {
        topics: [{ name: "a", partition_indexes: [0, 1, 2] }],
    });
    pair.check(&format!("producers {case}"), &request).await;
}

pub async fn writes(pair: &mut Pair) {
    pair.create("a", 3, &[]).await;
    let mut it = Transactor::started(pair, "t").await;
    for (case, mut impostor) in it.impostors() {
        impostor.write(pair, case, &[0]).await;
    }
    let anonymous =
        |pair: &Pair, it: &Transactor| amend!(it.produce(pair, &[0]), { transactional_id: Null });
    it.check(pair, "no transactional id", anonymous).await;
    it.write(pair, "before it is added", &[0]).await;
    it.describe(pair, "the first write").await;

    it.add_and_write(pair, "set-up", &[0]).await;
    let before = it.clone();
    it.write(pair, "the next", &[0]).await;
    before.clone().write(pair, "a retry", &[0]).await;
    Transactor { sequences: [(0, 90)].into(), ..it.clone() }.write(pair, "a gap", &[0]).await;
    it.write(pair, "one added and one not", &[0, 1]).await;
    it.write(pair, "one unknown", &[0, 9]).await;
    it.check(pair, "no transactional id, while open", anonymous).await;
    for (case, mut impostor) in it.impostors() {
        impostor.write(pair, &format!("{case}, while open"), &[0]).await;
    }
    it.check(pair, "not transactional, while open", |pair, it| {
        let batch = pair.batch(&[0], Codec::None, producer(it.id, it.epoch, it.sequences[&0]));
        pair.produce(&[("a", 0, batch)])
    })
    .await;
    producers(pair, "while open").await;

    let mut late = it.clone();
    it.finish(pair, "set-up", true).await;
    producers(pair, "after a commit").await;
    before.clone().write(pair, "a retry after its commit", &[0]).await;
    late.write(pair, "after its commit", &[0]).await;
    it.add_and_write(pair, "the next transaction", &[0]).await;
    if pair.round >= IMPLICIT {
        late.write(pair, "delayed into the next transaction", &[0]).await;
    }
    it.finish(pair, "set-up", false).await;
    pair.read_back("read back", "a", 0).await;

    let mut it = Transactor::started(pair, "u").await;
    it.sequences.insert(2, 8);
    it.add_and_write(pair, "a first batch from the middle", &[2]).await;
}

/// One log, read in every version at each stage.
pub async fn reads(pair: &mut Pair) {
    pair.create("a", 3, &[]).await;
    pair.round = IMPLICIT;
    let mut one = Transactor::started(pair, "one").await;
    let mut two = Transactor::started(pair, "two").await;
    pair.append("a", 0, pair.plain(&[-5])).await;
    for commits in [false, true, false] {
        one.write(pair, "set-up", &[0, 1]).await;
        two.write(pair, "set-up", &[0]).await;
        one.end(pair, "set-up", commits).await;
    }
    pair.append("a", 0, pair.plain(&[600])).await;
    read(pair, "with one open").await;
    two.end(pair, "set-up", false).await;
    one.write(pair, "set-up", &[0, 2]).await;
    read(pair, "after a long abort").await;
    let trim = message!(DeleteRecordsRequest { timeout_ms: 30_000, topics: [
        { name: "a", partitions: [{ partition_index: 0, offset: 8 }, { partition_index: 2, offset: 2 }] },
    ] });
    pair.check("set-up", &trim).await;
    read(pair, "trimmed within transactions").await;
}

async fn read(pair: &mut Pair, stage: &str) {
    producers(pair, stage).await;
    for version in pair.versions::<FetchRequest>() {
        for (offset, bytes) in
            [(0, 9999), (1, 1), (4, 9999), (8, 1), (9, 9999), (18, 9999), (21, 9)]
        {
            let request = pair.fetch_up_to(&[("a", 0, offset)], bytes);
            let case = format!("{bytes} bytes from {offset}, {stage}");
            pair.call_in(version, &case, &amend!(request, { isolation_level: 1 })).await;
        }
        let all = pair.fetch(&[("a", 0, 8), ("a", 1, 0), ("a", 2, 2)]);
        for level in [0, 1] {
            let request = amend!(all.clone(), { isolation_level: level });
            pair.call_in(version, &format!("isolation {level}, {stage}"), &request).await;
        }
    }
    let earlier = pair.earlier_ms();
    for version in pair.versions::<ListOffsetsRequest>().skip(1) {
        for (name, time) in [
            ("the end", LATEST),
            ("the start", EARLIEST),
            ("the latest record", -3),
            ("an early time", earlier),
            ("a later time", earlier + 500),
            ("a marker's time", earlier + 700),
        ] {
            for level in [0, 1] {
                let request = list_offsets(&[("a", 0, time), ("a", 1, time), ("a", 2, time)]);
                let case = format!("{name} in isolation {level}, {stage}");
                pair.call_in(version, &case, &amend!(request, { isolation_level: level })).await;
            }
        }
    }
    pair.round = IMPLICIT;
}

async fn fetch_offsets(pair: &mut Pair, case: &str, group: &str) {
    let versions = pair.versions::<OffsetFetchRequest>().filter(|version| *version >= 7);
    let version = versions.cycle().nth(pair.round as usize).unwrap();
    for stable in [false, true] {
        for (which, topics) in [("some", Some(&[("a", &[0, 1, 2][..])][..])), ("all", None)] {
            let request =
                amend!(committed(pair, version, group, topics), { require_stable: stable });
            pair.call_in(version, &format!("{which} {case}, stable {stable}"), &request).await;
        }
    }
}

pub async fn offsets(pair: &mut Pair) {
    pair.create("a", 3, &[]).await;
    let (mut it, group) = (Transactor::started(pair, "t").await, pair.group("g"));
    let tool = Member::new(&group);
    for (case, impostor) in it.impostors() {
        impostor.commit(pair, case, &tool, &[("a", 0, 1)]).await;
    }
    it.commit(pair, "before it is added", &tool, &[("a", 0, 1)]).await;
    it.describe(pair, "the first offset").await;
    pair.check("set-up", &tool.commit(pair, &[("a", 1, 2), ("a", 2, 2)])).await;
    for (verb, commits) in [("an abort", false), ("a commit", true)] {
        it.add_group(pair, "set-up", &group).await;
        it.commit(pair, "plain", &tool, &[("a", 0, 5), ("a", 1, 6)]).await;
        fetch_offsets(pair, &format!("before {verb}"), &group).await;
        let late = it.clone();
        it.end(pair, "set-up", commits).await;
        late.commit(pair, &format!("after {verb}"), &tool, &[("a", 0, 7)]).await;
        fetch_offsets(pair, &format!("after {verb}"), &group).await;
    }

    it.add_group(pair, "set-up", &group).await;
    for (case, offsets) in [
        ("unknown partitions", &[("a", 9, 1), ("a", 0, 8), ("unknown", 0, 1)][..]),
        ("only an unknown topic", &[("unknown", 0, 1)]),
        ("a partition twice", &[("a", 1, 9), ("a", 1, 8)]),
        ("nothing", &[]),
    ] {
        it.commit(pair, case, &tool, offsets).await;
    }
    it.commit(pair, "no group id", &Member::new(""), &[("a", 0, 1)]).await;
    for (case, metadata) in [("metadata", "é".into()), ("too much metadata", "m".repeat(4097))] {
        it.check(pair, case, |pair, it| {
            let mut request = it.offsets(pair, &tool, &[("a", 2, 3)]);
            let first = &mut request.topics[0].partitions[0];
            fill!(first, committed_metadata: &*metadata, committed_leader_epoch: 4);
            request
        })
        .await;
    }
    pair.check("overtaken", &tool.commit(pair, &[("a", 0, 20)])).await;
    pair.check("deleted while pending", &deletion(&group, &[("a", &[1])])).await;
    fetch_offsets(pair, "when overtaken and deleted", &group).await;
    it.end(pair, "set-up", true).await;
    fetch_offsets(pair, "after being overtaken and deleted", &group).await;
    if pair.version::<TxnOffsetCommitRequest>() >= 3 {
        members(pair, &mut it).await;
    }
}

async fn members(pair: &mut Pair, it: &mut Transactor) {
    let classic = Member::settled(pair, &pair.group("classic")).await;
    let mut consumer = Consumer::new(&pair.group("modern"), "one");
    consumer.beat(pair, "set-up", consumer.join(&["a"])).await;
    let absent = Member { id: "one".into(), generation: 1, ..Member::new(&pair.group("absent")) };
    for (kind, member) in [("classic", classic), ("modern", consumer.as_member()), ("no", absent)] {
        it.add_group(pair, "set-up", &member.group).await;
        for (case, member) in [
            ("a member", member.clone()),
            ("a later generation", Member { generation: 9, ..member.clone() }),
            ("no generation", Member { generation: -1, ..member.clone() }),
            ("a stranger", Member { id: "stranger".into(), ..member.clone() }),
            ("an unknown instance", Member { instance: Some("i"), ..member.clone() }),
            ("nobody", Member::new(&member.group)),
        ] {
            it.commit(pair, &format!("{case} of {kind} group"), &member, &[("a", 0, 1)]).await;
        }
    }
    let group = pair.group("absent");
    pair.check(
        "a group deleted while pending",
        &message!(DeleteGroupsRequest { groups_names: [&*group] }),
    )
    .await;
    it.end(pair, "set-up", true).await;
    fetch_offsets(pair, "of that deleted group", &group).await;
}
