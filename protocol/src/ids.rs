//! Numbers that must not be mixed up, each with a type of its own.

use std::{fmt, ops, str::FromStr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

ids! {
    /// A record's place in its partition.
    Offset(i64);
    /// Kafka's count of a partition's leaders: the Raft term, less one.
    LeaderEpoch(i32);
    /// The number in an L0 object's name by which it is fenced and collected.
    ClusterEpoch(u64);
    /// 1 for a new cluster, and one more after each restore.
    Incarnation(u32);
    NodeId(i32);
    /// Drawn when a data directory is made, so that a broker that lost its disk is a stranger.
    DiskId(u32);
    /// Drawn at each start of a broker.
    BootId(u64);
    /// A Raft group. Never reused.
    RaftGroupId(u64);
    /// A partition of the metastore's topic.
    Shard(u32);
    ProducerId(i64);
    /// Counts a transactional id's transactions, from 1.
    TransactionNumber(u64);
    TopicId(Uuid);
    TableId(Uuid);
    ClusterId(Uuid);
}

impl ops::Add<u32> for Offset {
    type Output = Self;

    fn add(self, records: u32) -> Self {
        Self(self.0 + i64::from(records))
    }
}

impl TopicId {
    pub const fn fixed(bits: u128) -> Self {
        Self(Uuid::from_u128(bits))
    }
}

impl ClusterId {
    /// Another id for each incarnation, and this one for the first.
    pub fn in_incarnation(self, incarnation: Incarnation) -> Self {
        Self(Uuid::from_u128(self.0.as_u128() ^ u128::from(incarnation.0.saturating_sub(1))))
    }
}

impl LeaderEpoch {
    pub fn of_term(term: u64) -> Self {
        Self(i32::try_from(term).unwrap_or(i32::MAX) - 1)
    }
}

/// A restore cannot know all that its predecessor issued, so each has numbers of its own.
impl Incarnation {
    /// Its leader epochs must fit Kafka's 31 bits.
    pub const MAX: Self = Self(127);

    pub fn first_term(self) -> u64 {
        u64::from(self.0.saturating_sub(1)) << 24
    }

    pub fn first_producer_id(self) -> ProducerId {
        ProducerId(i64::from(self.0.saturating_sub(1)) << 44)
    }
}

impl ClusterEpoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl PartitionId {
    /// The metastore partition that holds this one's extents. Stored data depends on this rule.
    pub fn shard(self, shards: u32) -> Shard {
        Shard((self.topic.0.as_u128() as u32).wrapping_add(self.index as u32) % shards)
    }
}

/// A count of synced writes that a data directory has reached. One that has fewer is an old copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub node: NodeId,
    pub disk: DiskId,
    pub writes: u64,
}

/// A host name or IP address, and a port. Names stay unresolved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected HOST:PORT, as in 127.0.0.1:9092 or [::1]:9092";
        let (host, port) = text.rsplit_once(':').ok_or(EXPECTED)?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let bare = bracketed.unwrap_or(host);
        let signs = if bracketed.is_some() { "-._:%" } else { "-._" };
        let fits = |letter: char| letter.is_ascii_alphanumeric() || signs.contains(letter);
        if bare.is_empty() || !bare.chars().all(fits) {
            return Err(EXPECTED);
        }
        Ok(Self { host: bare.to_owned(), port: port.parse().map_err(|_| EXPECTED)? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

impl ClusterId {
    /// The id in the form in which Kafka writes its own.
    pub fn to_base64(self) -> String {
        base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, self.0.as_bytes())
    }
}

/// Kafka's rule for the name of a topic.
pub fn is_legal_name(name: &str) -> bool {
    let is_legal = |letter: u8| letter.is_ascii_alphanumeric() || b"._-".contains(&letter);
    name.bytes().all(is_legal) && !["", ".", ".."].contains(&name) && name.len() <= 249
}

impl TopicId {
    pub fn drawn(random: u128) -> Self {
        Self(uuid::Builder::from_random_bytes(random.to_be_bytes()).into_uuid())
    }
}
