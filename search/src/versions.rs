//! What depends on the cluster's version. Until it is raised, brokers may run that find no JSON
//! member with a dot in its name, and that index and scan accordingly.

use alluvion_config::SearchConfig;
use alluvion_metadata::controller::Cluster;
use alluvion_protocol::TopicId;

const DOTTED_NAMES_VERSION: u16 = 2;

pub fn all_find_dotted_names(cluster: &Cluster) -> bool {
    cluster.version >= DOTTED_NAMES_VERSION
}

/// `None` unless the topic is searchable. Raising the version changes a layout that has a dotted
/// field, and so has the topic indexed again.
pub fn config_of(cluster: &Cluster, topic: TopicId) -> Option<SearchConfig> {
    let mut config = SearchConfig::of(&cluster.topics.get(&topic)?.descriptor.configs)?;
    if !all_find_dotted_names(cluster) {
        config.layout = config.layout.nested_only();
    }
    Some(config)
}
