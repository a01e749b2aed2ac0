//! Background work on the bucket: L0 into L1, checkpoints, and the collection of what is dead.
//! Each loop does only what this broker leads, and is safe to run on a stale leader.

mod build;
mod checkpoints;
mod collect_l0;
mod collect_l1;
mod floors;
mod plan;
mod round;
mod staging;

use std::{path::PathBuf, sync::Arc, time::Duration};

use alluvion_partition::{ControlError, Replicas, Writer};
use alluvion_replication::CallError;
use alluvion_storage::StoreError;
use metrics::counter;
use tokio::time::sleep;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the metastore is unavailable: {0}")]
    Metastore(#[from] CallError),
    #[error(transparent)]
    Controller(#[from] ControlError),
    #[error("cannot use the scratch file: {0}")]
    Scratch(#[from] std::io::Error),
}

/// A loop's single step. It decides for itself whether it is due.
trait Task: Send + 'static {
    const NAME: &'static str;

    fn step(&mut self) -> impl Future<Output = Result<(), Error>> + Send;
}

/// Starts the loops. Rounds spill into `scratch`.
pub fn start(replicas: &Arc<Replicas>, writer: Arc<Writer>, scratch: PathBuf) {
    spawn(replicas, round::Reconciler::new(replicas.clone(), writer, scratch));
    spawn(replicas, checkpoints::Checkpointer::new(replicas.clone()));
    spawn(replicas, collect_l0::L0Collector::new(replicas.services.clone()));
    spawn(replicas, collect_l1::L1Collector::new(replicas.clone()));
}

fn spawn<T: Task>(replicas: &Replicas, mut task: T) {
    let settings = &replicas.services.settings;
    let shortest = settings.reconciler_interval.min(settings.checkpoint_interval);
    let tick = (shortest / 4).min(Duration::from_millis(500));
    replicas.services.runtime.spawn(async move {
        loop {
            sleep(tick).await;
            if let Err(error) = task.step().await {
                counter!("alluvion_background_errors_total", "task" => T::NAME).increment(1);
                tracing::warn!(task = T::NAME, %error, "background work will be tried again");
                sleep(4 * tick).await;
            }
        }
    });
}
