//! A local replica of one Raft group.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use alluvion_protocol::{NodeId, RaftGroupId, envelope};
use bytes::Bytes;
use openraft::{
    LinearizerOption, ServerState,
    async_runtime::WatchReceiver,
    errors::{ClientWriteError, ForwardReason, RaftError},
    raft::AppendEntriesRequest,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{
    ReplicaId, StateMachine,
    agenda::Agenda,
    codec::Position,
    leaders::Leaders,
    machine::Raft,
    trimming::Trimming,
    types::{Command, Vote},
};

/// How long a follower refuses votes after hearing its leader, unless its link to that leader ends. A leader
/// of release 0.1.0 answers reads on the strength of it.
pub(crate) const LEASE: Duration = Duration::from_millis(1500);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const COMMIT_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CallError {
    /// Nothing was done.
    #[error("no leader with a quorum could be reached")]
    NoLeader,
    #[error("the leader did not answer, so the change may or may not have been made")]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer<T = Bytes> {
    /// A replica that has applied this entry knows all that the answer reflects.
    pub index: u64,
    pub body: T,
}

impl Answer {
    pub(crate) fn decode<T: DeserializeOwned>(self) -> Result<Answer<T>, CallError> {
        let body = envelope::decode(&self.body).map_err(|_| CallError::Unknown)?;
        Ok(Answer { index: self.index, body })
    }
}

/// How far a member has come, as its leader sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub replica_id: ReplicaId,
    pub voter: bool,
    pub matched: Option<u64>,
    pub since_reply: Option<Duration>,
}

/// What the supervisor remembers of a group.
#[derive(Default)]
pub(crate) struct Watch {
    pub order: Vec<NodeId>,
    /// Voters and learners, while this replica leads.
    pub in_sync: Vec<ReplicaId>,
    pub transfer_began: Option<Instant>,
    /// Whether a member has asked for a pre-vote, and so does not know its leader.
    pub doubted: bool,
    /// When to next stand for election, or to chase a follower; and how often that has been done.
    pub next_try: Option<(Instant, u32)>,
    /// The term and role that `next_try` was set in.
    pub seen: (u64, bool),
    /// The commit index that followers must have reached, the next such, and when that was noted.
    pub marks: Option<(u64, u64, Instant)>,
    /// The term whose leader's lease this replica has ended.
    pub released: Option<u64>,
    pub trimming: Trimming,
}

pub struct Group {
    pub id: RaftGroupId,
    pub replica_id: ReplicaId,
    pub(crate) raft: Raft,
    pub(crate) machine: Arc<dyn StateMachine>,
    pub(crate) applied: watch::Receiver<Option<Position>>,
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) agenda: Arc<Agenda>,
    pub(crate) watch: Mutex<Watch>,
    pub(crate) commits_may_wait: Arc<AtomicBool>,
    /// The term of this replica's claim to lead, or 0.
    pub(crate) claimed_term: AtomicU64,
}

impl Group {
    /// The term in which this replica leads: elected, caught up with its log, and in touch with a
    /// quorum. Anything that must not be stale also needs [`Self::confirm`].
    pub fn leading(&self) -> Option<u64> {
        let claimed = self.claimed_term.load(Ordering::Relaxed);
        (claimed > 0 && self.elected() == Some(claimed)).then_some(claimed)
    }

