//! Live partitions: the write path through L0 and Raft, the read path, and the replicas that a
//! broker runs.

mod aborted;
mod deletion;
mod extents;
mod grants;
mod lane;
mod machine;
mod markers;
mod mode;
mod outcomes;
mod partition;
mod queue;
mod read;
mod replicas;
mod services;
mod steering;
mod window;
mod writer;

pub use lane::Lane;
pub use partition::{Bounds, Partition};
pub use queue::{AppendError, Appended};
pub use read::ReadError;
pub use replicas::{Replicas, Stranded};
pub use services::{ControlError, Desk, Services};
pub use writer::Writer;
