//! Every setting, declared once. The registry feeds files, the environment, flags and the docs.

mod broker;
mod registry;
mod sources;
mod topic;
mod value;

pub use broker::Settings;
pub use registry::{ConfigError, Setting};
pub use sources::Sources;
pub use topic::TopicConfig;
pub use value::{LogFormat, LogLevel, Secret, Seed, TimestampType};
