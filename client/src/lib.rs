//! A small Kafka client, which the commands, mirrors, the tests and the simulator share.

pub mod acls;
mod client;
mod connection;

pub use client::{Client, only};
pub use connection::{Connection, Credentials, Refused, Sasl, check};
