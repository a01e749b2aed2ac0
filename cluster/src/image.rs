//! The cluster as of one entry of the controller's log. A reader keeps its image for as long as it likes,
//! and later entries do not change it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use alluvion_config::{GroupConfig, Layers, Mirrored, Overrides, Settings, TopicConfig};
use alluvion_metadata::controller::{
    Cluster, Command, Configured, MIRROR_DEFINITION, MIRROR_LOGIN, Named, OFFSETS_TOPIC_ID,
    Placement, Refusal, Reply,
};
use alluvion_protocol::{
    NodeId, PartitionId, RaftGroupId, Shard, TopicId,
    mirror::{Definition, Login},
};
use imbl::OrdMap;

/// What an idle replica takes of memory, rounded up.
const REPLICA_BYTES: u64 = 80 << 10;

#[derive(Clone)]
pub struct Image {
    cluster: Cluster,
    /// Each topic's settings as they apply on this broker.
    configs: OrdMap<TopicId, TopicConfig>,
    /// The topics that have `iceberg.enable`.
    pub feeding_tables: imbl::OrdSet<TopicId>,
    settings: Arc<Settings>,
    /// The same, under those that have been altered for the cluster and for this broker.
    pub live: Arc<Settings>,
    has_bucket_in_data_dir: bool,
}

impl Deref for Image {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// A mirror as its settings hold it.
pub fn mirror_in(stored: &Overrides) -> Option<(Definition, Login)> {
    let login = stored.get(MIRROR_LOGIN).and_then(|it| serde_json::from_str(it).ok());
    Some((serde_json::from_str(stored.get(MIRROR_DEFINITION)?).ok()?, login.unwrap_or_default()))
}

impl Image {
    pub(crate) fn new(cluster: Cluster, settings: Arc<Settings>) -> Self {
        let (configs, has_bucket_in_data_dir) = (OrdMap::new(), settings.has_bucket_in_data_dir());
        let (live, feeding_tables) = (settings.clone(), Default::default());
        let mut image =
            Self { cluster, configs, feeding_tables, settings, live, has_bucket_in_data_dir };
        image.resolve_live();
        image.resolve(Vec::from_iter(image.topics.keys().copied()));
        image
    }

    pub(crate) fn apply(&mut self, index: u64, command: Command) -> Result<Reply, Refusal> {
        let alters_brokers = matches!(
            command,
            Command::Configure { of: Configured::Brokers(_), .. } | Command::Inherit(_)
        );
        let outdated = match &command {
            Command::CreateTopic { descriptor, .. } => vec![descriptor.id],
            Command::DeleteTopic(id) | Command::Configure { of: Configured::Topic(id), .. } => {
                vec![*id]
            }
            Command::CreateOffsetsTopic(_) => vec![OFFSETS_TOPIC_ID],
            _ if alters_brokers => self.topics.keys().copied().collect(),
            _ => Vec::new(),
        };
        let reply = self.cluster.apply(index, command)?;
        self.resolve(outdated);
        alters_brokers.then(|| self.resolve_live());
        Ok(reply)
    }

    fn resolve_live(&mut self) {
        let Layers { broker, cluster, .. } = self.layers(None);
        self.live = Arc::new(self.settings.altered(cluster.into_iter().chain(broker)));
    }

    pub fn group_config(&self, group: &str) -> GroupConfig<'_> {
        let own = self.named.get(&Named::Group).and_then(|groups| groups.get(group));
        GroupConfig { own, settings: &self.live }
    }

    fn resolve(&mut self, topics: Vec<TopicId>) {
        for id in topics {
            match self.topics.get(&id).map(|it| self.layers(Some(&it.descriptor.configs)).resolve())
            {
                Some(config) => self.configs.insert(id, config),
                None => self.configs.remove(&id),
            };
            match self.config(id).is_some_and(|it| it.feeds_table) {
                true => self.feeding_tables.insert(id),
                false => self.feeding_tables.remove(&id),
            };
        }
    }

    pub fn config(&self, topic: TopicId) -> Option<&TopicConfig> {
        self.configs.get(&topic)
    }

    /// Whether a partition keeps its inline batches through the loss of any one disk that its L0 objects
    /// would outlast. `object-first` lets a batch go inline only then. A partition that has just been rebuilt
    /// has fewer `voters` than replicas.
    pub fn is_safe_inline(&self, group: RaftGroupId, voters: usize) -> bool {
        let has_three = |it: &Placement| {
            it.replicas.len() >= 3 && it.moving_from.as_ref().is_none_or(|nodes| nodes.len() >= 3)
        };
        (voters >= 3 && self.placements.get(&group).is_some_and(has_three))
            || (self.members.len() == 1 && self.has_bucket_in_data_dir)
    }

    /// A broker starts all its replicas at every start, so too many would keep it down for good.
    /// The others are taken to have as much memory as this one.
    pub fn check_memory(&self, new: &[Vec<NodeId>]) -> Result<(), String> {
        let (mut replicas, held) = (BTreeMap::new(), &self.shares.replicas);
        for node in new.iter().flatten() {
            *replicas.entry(*node).or_insert(held.get(node).copied().unwrap_or(0)) += 1;
        }
        let limit = (self.settings.memory_bytes() / REPLICA_BYTES) as i64;
        match replicas.into_iter().find(|(_, count)| *count > limit) {
            Some((node, count)) => Err(format!(
                "broker {node} would have {count} replicas, and memory.limit.bytes allows {limit}"
            )),
            None => Ok(()),
        }
    }

    /// The topics that have a table, or are to have one.
    pub fn table_topics(&self) -> impl Iterator<Item = TopicId> {
        let tables = self.tables.live.values().map(|it| it.topic);
        BTreeSet::from_iter(tables.chain(self.feeding_tables.iter().copied())).into_iter()
    }

    /// From this offset on, retention and compaction leave a partition's records for its table to take.
    pub fn held_from(
        &self,
        PartitionId { topic, index }: PartitionId,
    ) -> alluvion_protocol::Offset {
        match self.feeding_tables.contains(&topic) {
            true => self.table_of(topic).map(|it| self.saved(it).offset(index)).unwrap_or_default(),
            false => alluvion_protocol::Offset(i64::MAX),
        }
    }

    pub fn mirror(&self, name: &str) -> Option<(Definition, Login)> {
        let stored = self.configs(&Configured::Named(Named::Mirror, name.to_owned()))?;
        mirror_in(stored)
    }

    /// `None` unless a mirror fills the topic.
    pub fn mirrored(&self, topic: TopicId) -> Option<Mirrored<'_>> {
        Mirrored::of(&self.topics.get(&topic)?.descriptor.configs)
    }

    /// Whether any broker has a rack, so that followers may serve clients.
    pub fn has_zones(&self) -> bool {
        self.members.values().any(|member| member.broker.rack.is_some())
    }

    /// All the places that a topic's settings come from.
    pub fn layers<'a>(&'a self, topic: Option<&'a Overrides>) -> Layers<'a> {
        let (broker, settings) = (self.defaults.get(&Some(self.settings.node_id)), &*self.settings);
        let (cluster, default_mode) = (self.defaults.get(&None), self.default_mode());
        Layers { topic, broker, cluster, settings, default_mode }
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
