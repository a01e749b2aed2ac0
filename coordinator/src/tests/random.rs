//! Seeded histories of one group: clients of both protocols come, go and crash, answers are lost,
//! topics grow and the coordinator fails over. No partition may have two owners, no acknowledged
//! offset may be lost, and once things calm down every partition must have an owner.

use std::{collections::BTreeSet, sync::mpsc::TryRecvError};

use kafka_protocol::{
    ResponseError::*,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
        consumer_group_heartbeat_request::TopicPartitions, leave_group_request::MemberIdentity,
    },
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{coordinator::Protocol, records::Partition};

const TOPICS: [&str; 2] = ["a", "b"];

#[derive(Default)]
struct Client {
    is_classic: bool,
    id: String,
    epoch: i32,
    owned: BTreeSet<Partition>,
    needs_join: bool,
    joining: Option<mpsc::Receiver<JoinGroupResponse>>,
    syncing: Option<mpsc::Receiver<SyncGroupResponse>>,
}

impl Client {
    fn identity(&self) -> Identity<'_> {
        Identity { member_id: &self.id, instance_id: None, epoch: self.epoch }
    }

    fn step(&mut self, rig: &mut Rig, hears: bool) {
        if self.is_classic {
            return self.classic_step(rig, hears);
        }
        match self.consumer_heartbeat(rig, self.epoch) {
            _ if !hears => {}
            Ok(response) => {
                self.epoch = response.member_epoch;
                let topics = response.assignment.expect("the request is full").topic_partitions;
                let each = topics
                    .iter()
                    .flat_map(|it| it.partitions.iter().map(|at| (TopicId(it.topic_id), *at)));
                self.owned = each.collect();
            }
            Err(_) => (self.epoch, self.owned) = Default::default(),
        }
    }

    fn consumer_heartbeat(
        &self,
        rig: &mut Rig,
        epoch: i32,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let owned = embedded::by_topic(&self.owned).into_iter().map(|(topic, indexes)| {
            TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
        });
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(text(&self.id))
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(REBALANCE_MS as i32)
            .with_subscribed_topic_regex(Some(text("a|b")))
            .with_topic_partitions(Some(owned.collect()));
        let caller = rig.caller(1);
        rig.run(|coordinator, world| coordinator.consumer_heartbeat(world, &request, &caller))
    }

    /// An eager consumer, which gives everything up before it joins.
    fn classic_step(&mut self, rig: &mut Rig, hears: bool) {
        if let Some(joining) = self.joining.take() {
            match joining.try_recv() {
                Err(TryRecvError::Empty) => self.joining = Some(joining),
                Ok(joined) if hears => self.joined(rig, joined),
                _ => {}
            }
        } else if let Some(syncing) = self.syncing.take() {
            match syncing.try_recv() {
                Err(TryRecvError::Empty) => self.syncing = Some(syncing),
                // An answer that the client is slow to read may be out of date, which it cannot know.
                Ok(synced)
                    if hears
                        && synced.error_code == 0
                        && rig.heartbeat(self.identity()).is_ok() =>
                {
                    let topics =
                        embedded::assignment(&synced.assignment).unwrap().assigned_partitions;
                    let named = topics.iter().map(|it| (it.topic.as_str(), &it.partitions));
                    (self.owned, self.needs_join) =
                        (embedded::partitions(named, &rig.catalog), false);
                }
                _ => {}
            }
        } else if self.needs_join || rig.heartbeat(self.identity()).is_err() {
            (self.owned, self.needs_join) = (BTreeSet::new(), true);
            let request = join_request(&self.id, &[("range", subscription(&TOPICS))]);
            self.joining = Some(rig.join(9, &request));
        }
    }

    fn joined(&mut self, rig: &mut Rig, joined: JoinGroupResponse) {
        match ResponseError::try_from_code(joined.error_code) {
            Some(MemberIdRequired) => self.id = joined.member_id.to_string(),
            Some(UnknownMemberId) => self.id.clear(),
            Some(error) => assert_eq!(error, RebalanceInProgress),
            None => {
                (self.id, self.epoch) = (joined.member_id.to_string(), joined.generation_id);
                let all = all_partitions(rig);
                let assignments = joined.members.iter().enumerate().map(|(at, member)| {
                    let share = all.iter().skip(at).step_by(joined.members.len());
                    (
                        &*member.member_id,
                        embedded::encode_assignment(share, &member.metadata, &rig.catalog),
                    )
                });
                let assignments = assignments.collect();
                self.syncing = Some(rig.sync(self.identity(), assignments));
            }
        }
    }

    fn leave(self, rig: &mut Rig) {
        if self.is_classic {
            let members = vec![MemberIdentity::default().with_member_id(text(&self.id))];
            rig.run(|coordinator, world| coordinator.leave(world, GROUP, members));
        } else {
            let _ = self.consumer_heartbeat(rig, -1);
        }
    }
}

