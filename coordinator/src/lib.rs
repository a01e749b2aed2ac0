//! Consumer groups, their offsets and transactions, as state machines that do no I/O and read no clock.
//!
//! A partition of the offsets topic is a [`Store`] of records, which Raft replicates. Its leader
//! loads a [`Coordinator`] from them, which runs ahead of the log: a handler yields records and
//! replies, and the replies are sent once the records are committed. If they cannot be, the
//! coordinator is dropped and loaded again.

mod admin;
mod classic;
mod consumer;
mod coordinator;
mod embedded;
mod membership;
mod records;
mod regex;
mod restored;
mod store;
mod transaction;
mod turn;

pub use coordinator::{
    Coordinator,
    offsets::Commit,
    partition_of,
    transactions::{Described, STATES},
};
pub use records::{Committed, Records};
pub use regex::compile_regex;
pub use restored::RestoredOffsets;
pub use store::{Command, Head, Query, Store};
pub use transaction::{Ending, Participants};
pub use turn::{Caller, Identity, Output, Refusal, Reply, Topics, World};

#[cfg(test)]
mod tests;
