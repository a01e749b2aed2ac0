//! What the owner of a group provides: its state machine and its first members.

use std::{io, sync::Arc};

use alluvion_protocol::{NodeId, RaftGroupId};
use bytes::Bytes;

use crate::ReplicaId;

/// Replicated state. An error from any method stops the broker.
pub trait StateMachine: Send + Sync + 'static {
    fn apply(&self, index: u64, command: &[u8]) -> io::Result<Applied>;

    /// Whether an entry may take long to apply. Entries are then applied off the threads that serve
    /// requests, and snapshots are taken sooner, so that a restart has few to apply.
    fn is_heavy(&self) -> bool {
        false
    }

    /// This replica has begun or ceased to lead.
    fn set_leading(&self, _leads: bool) {}

    /// A leader's first entry has been reached.
    fn begin_term(&self, _term: u64) {}

    /// Answers a read. It runs on the leader, once that has confirmed its lead.
    fn query(&self, _query: &[u8]) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn snapshot(&self) -> io::Result<Bytes>;

    fn restore(&self, snapshot: &[u8]) -> io::Result<()>;
}

pub struct GroupSpec {
    pub id: RaftGroupId,
    pub replica_id: ReplicaId,
    /// The group's first voters.
    pub founders: Vec<ReplicaId>,
    /// The order in which replicas stand for election.
    pub order: Vec<NodeId>,
    /// The group's terms begin after this one.
    pub after_term: u64,
    pub machine: Arc<dyn StateMachine>,
    /// Store the commit index, so that the state is back after a restart even without a quorum.
    pub keep_commit: bool,
}

pub struct Applied {
    pub reply: Bytes,
    /// The log holds much that the state does not, or records that must not outlive their place in it.
    pub trim_log: bool,
    /// How much of the command lives on in the state, so that a snapshot would only copy it.
    pub kept_bytes: usize,
    /// How much of earlier commands has left the state.
    pub freed_bytes: usize,
}

impl From<Bytes> for Applied {
    fn from(reply: Bytes) -> Self {
        Self { reply, trim_log: false, kept_bytes: 0, freed_bytes: 0 }
    }
}
