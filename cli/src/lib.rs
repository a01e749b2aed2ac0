//! The small Kafka client that the commands use. The tests and the simulator use it too.

mod client;
mod connection;
mod login;

pub use client::{Client, check};
pub use connection::{Connection, Refused};
pub use login::{Credentials, Sasl};
