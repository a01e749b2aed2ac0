//! The classic protocol: all members join, one of them assigns, and all fetch their part.
//!
//! A generation is stored once it has its assignment. A rebalance in progress is not: a new
//! coordinator starts from the last generation, and the members that have moved on join again.

mod join;
mod rebalance;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{JoinGroupResponse, SyncGroupResponse},
};

use crate::{
    Identity, Reply, embedded,
    records::{Key, Profile, Stored, Value},
    turn::Turn,
};

pub(crate) use join::join_error;
pub(crate) use sync::sync_error;

const MEMBER_OVERHEAD_BYTES: usize = 512;

pub(crate) struct Member {
    pub profile: Profile,
    joining: Option<Reply<JoinGroupResponse>>,
    syncing: Option<Reply<SyncGroupResponse>>,
    session_ends: i64,
    /// It has not been in any generation yet.
    is_new: bool,
    owes_sync: bool,
}

impl Member {
    fn new(profile: Profile, turn: &Turn<'_>) -> Self {
        let session_ends = turn.after(profile.session_timeout_ms);
        let (joining, syncing) = (None, None);
        Self { profile, joining, syncing, session_ends, is_new: false, owes_sync: false }
    }

    fn keep_alive(&mut self, turn: &Turn<'_>) {
        self.session_ends = turn.after(self.profile.session_timeout_ms);
    }

    /// A member that waits for us cannot send heartbeats.
    fn deadline(&self) -> Option<i64> {
        let waits = self.joining.is_some() || self.syncing.is_some();
        (self.is_new || !waits).then_some(self.session_ends)
    }

    fn end_waits(&mut self, id: &str, error: ResponseError, turn: &mut Turn<'_>) {
        if let Some(reply) = self.joining.take() {
            turn.output.answer(reply, join_error(id, error));
        }
        if let Some(reply) = self.syncing.take() {
            turn.output.answer(reply, sync_error(error));
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The group has no members.
    Empty,
    /// The first rebalance, which goes on while members keep arriving, for `spare_ms` more at most.
    Gathering { until: i64, spare_ms: i64, has_grown: bool },
    /// Waiting for the members to join again.
    Joining { until: i64 },
    /// Waiting for the leader's assignment.
    Syncing,
    /// Every member has its assignment.
    Stable,
}

pub(crate) struct Classic {
    phase: Phase,
    pub protocol_type: Option<String>,
    pub generation: i32,
    pub protocol: Option<String>,
    leader: Option<String>,
    pub members: BTreeMap<String, Member>,
    /// Ids that have been handed out and not used yet, each with the time when it lapses.
    promised: BTreeMap<String, i64>,
    /// When members that have not asked for their assignment are removed.
    sync_by: Option<i64>,
    written_ms: i64,
}

impl Classic {
    pub fn create(turn: &mut Turn<'_>) -> Self {
        let mut classic = Self::replay(Stored::default(), turn);
        classic.store(turn);
        classic
    }

    pub fn replay(stored: Stored, turn: &mut Turn<'_>) -> Self {
        let Stored { protocol_type, generation, protocol, leader, written_ms, .. } = stored;
        let phase = if stored.members.is_empty() { Phase::Empty } else { Phase::Stable };
        let members = stored.members.into_iter().map(|(id, it)| (id, Member::new(it, turn)));
        let mut classic = Self {
            phase,
            protocol_type,
            generation,
            protocol,
            leader,
            members: members.collect(),
            promised: BTreeMap::new(),
            sync_by: None,
            written_ms,
        };
        if stored.rebalancing {
            classic.rebalance(turn);
        }
        classic
    }

    pub fn store(&mut self, turn: &mut Turn<'_>) {
        self.written_ms = turn.world.wall_ms;
        let stored = Stored {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.members.iter().map(|(id, it)| (id.clone(), it.profile.clone())).collect(),
            rebalancing: self.is_rebalancing(),
            written_ms: self.written_ms,
        };
        turn.write(Key::Group, Some(Value::Classic(stored)));
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn is_rebalancing(&self) -> bool {
        !matches!(self.phase, Phase::Empty | Phase::Stable)
    }

    fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Gathering { .. } | Phase::Joining { .. })
    }

    /// Since when a group that has had members has had none.
    pub fn empty_since_ms(&self) -> Option<i64> {
        (self.is_empty() && self.protocol_type.is_some()).then_some(self.written_ms)
    }

    pub fn has_consumers(&self) -> bool {
        self.protocol_type.as_deref() == Some(embedded::CONSUMER)
    }

    /// What a member tells the leader under the group's protocol.
    pub fn metadata(&self, member: &Member) -> Option<Bytes> {
        member.profile.protocols.metadata(self.protocol.as_deref()?).cloned()
    }

    /// `None` unless each member's can be read.
    pub fn subscriptions(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let metadata = self.metadata(member).filter(|_| self.has_consumers())?;
            topics.extend(embedded::subscribed_topics(&metadata)?);
        }
        Some(topics)
    }

    pub fn weight(&self) -> usize {
        let members = self.members.iter().map(|(id, Member { profile, .. })| {
            3 * id.len() + profile.protocols.weight() + profile.assignment.len()
        });
        let weights = members.chain(self.promised.keys().map(String::len));
        weights.map(|bytes| bytes + MEMBER_OVERHEAD_BYTES).sum()
    }

    pub fn end_waits(&mut self, error: ResponseError, turn: &mut Turn<'_>) {
        self.members.iter_mut().for_each(|(id, member)| member.end_waits(id, error, turn));
    }

    fn holder_of(&self, instance_id: &str) -> Option<&String> {
        let holds = |member: &Member| member.profile.instance_id.as_deref() == Some(instance_id);
        self.members.iter().find(|(_, member)| holds(member)).map(|(id, _)| id)
    }

    fn member(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<&mut Member, ResponseError> {
        if let Some(instance_id) = instance_id
            && self.holder_of(instance_id).ok_or(UnknownMemberId)? != id
        {
            return Err(FencedInstanceId);
        }
        self.members.get_mut(id).ok_or(UnknownMemberId)
    }

    /// The sender, if it is a member of this generation.
    fn current(&mut self, sender: Identity<'_>) -> Result<&mut Member, ResponseError> {
        let generation = self.generation;
        let member = self.member(sender.member_id, sender.instance_id)?;
        if sender.epoch == generation { Ok(member) } else { Err(IllegalGeneration) }
    }

    pub fn heartbeat(
        &mut self,
        sender: Identity<'_>,
        turn: &Turn<'_>,
    ) -> Result<(), ResponseError> {
        self.current(sender)?.keep_alive(turn);
        if self.is_joining() { Err(RebalanceInProgress) } else { Ok(()) }
    }

    pub fn admit_commit(
        &mut self,
        sender: Identity<'_>,
        is_transactional: bool,
        turn: &Turn<'_>,
    ) -> Result<(), ResponseError> {
        if sender.epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let phase = self.phase;
        let member = self.current(sender)?;
        if phase == Phase::Syncing && !is_transactional {
            return Err(RebalanceInProgress);
        }
        member.keep_alive(turn);
        Ok(())
    }
}
