//! The controller: brokers, topics, placement, producer ids and the cluster epoch. Every broker
//! has a replica, as a voter or as a learner.

mod brokers;
mod configs;
mod epochs;
mod placement;
pub mod planner;
mod records;
pub mod schemas;
mod security;
pub mod tables;
mod topics;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Range, RangeInclusive},
};

use alluvion_protocol::{
    ClusterEpoch, ClusterId, DiskId, Incarnation, NodeId, ProducerId, RaftGroupId, TopicId,
    envelope::{self, FormatError},
};
use alluvion_replication::{Machine, Returns};
use alluvion_storage::l0::TopicDescriptor;
use bytes::Bytes;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{
    checkpoints::{Chain, Written},
    copy_on_write::CopyOnWrite,
    partition::{Grant, Ticket},
};

pub use brokers::{Broker, Member};
pub use configs::{Configured, MAX_NAMED, MIRROR_DEFINITION, MIRROR_LOGIN, Named};
pub use epochs::Epochs;
pub use placement::{Owner, Placement, Placements, Shares};
pub use records::{Inheritance, Recorded};
pub use security::{MAX_SECURITY_ENTRIES, Security, SecurityChange};
pub use topics::{OFFSETS_TOPIC, OFFSETS_TOPIC_ID, Topic};

pub const GROUP: RaftGroupId = RaftGroupId(1);
/// The cluster versions that this release can run under. A new kind of entry or format takes the
/// next number, and is written only once [`Cluster::version`] has been raised to it.
pub const VERSIONS: RangeInclusive<u16> = 1..=2;
pub const MAX_PARTITIONS: usize = 200_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// A new cluster's first entry.
    Found { id: ClusterId, incarnation: Incarnation, shards: u32, founder: Broker },
    /// A broker joins, or has restarted.
    Register(Broker),
    /// Begins to move a broker's replicas away.
    Decommission(NodeId),
    /// Ends a decommission, if the broker holds no replica.
    Remove(NodeId),
    /// Raises the cluster version, if every broker supports it.
    RaiseVersion(u16),
    /// `replicas` has the brokers of each partition.
    CreateTopic { descriptor: TopicDescriptor, replicas: Vec<Vec<NodeId>> },
    /// Its extents and objects are dropped afterwards.
    DeleteTopic(TopicId),
    /// The metastore has dropped a deleted topic.
    ForgetTopic(TopicId),
    /// An operator's move. `None` cancels one that is under way.
    Reassign(RaftGroupId, Option<Vec<NodeId>>),
    /// The planner's moves, each with the revision that it was planned from.
    Move { moves: Vec<(RaftGroupId, u32, Vec<NodeId>)>, balanced: Option<u64> },
    /// Asks the planner to spread the replicas evenly.
    RequestRebalance,
    /// These groups' members are those of the revision given.
    Settled(Vec<(RaftGroupId, u32)>),
    /// Gives a broker this many unused producer ids.
    AllocateProducerIds(u32),
    /// Begins the next cluster epoch, if `from` is still the current one.
    RaiseEpoch { from: ClusterEpoch },
    /// Lets partitions accept L0 from this epoch on, or from the fence if that is later.
    Grant { floor: ClusterEpoch, groups: Vec<RaftGroupId> },
    /// What partitions hold; `None` for those that have closed.
    Report(Vec<(RaftGroupId, Ticket, Option<ClusterEpoch>)>),
    /// Moves the fence up to this epoch, as far as the holds allow.
    Fence(ClusterEpoch),
    /// The L0 objects before this epoch have been deleted.
    Collected(ClusterEpoch),
    /// Notes the newest checkpoint. `None` says that the series in the bucket is broken.
    Checkpointed(Option<Written>),
    /// Begins a restore.
    Inherit(Inheritance),
    /// Ends a restore.
    Restored,
    /// Takes effect only if the topic `has` that many partitions.
    AddPartitions { topic: TopicId, has: i32, replicas: Vec<Vec<NodeId>> },
    /// Takes effect only if the settings are still as they were `before`.
    Configure { of: Configured, before: BTreeMap<String, String>, after: BTreeMap<String, String> },
    /// The replicas of each partition. Does nothing if the topic exists.
    CreateOffsetsTopic(Vec<Vec<NodeId>>),
    /// Changes users, ACLs or quotas.
    Secure(SecurityChange),
    /// From version 2: moves the fence up to this epoch, past the partitions that hold older ones.
    FencePast(ClusterEpoch),
    /// From version 2: this broker is to found these groups again, which have lost their quorum. It takes
    /// effect only if each is still at the revision given.
    Refound(NodeId, Vec<(RaftGroupId, u32)>),
    /// From version 2: changes the schema registry, if that is still at the `revision` given.
    Schemas { revision: Option<u64>, edits: Vec<schemas::Edit> },
    /// From version 2.
    Table(tables::Change),
}

