//! What depends on the cluster's version. Until it is raised, brokers may run that find no JSON
//! member with a dot in its name, decode no value, and know only two operators.

use alluvion_config::SearchConfig;
use alluvion_metadata::controller::Cluster;
use alluvion_protocol::TopicId;

pub fn is_upgraded(cluster: &Cluster) -> bool {
    cluster.version >= 2
}

/// `None` unless the topic is searchable. Raising the version changes a layout that has a field
/// of the value, and so has the topic indexed again.
pub fn config_of(cluster: &Cluster, topic: TopicId) -> Option<SearchConfig> {
    let mut config = SearchConfig::of(&cluster.topics.get(&topic)?.descriptor.configs)?;
    config.layout =
        if is_upgraded(cluster) { config.layout.decoded() } else { config.layout.nested_only() };
    Some(config)
}
