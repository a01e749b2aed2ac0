//! The broker: its listeners, Kafka's requests, and the wiring of all the stages.

mod api;
mod broker;
mod connection;
mod connection_counts;
mod doctor;
mod drill;
mod failure;
mod fetch_sessions;
mod fields;
mod local;
mod logging;
mod session;
mod share_sessions;
mod startup;

pub use broker::Broker;
pub use doctor::{Check, Grade, examine};
pub use local::{plan_restore, serve};
pub use logging::start_logging;
pub use startup::{Platform, start};