impl Command {
    /// Whether a restore that undid it would let someone in, bring records back or delete them.
    pub fn is_pressing(&self) -> bool {
        match self {
            Self::Secure(_)
            | Self::DeleteTopic(_)
            | Self::Configure { .. }
            | Self::Schemas { .. } => true,
            Self::Table(change) => change.is_recorded(),
            _ => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    ProducerIds(Range<ProducerId>),
    Granted(Grant),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("the topic exists already")]
    TopicExists,
    #[error("the name collides with that of topic {0}, since metrics treat '.' and '_' alike")]
    NameCollides(String),
    #[error("there is no such topic or partition")]
    UnknownTopic,
    #[error("a cluster holds at most {MAX_PARTITIONS} partitions")]
    TooManyPartitions,
    #[error("broker {0} is not a member of the cluster, or is leaving it")]
    UnknownBroker(NodeId),
    #[error("the replicas must be one or more different brokers")]
    BadReplicas,
    #[error("the partition is not being reassigned")]
    NotReassigning,
    #[error("{0} needs more replicas than there would be brokers")]
    TooFewBrokers(String),
    #[error("this data directory's broker was decommissioned, or replaced by another with its id")]
    Retired,
    #[error("broker {0} runs a release that does not support cluster version {1}")]
    Version(NodeId, u16),
    #[error("the cluster is still being founded")]
    NotFounded,
    #[error("another change came first")]
    Outdated,
    #[error("the topic is internal")]
    Internal,
    #[error("a cluster holds at most {MAX_SECURITY_ENTRIES} each of users, ACLs and quotas")]
    TooManySecurityEntries,
    #[error("at most {MAX_NAMED} groups can have settings of their own")]
    TooManyNamed,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: ClusterId,
    pub incarnation: Incarnation,
    /// 0 until the cluster has been founded.
    pub version: u16,
    /// While set, no checkpoint of the controller is written.
    pub is_restoring: bool,
    pub members: BTreeMap<NodeId, Member>,
    retired: BTreeSet<(NodeId, DiskId)>,
    /// The groups of the metastore's partitions.
    pub shards: Vec<RaftGroupId>,
    /// The groups of the offsets topic's partitions. Empty until a client needs a coordinator.
    pub offsets: Vec<RaftGroupId>,
    pub topics: OrdMap<TopicId, Topic>,
    pub names: OrdMap<String, TopicId>,
    /// Altered defaults for topics, on one broker or with `None` on all.
    pub defaults: BTreeMap<Option<NodeId>, BTreeMap<String, String>>,
    pub security: CopyOnWrite<Security>,
    /// Topics that the metastore has yet to drop, each with the entry that deleted it.
    pub deleted: OrdMap<TopicId, u64>,
    pub placements: Placements,
    last_group: RaftGroupId,
    next_producer_id: ProducerId,
    pub epochs: Epochs,
    /// The entry that asked for a rebalance which has not been planned yet.
    pub rebalance_asked: Option<u64>,
    pub checkpoints: Chain,
    pub applied: u64,
    /// The last entry that changed members or placements.
    pub reshaped: u64,
    /// The last entry that may have changed something which checkpoints hold.
    pub changed: u64,
    /// The topics whose storage mode has been altered, and `None` if a default one has. From version 2 on,
    /// it follows the rest in a snapshot.
    #[serde(skip)]
    altered_modes: BTreeSet<Option<TopicId>>,
    /// The settings of groups, subscriptions and mirrors. They follow `altered_modes` in a snapshot.
    #[serde(skip)]
    pub named: BTreeMap<Named, OrdMap<String, BTreeMap<String, String>>>,
    /// They follow `named` in a snapshot.
    #[serde(skip)]
    pub schemas: schemas::Schemas,
    /// They follow `schemas` in a snapshot.
    #[serde(skip)]
    pub tables: tables::Tables,
    /// What `placements` add up to.
    #[serde(skip)]
    pub shares: Shares,
}

impl Machine for Cluster {
    type Command = Command;
    type Reply = Result<Reply, Refusal>;
    /// Whether a broker's disk has been retired. A broker that is removed may be dropped from the group
    /// before it hears so from the log.
    type Query = (NodeId, DiskId, Returns<bool>);
}

impl Cluster {
    pub fn apply(&mut self, index: u64, command: Command) -> Result<Reply, Refusal> {
        use Command::*;
        self.applied = index;
        let (reshapes, changes) = match command {
            AddPartitions { .. } => (true, true),
            Table(ref change) => (false, change.is_recorded()),
            Configure { .. }
            | Secure(_)
            | Schemas { .. }
            | Inherit(_)
            | Restored
            | RaiseVersion(_)
            | ForgetTopic(_) => (false, true),
            Found { .. } | CreateTopic { .. } | DeleteTopic(_) | Reassign(..) => (true, true),
            CreateOffsetsTopic(_) | Register(_) | Remove(_) => (true, true),
            Refound(..) | Decommission(_) | Move { .. } | RequestRebalance | Settled(_) => {
                (true, false)
            }
            // A checkpoint after each round shows how far the log has come, even before version 2.
            RaiseEpoch { .. } => (false, true),
            AllocateProducerIds(_) | Fence(_) | FencePast(_) => (false, false),
            Grant { .. } | Report(_) | Collected(_) | Checkpointed(_) => (false, false),
        };
        let before = self.placements.clone();
        let reply = self.change(command);
        self.shares.follow(&before, &self.placements);
        let reply = reply?;
        self.reshaped = if reshapes { index } else { self.reshaped };
        self.changed = if changes { index } else { self.changed };
        Ok(reply)
    }

