//! Every setting, declared once. The registry feeds files, the environment, flags and the docs.

mod broker;
mod cgroup;
mod group;
mod kafka_keys;
mod key;
mod listeners;
mod live;
#[cfg(test)]
mod page;
mod properties;
mod registry;
mod sources;
mod subscription;
mod topic;
mod topic_keys;
mod value;

pub use broker::Settings;
pub use group::{GROUP_KEYS, GroupConfig, Reset, Timing};
pub use key::{Key, Kind, items};
pub use listeners::{Endpoint, Listener};
pub use properties::Properties;
pub use registry::{ConfigError, Overrides, Setting, is_secret};
pub use sources::Sources;
pub use subscription::{SELECTORS, SUBSCRIPTION_KEYS, Subscription};
pub use topic::{
    Layers, Mirrored, SearchConfig, Source, Stage, TableConfig, TopicConfig, Validation,
};
pub use topic_keys::TOPIC_KEYS;
pub use value::{
    Assignor, ClientAuth, Encryption, LogFormat, LogLevel, Mechanism, MigrationPolicy, NO_KERBEROS,
    Protocol, Secret, Seed, StorageMode, parse_duration, parse_size,
};
