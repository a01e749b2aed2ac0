//! What operators see of a broker and its cluster: status and health, and the HTTP port with its probes,
//! metrics and console.

mod console;
mod health;
mod history;
mod http;
mod inquiry;
mod status;
mod telemetry;
mod vitals;

pub use console::Backend;
pub use health::{Health, objection_to_expiry};
pub use http::AdminPort;
pub use inquiry::Inquiry;
pub use status::Status;
pub use telemetry::{Exporter, topics::TopicTraffic};
pub use telemetry::{
    Gauges,
    clients::{Client, ClientMetrics, Sample},
};
