//! The commands, a file each.

pub mod acl;
pub mod bench;
pub mod cluster;
pub mod consume;
pub mod debug;
pub mod doctor;
pub mod group;
pub mod mirror;
pub mod produce;
pub mod producer;
pub mod quota;
pub mod schema;
pub mod search;
pub mod serve;
pub mod storage;
pub mod table;
pub mod topic;
pub mod transaction;
pub mod user;
