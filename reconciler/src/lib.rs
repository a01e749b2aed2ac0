//! Rewrites L0 into L1, a round at a time. It is safe to run on a stale leader.

mod build;
mod inputs;
mod led;
mod plan;
mod round;
mod source;

pub use inputs::InputLoader;
pub use led::LedPartitions;
pub use round::Reconciler;
pub use source::{L1States, Placeholders, Waiting};
