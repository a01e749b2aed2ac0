//! Live partitions: the write path through L0 and Raft, and the read path.

mod arrivals;
mod extents;
mod machine;
mod partition;
mod producers;
mod read;
mod replica;
mod shares;
mod watchers;
mod write;

pub use partition::{Partition, PartitionBuilder, Partitions};
pub use producers::{Producer, ProducerName, Producers};
pub use read::{
    ReadError, Reader,
    borrowed::{Borrowed, Lender, Lenders},
};
pub use replica::{Bounds, Replica};
pub use shares::{Handout, Operation, Receipt, ShareError, Shares, Visit};
pub use write::{
    grants::Grants,
    markers::Markers,
    mode::Path,
    order::SendOrder,
    outcomes::Outcomes,
    queue::{AppendError, Appended, Queue},
    uncopied::Uncopied,
    writer::{Sender, Uploader, Writer},
};
