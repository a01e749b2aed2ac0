//! Groups on the classic protocol.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{
    DescribeGroupsRequest, FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};

use crate::differential::pair::Pair;

const MEMBER_ID_REQUIRED: i16 = 79;

/// A member, as it knows itself.
#[derive(Clone, Default)]
pub struct Member {
    pub group: String,
    pub id: String,
    pub instance: Option<&'static str>,
    pub generation: i32,
}

/// The consumer protocol's subscription to one topic, in version 0.
pub fn subscription(topic: &str) -> Bytes {
    let mut bytes = vec![0, 0, 0, 0, 0, 1];
    bytes.put_i16(topic.len() as i16);
    [&bytes, topic.as_bytes(), &[0xff; 4]].concat().into()
}

/// The consumer protocol's assignment of some of a topic's partitions, in version 0.
pub fn assignment(topic: &str, partitions: &[i32]) -> Bytes {
    let mut bytes = subscription(topic).to_vec();
    bytes.truncate(bytes.len() - 4);
    bytes.put_i32(partitions.len() as i32);
    partitions.iter().for_each(|partition| bytes.put_i32(*partition));
    bytes.put_i32(-1);
    bytes.into()
}

impl Member {
    pub fn new(group: &str) -> Self {
        Self { group: group.to_owned(), generation: -1, ..Default::default() }
    }

    pub fn join(&self) -> JoinGroupRequest {
        message!(JoinGroupRequest {
            group_id: &*self.group, member_id: &*self.id, group_instance_id: self.instance,
            session_timeout_ms: 1_800_000, rebalance_timeout_ms: 1_800_000,
            protocol_type: "consumer",
            protocols: [
                { name: "range", metadata: subscription("a") },
                { name: "roundrobin", metadata: subscription("a") },
            ],
        })
    }

    pub fn sync(&self, assignments: &[(&Member, &[i32])]) -> SyncGroupRequest {
        message!(SyncGroupRequest {
            group_id: &*self.group, member_id: &*self.id, group_instance_id: self.instance,
            generation_id: self.generation, protocol_type: "consumer", protocol_name: "range",
            assignments: [for &(member, partitions) in assignments => {
                member_id: &*member.id, assignment: assignment("a", partitions),
            }],
        })
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        message!(HeartbeatRequest {
            group_id: &*self.group,
            member_id: &*self.id,
            group_instance_id: self.instance,
            generation_id: self.generation,
        })
    }

    pub fn leave(&self, pair: &Pair) -> LeaveGroupRequest {
        let batched = pair.version::<LeaveGroupRequest>() >= 3;
        message!(LeaveGroupRequest {
            group_id: &*self.group,
            if !batched => { member_id: &*self.id },
            if batched => { members: [{ member_id: &*self.id, group_instance_id: self.instance }] },
        })
    }

    pub fn commit(&self, pair: &Pair, offsets: &[(&str, i32, i64)]) -> OffsetCommitRequest {
        message!(OffsetCommitRequest {
            group_id: &*self.group, member_id: &*self.id, group_instance_id: self.instance,
            generation_id_or_member_epoch: self.generation,
            topics: [for run in offsets.chunk_by(|one, next| one.0 == next.0) => {
                name: run[0].0, topic_id: pair.id(run[0].0),
                partitions: [for one in run => { partition_index: one.1, committed_offset: one.2 }],
            }],
        })
    }

    fn joined(&mut self, reply: &JoinGroupResponse) {
        (self.id, self.generation) = (reply.member_id.to_string(), reply.generation_id);
    }

    /// From version 4, a new member is first given its id.
    async fn introduce(&mut self, pair: &mut Pair) {
        if self.id.is_empty() && self.instance.is_none() && pair.version::<JoinGroupRequest>() >= 4
        {
            let reply = pair.call("a member asks for an id", &self.join()).await;
            assert_eq!(reply.error_code, MEMBER_ID_REQUIRED);
            self.id = reply.member_id.to_string();
        }
    }

    /// A join that needs no other member's.
    pub async fn join_alone(&mut self, pair: &mut Pair, case: &str) {
        self.introduce(pair).await;
        self.joined(&pair.call(case, &self.join()).await);
    }

    /// The only member of a stable group.
    pub async fn settled(pair: &mut Pair, group: &str) -> Self {
        let mut member = Self::new(group);
        member.join_alone(pair, "set-up").await;
        pair.call("set-up", &member.sync(&[(&member, &[0, 1])])).await;
        member
    }

