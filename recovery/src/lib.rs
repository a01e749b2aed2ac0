//! What to do after a loss: restore a cluster from its bucket, verify and repair what is stored, and
//! rebuild a Raft group that has lost its quorum.

mod audit;
mod inspect;
mod rebuild;
mod replay;
mod restore;
mod rpc;
mod verify;

pub use audit::Auditor;
pub use inspect::inspect;
pub use rebuild::{Rebuilder, Stranded, StrandedGroups, may_be_stranded};
pub use restore::{Findings, Report, Restorer};
pub use rpc::Responder;
pub use verify::Verifier;
