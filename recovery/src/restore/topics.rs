//! The topics that a restore brings back. One counts as deleted only where the bucket says so.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_config::{Mirrored, Stage};
use alluvion_protocol::{PartitionId, TopicId};
use alluvion_storage::l0::TopicDescriptor;

#[derive(Default)]
pub(super) struct Topics {
    pub live: BTreeMap<TopicId, TopicDescriptor>,
    /// The topics that a later one of the same name has replaced.
    pub replaced: BTreeSet<TopicId>,
}

impl Topics {
    /// Those of the controller's checkpoint of entry `index`, as changed by what L0 has `seen` after it.
    pub fn new(
        recorded: Vec<TopicDescriptor>,
        index: u64,
        seen: &BTreeMap<TopicId, (u64, TopicDescriptor)>,
    ) -> Self {
        let mut later: Vec<_> = seen.values().filter(|(version, _)| *version > index).collect();
        later.sort_by_key(|(version, _)| *version);
        let (mut by_name, mut replaced) = (BTreeMap::new(), BTreeSet::new());
        for topic in recorded.into_iter().chain(later.into_iter().map(|(_, topic)| topic.clone())) {
            let (id, earlier) = (topic.id, by_name.insert(topic.name.replace('.', "_"), topic));
            replaced.extend(earlier.map(|earlier| earlier.id).filter(|earlier| *earlier != id));
        }
        Self { live: by_name.into_values().map(|topic| (topic.id, topic)).collect(), replaced }
    }

    /// Makes room for a partition that has records, which a checkpoint that has been deleted told of. If
    /// its whole topic is unknown, that gets a name and keeps everything, and the name is returned.
    pub fn take_in(&mut self, PartitionId { topic: id, index }: PartitionId) -> Option<String> {
        let new_name = (!self.live.contains_key(&id)).then(|| format!("recovered-{id}"));
        let keep =
            [("retention.ms", "-1"), ("retention.bytes", "-1"), ("cleanup.policy", "delete")];
        let topic = self.live.entry(id).or_insert_with(|| TopicDescriptor {
            id,
            name: new_name.clone().unwrap_or_default(),
            partitions: 0,
            replication_factor: None,
            configs: keep.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        });
        topic.partitions = topic.partitions.max(index + 1);
        new_name
    }

    /// `None` unless a mirror fills the topic.
    pub fn stage(&self, topic: TopicId) -> Option<Stage> {
        Some(Mirrored::of(&self.live.get(&topic)?.configs)?.stage)
    }

    /// A partition's name, as Kafka's tools write it.
    pub fn name_of(&self, partition: PartitionId) -> String {
        format!("{}-{}", self.live[&partition.topic].name, partition.index)
    }
}
