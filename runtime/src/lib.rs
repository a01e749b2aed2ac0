//! What a broker takes from the machine under it: the wall clock, randomness, tasks, sockets and
//! memory. All of it is passed in, so that a whole cluster can run in one seeded simulation.
//! Monotonic time is `tokio::time`, which the simulator pauses.

mod leaky_bucket;
mod memory;
mod network;
mod system;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::sync::oneshot;

pub use leaky_bucket::LeakyBucket;
pub use memory::{Allowance, Budget, Held, Pool, Reservation};
pub use network::{Listener, Network, Stream, Tcp};
pub use system::System;

/// Whose work a thread is wanted for. No kind waits for the threads of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// A write of the Raft log. One is done at a time.
    Log,
    /// Long CPU work that clients can ask for without bound. About one is done for each core.
    Request,
    /// Disk or CPU work whose caller bounds it.
    Other,
}

/// The machine, real or simulated.
pub trait Host: Send + Sync + 'static {
    /// Milliseconds since the Unix epoch. It may jump either way.
    fn now_ms(&self) -> i64;
    fn random(&self) -> u64;
    fn spawn(&self, task: BoxFuture<'static, ()>);
    fn spawn_blocking(&self, kind: Work, work: Box<dyn FnOnce() + Send>);
    /// Marks a point between two steps of a protocol, where a test may crash the broker.
    fn step(&self, name: &'static str);
    /// Stops the broker at once: its local state can no longer be trusted.
    fn fail(&self, reason: String);
}

/// A shared handle to the [`Host`].
#[derive(Clone)]
pub struct Runtime(Arc<dyn Host>);

tokio::task_local! {
    static CURRENT: Runtime;
}

impl Runtime {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self(host)
    }

    pub fn system() -> Self {
        Self::new(Arc::new(System::default()))
    }

    /// The runtime that spawned this task, for libraries whose hooks take no argument.
    ///
    /// # Panics
    /// Outside [`Runtime::spawn`] and [`Runtime::enter`].
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn enter<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), future)
    }

    pub fn now_ms(&self) -> i64 {
        self.0.now_ms()
    }

    pub fn random(&self) -> u64 {
        self.0.random()
    }

    pub fn random_u128(&self) -> u128 {
        u128::from(self.random()) << 64 | u128::from(self.random())
    }

    /// A duration between half of `base` and `base`.
    pub fn jitter(&self, base: Duration) -> Duration {
        base / 2 + base * (self.random() % 512) as u32 / 1024
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(Box::pin(self.enter(task)));
    }

    /// Starts `task` now. Dropping the returned future leaves it running.
    pub fn start<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = T> + Send + use<T, F> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(async move { drop(sender.send(task.await)) });
        output(receiver)
    }

    /// Runs disk or long CPU work away from the threads that serve requests.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.blocking_as(Work::Other, work).await
    }

    pub async fn blocking_as<T: Send + 'static>(
        &self,
        kind: Work,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (sender, receiver) = oneshot::channel();
        self.0.spawn_blocking(kind, Box::new(move || drop(sender.send(work()))));
        output(receiver).await
    }

    pub fn step(&self, name: &'static str) {
        self.0.step(name);
    }

    pub fn fail(&self, reason: impl ToString) {
        self.0.fail(reason.to_string());
    }
}

/// The error for a data directory whose disk is full, whichever part of the broker has met that.
pub fn disk_full() -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::StorageFull, "no storage space is left on the disk")
}

/// A host drops tasks only as it goes down, and the waiter goes with them.
async fn output<T>(receiver: oneshot::Receiver<T>) -> T {
    match receiver.await {
        Ok(value) => value,
        Err(_) => std::future::pending().await,
    }
}
