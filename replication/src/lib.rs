//! Many openraft groups over one write-ahead log and one connection per peer. A group's callers
//! hold a [`Replicated`], which is typed by the group's commands, queries and replies.
//!
//! No group runs a timer. Peers ping each other, leaders announce what they lead, and one
//! supervisor starts an election where a live leader is lacking.

mod agenda;
mod codec;
mod group;
mod leaders;
mod log_store;
mod machine;
mod network;
mod node;
mod peers;
mod raft_runtime;
mod refound;
mod replicated;
mod returns;
mod spec;
mod steer;
mod trimming;
mod types;
mod wal;

pub use group::{Answer, CallError, Group, Progress};
pub use leaders::Leader;
pub use node::{
    Node,
    rpc::{Rpc, Service},
};
pub use peers::{Greeting, PeerConfig, PeerError, PeerTls, Peers, Route};
pub use refound::{Reach, Standing};
pub use replicated::{Machine, Replicated};
pub use returns::Returns;
pub use spec::{Applied, GroupSpec, StateMachine};
pub use steer::Target;
pub use types::ReplicaId;
pub use wal::{Disk, EngineDisk, MemoryDisk, Op, Wal};
