//! One link to each other broker. Either side dials, and a link's life is the peer's liveness.
//! Where two brokers cannot reach each other, their link goes through a third.

mod dial;
mod handshake;
mod link;
mod relay;
mod stamps;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, OnceLock, atomic::AtomicU64},
    time::Duration,
};

use alluvion_protocol::{Address, BootId, ClusterId, DiskId, NodeId, Stamp};
use alluvion_runtime::{Listener, Network, Runtime, Stream};
use alluvion_security::{
    files::Watched,
    tls::{Acceptor, Connector},
};
use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout},
};

use crate::Wal;
use link::Link;
use relay::MAX_TUNNELS;

pub use handshake::{Greeting, PeerError, Route};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const CLOCKS_ASKED: usize = 4;
const MAX_SKEW_MS: u64 = 60_000;

pub struct PeerConfig {
    pub node: NodeId,
    pub disk: DiskId,
    pub wal: Arc<Wal>,
    /// Where others reach this broker.
    pub address: Address,
    /// The first is proved, and all are accepted. With none, the secret is empty.
    pub secrets: Arc<Watched<Vec<String>>>,
    pub tls: Option<PeerTls>,
}

pub type PeerTls = Arc<Watched<(Acceptor, Connector)>>;

/// Hears what happens on links. For one peer, calls never overlap or come out of order.
pub(crate) trait Handler: Send + Sync {
    fn linked(&self, peer: NodeId);
    fn unlinked(&self, peer: NodeId);
    fn notice(&self, peer: NodeId, notice: &[u8]);
    fn request(&self, peer: NodeId, request: Bytes) -> BoxFuture<'static, Bytes>;
}

pub(crate) enum SendError {
    NotSent,
    NoReply,
}

pub struct Peers {
    config: PeerConfig,
    network: Arc<dyn Network>,
    runtime: Runtime,
    cluster: OnceLock<ClusterId>,
    handler: OnceLock<Arc<dyn Handler>>,
    addresses: Mutex<BTreeMap<NodeId, Address>>,
    /// Whether each member is in another zone.
    far: RwLock<BTreeMap<NodeId, bool>>,
    links: RwLock<BTreeMap<NodeId, Arc<Link>>>,
    /// The peers whose link has ended, unless they ran release 0.1.0.
    lost: Mutex<BTreeSet<NodeId>>,
    /// Held while the handler hears of a link, and while one is replaced.
    events: Mutex<()>,
    /// Changes whenever a link is made.
    new_links: watch::Sender<()>,
    refusals: Mutex<BTreeMap<NodeId, PeerError>>,
    /// A permit for each connection that this broker may relay.
    tunnels: Semaphore,
    /// How many requests, replies and notices have been sent.
    pub sent_messages: AtomicU64,
    boot: BootId,
    disk: Mutex<DiskId>,
    /// The last count of writes from each peer, and the run of it that sent that.
    heard: Mutex<BTreeMap<NodeId, (BootId, Stamp)>>,
    /// This broker's disk, once a peer has refused it as an old copy.
    old_copy: watch::Sender<Option<DiskId>>,
}

impl Peers {
    /// Until [`Self::enter`], it greets others but links with none.
    pub fn start(
        config: PeerConfig,
        network: Arc<dyn Network>,
        listener: Box<dyn Listener>,
        runtime: &Runtime,
    ) -> Arc<Self> {
        let (cluster, handler, addresses, links, events, refusals) = Default::default();
        let runtime = runtime.clone();
        let peers = Arc::new(Self {
            boot: BootId(runtime.random()),
            disk: config.disk.into(),
            heard: Default::default(),
            lost: Default::default(),
            sent_messages: AtomicU64::new(0),
            old_copy: Default::default(),
            config,
            network,
            runtime,
            cluster,
            handler,
            addresses,
            far: Default::default(),
            tunnels: Semaphore::new(MAX_TUNNELS),
            links,
            events,
            new_links: Default::default(),
            refusals,
        });
        peers.runtime.spawn(peers.clone().listen(listener));
        peers
    }

    pub(crate) fn node(&self) -> NodeId {
        self.config.node
    }

    pub(crate) fn set_handler(&self, handler: Arc<dyn Handler>) {
        let _ = self.handler.set(handler);
    }

    /// From now on, links with the brokers of `cluster`.
    pub fn enter(&self, cluster: ClusterId) {
        let _ = self.cluster.set(cluster);
    }

    /// Keeps a link to `node`, dialling `address` whenever there is none.
    pub fn set_address(self: &Arc<Self>, node: NodeId, address: Address) {
        if node != self.config.node && self.addresses.lock().insert(node, address).is_none() {
            let this = self.clone();
            self.runtime.spawn(async move {
                tokio::select! {
                    biased;
                    () = this.keep_linked(node) => {}
                    never = this.keep_relayed(node) => match never {},
                }
            });
        }
    }

