//! Every setting, declared once. The registry feeds files, the environment, flags and the docs.

mod broker;
mod listeners;
#[cfg(test)]
mod page;
mod registry;
mod sources;
mod topic;
mod topic_keys;
mod value;

pub use broker::Settings;
pub use listeners::{Endpoint, Listener};
pub use registry::{ConfigError, Overrides, Setting};
pub use sources::Sources;
pub use topic::{Layers, SearchConfig, Source, TopicConfig};
pub use topic_keys::{Kind, TOPIC_KEYS, TopicKey, items};
pub use value::{
    Assignor, ClientAuth, LogFormat, LogLevel, Mechanism, MigrationPolicy, Protocol, Secret, Seed,
    StorageMode, parse_duration, parse_size,
};