fn all_partitions(rig: &Rig) -> Vec<Partition> {
    let topics = rig.catalog.topics.values();
    topics.flat_map(|(id, count)| (0..*count).map(|index| (*id, index))).collect()
}

fn owned(clients: &[Client]) -> Vec<Partition> {
    let mut owned: Vec<_> = clients.iter().flat_map(|client| &client.owned).copied().collect();
    owned.sort();
    owned
}

/// What a consumer group knows is exactly what its records say.
fn check_records(rig: &Rig) {
    let reloaded = rig.reloaded();
    assert_eq!(rig.coordinator.offsets(GROUP, None), reloaded.offsets(GROUP, None));
    match [&rig.coordinator, &reloaded].map(|it| it.groups.get(GROUP).map(|it| &it.protocol)) {
        [Some(Protocol::Consumer(live)), Some(Protocol::Consumer(stored))] => {
            assert_eq!((&live.header, &live.members), (&stored.header, &stored.members))
        }
        [Some(Protocol::Classic(_)), Some(Protocol::Classic(_))] | [None, None] => {}
        _ => panic!("the group's records are of another protocol"),
    }
}

/// Returns the states that the group was seen in.
fn history(seed: u64) -> BTreeSet<String> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut rig = Rig::new(&[
        ("group.consumer.session.timeout.ms", "10s"),
        ("group.consumer.assignors", ["uniform", "range"][random.random_range(0..2)]),
        (
            "group.consumer.migration.policy",
            ["bidirectional", "upgrade"][random.random_range(0..2)],
        ),
    ]);
    TOPICS.iter().for_each(|topic| rig.catalog.set(topic, 3));
    let (mut clients, mut states) = (Vec::<Client>::new(), BTreeSet::new());
    let (classic_share, mut acknowledged) = ([0.0, 0.7, 1.0][seed as usize % 3], BTreeMap::new());
    for round in 0..110 {
        let (is_calm, at) = (round >= 60, random.random_range(0..clients.len().max(1)));
        match random.random_range(0..16) {
            _ if is_calm => {}
            0..4 if clients.len() < 5 => {
                let is_classic = random.random_bool(classic_share);
                let id = if is_classic { String::new() } else { format!("member-{round}") };
                clients.push(Client { is_classic, id, needs_join: true, ..Default::default() });
            }
            4 | 5 if !clients.is_empty() => clients.remove(at).leave(&mut rig),
            6 if !clients.is_empty() => drop(clients.remove(at)),
            7 => rig.fail_over(),
            8 => {
                rig.catalog.set("a", rig.catalog.topics["a"].1 + 1);
                // A classic leader notices new partitions by itself.
                clients.iter_mut().for_each(|it| it.needs_join = true);
            }
            _ => {}
        }
        for at in 0..clients.len() {
            clients[at].step(&mut rig, is_calm || random.random_bool(0.9));
            assert!(owned(&clients).is_sorted_by(|a, b| a < b), "seed {seed}, round {round}");
            if let Some((topic, index)) = clients[at].owned.first().copied() {
                let name = rig.catalog.name(topic).unwrap().to_owned();
                if rig.commit(clients[at].identity(), (&name, index), round).is_ok() {
                    acknowledged.insert((name, index), round);
                }
            }
            states.extend(rig.state());
        }
        rig.pass(random.random_range(0..1000) + if is_calm { 1000 } else { 0 });
        check_records(&rig);
    }
    assert!(clients.is_empty() || owned(&clients) == all_partitions(&rig), "seed {seed}");
    let offsets = rig.coordinator.offsets(GROUP, None).unwrap();
    assert!(acknowledged.iter().all(|((topic, at), offset)| offsets[topic][at].offset == *offset));
    rig.pass(400_000);
    assert!(rig.state().is_none_or(|state| state.ends_with("Empty")), "seed {seed}");
    assert_eq!(rig.coordinator.unstored_bytes(), 0);
    states.extend(rig.state());
    states
}

#[test]
fn a_partition_never_has_two_owners_and_ends_up_with_one() {
    let states: BTreeSet<_> = (0..15).flat_map(history).collect();
    assert_eq!(states.len(), 8, "each protocol has four states, and only {states:?} were reached");
}