    /// Sends each request that names a member and changes nothing of the group.
    async fn probe(&self, pair: &mut Pair, case: &str) {
        pair.check(&format!("heartbeat {case}"), &self.heartbeat()).await;
        pair.check(&format!("commit {case}"), &self.commit(pair, &[("a", 0, 1)])).await;
    }
}

pub fn description(group: &str) -> DescribeGroupsRequest {
    message!(DescribeGroupsRequest { groups: [group] })
}

async fn until_in_state(pair: &mut Pair, group: &str, state: &str) {
    let request = description(group);
    pair.until(state, (5, &request), |reply| reply.groups[0].group_state.as_str() == state).await;
}

pub async fn find(pair: &mut Pair) {
    let batched = pair.version::<FindCoordinatorRequest>() >= 4;
    for (case, kind, keys) in [
        ("a group", 0, &["g"][..]),
        ("a transaction", 1, &["t"]),
        ("several transactions", 1, &["t", "", "t"]),
        ("an empty id", 0, &[""]),
        ("several", 0, &["g", "h", "g"]),
        ("a malformed share key", 2, &["g"]),
        ("an unknown kind", 9, &["g"]),
    ] {
        let request = message!(FindCoordinatorRequest {
            key_type: kind,
            if batched => { coordinator_keys: keys },
            if !batched => { key: keys[0] },
        });
        pair.check(case, &request).await;
    }
    pair.check("nothing", &FindCoordinatorRequest::default()).await;
}

pub async fn alone(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    let group = pair.group("g");
    let mut member = Member::new(&group);
    let stranger = Member { id: "stranger".into(), generation: 1, ..member.clone() };
    for (case, member) in [
        ("in no group", &stranger),
        ("with no group id", &Member { group: String::new(), ..stranger.clone() }),
    ] {
        pair.check(&format!("join {case}"), &member.join()).await;
        pair.check(&format!("sync {case}"), &member.sync(&[])).await;
        member.probe(pair, case).await;
        pair.check(&format!("leave {case}"), &member.leave(pair)).await;
        pair.check(&format!("describe {case}"), &description(&member.group)).await;
    }
    for timeout in [-1, 5999, 1_800_001] {
        let request = amend!(member.join(), { session_timeout_ms: timeout });
        pair.check(&format!("a session of {timeout} ms"), &request).await;
    }
    pair.check("no protocol type", &amend!(member.join(), { protocol_type: "" })).await;
    pair.check("no protocols", &amend!(member.join(), { protocols: [] })).await;
    pair.check("after refused joins", &description(&group)).await;

    member.join_alone(pair, "the first join").await;
    pair.check("before the sync", &description(&group)).await;
    member.probe(pair, "before the sync").await;
    pair.check("the same join, before the sync", &member.join()).await;
    let ahead = Member { generation: 9, ..member.clone() };
    pair.check("sync from another generation", &ahead.sync(&[])).await;
    pair.check("sync by a stranger", &stranger.sync(&[])).await;
    if pair.version::<SyncGroupRequest>() >= 5 {
        pair.check("sync of another type", &amend!(member.sync(&[]), { protocol_type: "x" })).await;
        pair.check("sync of another name", &amend!(member.sync(&[]), { protocol_name: "x" })).await;
    }
    pair.check("the sync", &member.sync(&[(&member, &[0, 1]), (&stranger, &[2])])).await;
    pair.check("the sync again", &member.sync(&[])).await;
    let both = message!(DescribeGroupsRequest {
        groups: [&*group, "unknown", &*group],
        include_authorized_operations: true,
    });
    pair.check("with operations", &both).await;
    pair.check("stable", &description(&group)).await;
    member.probe(pair, "when stable").await;
    ahead.probe(pair, "from another generation").await;
    stranger.probe(pair, "by a stranger").await;
    Member::new(&group).probe(pair, "by no member").await;
    pair.check("join by a stranger", &stranger.join()).await;
    let newcomer = Member::new(&group).join();
    pair.check("another type", &amend!(newcomer.clone(), { protocol_type: "connect" })).await;
    pair.check("no shared protocol", &amend!(newcomer, { protocols: [{ name: "x" }] })).await;

    member.join_alone(pair, "the leader joins again").await;
    pair.check("a sync that assigns nothing", &member.sync(&[])).await;
    pair.check("leave by a stranger", &stranger.leave(pair)).await;
    pair.check("leave", &member.leave(pair)).await;
    pair.check("leave again", &member.leave(pair)).await;
    pair.check("empty", &description(&group)).await;
    member.probe(pair, "when empty").await;
    pair.check("sync when empty", &member.sync(&[])).await;
    Member::new(&group).join_alone(pair, "a join of the empty group").await;
}

