//! The first words on a peer connection: versions, proof of the secret, and who is there.
//!
//! Each side sends a nonce, then its greeting with an HMAC over both nonces, its role and that
//! greeting, then its verdict on the other. The dialer proves itself first.

use std::{io, ops::RangeInclusive};

use alluvion_protocol::{
    Address, ClusterId, DiskId, NodeId,
    envelope::{self, Format},
};
use alluvion_runtime::Stream;
use bytes::Bytes;
use ring::hmac;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Peers, stamps::Run};

const FORMAT: Format = Format { magic: *b"ALVP", version: 1 };
/// The versions of the peer protocol that this release speaks.
const VERSIONS: RangeInclusive<u16> = 1..=2;
const MAX_MESSAGE_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
pub enum PeerError {
    #[error("{0}")]
    Unreachable(String),
    #[error("a peer has another cluster.secret than this broker")]
    Secret,
    #[error("a peer speaks no version of the peer protocol that this broker does")]
    Version,
    #[error("the brokers belong to different clusters, {0} and {1}; check their store and seeds")]
    ForeignCluster(ClusterId, ClusterId),
    #[error("node id {0} is already in use by a running broker")]
    DuplicateNode(NodeId),
    #[error("TLS with a peer failed; check peer.ssl and the certificates of both: {0}")]
    Tls(String),
    #[error("the data directory of broker {0} is an old copy")]
    OldCopy(NodeId),
}

impl From<io::Error> for PeerError {
    fn from(error: io::Error) -> Self {
        // Which is how TLS reports a bad certificate, or a peer that does not speak it.
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Tls(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

/// How a connection runs, as its dialer says in its greeting.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    #[default]
    Direct,
    /// It comes through this relay.
    Via(NodeId),
    /// It is not for a link: the acceptor is to relay it to this broker.
    OnwardTo(NodeId),
}

impl Route {
    pub fn relay(self) -> Option<NodeId> {
        if let Self::Via(relay) = self { Some(relay) } else { None }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Greeting {
    pub node: NodeId,
    pub disk: DiskId,
    /// `None` while the broker is still looking for one.
    pub cluster: Option<ClusterId>,
    pub(super) address: Address,
    /// The other brokers that it knows of.
    pub(super) others: Vec<(NodeId, Address)>,
    /// From version 2 on, where it follows the rest.
    #[serde(skip)]
    pub(super) run: Option<Run>,
    /// From version 2 on, after `run`.
    #[serde(skip)]
    pub route: Route,
}

impl Greeting {
    fn encode(&self, version: u16) -> Bytes {
        if version == 1 {
            envelope::encode(self)
        } else {
            envelope::encode(&(self, self.run, self.route))
        }
    }

    pub fn decode(bytes: &[u8], version: u16) -> Result<Self, envelope::FormatError> {
        if version == 1 {
            return envelope::decode(bytes);
        }
        envelope::decode(bytes).map(|(greeting, run, route)| Self { run, route, ..greeting })
    }
}

#[derive(Serialize, Deserialize)]
struct Opening {
    versions: RangeInclusive<u16>,
    nonce: u128,
}

/// An encoded greeting and its HMAC; or nothing, from an acceptor that was not convinced.
type Proof = Option<(Bytes, Vec<u8>)>;

async fn send(stream: &mut Box<dyn Stream>, message: &impl Serialize) -> io::Result<()> {
    let sealed = FORMAT.seal(message);
    stream.write_all(&[&(sealed.len() as u32).to_be_bytes(), &sealed[..]].concat()).await?;
    stream.flush().await
}

async fn receive<T: DeserializeOwned>(stream: &mut Box<dyn Stream>) -> io::Result<T> {
    let stranger = || io::Error::other("that is not the peer port of an Alluvion broker");
    let size = Some(stream.read_u32().await? as usize).filter(|size| *size <= MAX_MESSAGE_BYTES);
    let mut sealed = vec![0; size.ok_or_else(stranger)?];
    stream.read_exact(&mut sealed).await?;
    FORMAT.open(&sealed).map_err(|_| stranger())
}

impl Peers {
    /// Only the dialer has a `route`.
    pub(super) async fn shake_hands(
        &self,
        stream: &mut Box<dyn Stream>,
        route: Option<Route>,
    ) -> Result<Greeting, PeerError> {
        let (dialer, route) = (route.is_some(), route.unwrap_or_default());
        let nonce = self.runtime.random_u128();
        send(stream, &Opening { versions: VERSIONS, nonce }).await?;
        let opening: Opening = receive(stream).await?;
        let version = VERSIONS.into_iter().rfind(|version| opening.versions.contains(version));
        let version = version.ok_or(PeerError::Version)?;
        // Such a peer cannot be told to relay, and would replace its link with this connection.
        if version == 1 && matches!(route, Route::OnwardTo(_)) {
            return Err(PeerError::Version);
        }
        let nonces = if dialer { (nonce, opening.nonce) } else { (opening.nonce, nonce) };
        let secrets = self.config.secrets.get();
        let secrets = if secrets.is_empty() { &[String::new()][..] } else { &secrets };
        let key = |secret: &String| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let signed = |by_dialer: bool, greeting: &[u8]| {
            [&envelope::encode(&(nonces, by_dialer)), greeting].concat()
        };
        let ours = self.greeting(route);
        let encoded = ours.encode(version);
        let tag = hmac::sign(&key(&secrets[0]), &signed(dialer, &encoded));
        let proof: Proof = Some((encoded, tag.as_ref().to_vec()));
        if dialer {
            send(stream, &proof).await?;
        }
        let theirs = receive::<Proof>(stream).await?;
        let theirs = theirs.filter(|(greeting, tag)| {
            let signed = signed(!dialer, greeting);
            secrets.iter().any(|secret| hmac::verify(&key(secret), &signed, tag).is_ok())
        });
        if !dialer {
            send(stream, &proof.filter(|_| theirs.is_some())).await?;
        }
        let theirs = Greeting::decode(&theirs.ok_or(PeerError::Secret)?.0, version)
            .map_err(|_| PeerError::Version)?;
        let verdict = self.judge(&ours, &theirs);
        send(stream, &verdict).await?;
        let their_verdict = receive::<Result<(), PeerError>>(stream).await;
        if let Ok(Err(PeerError::OldCopy(_))) = their_verdict {
            self.old_copy.send_replace(Some(ours.disk));
        }
        verdict?;
        their_verdict?.map(|()| theirs)
    }

    fn greeting(&self, route: Route) -> Greeting {
        Greeting {
            node: self.config.node,
            disk: *self.disk.lock(),
            cluster: self.cluster.get().copied(),
            address: self.config.address.clone(),
            others: self.addresses.lock().clone().into_iter().collect(),
            run: Some(Run { boot: self.boot, writes_at_start: self.config.wal.writes_at_start }),
            route,
        }
    }

    fn judge(&self, ours: &Greeting, theirs: &Greeting) -> Result<(), PeerError> {
        let linked_disk = self.links.read().get(&theirs.node).map(|link| link.disk);
        match (ours.cluster, theirs.cluster) {
            (Some(a), Some(b)) if a != b => Err(PeerError::ForeignCluster(a, b)),
            _ if theirs.node == ours.node
                || linked_disk.is_some_and(|disk| disk != theirs.disk) =>
            {
                Err(PeerError::DuplicateNode(theirs.node))
            }
            _ if theirs
                .run
                .is_some_and(|run| self.has_gone_back(theirs.node, theirs.disk, run)) =>
            {
                Err(PeerError::OldCopy(theirs.node))
            }
            _ => Ok(()),
        }
    }
}