    fn address_of(&self, node: NodeId) -> io::Result<Address> {
        self.addresses.lock().get(&node).cloned().ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    fn link_to(&self, node: NodeId) -> Option<Arc<Link>> {
        self.links.read().get(&node).cloned()
    }

    pub fn linked_since(&self, node: NodeId) -> Option<Instant> {
        self.links.read().get(&node).map(|link| link.since)
    }

    /// Whether the link to `node` has ended, and that broker is one which never relies on a lease.
    pub(crate) fn has_lost(&self, node: NodeId) -> bool {
        self.lost.lock().contains(&node)
    }

    pub(crate) async fn await_link(&self, node: NodeId) {
        let mut new_links = self.new_links.subscribe();
        while self.linked_since(node).is_none() && new_links.changed().await.is_ok() {}
    }

    /// Why peers that answered are not linked.
    pub fn refusals(&self) -> Vec<PeerError> {
        self.refusals.lock().values().cloned().collect()
    }

    /// Asks who is at `address`. For use before [`Self::enter`].
    pub async fn probe(&self, address: &Address) -> Result<Greeting, PeerError> {
        self.dial(address).await.map(|(_, greeting)| greeting)
    }

    /// The cluster's members, with their addresses and whether each is in another zone.
    pub fn set_members(self: &Arc<Self>, members: impl Iterator<Item = (NodeId, Address, bool)>) {
        let note = |(node, address, is_far)| {
            self.set_address(node, address);
            (node, is_far)
        };
        let members = members.map(note).collect();
        *self.far.write() = members;
    }

    /// This broker's wall clock, unless that is far from the median of its own and its peers'. Of two
    /// middle ones the earlier counts, since a clock that is ahead expires what should be kept.
    pub fn agreed_now_ms(&self) -> i64 {
        let (own, links) = (self.runtime.now_ms(), self.links.read());
        let peers = links.values().filter_map(|link| link.now_ms()).take(CLOCKS_ASKED);
        let mut clocks: Vec<_> = peers.chain([own]).collect();
        clocks.sort_unstable();
        let median = clocks[(clocks.len() - 1) / 2];
        if own.abs_diff(median) > MAX_SKEW_MS { median } else { own }
    }

    pub(crate) async fn call(
        &self,
        node: NodeId,
        request: Bytes,
        limit: Duration,
    ) -> Result<Bytes, SendError> {
        let link = self.link_to(node).ok_or(SendError::NotSent)?;
        timeout(limit, link.call(request)).await.ok().flatten().ok_or(SendError::NoReply)
    }

    pub(crate) fn notify(&self, node: NodeId, notice: Bytes) {
        self.links.read().get(&node).inspect(|link| link.notify(notice));
    }

    pub(crate) fn notify_all(&self, notice: Bytes) {
        self.links.read().values().for_each(|link| link.notify(notice.clone()));
    }

    fn link(self: &Arc<Self>, stream: Box<dyn Stream>, greeting: Greeting, dialer: NodeId) {
        let (Some(handler), Some(_), Some(_)) =
            (self.handler.get(), self.cluster.get(), greeting.cluster)
        else {
            return;
        };
        let (peer, relay) = (greeting.node, greeting.route.relay());
        let _events = self.events.lock();
        if let Some(old) = self.link_to(peer) {
            // Of two links that are made at once, both sides keep a direct one before a relayed
            // one, and then the one that the lower id dialled.
            let is_better = (old.relay.is_some(), old.dialer) < (relay.is_some(), dialer);
            if old.disk != greeting.disk || (is_better && old.since.elapsed() < HANDSHAKE_TIMEOUT) {
                return;
            }
            old.close();
            self.links.write().remove(&peer);
            handler.unlinked(peer);
        }
        let link = Link::start(self.clone(), stream, &greeting, dialer);
        self.lost.lock().remove(&peer);
        self.links.write().insert(peer, link);
        self.new_links.send_replace(());
        handler.linked(peer);
        match relay {
            Some(relay) => {
                tracing::warn!(%peer, %relay, "linked through a relay, for want of a direct way")
            }
            None => tracing::info!(%peer, "linked"),
        }
        self.count_relayed();
        self.set_address(peer, greeting.address);
        for (node, address) in greeting.others {
            if !self.addresses.lock().contains_key(&node) {
                self.set_address(node, address);
            }
        }
    }

    /// Tells the handler of something on `link`, unless that has been replaced.
    fn deliver(&self, link: &Arc<Link>, event: impl FnOnce(&dyn Handler)) {
        let _events = self.events.lock();
        let current =
            self.links.read().get(&link.peer).is_some_and(|current| Arc::ptr_eq(current, link));
        if let Some(handler) = self.handler.get().filter(|_| current) {
            event(&**handler);
        }
    }

    fn unlink(&self, link: &Arc<Link>, reason: &str) {
        self.deliver(link, |handler| {
            self.links.write().remove(&link.peer);
            self.lost.lock().extend(link.boot.map(|_| link.peer));
            handler.unlinked(link.peer);
            tracing::warn!(peer = %link.peer, reason, "lost a link");
            self.count_relayed();
        });
        link.close();
    }
}
