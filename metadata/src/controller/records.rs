//! The controller as a checkpoint holds it, and what a restore takes over from that.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::{
    Address, NodeId, TopicId,
    envelope::{FormatError, decode, encode},
};
use alluvion_storage::l0::TopicDescriptor;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Cluster, Configured, Security};

/// All that carries over to the next incarnation but the topics, which have to be placed again.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Inheritance {
    defaults: BTreeMap<Option<NodeId>, BTreeMap<String, String>>,
    security: Security,
    /// Topics that the metastore has yet to drop.
    pub deleted: BTreeSet<TopicId>,
}

#[derive(Default)]
pub struct Recorded {
    pub inheritance: Inheritance,
    pub topics: Vec<TopicDescriptor>,
    /// The settings of groups and subscriptions.
    pub named: Vec<(Configured, BTreeMap<String, String>)>,
    pub schemas: Vec<(super::schemas::Key, super::schemas::Value)>,
    /// Each with whether it has been deleted.
    pub tables: Vec<(super::tables::Table, bool)>,
    /// Where the brokers were to be reached by their peers.
    pub brokers: Vec<(NodeId, Address)>,
}

impl Recorded {
    pub fn read(records: &BTreeMap<Bytes, Bytes>) -> Result<Self, FormatError> {
        let mut recorded = Self::default();
        for (key, value) in records {
            match key.split(|letter| *letter == b'/').next().unwrap_or_default() {
                b"version" if super::VERSIONS.contains(&decode(value)?) => {}
                b"brokers" => recorded.brokers = decode(value)?,
                b"defaults" => recorded.inheritance.defaults = decode(value)?,
                b"security" => recorded.inheritance.security = decode(value)?,
                b"named" => recorded.named.push(decode(value)?),
                b"schemas" => recorded.schemas.push(decode(value)?),
                b"table" => recorded.tables.push(decode(value)?),
                b"topic" => recorded.topics.push(decode(value)?),
                b"deleted" => drop(recorded.inheritance.deleted.insert(decode(value)?)),
                // It is from a later release, and this one would lose it.
                _ => return Err(FormatError::Malformed),
            }
        }
        Ok(recorded)
    }
}

impl Cluster {
    /// All but those of the schemas, which may be too many to go through for each checkpoint.
    pub fn records(&self) -> BTreeMap<Bytes, Bytes> {
        let brokers = self.members.iter().map(|(node, member)| (node, &member.broker.peer_address));
        let mut records = BTreeMap::from([
            ("version".into(), encode(&self.version)),
            ("brokers".into(), encode(&Vec::from_iter(brokers))),
            ("defaults".into(), encode(&self.defaults)),
            ("security".into(), encode(&self.security)),
        ]);
        let topics = self.topics.iter().filter(|(_, topic)| !topic.is_internal());
        records.extend(
            topics.map(|(id, topic)| (format!("topic/{id}").into(), encode(&topic.descriptor))),
        );
        for (kind, all) in &self.named {
            records.extend(all.iter().map(|(name, configs)| {
                let (of, mut configs) = (Configured::Named(*kind, name.clone()), configs.clone());
                configs.remove(super::MIRROR_LOGIN);
                (format!("named/{}/{name}", *kind as u8).into(), encode(&(of, configs)))
            }));
        }
        for (tables, is_deleted) in [(&self.tables.live, false), (&self.tables.deleted, true)] {
            records.extend(tables.iter().map(|(id, table)| {
                (format!("table/{id}").into(), encode(&(table.recorded(), is_deleted)))
            }));
        }
        records.extend(self.deleted.keys().map(|id| (format!("deleted/{id}").into(), encode(id))));
        records
    }

    pub(super) fn inherit(&mut self, Inheritance { defaults, security, deleted }: Inheritance) {
        if self.is_restoring {
            (self.defaults, self.security) = (defaults, security.into());
            self.deleted.extend(deleted.into_iter().map(|topic| (topic, self.applied)));
        }
    }

    /// Whether clients may be served and objects deleted: a restore must first be in the bucket.
    pub fn is_open(&self) -> bool {
        self.incarnation.0 == 1 || self.checkpoints.number > 0
    }
}
