//! The cluster as of one entry of the controller's log. A reader keeps its image for as long as it likes,
//! and later entries do not change it.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use alluvion_config::{Layers, Overrides, Settings, TopicConfig};
use alluvion_metadata::{
    controller::{Cluster, Command, Configured, OFFSETS_TOPIC_ID, Refusal, Reply},
    copy_on_write::CopyOnWrite,
};
use alluvion_protocol::{PartitionId, Shard, TopicId};

#[derive(Clone)]
pub struct Image {
    cluster: Cluster,
    /// Each topic's settings as they apply on this broker.
    configs: CopyOnWrite<BTreeMap<TopicId, TopicConfig>>,
    settings: Arc<Settings>,
}

impl Deref for Image {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Image {
    pub(crate) fn new(cluster: Cluster, settings: Arc<Settings>) -> Self {
        let mut image = Self { cluster, configs: CopyOnWrite::default(), settings };
        image.resolve(Vec::from_iter(image.topics.keys().copied()));
        image
    }

    pub(crate) fn apply(&mut self, index: u64, command: Command) -> Result<Reply, Refusal> {
        let outdated = match &command {
            Command::CreateTopic { descriptor, .. } => vec![descriptor.id],
            Command::DeleteTopic(id) | Command::Configure { of: Configured::Topic(id), .. } => {
                vec![*id]
            }
            Command::CreateOffsetsTopic(_) => vec![OFFSETS_TOPIC_ID],
            Command::Configure { .. } | Command::Inherit(_) => {
                self.topics.keys().copied().collect()
            }
            _ => Vec::new(),
        };
        self.cluster.apply(index, command).inspect(|_| self.resolve(outdated))
    }

    fn resolve(&mut self, topics: Vec<TopicId>) {
        for id in topics {
            match self.topics.get(&id).map(|it| self.layers(Some(&it.descriptor.configs)).resolve())
            {
                Some(config) => self.configs.insert(id, config),
                None => self.configs.remove(&id),
            };
        }
    }

    pub fn config(&self, topic: TopicId) -> Option<&TopicConfig> {
        self.configs.get(&topic)
    }

    /// All the places that a topic's settings come from.
    pub fn layers<'a>(&'a self, topic: Option<&'a Overrides>) -> Layers<'a> {
        let (broker, settings) = (self.defaults.get(&Some(self.settings.node_id)), &*self.settings);
        Layers { topic, broker, cluster: self.defaults.get(&None), settings }
    }

    /// The partitions whose extents one partition of the metastore holds, each with its settings.
    pub fn partitions_in(&self, shard: Shard) -> impl Iterator<Item = (PartitionId, &TopicConfig)> {
        let topics = self.topics.iter().filter(|(_, topic)| !topic.is_internal());
        let all = topics.flat_map(|(&topic, it)| {
            (0..it.descriptor.partitions).map(move |index| PartitionId { topic, index })
        });
        all.filter(move |id| id.shard(self.shards.len() as u32) == shard)
            .map(|id| (id, &self.configs[&id.topic]))
    }

    /// A partition's name, as Kafka's tools write it.
    pub fn name_of(&self, partition: PartitionId) -> String {
        let topic = self.topics.get(&partition.topic).map_or("?", |it| &it.descriptor.name);
        format!("{topic}-{}", partition.index)
    }
}
