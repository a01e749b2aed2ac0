//! Topics as Iceberg tables. The leader of a topic's first partition takes committed records from L1 into
//! Parquet files, looks after those, and commits each change in the controller.

mod build;
mod catalog;
mod collector;
mod contents;
mod folder;
mod iceberg;
mod keeper;
mod publisher;
mod verify;

pub use catalog::{Catalog, status};
pub use collector::{TableCollector, Withdrawn};
pub use keeper::Keeper;
pub use publisher::Publisher;
