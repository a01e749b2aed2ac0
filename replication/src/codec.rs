//! Our own encodings of openraft's types, so that its upgrades change neither disk nor wire.

use std::collections::BTreeSet;

use bytes::Bytes;
use openraft::{EntryPayload, vote::leader_id_std::CommittedLeaderId};
use serde::{Deserialize, Serialize};

use crate::{ReplicaId, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub term: u64,
    pub index: u64,
}

impl From<types::LogId> for Position {
    fn from(id: types::LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<Position> for types::LogId {
    fn from(position: Position) -> Self {
        Self::new(CommittedLeaderId::new(position.term), position.index)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Vote {
    term: u64,
    replica_id: ReplicaId,
    committed: bool,
}

impl From<types::Vote> for Vote {
    fn from(vote: types::Vote) -> Self {
        let leader = vote.leader_id;
        Self { term: leader.term, replica_id: leader.voted_for, committed: vote.committed }
    }
}

impl From<Vote> for types::Vote {
    fn from(vote: Vote) -> Self {
        Self { committed: vote.committed, ..Self::new(vote.term, vote.replica_id) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// Two sets during a change.
    pub voters: Vec<BTreeSet<ReplicaId>>,
    pub learners: Vec<ReplicaId>,
}

impl From<&types::Membership> for Membership {
    fn from(membership: &types::Membership) -> Self {
        let voters = membership.get_joint_config().clone();
        Self { voters, learners: membership.non_write_voter_ids().collect() }
    }
}

impl From<Membership> for types::Membership {
    fn from(membership: Membership) -> Self {
        Self::new_with_defaults(membership.voters, membership.learners)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Payload {
    Blank,
    Command(Bytes),
    Membership(Membership),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub position: Position,
    pub payload: Payload,
}

impl Entry {
    pub fn command_bytes(&self) -> usize {
        if let Payload::Command(command) = &self.payload { command.len() } else { 0 }
    }
}

impl From<types::Entry> for Entry {
    fn from(entry: types::Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(command) => Payload::Command(command.0),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { position: entry.log_id.into(), payload }
    }
}

impl From<Entry> for types::Entry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Command(command) => EntryPayload::Normal(types::Command(command)),
            Payload::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        Self { log_id: entry.position.into(), payload }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    last: Option<Position>,
    membership_at: Option<Position>,
    membership: Membership,
    state: Bytes,
}

impl From<types::Snapshot> for Snapshot {
    fn from(types::Snapshot { meta, snapshot }: types::Snapshot) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            membership_at: meta.last_membership.log_id().map(Into::into),
            membership: meta.last_membership.membership().into(),
            state: snapshot,
        }
    }
}

impl From<Snapshot> for types::Snapshot {
    fn from(snapshot: Snapshot) -> Self {
        let at = snapshot.membership_at.map(Into::into);
        let last_membership = types::StoredMembership::new(at, snapshot.membership.into());
        let meta =
            types::SnapshotMeta { last_log_id: snapshot.last.map(Into::into), last_membership };
        Self { meta, snapshot: snapshot.state }
    }
}
