//! The small Kafka client that the commands use. The tests and the simulator use it too.

mod client;
mod connection;

pub use client::{Client, check};
pub use connection::Connection;
