//! Links that go through a third broker, between two that cannot reach each other.
//!
//! Every ping lists the brokers that its sender is directly linked with. A broker that lacks a link
//! dials a peer that has one, and asks in its greeting to be passed on. That relay dials the far
//! broker, and from then on only copies bytes. So TLS, the handshake and the pings run from end to
//! end, and the far broker need not know what a relay is.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use alluvion_protocol::NodeId;
use alluvion_runtime::Stream;
use metrics::gauge;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

use super::{Greeting, HANDSHAKE_TIMEOUT, PeerError, Peers, dial::in_time, handshake::Route};

/// How long the direct way is tried alone. Pings have by then said who else has lost the peer.
const DIRECT_HEAD_START: Duration = Duration::from_millis(500);
/// The connections that one broker relays at once.
pub(super) const MAX_TUNNELS: usize = 128;
/// Both ends have given a link up long before it has been still for this long.
const TUNNEL_STALL: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 32 << 10;
/// How often a relayed link's direct way is tried.
const MIN_PATIENCE: Duration = Duration::from_secs(5);
const MAX_PATIENCE: Duration = Duration::from_secs(300);

/// How long a link stays relayed before the direct way is tried. Each return to a way that fails
/// again costs an outage, so each such failure doubles the wait.
pub(super) struct Patience {
    wait: Duration,
    was_relayed: bool,
}

impl Patience {
    pub fn new() -> Self {
        Self { wait: MIN_PATIENCE, was_relayed: false }
    }

    /// When to next try the direct way, for a link that has been relayed `since` then.
    pub fn next_try(&mut self, since: Instant) -> Instant {
        self.was_relayed = true;
        (since + self.wait).max(Instant::now() + MIN_PATIENCE)
    }

    pub fn note_direct_link_lost(&mut self, since: Instant) {
        let is_relapse = std::mem::take(&mut self.was_relayed) && since.elapsed() < MAX_PATIENCE;
        self.wait = if is_relapse { MAX_PATIENCE.min(2 * self.wait) } else { MIN_PATIENCE };
    }
}

impl Peers {
    /// The broker that the link to `node` goes through, if any.
    pub fn relay_of(&self, node: NodeId) -> Option<NodeId> {
        self.links.read().get(&node)?.relay
    }

    pub(super) fn directly_linked(&self) -> Vec<NodeId> {
        let links = self.links.read();
        links.values().filter(|link| link.relay.is_none()).map(|link| link.peer).collect()
    }

    pub(super) fn count_relayed(&self) {
        let relayed = self.links.read().values().filter(|link| link.relay.is_some()).count();
        gauge!("alluvion_peer_links_relayed").set(relayed as f64);
    }

    /// Runs beside the direct attempts. Neither cuts the other short, since the peer may already
    /// have taken a connection that is dropped late in its handshake for its new link.
    pub(super) async fn keep_relayed(self: &Arc<Self>, node: NodeId) -> Infallible {
        loop {
            if let Some(link) = self.link_to(node) {
                link.closed().await;
            }
            sleep(DIRECT_HEAD_START).await;
            let Some(relay) = self.choose_relay(node) else { continue };
            match in_time(self.dial_through(relay, node)).await {
                Ok((stream, greeting)) => {
                    let greeting = Greeting { route: Route::Via(relay), ..greeting };
                    self.link(stream, greeting, self.config.node);
                }
                Err(error) => tracing::debug!(peer = %node, %relay, %error, "cannot link"),
            }
        }
    }

    /// `None` also if `node` is linked. The choice is random, so that one bad relay is not the end.
    fn choose_relay(&self, node: NodeId) -> Option<NodeId> {
        let links = self.links.read();
        let relays = links.values().filter(|link| link.relay.is_none() && link.reaches(node));
        let relays: Vec<_> = relays.map(|link| link.peer).collect();
        let is_of_use = !relays.is_empty() && !links.contains_key(&node);
        is_of_use.then(|| relays[self.runtime.random() as usize % relays.len()])
    }

    async fn dial_through(
        &self,
        relay: NodeId,
        node: NodeId,
    ) -> Result<(Box<dyn Stream>, Greeting), PeerError> {
        let (near, far) = (self.address_of(relay)?, self.address_of(node)?);
        let stream = self.network.connect(&near.to_string()).await?;
        let (tunnel, _) = self.greet(stream, &near, Route::OnwardTo(node)).await?;
        self.greet(tunnel, &far, Route::Via(relay)).await
    }

    /// Serves a peer that has proved the secret, and has asked to be passed on to `target`.
    pub(super) async fn relay(
        self: Arc<Self>,
        near: Box<dyn Stream>,
        greeting: Greeting,
        target: NodeId,
    ) {
        let peer = greeting.node;
        let is_in_cluster = self.cluster.get().is_some_and(|ours| Some(*ours) == greeting.cluster);
        if !is_in_cluster || !self.directly_linked().contains(&target) {
            return;
        }
        let Ok(_place) = self.tunnels.try_acquire() else {
            return tracing::warn!(%peer, %target, "cannot relay more than {MAX_TUNNELS} links");
        };
        let Err(error) = self.tunnel(near, target).await;
        tracing::debug!(%peer, %target, %error, "stopped relaying");
    }

    async fn tunnel(&self, near: Box<dyn Stream>, target: NodeId) -> io::Result<Infallible> {
        let address = self.address_of(target)?.to_string();
        let far = timeout(HANDSHAKE_TIMEOUT, self.network.connect(&address)).await??;
        let (near, far) = (tokio::io::split(near), tokio::io::split(far));
        // The end of either direction closes both sockets, so a broker's death is seen at once.
        tokio::select! {
            biased;
            ended = copy(near.0, far.1) => ended,
            ended = copy(far.0, near.1) => ended,
        }
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<Infallible> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let step = async {
            let size = from.read(&mut buffer).await?;
            if size == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            to.write_all(&buffer[..size]).await?;
            to.flush().await
        };
        timeout(TUNNEL_STALL, step).await??;
    }
}
