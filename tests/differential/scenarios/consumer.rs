//! Groups on the consumer protocol (KIP-848). Where two members share partitions, the range
//! assignor is asked for, since it leaves no choice.

use alluvion_harness::message::Null;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Heartbeat, consumer_group_heartbeat_response::TopicPartitions,
};

use super::{
    classic::{Member, description},
    commits::{committed, deletion, read_back},
};
use crate::differential::pair::Pair;

#[derive(Clone)]
pub struct Consumer {
    group: String,
    id: String,
    epoch: i32,
    owned: Vec<TopicPartitions>,
}

impl Consumer {
    pub fn new(group: &str, id: &str) -> Self {
        Self { group: group.to_owned(), id: id.to_owned(), epoch: 0, owned: Vec::new() }
    }

    /// Says that nothing has changed.
    pub fn heartbeat(&self) -> Heartbeat {
        message!(ConsumerGroupHeartbeatRequest {
            group_id: &*self.group,
            member_id: &*self.id,
            member_epoch: self.epoch,
        })
    }

    pub fn join(&self, topics: &[&str]) -> Heartbeat {
        amend!(self.heartbeat(), {
            member_epoch: 0, rebalance_timeout_ms: 600_000, server_assignor: "range",
            subscribed_topic_names: topics, topic_partitions: [],
        })
    }

    /// Says that it owns what it was last assigned.
    fn acknowledgement(&self) -> Heartbeat {
        amend!(self.heartbeat(), { topic_partitions: [for topic in &self.owned => {
            topic_id: topic.topic_id, partitions: topic.partitions.clone(),
        }] })
    }

    pub async fn beat(&mut self, pair: &mut Pair, case: &str, request: Heartbeat) {
        let reply = pair.call(case, &request).await;
        if reply.error_code == 0 {
            self.id = reply.member_id.map_or(self.id.clone(), |id| id.to_string());
            self.epoch = reply.member_epoch;
            self.owned = reply.assignment.map_or(self.owned.clone(), |new| new.topic_partitions);
        }
        describe(pair, case, &self.group).await;
    }

    pub async fn acknowledge(&mut self, pair: &mut Pair, case: &str) {
        self.beat(pair, case, self.acknowledgement()).await;
    }

    pub fn as_member(&self) -> Member {
        Member { id: self.id.clone(), generation: self.epoch, ..Member::new(&self.group) }
    }

    async fn use_offsets(&self, pair: &mut Pair, case: &str) {
        for version in [8, 9, 10] {
            let commit = self.as_member().commit(pair, &[("a", 0, 1)]);
            pair.call_in(version, &format!("commit {case}"), &commit).await;
        }
        let mut fetch = committed(pair, 9, &self.group, None);
        let group = &mut fetch.groups[0];
        fill!(group, member_id: &*self.id, member_epoch: self.epoch);
        pair.call_in(9, &format!("fetch {case}"), &fetch).await;
    }
}

async fn describe(pair: &mut Pair, case: &str, group: &str) {
    let request = message!(ConsumerGroupDescribeRequest { group_ids: [group] });
    pair.check(&format!("after {case}"), &request).await;
}

pub async fn refusals(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    let group = pair.group("g");
    let mut one = Consumer::new(&group, "one");
    let join = || one.join(&["a"]);
    for (case, request) in [
        ("no group id", amend!(join(), { group_id: "" })),
        ("a blank group id", amend!(join(), { group_id: " " })),
        ("an empty instance id", amend!(join(), { instance_id: "" })),
        ("an empty rack", amend!(join(), { rack_id: "" })),
        ("no rebalance timeout", amend!(join(), { rebalance_timeout_ms: -1 })),
        ("no subscription", amend!(join(), { subscribed_topic_names: Null })),
        ("null partitions", amend!(join(), { topic_partitions: Null })),
        ("owned partitions", amend!(join(), { topic_partitions: [{ topic_id: pair.id("a") }] })),
        ("an unknown assignor", amend!(join(), { server_assignor: "unknown" })),
        ("an epoch in no group", amend!(one.heartbeat(), { member_epoch: 3 })),
        ("leaving no group", amend!(one.heartbeat(), { member_epoch: -1 })),
        ("pausing with no instance id", amend!(one.heartbeat(), { member_epoch: -2 })),
        ("an epoch of -3", amend!(one.heartbeat(), { member_epoch: -3 })),
        ("a malformed regex", amend!(join(), { subscribed_topic_regex: "[" })),
    ] {
        pair.check(case, &request).await;
    }
    let several = message!(ConsumerGroupDescribeRequest {
        group_ids: [&*group, "unknown", ""],
        include_authorized_operations: true,
    });
    pair.check("after refused joins", &several).await;
    let mut nameless = Consumer::new(&pair.group("nameless"), "");
    nameless.beat(pair, "no member id", nameless.join(&["a"])).await;

    one.beat(pair, "a join", one.join(&["a"])).await;
    pair.check("with operations", &several).await;
    let (ahead, stranger) =
        (Consumer { epoch: 9, ..one.clone() }, Consumer { id: "stranger".into(), ..one.clone() });
    for (case, consumer) in
        [("by the member", &one), ("from ahead", &ahead), ("by a stranger", &stranger)]
    {
        pair.check(&format!("heartbeat {case}"), &consumer.heartbeat()).await;
        consumer.use_offsets(pair, case).await;
    }
    pair.check("a stranger leaves", &amend!(stranger.heartbeat(), { member_epoch: -1 })).await;
    pair.call_in(9, "a commit by no member", &Member::new(&group).commit(pair, &[("a", 0, 2)]))
        .await;
    pair.call_in(6, "described as classic", &description(&group)).await;
    pair.call_in(5, "described as classic", &description(&group)).await;
    pair.check("its offsets deleted", &deletion(&group, &[("a", &[0])])).await;
    pair.check("deleted", &message!(DeleteGroupsRequest { groups_names: [&*group] })).await;
}

