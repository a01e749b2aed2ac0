//! Makes the connections to other brokers, and takes theirs.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use alluvion_protocol::{Address, NodeId};
use alluvion_runtime::{Listener, Stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Greeting, HANDSHAKE_TIMEOUT, PeerError, Peers, Route, relay::Patience};

/// Connections that have yet to prove the secret. More are closed at once.
const MAX_STRANGERS: usize = 128;
const MIN_REDIAL: Duration = Duration::from_millis(100);
const MAX_REDIAL: Duration = Duration::from_secs(1);
/// A broker that is not a member is given up after this long. Should it come, it will dial.
const FORGET_AFTER: Duration = Duration::from_secs(60);

impl Peers {
    pub(super) async fn dial(
        &self,
        address: &Address,
    ) -> Result<(Box<dyn Stream>, Greeting), PeerError> {
        in_time(async {
            let stream = self.network.connect(&address.to_string()).await?;
            self.greet(stream, address, Route::Direct).await
        })
        .await
    }

    /// The dialer's part, on a stream that leads to the broker at `address`.
    pub(super) async fn greet(
        &self,
        mut stream: Box<dyn Stream>,
        address: &Address,
        route: Route,
    ) -> Result<(Box<dyn Stream>, Greeting), PeerError> {
        if let Some(tls) = &self.config.tls {
            stream = tls.get().1.connect(stream, &address.host).await?;
        }
        let greeting = self.shake_hands(&mut stream, Some(route)).await?;
        Ok((stream, greeting))
    }

    /// Dials `node` whenever there is no direct link to it.
    pub(super) async fn keep_linked(self: &Arc<Self>, node: NodeId) {
        let mut patience = Patience::new();
        let (mut delay, mut last_seen) = (MIN_REDIAL, Instant::now());
        let is_stranger = || {
            let members = self.far.read();
            !members.is_empty() && !members.contains_key(&node)
        };
        loop {
            if let Some(link) = self.link_to(node) {
                self.refusals.lock().remove(&node);
                if link.relay.is_none() {
                    link.closed().await;
                    patience.note_direct_link_lost(link.since);
                } else if timeout_at(patience.next_try(link.since), link.closed()).await.is_err() {
                    self.link_directly(node).await;
                }
                (delay, last_seen) = (MIN_REDIAL, Instant::now());
            } else if last_seen.elapsed() > FORGET_AFTER && is_stranger() {
                self.refusals.lock().remove(&node);
                self.addresses.lock().remove(&node);
                return;
            } else {
                self.link_directly(node).await;
            }
            sleep(self.runtime.jitter(delay)).await;
            delay = MAX_REDIAL.min(delay * 2);
        }
    }

    async fn link_directly(self: &Arc<Self>, node: NodeId) {
        let address = self.addresses.lock()[&node].clone();
        match self.dial(&address).await {
            Ok((stream, greeting)) => self.link(stream, greeting, self.config.node),
            Err(PeerError::Unreachable(_)) => drop(self.refusals.lock().remove(&node)),
            Err(error) => {
                if self.refusals.lock().insert(node, error.clone()).is_none() {
                    tracing::warn!(peer = %node, %address, %error, "cannot link");
                }
            }
        }
    }

    pub(super) async fn listen(self: Arc<Self>, mut listener: Box<dyn Listener>) {
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        loop {
            match listener.accept().await {
                Ok((stream, remote)) => {
                    let Ok(place) = strangers.clone().try_acquire_owned() else { continue };
                    let accepted = self.clone().accept(stream, remote);
                    self.runtime.spawn(async move {
                        accepted.await;
                        drop(place);
                    });
                }
                Err(_) => sleep(MIN_REDIAL).await,
            }
        }
    }

    async fn accept(self: Arc<Self>, mut stream: Box<dyn Stream>, remote: SocketAddr) {
        let attempt = async {
            if let Some(tls) = &self.config.tls {
                stream = tls.get().0.accept(stream).await?.0;
            }
            self.shake_hands(&mut stream, None).await.map(|greeting| (stream, greeting))
        };
        match timeout(HANDSHAKE_TIMEOUT, attempt).await {
            Ok(Ok((stream, greeting))) => match (greeting.route, greeting.node) {
                (Route::OnwardTo(target), _) => {
                    self.runtime.spawn(self.clone().relay(stream, greeting, target))
                }
                (_, dialer) => self.link(stream, greeting, dialer),
            },
            Ok(Err(PeerError::Secret)) => {
                tracing::warn!(%remote, "refused a peer with another secret")
            }
            Ok(Err(error)) => tracing::debug!(%remote, %error, "refused a peer"),
            Err(_) => {}
        }
    }
}

pub(super) async fn in_time<T>(
    attempt: impl Future<Output = Result<T, PeerError>>,
) -> Result<T, PeerError> {
    timeout(HANDSHAKE_TIMEOUT, attempt)
        .await
        .unwrap_or(Err(PeerError::Unreachable("no answer".into())))
}
