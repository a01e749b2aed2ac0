//! The requests that brokers send each other, and openraft's use of them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use alluvion_protocol::{NodeId, RaftGroupId, envelope};
use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use openraft::{
    AnyError, EmptyNode, RPCTypes, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Timeout, Unreachable},
    network::{Backoff, RPCOption},
    raft::{
        AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout};

use crate::{
    Group, Peers, ReplicaId,
    codec::{self, Position},
    types::{LogId, Snapshot, Types, Vote},
};

/// A dead peer is noticed by its link, so these only bound the wait for a live but stuck one.
const TIMEOUT: Duration = Duration::from_secs(10);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(300);

/// How long the news of a commit may wait for an entry to ride on: a window, and a slow upload.
const COMMIT_WAITS_FOR: Duration = Duration::from_millis(600);

/// What any broker may ask of a group's leader.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Call {
    Propose(Bytes),
    Query(Bytes),
    /// Answered with an encoded `Vec<Progress>`.
    Progress,
    /// Answered with an encoded `bool`: whether the handover has begun.
    Transfer(NodeId),
    /// A call to one of the leader's services.
    Rpc(Bytes),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with `None` unless the broker holds that replica.
    Raft(RaftGroupId, ReplicaId, RaftRpc),
    Call(RaftGroupId, Call),
    AwaitApplied(RaftGroupId, u64),
    /// Answered once the broker has made a write, and so after its new stamp.
    CountWrite,
    /// A call to one of the broker's services, whatever it leads.
    Rpc(Bytes),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftRpc {
    /// Entries for a follower, which come after `previous`.
    Append {
        vote: codec::Vote,
        previous: Option<Position>,
        entries: Vec<codec::Entry>,
        commit: Option<Position>,
    },
    /// A candidate asks for a vote.
    Vote { vote: codec::Vote, last: Option<Position>, handed_over_by: Option<codec::Vote> },
    /// Asks whether a vote would be given, and changes no term.
    PreVote { vote: codec::Vote, last: Option<Position> },
    /// The whole state, for a follower that the log no longer reaches.
    Snapshot { vote: codec::Vote, snapshot: codec::Snapshot },
    /// The leader asks this follower to take over.
    Transfer { vote: codec::Vote, last: Option<Position> },
}

#[derive(Serialize, Deserialize)]
enum Appended {
    Matched(Option<Position>),
    Conflict(Position),
    HigherVote(codec::Vote),
}

type Voted = (codec::Vote, Option<Position>, bool);

/// Answers a peer's Raft request. `None` means that the group has stopped.
pub(crate) async fn serve(group: &Group, from: NodeId, rpc: RaftRpc) -> Option<Bytes> {
    let voted = |reply: VoteResponse<Types>| -> Option<Voted> {
        Some((reply.vote.into(), reply.last_log_id.map(Into::into), reply.vote_granted))
    };
    Some(match rpc {
        RaftRpc::Append { vote, previous, entries, commit } => {
            let request = AppendEntriesRequest {
                vote: vote.into(),
                prev_log_id: previous.map(Into::into),
                entries: entries.into_iter().map(Into::into).collect(),
                leader_commit: commit.map(Into::into),
            };
            envelope::encode(&Some(match group.raft.append_entries(request).await.ok()? {
                Ok(matched) => Appended::Matched(matched.map(Into::into)),
                Err(AppendError::Conflict { log_id, .. }) => Appended::Conflict(log_id.into()),
                Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.into()),
            }))
        }
        RaftRpc::Vote { vote, last, handed_over_by } => {
            let mut request = VoteRequest::new(vote.into(), last.map(Into::into));
            request.leadership_transfer_from = handed_over_by.map(Into::into);
            envelope::encode(&voted(group.raft.vote(request).await.ok()?))
        }
        RaftRpc::PreVote { vote, last } => {
            // A sleeping leader holds no lease, so its claim protects it instead.
            if group.leaders.get(group.id).is_some_and(|leader| leader.node != from) {
                group.watch.lock().doubted = group.elected().is_some();
                group.agenda.now(group.id);
                return None;
            }
            let request = VoteRequest::new(vote.into(), last.map(Into::into));
            envelope::encode(&voted(group.raft.pre_vote(request).await.ok()?))
        }
        RaftRpc::Snapshot { vote, snapshot } => {
            let reply =
                group.raft.install_full_snapshot(vote.into(), snapshot.into()).await.ok()?;
            envelope::encode(&Some(codec::Vote::from(reply.vote)))
        }
        RaftRpc::Transfer { vote, last } => {
            let request =
                TransferLeaderRequest::new(vote.into(), group.replica_id, last.map(Into::into));
            envelope::encode(&group.raft.handle_transfer_leader(request).await.ok()?.ok())
        }
    })
}

