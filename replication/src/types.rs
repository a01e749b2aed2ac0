//! The types that openraft is built over.

use std::fmt;

use alluvion_protocol::NodeId;
use bytes::Bytes;
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use serde::{Deserialize, Serialize};

/// A replica's identity in its group. A broker that comes back without its log, after losing its
/// disk or being moved off and on again, gets another number: it must not vote as its old self.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ReplicaId {
    pub node: NodeId,
    pub number: u32,
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.node, self.number)
    }
}

pub(crate) struct Command(pub Bytes);

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Command,
        R = Bytes,
        NodeId = ReplicaId,
        Node = openraft::EmptyNode,
        // One leader a term, so that a term can serve as Kafka's leader epoch.
        LeaderId = LeaderId<u64, ReplicaId>,
        AsyncRuntime = crate::raft_runtime::RaftRuntime,
);

pub(crate) type LogId = openraft::LogId<CommittedLeaderId<u64>>;
pub(crate) type Vote = openraft::Vote<LeaderId<u64, ReplicaId>>;
pub(crate) type Membership = openraft::Membership<ReplicaId, openraft::EmptyNode>;
pub(crate) type Entry =
    openraft::Entry<CommittedLeaderId<u64>, openraft::EntryPayload<Command, Membership>>;
pub(crate) type StoredMembership = openraft::StoredMembership<CommittedLeaderId<u64>, Membership>;
pub(crate) type SnapshotMeta = openraft::SnapshotMeta<CommittedLeaderId<u64>, Membership>;
pub(crate) type Snapshot = openraft::Snapshot<CommittedLeaderId<u64>, Membership, Bytes>;