    pub fn snapshot(&self) -> Bytes {
        match self.version {
            ..2 => envelope::encode(self),
            _ => envelope::encode(&(
                self,
                &self.altered_modes,
                &self.named,
                &self.schemas,
                &self.tables,
            )),
        }
    }

    pub fn from_snapshot(snapshot: &[u8]) -> Result<Self, FormatError> {
        let (mut cluster, rest): (Self, _) = envelope::decode_start(snapshot)?;
        if cluster.version >= 2 {
            (cluster.altered_modes, cluster.named, cluster.schemas, cluster.tables) =
                envelope::decode(rest)?;
        }
        cluster.shares.follow(&Placements::new(), &cluster.placements);
        Ok(cluster)
    }

    fn change(&mut self, command: Command) -> Result<Reply, Refusal> {
        match command {
            Command::Found { id, incarnation, shards, founder } => {
                self.found(id, incarnation, shards, founder)
            }
            Command::Register(broker) => self.register(broker)?,
            Command::Decommission(node) => self.decommission(node)?,
            Command::Remove(node) => self.remove(node),
            Command::RaiseVersion(version) => self.raise_version(version)?,
            Command::CreateTopic { descriptor, replicas } => {
                self.create_topic(descriptor, replicas)?
            }
            Command::AddPartitions { topic, has, replicas } => {
                self.add_partitions(topic, has, replicas)?
            }
            Command::Configure { of, before, after } => self.configure(of, before, after)?,
            Command::CreateOffsetsTopic(replicas) => self.create_offsets_topic(replicas)?,
            Command::Secure(change) => self.security.change(change)?,
            Command::DeleteTopic(topic) => self.delete_topic(topic)?,
            Command::ForgetTopic(topic) => drop(self.deleted.remove(&topic)),
            Command::Reassign(group, replicas) => self.reassign(group, replicas)?,
            Command::Move { moves, balanced } => self.make_moves(moves, balanced),
            Command::RequestRebalance => self.rebalance_asked = Some(self.applied),
            Command::Settled(groups) => self.settle(groups),
            Command::AllocateProducerIds(count) => {
                let first = self.next_producer_id;
                self.next_producer_id.0 += i64::from(count);
                return Ok(Reply::ProducerIds(first..self.next_producer_id));
            }
            Command::RaiseEpoch { from } => self.epochs.raise(from),
            Command::Grant { floor, mut groups } => {
                groups.retain(|group| self.placements.contains_key(group));
                return Ok(Reply::Granted(self.epochs.grant(Ticket(self.applied), floor, groups)));
            }
            Command::Inherit(inheritance) => self.inherit(inheritance),
            Command::Restored => self.is_restoring = false,
            Command::Report(holds) => self.epochs.report(holds),
            Command::Fence(upto) => self.epochs.fence(upto),
            Command::FencePast(upto) => self.epochs.fence_past(upto),
            Command::Refound(node, groups) => self.refound(node, groups)?,
            Command::Collected(upto) => self.epochs.collect(upto),
            Command::Checkpointed(written) => {
                self.checkpoints.extend(written);
                self.schemas.saved(self.checkpoints.index);
            }
            Command::Table(change) => self.change_table(change)?,
            Command::Schemas { revision, edits } => {
                self.schemas.edit(self.applied, revision, edits)?
            }
        }
        Ok(Reply::Done)
    }
}

#[cfg(test)]
mod tests;
