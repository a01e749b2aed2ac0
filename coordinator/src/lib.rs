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
mod migration;
mod offsets;
mod pending;
mod records;
mod regex;
mod salvage;
mod store;
mod transactions;
mod turn;

pub use coordinator::{Coordinator, partition_of};
pub use offsets::{Commit, Committed, Identity};
pub use records::Records;
pub use regex::compile_regex;
pub use salvage::Salvage;
pub use store::{Command, Head, Store};
pub use transactions::{Described, Ending, Participants, STATES};
pub use turn::{Caller, Output, Refusal, Reply, Topics, World};

#[cfg(test)]
mod tests;
