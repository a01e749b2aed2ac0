//! A broker's Raft groups, and calls that find a group's leader wherever it is.

pub(crate) mod rpc;
mod supervisor;

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Duration,
};

use alluvion_protocol::{NodeId, RaftGroupId, envelope};
use alluvion_runtime::Runtime;
use bytes::Bytes;
use futures::future::{BoxFuture, join, join_all};
use openraft::SnapshotPolicy;
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    Answer, CallError, Group, GroupSpec, Leader, Op, Peers, Progress, Wal,
    agenda::Agenda,
    group::{COMMIT_TIMEOUT, LEASE},
    leaders::{Claims, Leaders, Notice},
    log_store::LogStore,
    machine::{Adapter, Raft},
    network::{self, Call, Client, Request},
    peers::{Handler, SendError},
    trimming::TAIL_ENTRIES,
};

/// How long a call looks for a leader: a little more than a failover takes.
const FIND_LEADER_FOR: Duration = Duration::from_secs(7);
/// How long a peer's request waits for a group that this broker is about to start.
const AWAIT_START_FOR: Duration = Duration::from_secs(5);

/// How long an upload waits for its peers' stamps.
const AWAIT_STAMPS_FOR: Duration = Duration::from_millis(25);

pub struct Node {
    pub id: NodeId,
    pub wal: Arc<Wal>,
    pub peers: Arc<Peers>,
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) agenda: Arc<Agenda>,
    groups: RwLock<BTreeMap<RaftGroupId, Arc<Group>>>,
    awaited: Mutex<BTreeMap<RaftGroupId, watch::Sender<()>>>,
    config: Arc<openraft::Config>,
    providers: RwLock<BTreeMap<rpc::Service, rpc::Provider>>,
}

impl Node {
    pub fn start(wal: Arc<Wal>, peers: Arc<Peers>, runtime: &Runtime) -> Arc<Self> {
        let lease = LEASE.as_millis() as u64;
        let config = openraft::Config {
            election_timeout_min: lease - 300,
            election_timeout_max: lease,
            heartbeat_interval: lease - 500,
            enable_tick: false,
            enable_heartbeat: false,
            enable_elect: false,
            enable_pre_vote: Some(true),
            enable_leader_restore: Some(false),
            snapshot_policy: SnapshotPolicy::Never,
            install_snapshot_timeout: 300_000,
            max_in_snapshot_log_to_keep: TAIL_ENTRIES,
            ..Default::default()
        };
        let node = Arc::new(Self {
            id: peers.node(),
            wal,
            peers,
            leaders: Default::default(),
            agenda: Agenda::new(runtime.clone()),
            groups: Default::default(),
            awaited: Default::default(),
            config: Arc::new(config),
            providers: Default::default(),
        });
        node.peers.set_handler(Arc::new(Arc::downgrade(&node)));
        runtime.spawn(supervisor::run(node.clone()));
        node
    }

