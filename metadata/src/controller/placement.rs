//! Which brokers hold a group. A change sets the target; the group's leader then reaches it through
//! Raft and says so, and only then may the old replicas go.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_protocol::{NodeId, PartitionId, RaftGroupId, Shard};
use alluvion_replication::ReplicaId;
use imbl::{OrdMap, ordmap::DiffItem};
use serde::{Deserialize, Serialize};

use super::{Cluster, Refusal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Shard(Shard),
    Partition(PartitionId),
    /// A partition of the offsets topic, whose leader coordinates groups and transactions.
    Offsets(u32),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub owner: Owner,
    pub founders: Vec<ReplicaId>,
    /// The target, with the preferred leader first.
    pub replicas: Vec<ReplicaId>,
    /// Replicas that are kept until the target has been reached.
    pub retiring: Vec<ReplicaId>,
    /// While the target has not been reached: the brokers of the last one that was.
    pub moving_from: Option<Vec<NodeId>>,
    /// Counts changes of target, and numbers the replicas that each adds.
    pub revision: u32,
}

pub type Placements = OrdMap<RaftGroupId, Placement>;

/// How many groups each broker is to hold, and to lead.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Shares {
    pub replicas: BTreeMap<NodeId, i64>,
    pub leaders: BTreeMap<NodeId, i64>,
    /// How many groups each two brokers have in common.
    common: OrdMap<(NodeId, NodeId), i64>,
}

impl Shares {
    pub(super) fn follow(&mut self, before: &Placements, after: &Placements) {
        for change in before.diff(after) {
            match change {
                DiffItem::Add(_, new) => self.add(new, 1),
                DiffItem::Remove(_, old) => self.add(old, -1),
                DiffItem::Update { old: (_, old), new: (_, new) } => {
                    self.add(old, -1);
                    self.add(new, 1);
                }
            }
        }
    }

    /// The other brokers that have a group in common with `node`.
    pub fn partners(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let pairs = self.common.range((node, NodeId(i32::MIN))..=(node, NodeId(i32::MAX)));
        pairs.map(|((_, other), _)| *other)
    }

    fn add(&mut self, placement: &Placement, change: i64) {
        let nodes = || placement.replica_ids().map(|replica_id| replica_id.node);
        for pair in nodes().flat_map(|a| nodes().map(move |b| (a, b))).filter(|(a, b)| a != b) {
            let count = self.common.remove(&pair).unwrap_or(0) + change;
            self.common.extend((count != 0).then_some((pair, count)));
        }
        for (counts, most) in [(&mut self.replicas, usize::MAX), (&mut self.leaders, 1)] {
            for ReplicaId { node, .. } in placement.replicas.iter().take(most) {
                let count = counts.remove(node).unwrap_or(0) + change;
                counts.extend((count != 0).then_some((*node, count)));
            }
        }
    }
}

impl Placement {
    pub fn nodes(&self) -> Vec<NodeId> {
        self.replicas.iter().map(|replica_id| replica_id.node).collect()
    }

    pub fn replica_ids(&self) -> impl Iterator<Item = ReplicaId> {
        self.replicas.iter().chain(&self.retiring).copied()
    }

    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replica_ids().find(|replica_id| replica_id.node == node)
    }

    fn begin_move(&mut self) {
        self.moving_from = Some(self.moving_from.take().unwrap_or_else(|| self.nodes()));
        self.revision += 1;
    }

    fn move_to(&mut self, nodes: &[NodeId]) {
        self.begin_move();
        let replica_id = |node: &NodeId| {
            self.replica_on(*node).unwrap_or(ReplicaId { node: *node, number: self.revision })
        };
        let replicas = nodes.iter().map(replica_id).collect();
        self.retiring =
            self.replica_ids().filter(|replica_id| !nodes.contains(&replica_id.node)).collect();
        self.replicas = replicas;
    }

    /// Gives a broker that lost its disk a new replica, which joins as a learner.
    pub(super) fn renumber(&mut self, node: NodeId) {
        if self.replica_on(node).is_some() {
            self.begin_move();
            self.retiring.retain(|replica_id| replica_id.node != node);
            let replica_ids = self.replicas.iter_mut().filter(|replica_id| replica_id.node == node);
            replica_ids.for_each(|replica_id| replica_id.number = self.revision);
        }
    }
}

