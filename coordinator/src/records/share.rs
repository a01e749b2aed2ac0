//! What is stored of a share group.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::TopicId;
use serde::{Deserialize, Serialize};

use super::{FIRST_EPOCH, Header, Partition, Value};
use crate::deliveries::Saved;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShareHeader {
    pub epochs: Header,
    /// The topics that members have subscribed to since their offsets were last deleted, with their
    /// partition counts.
    pub known: BTreeMap<TopicId, i32>,
}

impl Default for ShareHeader {
    fn default() -> Self {
        Self { epochs: Header::new(FIRST_EPOCH), known: BTreeMap::new() }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShareMember {
    pub rack_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub topics: BTreeSet<String>,
    pub epoch: i32,
    pub previous_epoch: i32,
    pub assigned: BTreeSet<Partition>,
    pub target: BTreeSet<Partition>,
}

impl From<ShareMember> for Value {
    fn from(member: ShareMember) -> Self {
        Self::ShareMember(member)
    }
}

/// How far a share group has come in one partition.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kept {
    /// The token of the last claim. Only its holder may save.
    pub holder: Option<u64>,
    /// Counts that holder's saves.
    pub version: u64,
    pub leader_epoch: i32,
    /// `None` until the group has a place to start from.
    pub saved: Option<Saved>,
}
