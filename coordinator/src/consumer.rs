//! The consumer protocol (KIP-848): the coordinator assigns, and each member moves to its target
//! on its own, through its heartbeats.
//!
//! All but the timers is stored, and changes only by replaying the record that stores it.

pub(crate) mod assignors;
mod classic_members;
mod heartbeat;
mod reconcile;
mod subscriptions;

use std::collections::BTreeMap;

use alluvion_config::Assignor;
use kafka_protocol::ResponseError::{self, *};

use crate::{
    Identity, World,
    records::{Header, Key, Member, Partition, Progress, Value},
    turn::{Turn, millis},
};
use subscriptions::Matches;

pub(crate) use subscriptions::check_regex;

impl Member {
    pub fn held(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// The part of its size that its client chooses.
    fn weight(&self) -> usize {
        let names = self.topics.iter().chain(&self.rack_id).chain([&self.regex, &self.client_id]);
        let protocols = self.classic.as_ref().map_or(0, |classic| classic.protocols.weight());
        names.map(String::len).sum::<usize>() + protocols
    }

    fn session_timeout_ms(&self, turn: &Turn<'_>) -> i64 {
        let own = self.classic.as_ref().map(|classic| classic.session_timeout_ms.into());
        own.unwrap_or(millis(turn.config().consumer().session_timeout))
    }

    fn stale_epoch(&self) -> ResponseError {
        if self.classic.is_some() { IllegalGeneration } else { StaleMemberEpoch }
    }
}

struct Timers {
    session_ends: i64,
    /// By when it must have revoked, or with the classic protocol, joined or synced.
    step_by: Option<i64>,
    /// When to repeat an assignment that it has not acknowledged.
    repeat_at: Option<i64>,
}

impl Timers {
    fn deadline(&self) -> i64 {
        self.step_by.unwrap_or(i64::MAX).min(self.session_ends)
    }
}

pub(crate) struct Consumer {
    pub header: Header,
    pub members: BTreeMap<String, Member>,
    /// How many members hold each partition. Only a classic leader's assignment can make that two.
    holders: BTreeMap<Partition, u32>,
    timers: BTreeMap<String, Timers>,
    matches: Matches,
    /// The version of the topics that the header was last compared with.
    topics_version: Option<u64>,
}

impl Consumer {
    pub fn create(epoch: i32, turn: &mut Turn<'_>) -> Self {
        let header = Header::new(epoch);
        turn.write(Key::Group, Some(Value::Consumer(header.clone())));
        Self::replay(header)
    }

    pub fn replay(header: Header) -> Self {
        let (members, holders, timers, matches, topics_version) = Default::default();
        Self { header, members, holders, timers, matches, topics_version }
    }

    pub fn replay_member(&mut self, id: &str, member: Option<Member>, turn: &Turn<'_>) {
        for partition in self.members.remove(id).iter().flat_map(Member::held) {
            if let Some(holders @ 2..) = self.holders.remove(partition) {
                self.holders.insert(*partition, holders - 1);
            }
        }
        let Some(member) = member else {
            self.timers.remove(id);
            return;
        };
        member.held().for_each(|partition| *self.holders.entry(*partition).or_default() += 1);
        let session_ends = turn.after(member.session_timeout_ms(turn));
        let timers = self.timers.entry(id.to_owned());
        let timers = timers.or_insert(Timers { session_ends, step_by: None, repeat_at: None });
        if member.classic.is_none() {
            let step_by = timers.step_by.unwrap_or(turn.after(member.rebalance_timeout_ms));
            timers.step_by = (!member.revoking.is_empty()).then_some(step_by);
        }
        self.members.insert(id.to_owned(), member);
    }

    fn write_header(&mut self, header: Header, turn: &mut Turn<'_>) {
        turn.write(Key::Group, Some(Value::Consumer(header.clone())));
        self.header = header;
    }

    pub fn write_member(&mut self, id: &str, member: Option<Member>, turn: &mut Turn<'_>) {
        if self.members.get(id) != member.as_ref() {
            turn.write(Key::Member(id.to_owned()), member.clone().map(Value::Member));
            self.replay_member(id, member, turn);
        }
    }

    pub fn state(&self) -> &'static str {
        let has_arrived = |member: &Member| {
            member.progress == Progress::Stable && member.epoch == self.header.assignment_epoch
        };
        if self.members.is_empty() {
            "Empty"
        } else if self.header.epoch > self.header.assignment_epoch {
            "Assigning"
        } else if self.members.values().all(has_arrived) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// The one that most members ask for.
    pub fn assignor(&self, world: World<'_>) -> Assignor {
        let offered = &world.settings.consumer_assignors;
        let votes = |assignor: &&Assignor| {
            let name = Some(assignor.to_string());
            self.members.values().filter(|member| member.assignor == name).count()
        };
        *offered.iter().rev().max_by_key(votes).expect("the setting names an assignor")
    }

    fn holder_of(&self, instance_id: &str) -> Option<&String> {
        let holds = |member: &Member| member.instance_id.as_deref() == Some(instance_id);
        self.members.iter().find(|(_, member)| holds(member)).map(|(id, _)| id)
    }

    fn member(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, ResponseError> {
        if let Some(instance_id) = instance_id
            && self.holder_of(instance_id).ok_or(UnknownMemberId)? != id
        {
            return Err(FencedInstanceId);
        }
        self.members.get(id).ok_or(UnknownMemberId)
    }

    fn keep_alive(&mut self, id: &str, turn: &Turn<'_>) -> &mut Timers {
        let timers = self.timers.get_mut(id).expect("each member has timers");
        timers.session_ends = turn.after(self.members[id].session_timeout_ms(turn));
        timers
    }

    pub fn remove(&mut self, ids: &[String], turn: &mut Turn<'_>) {
        if !ids.is_empty() {
            ids.iter().for_each(|id| self.write_member(id, None, turn));
            self.review(true, turn);
        }
    }

    pub fn deadline(&self) -> Option<i64> {
        self.timers.values().map(Timers::deadline).min()
    }

    pub fn time_out(&mut self, turn: &mut Turn<'_>) {
        let late = self.timers.iter().filter(|(_, timers)| turn.is_past(timers.deadline()));
        self.remove(&late.map(|(id, _)| id.clone()).collect::<Vec<_>>(), turn);
    }

    /// A member whose epoch has moved on may still commit what it has held since the one it gives.
    pub fn admit_commit(
        &self,
        sender: Identity<'_>,
        version: i16,
        mut partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ResponseError> {
        if sender.epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.member(sender.member_id, None)?;
        if member.classic.is_none() && version < 9 {
            return Err(UnsupportedVersion);
        }
        let has_held = |partition: Partition| {
            let since = member.assigned.get(&partition).or(member.revoking.get(&partition));
            since.is_some_and(|since| *since <= sender.epoch)
        };
        let is_admitted = sender.epoch == member.epoch
            || (sender.epoch < member.epoch && partitions.all(has_held));
        if is_admitted { Ok(()) } else { Err(member.stale_epoch()) }
    }

    pub fn admit_fetch(&self, id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.member(id, None)?;
        if epoch == member.epoch { Ok(()) } else { Err(member.stale_epoch()) }
    }
}
