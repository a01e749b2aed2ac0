//! The schema registry: Confluent's REST API over the controller's state, imports from other registries, and
//! the decoder that searches, the console and topics' validation share.

mod api;
mod decoder;
mod error;
mod import;
mod registry;
mod source;
mod validator;
mod view;

pub use decoder::Decoder;
pub use registry::{MAX_BODY_BYTES, Registry, Visitor};
pub use source::Source;
pub use validator::Validator;
pub use view::{config_in_force, may_read, resource};
