//! Chooses where replicas go. Plans are made outside Raft and proposed whole, so that releases may
//! plan differently without their replicas diverging.
//!
//! Racks come first, then an even share of each topic, then an even share of everything.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::{NodeId, RaftGroupId};
use alluvion_replication::Target;

use super::Cluster;

const CONTROLLER_VOTERS: usize = 3;

/// How many replicas, or leaders, each broker has: of the topic at hand, and in all.
struct Load(BTreeMap<NodeId, (i64, i64)>);

impl Load {
    fn of(&self, node: NodeId) -> (i64, i64) {
        self.0.get(&node).copied().unwrap_or_default()
    }

    fn add(&mut self, nodes: &[NodeId], change: i64) {
        for node in nodes {
            let (topic, all) = self.of(*node);
            self.0.insert(*node, (topic + change, all + change));
        }
    }

    fn begin_topic(&mut self, nodes: impl Iterator<Item = NodeId>) {
        self.0.values_mut().for_each(|(topic, _)| *topic = 0);
        nodes.for_each(|node| self.0.entry(node).or_default().0 += 1);
    }
}

pub struct Planner<'a> {
    cluster: &'a Cluster,
    live: BTreeSet<NodeId>,
    replicas: Load,
    leaders: Load,
}

impl<'a> Planner<'a> {
    pub fn new(cluster: &'a Cluster, is_live: impl Fn(NodeId) -> bool) -> Self {
        let live = cluster.members.keys().copied().filter(|node| is_live(*node)).collect();
        let [replicas, leaders] = [&cluster.shares.replicas, &cluster.shares.leaders]
            .map(|counts| Load(counts.iter().map(|(node, all)| (*node, (0, *all))).collect()));
        Self { cluster, live, replicas, leaders }
    }

    fn begin_topic(&mut self, partitions: &[Vec<NodeId>]) {
        self.replicas.begin_topic(partitions.iter().flatten().copied());
        self.leaders.begin_topic(partitions.iter().map(|nodes| nodes[0]));
    }

    fn rack_mates(&self, node: NodeId, chosen: &[NodeId]) -> usize {
        let rack = |node: &NodeId| self.cluster.members.get(node)?.broker.rack.as_ref();
        chosen.iter().filter(|other| rack(&node).is_some() && rack(other) == rack(&node)).count()
    }

    /// Chooses `count` brokers for a partition now on `current`, which win all ties. Unless
    /// `balance` is set, it keeps all of them that it can.
    fn choose(&mut self, current: &[NodeId], count: usize, balance: bool) -> Vec<NodeId> {
        self.replicas.add(current, -1);
        self.leaders.add(&current[..current.len().min(1)], -1);
        let mut chosen = Vec::new();
        while chosen.len() < count {
            let candidates = self.cluster.staying().map(|member| member.broker.node);
            let best = candidates.filter(|node| !chosen.contains(node)).min_by_key(|node| {
                let new = !current.contains(node);
                let unreachable = new && !self.live.contains(node);
                let rack_mates = self.rack_mates(*node, &chosen);
                (new && !balance, rack_mates, unreachable, self.replicas.of(*node), new)
            });
            let Some(best) = best else { break };
            chosen.push(best);
        }
        chosen.sort_by_key(|node| current.iter().position(|old| old == node).unwrap_or(usize::MAX));
        let leader = (0..chosen.len()).min_by_key(|at| {
            let new = current.first() != Some(&chosen[*at]);
            let is_down = !self.live.contains(&chosen[*at]);
            (new && !balance, new && is_down, self.leaders.of(chosen[*at]), new)
        });
        chosen[..=leader.expect("a cluster has a member")].rotate_right(1);
        self.replicas.add(&chosen, 1);
        self.leaders.add(&chosen[..1], 1);
        chosen
    }

    /// The replicas of a new topic's partitions.
    pub fn place(mut self, partitions: usize, replicas: usize) -> Vec<Vec<NodeId>> {
        self.begin_topic(&[]);
        let place = |partition: usize| {
            let mut nodes = self.choose(&[], replicas, true);
            // So that a failed broker's partitions do not all fall to one successor.
            let followers = &mut nodes[1..];
            followers.rotate_left(partition / self.cluster.members.len() % followers.len().max(1));
            nodes
        };
        (0..partitions).map(place).collect()
    }

    /// The moves that empty leaving brokers and bring topics to the default number of replicas; and
    /// with `balance`, those that even the load.
    pub fn moves(mut self, balance: bool) -> Vec<(RaftGroupId, u32, Vec<NodeId>)> {
        let cluster = self.cluster;
        let topics = cluster
            .topics
            .values()
            .map(|topic| (&topic.groups, topic.descriptor.replication_factor.is_none()));
        let mut moves = Vec::new();
        for (groups, on_default) in topics.chain([(&cluster.shards, true)]) {
            let mut partitions: Vec<_> =
                groups.iter().map(|group| cluster.placements[group].nodes()).collect();
            self.begin_topic(&partitions);
            for balance in [false, true, true].into_iter().take(if balance { 3 } else { 1 }) {
                for nodes in &mut partitions {
                    let count = if on_default { cluster.default_replicas() } else { nodes.len() };
                    *nodes = self.choose(nodes, count, balance);
                }
            }
            let planned = groups
                .iter()
                .zip(partitions)
                .filter(|(group, nodes)| cluster.placements[*group].nodes() != *nodes);
            moves.extend(
                planned.map(|(group, nodes)| (*group, cluster.placements[group].revision, nodes)),
            );
        }
        moves
    }

    /// The controller's members: the longest-standing brokers of different racks vote.
    pub fn controller(&self) -> Target {
        let mut voters = Vec::new();
        for _ in 0..CONTROLLER_VOTERS {
            let candidates =
                self.cluster.staying().filter(|member| !voters.contains(&member.broker.node));
            let best = candidates
                .min_by_key(|member| (self.rack_mates(member.broker.node, &voters), member.joined));
            voters.extend(best.map(|member| member.broker.node));
        }
        let replica_ids = self.cluster.members.values().map(|member| member.broker.replica_id());
        let (voters, learners) =
            replica_ids.partition(|replica_id| voters.contains(&replica_id.node));
        Target { voters, learners }
    }
}
