//! What is stored of a streams group.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Header, Progress, Value};

/// The place of a subtopology in its topology, and a partition.
pub(crate) type Task = (u16, i32);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamsHeader {
    pub epochs: Header,
    /// The settings that the epoch was begun under.
    pub standbys: usize,
    pub rack_tags: Vec<String>,
    /// Grows whenever the partitions behind some member's endpoint change.
    pub endpoints_epoch: i32,
    /// The member that has asked the whole application to stop.
    pub stopped_by: Option<String>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub(crate) epoch: i32,
    /// Sorted by id.
    pub(crate) parts: Vec<Subtopology>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subtopology {
    pub id: String,
    pub sources: BTreeSet<String>,
    pub repartition_sources: Vec<InternalTopic>,
    pub repartition_sinks: BTreeSet<String>,
    pub changelogs: Vec<InternalTopic>,
    /// Sets of its sources of both kinds that must have equally many partitions.
    pub copartitioned: BTreeSet<BTreeSet<String>>,
}

/// A topic that the broker creates for a streams group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InternalTopic {
    pub name: String,
    /// 0 leaves it to the broker, here and in the replication factor.
    pub partitions: i32,
    pub replication_factor: i16,
    pub configs: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Active,
    Standby,
}

/// What a member says of itself.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub rebalance_timeout_ms: i32,
    pub topology_epoch: i32,
    /// The threads of one process share this, and their state on disk.
    pub process_id: String,
    pub endpoint: Option<(String, u16)>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamsMember {
    pub about: Instance,
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    /// Each with the epoch in which the member got it.
    pub assigned: BTreeMap<Task, (Role, i32)>,
    pub revoking: BTreeMap<Task, (Role, i32)>,
    pub target: BTreeMap<Task, Role>,
}

impl From<StreamsMember> for Value {
    fn from(member: StreamsMember) -> Self {
        Self::StreamsMember(member)
    }
}
