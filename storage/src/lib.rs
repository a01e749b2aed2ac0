//! The bucket: the names and formats of its objects, retries and hedging, and the caches.

mod bucket;
pub mod checkpoint;
mod credentials;
mod error;
mod hedge;
pub mod l0;
pub mod l1;
mod lease;
mod location;
pub mod marker;
mod overlay;
mod reader;
mod replay_cache;
mod scratch;
pub mod stamps;
mod store;
mod tail_cache;

pub use bucket::{Bucket, Created, Multipart, Streamed};
pub use error::StoreError;
pub use lease::Lease;
pub use location::{Location, partial_files};
pub use overlay::overlay;
pub use reader::{Gather, ObjectReader, Urgency};
pub use scratch::{Parked, Scratch};
pub use store::Store;