pub async fn rebalance(pair: &mut Pair) {
    pair.create("a", 4, &[]).await;
    pair.create("b", 1, &[]).await;
    let group = pair.group("g");
    let (mut one, mut two) = (Consumer::new(&group, "one"), Consumer::new(&group, "two"));
    // The range assignor orders members by their instance ids, where they have them.
    let join =
        |consumer: &Consumer| amend!(consumer.join(&["a", "late"]), { instance_id: &*consumer.id });
    one.beat(pair, "the first join", amend!(join(&one), { rack_id: "rack" })).await;
    one.acknowledge(pair, "the first acknowledgement").await;
    two.beat(pair, "a second join", join(&two)).await;
    one.beat(pair, "the first is told to revoke", one.heartbeat()).await;
    two.beat(pair, "the second waits", two.heartbeat()).await;
    one.use_offsets(pair, "while revoking").await;
    let behind = one.clone();
    one.acknowledge(pair, "the first has revoked").await;
    pair.check("that reply was lost", &behind.acknowledgement()).await;
    pair.check("an old epoch", &behind.heartbeat()).await;
    behind.use_offsets(pair, "in an old epoch").await;
    two.beat(pair, "the second gets its share", two.heartbeat()).await;
    two.acknowledge(pair, "the second acknowledges").await;
    let full = amend!(two.acknowledgement(), { rebalance_timeout_ms: 600_000, subscribed_topic_names: ["a", "late"] });
    two.beat(pair, "a full heartbeat", full).await;

    let mut successor = Consumer::new(&group, "successor");
    let takes_over = amend!(join(&successor), { instance_id: "two" });
    pair.check("an instance id in use", &takes_over).await;
    pair.check("another's instance id", &amend!(one.heartbeat(), { instance_id: "two" })).await;
    pair.check("an unknown instance id", &amend!(one.heartbeat(), { instance_id: "other" })).await;
    let pause = amend!(two.heartbeat(), { member_epoch: -2, instance_id: "two" });
    two.beat(pair, "a static member pauses", pause).await;
    successor.beat(pair, "its successor joins", takes_over).await;
    successor.beat(pair, "it leaves", amend!(successor.heartbeat(), { member_epoch: -1 })).await;
    one.acknowledge(pair, "the first gets all").await;

    pair.create("late", 2, &[]).await;
    one.acknowledge(pair, "a subscribed topic appears").await;
    let changed = amend!(one.acknowledgement(), { subscribed_topic_names: ["b", "late"] });
    one.beat(pair, "a new subscription", changed).await;
    one.acknowledge(pair, "the old topic is given up").await;
    pair.delete("late").await;
    one.acknowledge(pair, "a subscribed topic is deleted").await;
    one.acknowledge(pair, "the deleted topic is given up").await;
    one.beat(pair, "a join after being fenced", amend!(one.join(&["b"]), { instance_id: "one" }))
        .await;
    one.beat(pair, "the last leaves", amend!(one.heartbeat(), { member_epoch: -1 })).await;
    pair.check("a commit by no member", &Member::new(&group).commit(pair, &[("a", 0, 2)])).await;
    read_back(pair, "the empty group", &group).await;
}

pub async fn migration(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    pair.create("b", 1, &[]).await;
    // The classic requests go in their newest versions.
    pair.round += 100;
    let group = pair.group("g");
    let mut classic = Member::settled(pair, &group).await;
    describe(pair, "a classic join", &group).await;
    let mut modern = Consumer::new(&group, "modern");
    pair.check("an epoch in a classic group", &amend!(modern.heartbeat(), { member_epoch: 1 }))
        .await;
    modern.beat(pair, "a consumer joins a classic group", modern.join(&["b"])).await;
    pair.check("the classic member's heartbeat", &classic.heartbeat()).await;
    pair.check("the classic member's commit", &classic.commit(pair, &[("a", 0, 1)])).await;
    classic.join_alone(pair, "the classic member joins again").await;
    pair.check("the classic member's sync", &classic.sync(&[])).await;
    describe(pair, "both are in", &group).await;
    modern
        .beat(pair, "the consumer leaves", amend!(modern.heartbeat(), { member_epoch: -1 }))
        .await;
    pair.check("classic again", &description(&group)).await;
    pair.check("the classic member's last heartbeat", &classic.heartbeat()).await;
    pair.check("the classic member leaves", &classic.leave(pair)).await;

    let mut modern = Consumer::new(&group, "later");
    modern.beat(pair, "a consumer joins an empty classic group", modern.join(&["a"])).await;
    modern.beat(pair, "it leaves", amend!(modern.heartbeat(), { member_epoch: -1 })).await;
    Member::new(&group).join_alone(pair, "a classic member joins an empty consumer group").await;
    read_back(pair, "offsets outlive all that", &group).await;

    let foreign = pair.group("foreign");
    pair.call_in(3, "set-up", &amend!(Member::new(&foreign).join(), { protocol_type: "connect" }))
        .await;
    pair.check("a consumer joins a foreign group", &Consumer::new(&foreign, "one").join(&["a"]))
        .await;
}
