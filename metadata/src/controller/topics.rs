//! Creating and deleting topics.

use std::sync::Arc;

use alluvion_protocol::{NodeId, PartitionId, RaftGroupId, TopicId};
use alluvion_storage::l0::TopicDescriptor;
use serde::{Deserialize, Serialize};

use super::{Cluster, MAX_PARTITIONS, Owner, Refusal};

/// The coordinators' topic. Clients see where its partitions are, and no records in them.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const OFFSETS_TOPIC_ID: TopicId = TopicId::fixed(0x616c_6c75_7669_4f6e_a06f_6666_7365_7473);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub descriptor: Arc<TopicDescriptor>,
    /// The Raft group of each partition.
    pub groups: Vec<RaftGroupId>,
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        self.descriptor.id == OFFSETS_TOPIC_ID
    }

    pub fn group(&self, partition: i32) -> Option<RaftGroupId> {
        self.groups.get(usize::try_from(partition).ok()?).copied()
    }
}

impl Cluster {
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.names.get(name)?)
    }

    /// The group that holds a partition's log of records.
    pub fn partition_group(&self, partition: PartitionId) -> Option<RaftGroupId> {
        self.topics
            .get(&partition.topic)
            .filter(|topic| !topic.is_internal())?
            .group(partition.index)
    }

    /// A topic whose name differs from `name` in nothing but '.' for '_', or '_' for '.'.
    fn namesake(&self, name: &str) -> Option<&String> {
        let mut starts = vec![String::new()];
        while let Some(start) = starts.pop() {
            let rest = &name[start.len()..];
            let Some(at) = rest.find(['.', '_']) else {
                match self.names.get_key_value(&(start + rest)) {
                    Some((other, _)) => return Some(other),
                    None => continue,
                }
            };
            let longer = ['.', '_'].map(|separator| format!("{start}{}{separator}", &rest[..at]));
            starts.extend(longer.into_iter().filter(|start| {
                self.names.get_next(start).is_some_and(|(other, _)| other.starts_with(start))
            }));
        }
        None
    }

    pub fn check_new_topic(&self, name: &str, partitions: usize) -> Result<(), Refusal> {
        match self.namesake(name) {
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
    ) -> Result<Vec<RaftGroupId>, Refusal> {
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
        if topic.is_internal() {
            return Err(Refusal::Internal);
        }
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

    pub(super) fn create_offsets_topic(
        &mut self,
        replicas: Vec<Vec<NodeId>>,
    ) -> Result<(), Refusal> {
        if !self.offsets.is_empty() {
            return Ok(());
        }
        replicas.iter().try_for_each(|nodes| self.check_replicas(nodes))?;
        let place = |(index, nodes)| self.place(Owner::Offsets(index), nodes);
        self.offsets = (0..).zip(replicas).map(place).collect();
        let descriptor = Arc::new(TopicDescriptor {
            id: OFFSETS_TOPIC_ID,
            name: OFFSETS_TOPIC.to_owned(),
            partitions: self.offsets.len() as i32,
            replication_factor: None,
            configs: [("cleanup.policy".to_owned(), "compact".to_owned())].into(),
        });
        self.names.insert(descriptor.name.clone(), descriptor.id);
        self.topics.insert(descriptor.id, Topic { descriptor, groups: self.offsets.clone() });
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, id: TopicId) -> Result<(), Refusal> {
        if id == OFFSETS_TOPIC_ID {
            return Err(Refusal::Internal);
        }
        let topic = self.topics.remove(&id).ok_or(Refusal::UnknownTopic)?;
        self.names.remove(&topic.descriptor.name);
        self.deleted.insert(id, self.applied);
        self.altered_modes.remove(&Some(id));
        for group in topic.groups {
            self.placements.remove(&group);
            self.epochs.holds.remove(&group);
        }
        Ok(())
    }
}
