//! The real machine.

#![allow(clippy::disallowed_methods)]

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{SystemTime, UNIX_EPOCH},
};

use futures::future::BoxFuture;

use crate::Host;

pub struct System {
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
        Self { crash_at }
    }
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

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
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