impl Cluster {
    pub(super) fn place(&mut self, owner: Owner, nodes: Vec<NodeId>) -> RaftGroupId {
        self.last_group.0 += 1;
        let replicas: Vec<_> =
            nodes.into_iter().map(|node| ReplicaId { node, number: 0 }).collect();
        let founders = replicas.clone();
        let (retiring, moving_from) = (Vec::new(), None);
        let placement = Placement { owner, founders, replicas, retiring, moving_from, revision: 0 };
        self.placements.insert(self.last_group, placement);
        self.last_group
    }

    pub fn check_replicas(&self, nodes: &[NodeId]) -> Result<(), Refusal> {
        for (at, node) in nodes.iter().enumerate() {
            if self.members.get(node).is_none_or(|member| member.leaving) {
                return Err(Refusal::UnknownBroker(*node));
            }
            if nodes[..at].contains(node) {
                return Err(Refusal::BadReplicas);
            }
        }
        if nodes.is_empty() { Err(Refusal::BadReplicas) } else { Ok(()) }
    }

    pub(super) fn reassign(
        &mut self,
        group: RaftGroupId,
        nodes: Option<Vec<NodeId>>,
    ) -> Result<(), Refusal> {
        let before = &self.placements.get(&group).ok_or(Refusal::UnknownTopic)?.moving_from;
        let nodes = nodes.or_else(|| before.clone()).ok_or(Refusal::NotReassigning)?;
        self.check_replicas(&nodes)?;
        let placement = self.placements.get_mut(&group).ok_or(Refusal::UnknownTopic)?;
        // An operator who changes the count means it, so the topic stops following the default.
        if let Owner::Partition(partition) = placement.owner
            && let Some(topic) = self.topics.get_mut(&partition.topic)
            && nodes.len() != placement.replicas.len()
        {
            Arc::make_mut(&mut topic.descriptor).replication_factor = Some(nodes.len() as i16);
        }
        placement.move_to(&nodes);
        Ok(())
    }

    pub(super) fn make_moves(
        &mut self,
        moves: Vec<(RaftGroupId, u32, Vec<NodeId>)>,
        balanced: Option<u64>,
    ) {
        self.rebalance_asked.take_if(|asked| Some(*asked) == balanced);
        for (group, revision, nodes) in moves {
            if self.check_replicas(&nodes).is_ok()
                && let Some(placement) = self.placements.get_mut(&group)
                && placement.revision == revision
            {
                placement.move_to(&nodes);
            }
        }
    }

    /// Leaves `node` with the only log that counts: every other replica starts again, with a new id.
    pub(super) fn refound(
        &mut self,
        node: NodeId,
        groups: Vec<(RaftGroupId, u32)>,
    ) -> Result<(), Refusal> {
        let is_current = |(group, revision): &(RaftGroupId, u32)| {
            self.placements.get(group).is_some_and(|placement| placement.revision == *revision)
        };
        if !groups.iter().all(is_current) {
            return Err(Refusal::Outdated);
        }
        for (group, _) in groups {
            let placement = self.placements.get_mut(&group).ok_or(Refusal::Outdated)?;
            placement.begin_move();
            placement.founders = Vec::from_iter(placement.replica_on(node));
            let others = Vec::from_iter(
                placement.replica_ids().filter(|replica_id| replica_id.node != node),
            );
            others.into_iter().for_each(|replica_id| placement.renumber(replica_id.node));
        }
        Ok(())
    }

    pub(super) fn settle(&mut self, groups: Vec<(RaftGroupId, u32)>) {
        for (group, revision) in groups {
            if let Some(placement) =
                self.placements.get_mut(&group).filter(|placement| placement.revision == revision)
            {
                placement.retiring.clear();
                placement.moving_from = None;
            }
        }
    }
}
