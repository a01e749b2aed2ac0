//! Work on the bucket: L0 into L1, retention, compaction, checkpoints, the collection of what is
//! dead, and restore. Each loop does only what this broker leads, and is safe to run on a stale leader.

mod audit;
mod build;
mod checkpoints;
mod collect_l0;
mod collect_l1;
mod compaction;
mod errands;
mod files;
mod floors;
mod plan;
mod rebuild;
pub mod restore;
mod retention;
mod rewrite;
mod round;
mod spool;
mod staging;
mod stamper;
mod survey;
mod verify;

use std::{sync::Arc, time::Duration};

use alluvion_partition::{ControlError, Replicas, Writer};
use alluvion_replication::CallError;
use alluvion_storage::StoreError;
use metrics::counter;
use tokio::time::sleep;

pub use audit::{check_store, put_back_markers};
pub use compaction::Pace;
pub use errands::run_errand;
pub use rebuild::may_be_stranded;
pub use stamper::Stamper;
pub use survey::aborted;
pub use verify::verify;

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
    #[error(
        "broker {0} could not be asked for its copy of an object; it may be starting, or run 0.1.0"
    )]
    Silent(alluvion_protocol::NodeId),
}

impl Error {
    /// Whether it takes an operator to put it right.
    fn is_final(&self) -> bool {
        !matches!(
            self,
            Self::Store(StoreError::Unavailable { .. }) | Self::Metastore(_) | Self::Controller(_)
        )
    }
}

/// A loop's single step. It decides for itself whether it is due.
trait Task: Send + 'static {
    const NAME: &'static str;
    /// Whether it runs during a restore, when nothing may be deleted.
    const RESTORES: bool = false;

    fn step(&mut self) -> impl Future<Output = Result<(), Error>> + Send;

    /// Ends when a step is not to wait for the next tick.
    fn woken(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// Starts the loops.
pub fn start(replicas: &Arc<Replicas>, writer: Arc<Writer>, stamper: Arc<Stamper>) {
    spawn(replicas, stamper);
    spawn(replicas, audit::Auditor::new(replicas.services.clone()));
    spawn(replicas, rebuild::Rebuilder::new(replicas.clone()));
    spawn(replicas, checkpoints::ControllerCheckpointer::new(replicas.services.clone()));
    spawn(replicas, round::Reconciler::new(replicas.clone(), writer));
    spawn(replicas, retention::Retention::new(replicas.clone()));
    spawn(replicas, compaction::Compactor::new(replicas.clone()));
    spawn(replicas, checkpoints::Checkpointer::new(replicas.clone()));
    spawn(replicas, collect_l0::L0Collector::new(replicas.services.clone()));
    spawn(replicas, collect_l1::L1Collector::new(replicas.clone()));
}

fn spawn<T: Task>(replicas: &Replicas, mut task: T) {
    let settings = &replicas.services.settings;
    let shortest = settings.reconciler_interval.min(settings.checkpoint_interval);
    let tick = (shortest / 4).min(Duration::from_millis(500));
    let controller = replicas.services.controller.clone();
    replicas.services.runtime.spawn(async move {
        while !T::RESTORES && !controller.read().is_open() {
            sleep(tick).await;
        }
        loop {
            let _ = tokio::time::timeout(tick, task.woken()).await;
            if let Err(error) = task.step().await {
                counter!("alluvion_background_errors_total", "task" => T::NAME).increment(1);
                tracing::warn!(task = T::NAME, %error, "background work will be tried again");
                sleep(4 * tick).await;
            }
        }
    });
}