/// A group's way to one of its members, or before `new_client` to none in particular.
#[derive(Clone)]
pub(crate) struct Client {
    pub group: RaftGroupId,
    pub peers: Arc<Peers>,
    pub target: ReplicaId,
    pub commits_may_wait: Arc<AtomicBool>,
}

impl Client {
    /// The next request that is worth sending, after one that ended at `matched`. A request says all that
    /// an earlier one without entries did, and its reply answers both.
    async fn next_append(
        &self,
        requests: &mut (impl Stream<Item = AppendEntriesRequest<Types>> + Unpin),
        matched: Option<LogId>,
    ) -> Option<AppendEntriesRequest<Types>> {
        let mut request = requests.next().await?;
        while request.entries.is_empty()
            && matched.is_some()
            && request.prev_log_id == matched
            && self.commits_may_wait.load(Ordering::Relaxed)
            && let Ok(Some(later)) = timeout(COMMIT_WAITS_FOR, requests.next()).await
        {
            request = later;
        }
        Some(request)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        rpc: RaftRpc,
        limit: Duration,
    ) -> Result<T, Unreachable<Types>> {
        let request = envelope::encode(&Request::Raft(self.group, self.target, rpc));
        let reply = self.peers.call(self.target.node, request, limit).await.ok();
        let reply = reply.and_then(|reply| envelope::decode::<Option<T>>(&reply).ok()?);
        reply.ok_or_else(|| Unreachable::new(&AnyError::error("no answer")))
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: Snapshot,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        // The supervisor cannot end the wait that follows a failed snapshot, so this waits for a
        // peer that is down. A timeout then makes openraft try at once, with its latest snapshot.
        if self.peers.linked_since(self.target.node).is_none() {
            drop(snapshot);
            let (began, id, target) = (Instant::now(), vote.leader_id.voted_for, self.target);
            self.peers.await_link(target.node).await;
            let action = RPCTypes::InstallSnapshot;
            return Err(Timeout { action, id, target, timeout: began.elapsed() }.into());
        }
        let rpc = RaftRpc::Snapshot { vote: vote.into(), snapshot: snapshot.into() };
        let vote: codec::Vote = self.send(rpc, SNAPSHOT_TIMEOUT).await?;
        Ok(SnapshotResponse::new(vote.into()))
    }

    async fn ask_for_vote(&self, rpc: RaftRpc) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last, granted): Voted = self.send(rpc, TIMEOUT).await?;
        Ok(VoteResponse::new(Vote::from(vote), last.map(Into::into), granted))
    }
}

impl RaftNetworkFactory<Types> for Client {
    type Network = Self;

    async fn new_client(&mut self, target: ReplicaId, _: &EmptyNode) -> Self {
        Self { target, ..self.clone() }
    }
}

/// Appends are sent one at a time. Each carries all that gathered
/// during the last, and a partition proposes its next entry only when the last is decided.
impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Bytes;

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + openraft::OptionalSend + Unpin + 'static,
    {
        let replies = stream::unfold(Some((self, requests.fuse(), None)), move |state| {
            let option = option.clone();
            async move {
                let (this, mut requests, matched) = state?;
                let request = this.next_append(&mut requests, matched).await?;
                let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
                let reply = this.append_entries(request, option).await;
                let goes_on = matches!(reply, Ok(Ok(matched)) if matched == last);
                Some((reply, goes_on.then_some((this, requests, last))))
            }
        });
        std::future::ready(Ok(replies.boxed())).boxed()
    }

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let rpc = RaftRpc::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            commit: request.leader_commit.map(Into::into),
        };
        Ok(match self.send(rpc, TIMEOUT).await? {
            Appended::Matched(matched) => Ok(matched.map(Into::into)),
            Appended::Conflict(at) => Err(AppendError::Conflict { log_id: at.into(), hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (request.vote.into(), request.last_log_id.map(Into::into));
        let handed_over_by = request.leadership_transfer_from.map(Into::into);
        self.ask_for_vote(RaftRpc::Vote { vote, last, handed_over_by }).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (request.vote.into(), request.last_log_id.map(Into::into));
        self.ask_for_vote(RaftRpc::PreVote { vote, last }).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + openraft::OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => sent,
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        // The others learn of the handover from the heir's request for their votes.
        if *request.to_node_id() == self.target {
            let (vote, last) = ((*request.from_leader()).into(), request.last_log_id().copied());
            self.send::<()>(RaftRpc::Transfer { vote, last: last.map(Into::into) }, TIMEOUT)
                .await?;
        }
        Ok(Ok(()))
    }

    /// Soon very patient, since the supervisor ends the wait when the peer is back.
    fn backoff(&self) -> Option<Backoff> {
        let delays = [50, 500].into_iter().chain(std::iter::repeat(30_000));
        Some(Backoff::new(delays.map(Duration::from_millis)))
    }
}
