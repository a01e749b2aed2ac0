//! Mirrors: topics that follow another cluster's, at the same offsets.
//!
//! Each partition's leader copies its batches from a Kafka cluster straight into L1, or only follows its end
//! in another Alluvion's bucket. The controller's leader follows the rest: topics, settings, groups and ACLs.

mod acls;
mod bucket;
mod copier;
mod groups;
mod import;
mod kafka;
mod mirror;
mod mirrors;
mod progress;
mod topics;

pub use import::Importer;
pub use mirrors::{Mirrors, OpenStore};
