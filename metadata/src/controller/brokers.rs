//! Brokers joining, returning and leaving, and the cluster's version.

use std::ops::RangeInclusive;

use alluvion_protocol::{Address, ClusterId, DiskId, Incarnation, NodeId, Shard};
use alluvion_replication::ReplicaId;
use serde::{Deserialize, Serialize};

use super::{Cluster, GROUP, Owner, Refusal};

const DEFAULT_REPLICAS: usize = 3;

/// What a broker says of itself at each start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub node: NodeId,
    pub disk: DiskId,
    /// The name of each listener, and the address that its clients are told.
    pub listeners: Vec<(String, Address)>,
    pub peer_address: Address,
    pub rack: Option<String>,
    pub versions: RangeInclusive<u16>,
}

impl Broker {
    pub fn address(&self, listener: &str) -> Option<&Address> {
        self.listeners.iter().find(|(name, _)| name == listener).map(|(_, address)| address)
    }

    /// The addresses of all listeners, for people to read.
    pub fn addresses(&self) -> String {
        self.listeners.iter().map(|(_, address)| address.to_string()).collect::<Vec<_>>().join(",")
    }

    /// Its replica's id in the controller's group.
    pub fn replica_id(&self) -> ReplicaId {
        ReplicaId { node: self.node, number: self.disk.0 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub broker: Broker,
    /// The entry that first registered it.
    pub joined: u64,
    pub leaving: bool,
}

impl Cluster {
    /// The members that may be given replicas, live or not.
    pub fn staying(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.values().filter(|member| !member.leaving)
    }

    pub fn default_replicas(&self) -> usize {
        self.staying().count().min(DEFAULT_REPLICAS)
    }

    pub fn is_retired(&self, node: NodeId, disk: DiskId) -> bool {
        self.retired.contains(&(node, disk))
    }

    pub(super) fn found(
        &mut self,
        id: ClusterId,
        incarnation: Incarnation,
        shards: u32,
        founder: Broker,
    ) {
        if self.version > 0 {
            return;
        }
        (self.id, self.incarnation, self.version) = (id, incarnation, *founder.versions.end());
        (self.is_restoring, self.next_producer_id) =
            (incarnation.0 > 1, incarnation.first_producer_id());
        self.last_group = GROUP;
        if self.version >= 2 {
            self.record_default_mode();
        }
        let node = founder.node;
        self.members.insert(node, Member { broker: founder, joined: self.applied, leaving: false });
        self.shards =
            (0..shards).map(|shard| self.place(Owner::Shard(Shard(shard)), vec![node])).collect();
    }

    pub(super) fn register(&mut self, broker: Broker) -> Result<(), Refusal> {
        let node = broker.node;
        if self.version == 0 {
            return Err(Refusal::NotFounded);
        }
        if self.is_retired(node, broker.disk) {
            return Err(Refusal::Retired);
        }
        if !broker.versions.contains(&self.version) {
            return Err(Refusal::Version(node, self.version));
        }
        let Some(member) = self.members.get_mut(&node) else {
            self.members.insert(node, Member { broker, joined: self.applied, leaving: false });
            self.rebalance_asked = Some(self.applied);
            return Ok(());
        };
        let old = std::mem::replace(&mut member.broker, broker);
        if old.disk != member.broker.disk {
            self.retired.insert((node, old.disk));
            for (group, _) in
                self.placements.clone().iter().filter(|(_, it)| it.replica_on(node).is_some())
            {
                self.placements[group].renumber(node);
            }
        }
        Ok(())
    }

    pub(super) fn decommission(&mut self, node: NodeId) -> Result<(), Refusal> {
        let others = self.staying().filter(|member| member.broker.node != node).count();
        let too_wide = self.topics.values().find(|topic| {
            let mut widths = topic.groups.iter().map(|group| self.placements[group].replicas.len());
            topic.descriptor.replication_factor.is_some() && widths.any(|width| width > others)
        });
        let too_wide = too_wide.map(|topic| format!("topic {}", topic.descriptor.name));
        let member = self.members.get_mut(&node).ok_or(Refusal::UnknownBroker(node))?;
        if let Some(what) = too_wide.or((others == 0).then(|| "the metastore".to_owned())) {
            return Err(Refusal::TooFewBrokers(what));
        }
        member.leaving = true;
        self.rebalance_asked = Some(self.applied);
        Ok(())
    }

    pub fn holds_replicas(&self, node: NodeId) -> bool {
        self.placements.values().any(|placement| placement.replica_on(node).is_some())
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        if let Some(member) =
            self.members.get(&node).filter(|member| member.leaving && !self.holds_replicas(node))
        {
            self.retired.insert((node, member.broker.disk));
            self.members.remove(&node);
        }
    }

    pub(super) fn raise_version(&mut self, version: u16) -> Result<(), Refusal> {
        let version = version.max(self.version);
        match self.members.values().find(|member| !member.broker.versions.contains(&version)) {
            Some(member) => return Err(Refusal::Version(member.broker.node, version)),
            None => self.version = version,
        }
        Ok(())
    }
}
