//! Runs each background task in a loop of its own, so that one which is stuck holds up no other.

use std::{sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_config::Settings;
use alluvion_runtime::Runtime;
use metrics::counter;
use tokio::time::{Instant, sleep};

use crate::Error;

pub trait Task: Send + 'static {
    /// Its label in metrics and in the log.
    const NAME: &'static str;
    /// Whether it runs during a restore, when nothing may be deleted.
    const RESTORES: bool = false;

    /// Does what is due, which may be nothing.
    fn step(&mut self) -> impl Future<Output = Result<(), Error>> + Send;

    /// The pause before each step.
    fn rest(&mut self, tick: Duration) -> impl Future<Output = ()> + Send {
        sleep(tick)
    }
}

pub struct Scheduler {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
}

impl Scheduler {
    pub fn spawn<T: Task>(&self, mut task: T) {
        let shortest = self.settings.reconciler_interval.min(self.settings.checkpoint_interval);
        let (tick, controller) =
            ((shortest / 4).min(Duration::from_millis(500)), self.controller.clone());
        self.runtime.spawn(async move {
            while !T::RESTORES && !controller.image().is_open() {
                sleep(tick).await;
            }
            loop {
                task.rest(tick).await;
                if let Err(error) = task.step().await {
                    counter!("alluvion_background_errors_total", "task" => T::NAME).increment(1);
                    tracing::warn!(task = T::NAME, %error, "background work will be tried again");
                    sleep(4 * tick).await;
                }
            }
        });
    }
}

/// When a task last did its work, or by default when it was made.
#[derive(Clone, Copy)]
pub struct Since(pub Instant);

impl Default for Since {
    fn default() -> Self {
        Self(Instant::now())
    }
}

/// When retention or compaction is next due.
#[derive(Default)]
pub struct Schedule {
    since: Since,
    has_run: bool,
}

impl Schedule {
    pub fn is_due(&mut self, settings: &Settings) -> bool {
        let first = if self.has_run { Duration::MAX } else { settings.initial_task_delay };
        let is_due = self.since.0.elapsed() >= first.min(settings.retention_check_interval);
        if is_due {
            *self = Self { since: Since::default(), has_run: true };
        }
        is_due
    }
}
