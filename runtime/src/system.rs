//! The real machine.

#![allow(clippy::disallowed_methods)]

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::{SystemTime, UNIX_EPOCH},
};

use futures::future::BoxFuture;

use tokio::sync::Semaphore;

use crate::{Host, Work};

/// So that one long piece of work does not hold up all that is short, even on one core.
const SPARE_REQUEST_THREADS: usize = 1;

type Job = Box<dyn FnOnce() + Send>;

pub struct System {
    log_thread: OnceLock<mpsc::Sender<Job>>,
    request_threads: Arc<Semaphore>,
    /// A step's name, and how many more times the broker may reach it.
    crash_at: Option<(String, AtomicU64)>,
}

impl Default for System {
    /// Debug builds read `ALLUVION_TEST_CRASH_AT=STEP:N`, and abort on reaching STEP the Nth time.
    fn default() -> Self {
        let plan = std::env::var("ALLUVION_TEST_CRASH_AT").ok().filter(|_| cfg!(debug_assertions));
        let crash_at = plan.and_then(|plan| {
            let (step, count) = plan.split_once(':')?;
            Some((step.to_owned(), AtomicU64::new(count.parse().ok()?)))
        });
        let request_threads = Arc::new(Semaphore::new(Self::request_threads()));
        Self { log_thread: OnceLock::new(), request_threads, crash_at }
    }
}

impl System {
    /// The most of tokio's blocking threads that [`Work::Request`] takes.
    pub fn request_threads() -> usize {
        thread::available_parallelism().map_or(1, usize::from) + SPARE_REQUEST_THREADS
    }
}

fn start_log_thread() -> mpsc::Sender<Job> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let thread = thread::Builder::new().name("raft-log".to_owned());
    thread.spawn(|| jobs.into_iter().for_each(|job| job())).expect("a thread can be started");
    sender
}

impl Host for System {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, kind: Work, work: Job) {
        match kind {
            Work::Log => drop(self.log_thread.get_or_init(start_log_thread).send(work)),
            Work::Request => {
                let turn = self.request_threads.clone().acquire_owned();
                tokio::spawn(async move {
                    let _turn = turn.await;
                    tokio::task::spawn_blocking(work).await
                });
            }
            Work::Other => drop(tokio::task::spawn_blocking(work)),
        }
    }

    fn step(&self, name: &'static str) {
        if let Some((step, left)) = &self.crash_at
            && step == name
            && left.fetch_sub(1, Ordering::SeqCst) == 1
        {
            tracing::error!(step, "crashing as planned");
            std::process::abort();
        }
    }

    fn fail(&self, reason: String) {
        tracing::error!(reason, "stopping");
        std::process::exit(1);
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::RwLock;

    use super::*;
    use crate::Runtime;

    #[test]
    fn no_kind_of_work_waits_for_the_threads_of_another() {
        let mut threads = tokio::runtime::Builder::new_current_thread();
        let threads = threads.max_blocking_threads(System::request_threads() + 1).build().unwrap();
        let (runtime, gate) = (Runtime::system(), Arc::new(RwLock::new(())));
        let _closed = gate.write();
        let flood = async |kind| {
            for _ in 0..100 {
                let gate = gate.clone();
                runtime.0.spawn_blocking(kind, Box::new(move || drop(gate.read())));
                tokio::task::yield_now().await;
            }
        };
        threads.block_on(async {
            flood(Work::Request).await;
            assert_eq!(runtime.blocking(|| "done").await, "done");
            flood(Work::Other).await;
            assert_eq!(runtime.blocking_as(Work::Log, || "done").await, "done");
        });
    }
}