    /// Boxed, or every crate that awaits it would compile all of openraft again.
    pub fn start_group(self: &Arc<Self>, spec: GroupSpec) -> BoxFuture<'_, io::Result<Arc<Group>>> {
        Box::pin(self.open_group(spec))
    }

    async fn open_group(self: &Arc<Self>, spec: GroupSpec) -> io::Result<Arc<Group>> {
        let (wal, agenda) = (&self.wal, &self.agenda);
        let log = LogStore::open(wal.clone(), agenda.clone(), &spec).await?;
        let GroupSpec { id, replica_id, order, machine, .. } = spec;
        let adapter =
            Adapter::open(id, machine.clone(), wal.clone(), log.clone(), agenda.clone()).await?;
        let applied = adapter.applied.subscribe();
        let (peers, commits_may_wait) = (self.peers.clone(), Arc::<AtomicBool>::default());
        let client = Client {
            group: id,
            peers,
            target: replica_id,
            commits_may_wait: commits_may_wait.clone(),
        };
        let raft = Raft::new(replica_id, self.config.clone(), client, log, adapter).await;
        let raft = raft.map_err(|error| io::Error::other(error.to_string()))?;
        // Its metrics say nothing until it has handled a message.
        let _ = raft.is_initialized().await;
        let (leaders, agenda, watch) =
            (self.leaders.clone(), self.agenda.clone(), Default::default());
        let group = Arc::new(Group {
            id,
            replica_id,
            raft,
            machine,
            applied,
            leaders,
            agenda,
            watch,
            commits_may_wait,
            claimed_term: 0.into(),
        });
        group.prefer(order);
        self.groups.write().insert(id, group.clone());
        self.awaited.lock().remove(&id);
        self.agenda.now(id);
        Ok(group)
    }

    /// Stops a group, if it runs, and deletes its log.
    pub async fn remove_group(&self, id: RaftGroupId) {
        self.stop_group(id).await;
        self.wal.write(id, vec![Op::Remove]).await;
    }

    pub async fn stop_group(&self, id: RaftGroupId) {
        let group = self.groups.write().remove(&id);
        self.agenda.now(id);
        if let Some(group) = group {
            let _ = group.raft.shutdown().await;
            // That leaves the state machine's task running, and this ends only when it has gone.
            let _ = timeout(COMMIT_TIMEOUT, group.await_applied(u64::MAX)).await;
        }
        // Whatever it has left in the queue is on the disk after this.
        self.wal.count_write().await;
    }

    pub fn group(&self, id: RaftGroupId) -> Option<Arc<Group>> {
        self.groups.read().get(&id).cloned()
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.groups.read().values().cloned().collect()
    }

    pub fn leader(&self, group: RaftGroupId) -> Option<Leader> {
        self.leaders.get(group)
    }

    /// Changes whenever a leader, an in-sync set or a link does.
    pub fn leader_changes(&self) -> watch::Receiver<()> {
        self.leaders.changes.subscribe()
    }

    pub fn is_live(&self, node: NodeId) -> bool {
        node == self.id || self.peers.linked_since(node).is_some()
    }

    /// Sends `call` to the group's leader, waiting out an election if need be. A proposal is never
    /// sent again after it may have been made.
    pub(crate) async fn call(&self, group: RaftGroupId, call: Call) -> Result<Answer, CallError> {
        let deadline = Instant::now() + FIND_LEADER_FOR;
        loop {
            let mut changes = self.leader_changes();
            let result = match self.leader(group) {
                None => Err(CallError::NoLeader),
                Some(leader) if leader.node == self.id => self.answer(group, call.clone()).await,
                Some(leader) => {
                    let request = Request::Call(group, call.clone());
                    self.ask_peer(leader.node, &request, 2 * COMMIT_TIMEOUT).await
                }
            };
            match result {
                Err(CallError::Unknown) if matches!(call, Call::Propose(_)) => return result,
                Err(_) if Instant::now() < deadline => {}
                result => return result,
            }
            let retry_at = deadline.min(Instant::now() + Duration::from_millis(250));
            let _ = timeout_at(retry_at, changes.changed()).await;
        }
    }

    async fn ask_peer<T: DeserializeOwned>(
        &self,
        peer: NodeId,
        request: &Request,
        limit: Duration,
    ) -> Result<T, CallError> {
        match self.peers.call(peer, envelope::encode(request), limit).await {
            Ok(reply) => envelope::decode(&reply).unwrap_or(Err(CallError::Unknown)),
            Err(SendError::NotSent) => Err(CallError::NoLeader),
            Err(SendError::NoReply) => Err(CallError::Unknown),
        }
    }

    /// How far each member of a group has come, as its leader sees that.
    pub async fn progress(&self, group: RaftGroupId) -> Result<Answer<Vec<Progress>>, CallError> {
        self.call(group, Call::Progress).await?.decode()
    }

    /// Asks a group's leader to hand over to `heir`. Returns whether that has begun.
    pub async fn transfer(&self, group: RaftGroupId, heir: NodeId) -> Result<bool, CallError> {
        Ok(self.call(group, Call::Transfer(heir)).await?.decode()?.body)
    }

    /// Has this broker and `peers` each make a write. Their stamps are then beyond those of any
    /// copy of their disks that was taken before.
    pub async fn advance_stamps(&self, peers: Vec<NodeId>) {
        let request = envelope::encode(&Request::CountWrite);
        let ask = |peer| self.peers.call(peer, request.clone(), AWAIT_STAMPS_FOR);
        join(self.wal.count_write(), join_all(peers.into_iter().map(ask))).await;
    }

    async fn answer(&self, group: RaftGroupId, call: Call) -> Result<Answer, CallError> {
        let group = self.group(group).filter(|group| group.leading().is_some());
        let group = group.ok_or(CallError::NoLeader)?;
        match call {
            Call::Propose(command) => group.propose(command).await,
            Call::Query(query) => group.query(&query).await,
            Call::Rpc(rpc) => Ok(Answer { index: 0, body: self.answer_rpc(group.id, rpc).await? }),
            Call::Progress => Ok(Answer {
                index: group.confirm().await?,
                body: envelope::encode(&group.progress()),
            }),
            Call::Transfer(node) => {
                let index = group.confirm().await?;
                Ok(Answer { index, body: envelope::encode(&group.transfer(node).await) })
            }
        }
    }

    /// Waits, for `limit` at most, until each of `nodes` that is live has applied `index`.
    pub async fn await_applied_on(
        &self,
        nodes: &[NodeId],
        group: RaftGroupId,
        index: u64,
        limit: Duration,
    ) {
        let request = envelope::encode(&Request::AwaitApplied(group, index));
        join_all(nodes.iter().map(|node| self.peers.call(*node, request.clone(), limit))).await;
    }

    pub(crate) fn announce(&self, claims: Claims) {
        let send = |claims| self.peers.notify_all(envelope::encode(&Notice::Claims(claims)));
        self.leaders.update(self.id, claims, send);
    }

    pub fn is_draining(&self) -> bool {
        self.leaders.is_draining(self.id)
    }

    /// Before a stop: hands every lead to a replica that is in sync, and takes no new one. Returns
    /// when no lead is left that could be handed over.
    pub async fn drain(&self) {
        self.leaders.set_draining(self.id);
        self.peers.notify_all(envelope::encode(&Notice::Draining));
        loop {
            let mut handing_over = false;
            for group in self.groups().into_iter().filter(|group| group.elected().is_some()) {
                handing_over |= group.hand_over().await;
            }
            if !handing_over {
                return;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn group_once_started(&self, id: RaftGroupId) -> Option<Arc<Group>> {
        if let Some(group) = self.group(id) {
            return Some(group);
        }
        let mut started = self.awaited.lock().entry(id).or_default().subscribe();
        if self.group(id).is_none() {
            let _ = timeout(AWAIT_START_FOR, started.changed()).await;
        }
        self.awaited.lock().remove(&id);
        self.group(id)
    }

    async fn serve(&self, from: NodeId, request: Request) -> Bytes {
        match request {
            Request::Raft(group, replica_id, rpc) => {
                let reply = match self.group_once_started(group).await {
                    Some(group) if group.replica_id == replica_id => {
                        network::serve(&group, from, rpc).await
                    }
                    _ => None,
                };
                reply.unwrap_or_else(|| envelope::encode(&None::<()>))
            }
            Request::Call(group, call) => envelope::encode(&self.answer(group, call).await),
            Request::Rpc(rpc) => envelope::encode(&self.answer_rpc(RaftGroupId(0), rpc).await),
            Request::CountWrite => {
                self.wal.count_write().await;
                Bytes::new()
            }
            Request::AwaitApplied(group, index) => {
                if let Some(group) = self.group(group) {
                    let _ = timeout(COMMIT_TIMEOUT, group.await_applied(index)).await;
                }
                Bytes::new()
            }
        }
    }

    fn review_all(&self) {
        self.groups.read().keys().for_each(|group| self.agenda.now(*group));
    }
}

impl Handler for Weak<Node> {
    fn linked(&self, peer: NodeId) {
        let Some(node) = self.upgrade() else { return };
        node.leaders.with_all(node.id, |claims| {
            node.peers.notify(peer, envelope::encode(&Notice::Claims(claims)))
        });
        if node.is_draining() {
            node.peers.notify(peer, envelope::encode(&Notice::Draining));
        }
        node.leaders.changes.send_replace(());
        node.review_all();
    }

    fn unlinked(&self, peer: NodeId) {
        let Some(node) = self.upgrade() else { return };
        node.leaders.forget(peer);
        node.review_all();
    }

    fn notice(&self, peer: NodeId, notice: &[u8]) {
        let (Some(node), Ok(notice)) = (self.upgrade(), envelope::decode(notice)) else { return };
        let Notice::Claims(claims) = notice else {
            node.leaders.set_draining(peer);
            return node.review_all();
        };
        let mut changed = Claims::new();
        node.leaders.update(peer, claims, |claims| changed = claims);
        changed.iter().for_each(|(group, _)| node.agenda.now(*group));
    }

    fn request(&self, peer: NodeId, request: Bytes) -> BoxFuture<'static, Bytes> {
        let node = self.upgrade();
        Box::pin(async move {
            match (node, envelope::decode(&request)) {
                (Some(node), Ok(request)) => node.serve(peer, request).await,
                _ => Bytes::new(),
            }
        })
    }
}
