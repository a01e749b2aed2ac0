//! Groups of every kind, their offsets and transactions, as state machines that do no I/O and read no clock.
//!
//! A partition of the offsets topic is a [`Store`] of records, which Raft replicates. Its leader
//! loads a [`Coordinator`] from them, which runs ahead of the log: a handler yields records and
//! replies, and the replies are sent once the records are committed. If they cannot be, the
//! coordinator is dropped and loaded again.

mod admin;
mod classic;
mod consumer;
mod coordinator;
pub mod deliveries;
mod embedded;
mod journal;
mod membership;
mod records;
mod refusal;
mod restored;
mod roster;
mod share;
mod store;
mod streams;
mod transaction;
mod turn;

pub use coordinator::{
    Coordinator,
    offsets::Commit,
    partition_of,
    shares::{Claim, ShareOffset},
    transactions::{Described, STATES},
};
pub use records::{
    Committed, Records,
    streams::{InternalTopic, Topology},
};
pub use refusal::Refusal;
pub use restored::RestoredOffsets;
pub use store::{Command, Head, Query, Store};
pub use transaction::{Ending, Participants};
pub use turn::{Caller, Identity, Output, Reply, Topics, World};

#[cfg(test)]
mod tests;
