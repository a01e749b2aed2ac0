//! What is stored. A record's key is an id followed by a [`Key`], so a group's records are
//! adjacent, and its own comes first.

pub(crate) mod share;
pub(crate) mod streams;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use alluvion_protocol::{ProducerId, TopicId, TransactionNumber};
use bytes::Bytes;
use kafka_protocol::messages::JoinGroupRequest;
use serde::{Deserialize, Serialize};

use crate::transaction::Transaction;

/// Encoded keys and values. A key without a value is deleted.
pub type Records = BTreeMap<Bytes, Option<Bytes>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Key {
    Group,
    /// A classic group's members are in the group's record, since they change together.
    Member(String),
    Offset(String, i32),
    Pending(String, i32),
    /// Under a transactional id.
    Transaction,
    /// Under the empty id.
    Fence(ProducerId),
    /// This and what follows it are from cluster version 2.
    Deliveries(Partition),
    Topology,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Value {
    Classic(Stored),
    Consumer(Header),
    Member(Member),
    Offset(Committed),
    Pending(Vec<Proposal>),
    Transaction(Transaction),
    Fence(TransactionNumber, i64),
    Share(share::ShareHeader),
    ShareMember(share::ShareMember),
    Deliveries(share::Kept),
    Streams(streams::StreamsHeader),
    StreamsMember(streams::StreamsMember),
    Topology(streams::Topology),
}

/// The ways of assigning that a member knows, the best first, each with what it tells the leader.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Protocols(Vec<(String, Bytes)>);

impl Protocols {
    /// Copies, since a slice would keep the whole request in memory.
    pub fn of(request: &JoinGroupRequest) -> Self {
        let protocols = request.protocols.iter();
        let owned = protocols.map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)));
        Self(owned.collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn metadata(&self, name: &str) -> Option<&Bytes> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, metadata)| metadata)
    }

    pub fn preferred(&self) -> (&str, Bytes) {
        self.0.first().map(|(name, metadata)| (name.as_str(), metadata.clone())).unwrap_or_default()
    }

    /// The first of these that all of `others` know too.
    pub fn shared_with<'a>(&self, others: impl Iterator<Item = &'a Self> + Clone) -> Option<&str> {
        self.names().find(|name| others.clone().all(|other| other.metadata(name).is_some()))
    }

    pub fn weight(&self) -> usize {
        self.0.iter().map(|(name, metadata)| name.len() + metadata.len()).sum()
    }
}

/// What is stored of a member.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Protocols,
    pub assignment: Bytes,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub protocol_type: Option<String>,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    pub members: BTreeMap<String, Profile>,
    /// The assignments are not to be trusted, so the members must join again.
    pub rebalancing: bool,
    pub written_ms: i64,
}

pub(crate) type Partition = (TopicId, i32);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Header {
    /// Grows with each change that calls for a new assignment.
    pub epoch: i32,
    /// The epoch for which the members' targets were worked out.
    pub assignment_epoch: i32,
    pub assigned_ms: i64,
    /// The partition counts of the subscribed topics, as of `epoch`.
    pub topics: BTreeMap<TopicId, i32>,
}

/// As in Kafka, the epochs of a new group's members start above this.
pub(crate) const FIRST_EPOCH: i32 = 1;
/// The epoch of a static member that has left and means to come back.
pub(crate) const AWAY: i32 = -2;
pub(crate) const LEAVING: i32 = -1;

impl Header {
    pub fn new(epoch: i32) -> Self {
        Self { epoch, assignment_epoch: epoch, assigned_ms: 0, topics: BTreeMap::new() }
    }

    /// The next epoch. A group without members needs no assignment for it.
    pub fn next(&self, topics: BTreeMap<TopicId, i32>, is_empty: bool) -> Self {
        let epoch = self.epoch.saturating_add(1);
        match is_empty {
            true => Self { topics, ..Self::new(epoch) },
            false => Self { epoch, topics, ..*self },
        }
    }

    /// Whether the epoch calls for new targets, and the last are old enough.
    pub fn is_due(&self, wall_ms: i64, interval: Duration) -> bool {
        let resting = 0..interval.as_millis() as i64;
        self.assignment_epoch != self.epoch && !resting.contains(&(wall_ms - self.assigned_ms))
    }

    pub fn assigned(&self, wall_ms: i64) -> Self {
        Self { assignment_epoch: self.epoch, assigned_ms: wall_ms, ..self.clone() }
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Progress {
    #[default]
    Stable,
    /// It stays in its epoch until it has given some partitions up.
    Revoking,
    /// Some of its target is still held by others.
    Waiting,
}

/// What a member that speaks the classic protocol has besides.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClassicTerms {
    pub session_timeout_ms: i32,
    pub protocols: Protocols,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub rebalance_timeout_ms: i32,
    pub topics: BTreeSet<String>,
    /// Empty for none.
    pub regex: String,
    pub assignor: Option<String>,
    pub classic: Option<ClassicTerms>,
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    /// Each with the epoch in which the member got it.
    pub assigned: BTreeMap<Partition, i32>,
    pub revoking: BTreeMap<Partition, i32>,
    pub target: BTreeSet<Partition>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub topic_id: TopicId,
    pub offset: i64,
    pub leader_epoch: i32,
    /// UTF-8.
    pub metadata: Bytes,
    pub committed_ms: i64,
    /// Set by old clients that choose their own retention, or else to [`Self::FOLLOWED`].
    pub expires_ms: Option<i64>,
}

impl Committed {
    /// Marks an offset that a mirror has brought. It expires as one without a time does.
    pub(crate) const FOLLOWED: Option<i64> = Some(i64::MIN);

    pub(crate) fn own_expiry_ms(&self) -> Option<i64> {
        self.expires_ms.filter(|_| self.expires_ms != Self::FOLLOWED)
    }
}

/// A transaction, as its participants know it.
pub type Within = (ProducerId, TransactionNumber);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub within: Within,
    /// `None` once a later commit has taken effect, which this must not undo.
    pub committed: Option<Committed>,
}
