//! Ids, record batches, Kafka frames and the envelope of stored formats. Nothing here does I/O.

pub mod admin;
pub mod batch;
pub mod blob;
pub mod builder;
pub mod chunks;
pub mod compression;
pub mod envelope;
pub mod filter;
pub mod frame;
pub mod group;
mod ids;
pub mod isolation;
pub mod legacy;
pub mod mirror;
pub mod pattern;
pub mod plural;
pub mod recompress;
pub mod records;
pub mod schema;
pub mod search;
pub mod table;
pub mod transaction;
pub mod validate;

pub use ids::*;