    pub(crate) fn elected(&self) -> Option<u64> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.state == ServerState::Leader).then_some(metrics.vote.leader_id.term)
    }

    pub fn voters(&self) -> usize {
        self.raft.server_metrics().borrow_watched().membership_config.voter_ids().count()
    }

    /// Says whether followers may hear of a commit only with the next entry, or else after a moment.
    pub fn let_commits_wait(&self, may_wait: bool) {
        self.commits_may_wait.store(may_wait, Ordering::Relaxed);
    }

    /// Sets the order in which replicas stand for election.
    pub fn prefer(&self, order: Vec<NodeId>) {
        self.watch.lock().order = order;
    }

    /// Asks a quorum whether this replica still leads, and waits until all that is committed has been
    /// applied. Returns the index of that. Calls that overlap share their round trips.
    pub async fn confirm(&self) -> Result<u64, CallError> {
        let option =
            LinearizerOption::new(Some(Duration::ZERO), true).with_wait_timeout(CONFIRM_TIMEOUT);
        match timeout(COMMIT_TIMEOUT, self.raft.ensure_linearizable(option)).await {
            Ok(Ok(read)) => Ok(read.index()),
            _ => Err(CallError::NoLeader),
        }
    }

    pub(crate) async fn propose(&self, command: Bytes) -> Result<Answer, CallError> {
        for _ in 0..3 {
            let written = timeout(COMMIT_TIMEOUT, self.raft.client_write(Command(command.clone())));
            match written.await {
                Ok(Ok(reply)) => return Ok(Answer { index: reply.log_id.index, body: reply.data }),
                Ok(Err(RaftError::APIError(ClientWriteError::ForwardToLeader(refusal)))) => {
                    // A sleeping leader's lease has run out, and one round trip renews it.
                    if refusal.reason != ForwardReason::LeaseExpired
                        || self.confirm().await.is_err()
                    {
                        break;
                    }
                }
                _ => return Err(CallError::Unknown),
            }
        }
        Err(CallError::NoLeader)
    }

    pub(crate) async fn query(&self, query: &[u8]) -> Result<Answer, CallError> {
        let index = self.confirm().await?;
        let body = self.machine.query(query).map_err(|error| {
            self.agenda.fail(self.id, &error);
            CallError::NoLeader
        })?;
        Ok(Answer { index, body })
    }

    /// Returns false if the replica stops first.
    pub async fn await_applied(&self, index: u64) -> bool {
        let mut applied = self.applied.clone();
        applied.wait_for(|applied| applied.is_some_and(|at| at.index >= index)).await.is_ok()
    }

    /// Empty unless this replica leads.
    pub fn progress(&self) -> Vec<Progress> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let voters: Vec<_> = metrics.membership_config.voter_ids().collect();
        let members = metrics.replication.iter().flatten().map(|(replica_id, matched)| {
            let replied =
                metrics.heartbeat.as_ref().and_then(|replies| *replies.get(replica_id)?);
            Progress {
                replica_id: *replica_id,
                voter: voters.contains(replica_id),
                matched: matched.map(|id| id.index),
                since_reply: replied.map(|at| openraft::Instant::elapsed(&*at)),
            }
        });
        members.collect()
    }

    /// Has the group elect a leader in a term after this one. The replica is told of a leader of that term
    /// who does not exist, and so never sends an entry.
    pub async fn leap_past(&self, term: u64) {
        let vote = Vote::new_committed(term, ReplicaId { node: NodeId(-1), number: 0 });
        let news = AppendEntriesRequest {
            vote,
            prev_log_id: None,
            entries: Vec::new(),
            leader_commit: None,
        };
        if let Ok(Ok(_)) = self.raft.append_entries(news).await {
            let _ = self.raft.trigger().elect(false).await;
        }
    }

    /// Starts handing the lead to `node`, if that is a voter and in sync.
    pub async fn transfer(&self, node: NodeId) -> bool {
        let mut members = self.progress().into_iter().filter(|member| member.voter);
        let target = members.find(|member| {
            member.replica_id.node == node
                && member.replica_id != self.replica_id
                && self.is_in_sync(member.replica_id)
        });
        let Some(target) = target else { return false };
        // Only openraft's election timer ends a transfer that its target never takes up.
        self.raft.runtime_config().elect(true);
        self.watch.lock().transfer_began = Some(Instant::now());
        self.agenda.soon(self.id);
        self.raft.trigger().transfer_leader(target.replica_id).await.is_ok()
    }

    /// Passes the lead to the most preferred replica that can take it. Returns whether a handover
    /// is under way.
    pub(crate) async fn hand_over(&self) -> bool {
        let (order, in_sync, began) = {
            let watch = self.watch.lock();
            (watch.order.clone(), watch.in_sync.clone(), watch.transfer_began)
        };
        if began.is_some() {
            return true;
        }
        for node in order.into_iter().chain(in_sync.iter().map(|replica_id| replica_id.node)) {
            if self.transfer(node).await {
                return true;
            }
        }
        false
    }

    pub(crate) fn is_in_sync(&self, replica_id: ReplicaId) -> bool {
        self.watch.lock().in_sync.contains(&replica_id)
    }
}
