//! A simulated machine, for one run of one broker. It can be paused and crashed.

use std::{
    sync::{Arc, Weak},
    task::{Poll, Waker},
    time::Duration,
};

use alluvion_runtime::Host;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::world::World;

#[derive(Default)]
struct State {
    tasks: Vec<AbortHandle>,
    crashed: bool,
    /// While paused, the tasks that would have run.
    paused: Option<Vec<Waker>>,
    skew_ms: i64,
    fatal_step: Option<&'static str>,
    steps_until_crash: Option<u32>,
}

pub struct Machine {
    world: Weak<World>,
    name: String,
    state: Arc<Mutex<State>>,
}

impl Machine {
    pub fn new(world: &Arc<World>, name: String) -> Arc<Self> {
        Arc::new(Self { world: Arc::downgrade(world), name, state: Default::default() })
    }

    fn world(&self) -> Arc<World> {
        self.world.upgrade().unwrap()
    }

    /// Drops every task, and with them the sockets and the log writes that are not yet synced.
    pub fn crash(&self) {
        let mut state = self.state.lock();
        state.crashed = true;
        state.tasks.drain(..).for_each(|task| task.abort());
    }

    pub fn has_crashed(&self) -> bool {
        self.state.lock().crashed
    }

    pub fn crash_after_steps(&self, steps: u32) {
        self.state.lock().steps_until_crash = Some(steps);
    }

    pub fn crash_at(&self, step: &'static str) {
        self.state.lock().fatal_step = Some(step);
    }

    pub fn pause(&self) {
        self.state.lock().paused.get_or_insert_default();
    }

    /// Ends a pause, and calls off a planned crash.
    pub fn resume(&self) {
        let mut state = self.state.lock();
        state.steps_until_crash = None;
        state.paused.take().into_iter().flatten().for_each(Waker::wake);
    }

    pub fn skew_clock(&self, by_ms: i64) {
        self.state.lock().skew_ms = by_ms;
    }
}

impl Host for Machine {
    fn now_ms(&self) -> i64 {
        self.world().now_ms() + self.state.lock().skew_ms
    }

    fn random(&self) -> u64 {
        self.world().between(0..u64::MAX)
    }

    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        if self.has_crashed() {
            return;
        }
        let shared = self.state.clone();
        let handle = tokio::spawn(std::future::poll_fn(move |context| {
            if let Some(wakers) = &mut shared.lock().paused {
                wakers.push(context.waker().clone());
                return Poll::Pending;
            }
            task.as_mut().poll(context)
        }));
        let tasks = &mut self.state.lock().tasks;
        if tasks.len() == tasks.capacity() {
            tasks.retain(|task| !task.is_finished());
            tasks.reserve(tasks.len());
        }
        tasks.push(handle.abort_handle());
    }

    /// A disk that is mostly quick, and now and then stalls.
    fn spawn_blocking(&self, _: alluvion_runtime::Work, work: Box<dyn FnOnce() + Send>) {
        let world = self.world();
        let longest_ms = if world.is_faulty() && world.chance(0.005) { 1500 } else { 3 };
        let delay = Duration::from_millis(world.between(1..longest_ms));
        self.spawn(Box::pin(async move {
            tokio::time::sleep(delay).await;
            work();
        }));
    }

    fn step(&self, name: &'static str) {
        let left = self.state.lock().steps_until_crash;
        self.state.lock().steps_until_crash = left.and_then(|left| left.checked_sub(1));
        if left == Some(0) || self.state.lock().fatal_step == Some(name) {
            self.world().note(format!("{} crashes at {name}", self.name));
            self.crash();
        }
    }

    fn fail(&self, reason: String) {
        self.world().violate(format!("{} stopped: {reason}", self.name));
        self.crash();
    }
}
