//! Background work on the bucket: one scheduler, one way to run a job, and the tasks for retention,
//! compaction, checkpoints and collection. Each task plans only what this broker leads, and is safe to run
//! on a stale leader.

mod checkpoints;
mod collect_l0;
mod collect_l1;
mod compaction;
mod job;
pub mod l1_file;
mod pace;
mod retention;
pub mod rewrite;
mod scheduler;
mod stamper;
mod sweep_l1;
mod workers;

use alluvion_cluster::ControlError;
use alluvion_replication::CallError;
use alluvion_storage::StoreError;

pub use checkpoints::{
    Checkpointer, chains::Chains, of_controller::ControllerCheckpointer, writer::SeriesWriter,
};
pub use collect_l0::L0Collector;
pub use collect_l1::L1Collector;
pub use compaction::{Compactor, worker::CompactionWorker};
pub use job::{Body, Job, Jobs, Steps};
pub use pace::Pace;
pub use retention::Retention;
pub use scheduler::{Scheduler, Since, Task};
pub use stamper::Stamper;
pub use sweep_l1::L1Sweeper;
pub use workers::{Outcome, Workers};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the metastore is unavailable: {0}")]
    Metastore(#[from] CallError),
    #[error(transparent)]
    Controller(#[from] ControlError),
    #[error("cannot use a local file: {0}")]
    Local(#[from] std::io::Error),
    #[error("a job has failed on broker {0}: {1}")]
    Job(alluvion_protocol::NodeId, String),
}

impl Error {
    /// Whether it takes an operator to put it right.
    pub fn is_final(&self) -> bool {
        use Error::*;
        !matches!(self, Store(StoreError::Unavailable { .. }) | Metastore(_) | Controller(_))
    }
}
