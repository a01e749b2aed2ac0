//! Live partitions: the write path through L0 and Raft, and the read path.

mod extents;
mod machine;
mod partition;
mod read;
mod replica;
mod write;

pub use partition::{Partition, PartitionBuilder, Partitions};
pub use read::{ReadError, Reader};
pub use replica::{Bounds, Replica};
pub use write::{
    grants::Grants,
    markers::Markers,
    order::SendOrder,
    outcomes::Outcomes,
    queue::{AppendError, Appended, Queue},
    writer::{Uploader, Writer},
};
