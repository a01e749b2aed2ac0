//! A small Kafka client, which the commands, the tests and the simulator share.

mod client;
mod connection;

pub use client::{Client, only};
pub use connection::{Connection, Credentials, Refused, Sasl, check};