pub async fn rebalance(pair: &mut Pair) {
    pair.create("a", 2, &[]).await;
    let group = pair.group("g");
    let (mut leader, mut follower) = (Member::settled(pair, &group).await, Member::new(&group));
    follower.introduce(pair).await;
    pair.check("with a member to come", &description(&group)).await;
    pair.connection = 1;
    let follower_joins = pair.send("a second member joins", &follower.join()).await;
    pair.connection = 0;
    until_in_state(pair, &group, "PreparingRebalance").await;
    if !follower.id.is_empty() {
        pair.check("preparing", &description(&group)).await;
    }
    leader.probe(pair, "while preparing").await;
    pair.check("sync while preparing", &leader.sync(&[])).await;
    let leader_joins = pair.send("the leader joins again", &leader.join()).await;
    follower.joined(&pair.receive(follower_joins).await);
    leader.joined(&pair.receive(leader_joins).await);

    pair.connection = 1;
    let follower_syncs = pair.send("the follower's sync", &follower.sync(&[])).await;
    pair.connection = 0;
    pair.check("the leader's sync", &leader.sync(&[(&leader, &[0]), (&follower, &[1])])).await;
    pair.receive(follower_syncs).await;
    pair.check("the follower's same join", &follower.join()).await;
    pair.check("stable", &description(&group)).await;

    pair.connection = 1;
    let changed = amend!(follower.join(), { protocols: [{ name: "roundrobin", metadata: subscription("b") }] });
    let follower_joins = pair.send("the follower changes its protocols", &changed).await;
    pair.connection = 0;
    until_in_state(pair, &group, "PreparingRebalance").await;
    pair.check("the leader leaves meanwhile", &leader.leave(pair)).await;
    follower.joined(&pair.receive(follower_joins).await);
    pair.check("completing", &description(&group)).await;
    leader.probe(pair, "after leaving").await;

    if pair.version::<LeaveGroupRequest>() >= 3 {
        let mut pending = Member::new(&group);
        pending.introduce(pair).await;
        let all = message!(LeaveGroupRequest { group_id: &*group, members: [
            for member in [&follower, &leader, &pending] => { member_id: &*member.id }
        ] });
        pair.check("nobody leaves", &amend!(all.clone(), { members: [] })).await;
        pair.check("several leave", &all).await;
        pair.check("in the end", &description(&group)).await;
    }
}

pub async fn static_members(pair: &mut Pair) {
    if pair.version::<JoinGroupRequest>() < 5 {
        return;
    }
    pair.create("a", 2, &[]).await;
    let group = pair.group("g");
    let fresh = |instance| Member { instance: Some(instance), ..Member::new(&group) };
    let (mut leader, mut follower) = (fresh("one"), fresh("two"));
    leader.join_alone(pair, "the first join").await;
    pair.check("the first sync", &leader.sync(&[(&leader, &[0, 1])])).await;
    pair.connection = 1;
    let follower_joins = pair.send("a second member joins", &follower.join()).await;
    pair.connection = 0;
    until_in_state(pair, &group, "PreparingRebalance").await;
    let leader_joins = pair.send("the leader joins again", &leader.join()).await;
    follower.joined(&pair.receive(follower_joins).await);
    leader.joined(&pair.receive(leader_joins).await);
    pair.check("the leader's sync", &leader.sync(&[(&leader, &[0]), (&follower, &[1])])).await;
    pair.check("the follower's sync", &follower.sync(&[])).await;

    for (role, member) in [("follower", &mut follower), ("leader", &mut leader)] {
        let old = std::mem::replace(member, fresh(member.instance.unwrap()));
        member.join_alone(pair, &format!("the {role} restarts")).await;
        pair.check(&format!("the restarted {role}'s sync"), &member.sync(&[])).await;
        old.probe(pair, &format!("by the old {role}")).await;
        pair.check(&format!("the old {role}'s join"), &old.join()).await;
        pair.check(&format!("the old {role}'s sync"), &old.sync(&[])).await;
        pair.check(&format!("the old {role}'s leave"), &old.leave(pair)).await;
    }
    pair.check("stable", &description(&group)).await;
    Member { instance: Some("other"), ..leader.clone() }
        .probe(pair, "of an unknown instance")
        .await;
    Member { instance: None, ..leader.clone() }.probe(pair, "without its instance").await;
    pair.check("an unknown instance is removed", &fresh("other").leave(pair)).await;
    pair.check("an instance is removed", &fresh("two").leave(pair)).await;
    leader.probe(pair, "after the removal").await;
    leader.join_alone(pair, "the leader is alone").await;
    pair.check("the leader leaves", &leader.leave(pair)).await;
    pair.check("empty", &description(&group)).await;
}
