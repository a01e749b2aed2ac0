//! The broker: its listeners, Kafka's requests, the admin server, and the wiring of all the stages.

mod api;
mod balancer;
mod broker;
mod configs;
mod connection;
mod console;
mod doctor;
mod errands;
mod formation;
mod groups;
mod health;
mod http;
mod inspect;
mod local;

mod security;
mod startup;
mod status;
mod survey;
mod telemetry;
mod topics;

pub use broker::Broker;
pub use doctor::{Check, Grade, examine};
pub use local::{plan_restore, serve};
pub use startup::{Platform, start};
