//! Creating and deleting topics.

use std::sync::Arc;

use alluvion_protocol::{GroupId, NodeId, PartitionId, TopicId};
use alluvion_storage::l0::TopicDescriptor;
use serde::{Deserialize, Serialize};

use super::{Cluster, MAX_PARTITIONS, Owner, Refusal};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub descriptor: Arc<TopicDescriptor>,
    /// By partition.
    pub groups: Vec<GroupId>,
}

impl Topic {
    pub fn group(&self, partition: i32) -> Option<GroupId> {
        self.groups.get(usize::try_from(partition).ok()?).copied()
    }
}

impl Cluster {
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.names.get(name)?)
    }

    /// The group of the metastore partition that holds `partition`'s extents.
    pub fn shard_group(&self, partition: PartitionId) -> GroupId {
        self.shards[partition.shard(self.shards.len() as u32).0 as usize]
    }

    pub fn check_new_topic(&self, name: &str, partitions: usize) -> Result<(), Refusal> {
        let unified = |letter: u8| if letter == b'.' { b'_' } else { letter };
        let collides = |other: &&String| {
            other.len() == name.len() && other.bytes().map(unified).eq(name.bytes().map(unified))
        };
        match self.names.keys().find(collides) {
            Some(other) if other == name => Err(Refusal::TopicExists),
            Some(other) => Err(Refusal::NameCollides(other.clone())),
            None => self.check_room(partitions),
        }
    }

    pub fn check_room(&self, partitions: usize) -> Result<(), Refusal> {
        (self.placements.len() + partitions <= MAX_PARTITIONS)
            .then_some(())
            .ok_or(Refusal::TooManyPartitions)
    }

    fn place_partitions(
        &mut self,
        topic: TopicId,
        first: i32,
        replicas: Vec<Vec<NodeId>>,
    ) -> Result<Vec<GroupId>, Refusal> {
        self.check_room(replicas.len())?;
        replicas.iter().try_for_each(|nodes| self.check_replicas(nodes))?;
        Ok((first..)
            .zip(replicas)
            .map(|(index, nodes)| self.place(Owner::Partition(PartitionId { topic, index }), nodes))
            .collect())
    }

    pub(super) fn add_partitions(
        &mut self,
        id: TopicId,
        has: i32,
        replicas: Vec<Vec<NodeId>>,
    ) -> Result<(), Refusal> {
        let mut topic = self.topics.get(&id).ok_or(Refusal::UnknownTopic)?.clone();
        if topic.descriptor.partitions != has {
            return Err(Refusal::Outdated);
        }
        topic.groups.extend(self.place_partitions(id, has, replicas)?);
        Arc::make_mut(&mut topic.descriptor).partitions = topic.groups.len() as i32;
        self.topics.insert(id, topic);
        Ok(())
    }

    pub(super) fn create_topic(
        &mut self,
        descriptor: TopicDescriptor,
        replicas: Vec<Vec<NodeId>>,
    ) -> Result<(), Refusal> {
        let topic = descriptor.id;
        if self.topics.contains_key(&topic) {
            return Ok(());
        }
        self.check_new_topic(&descriptor.name, replicas.len())?;
        let groups = self.place_partitions(topic, 0, replicas)?;
        self.names.insert(descriptor.name.clone(), topic);
        self.topics.insert(topic, Topic { descriptor: Arc::new(descriptor), groups });
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, id: TopicId) -> Result<(), Refusal> {
        let topic = self.topics.remove(&id).ok_or(Refusal::UnknownTopic)?;
        self.names.remove(&topic.descriptor.name);
        self.deleted.insert(id, self.applied);
        for group in topic.groups {
            self.placements.remove(&group);
            self.epochs.holds.remove(&group);
        }
        Ok(())
    }
}
