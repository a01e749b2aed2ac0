//! What the clients, the nemesis and the checks share while a campaign runs.

use std::{
    collections::BTreeMap,
    fmt::Display,
    process::Output,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use alluvion_client::Connection;
use alluvion_harness::binary;
use alluvion_runtime::Tcp;
use anyhow::Context;
use parking_lot::Mutex;
use rand::{SeedableRng, rngs::StdRng, seq::IteratorRandom};
use tokio::{process::Command, sync::Notify, time::timeout};

use crate::{
    Plan,
    history::{Anomaly, History, Kind, LogId},
};

/// How long a client waits for one answer.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(10);

pub struct Stage {
    pub plan: Plan,
    pub history: Mutex<History>,
    /// Each member's Kafka address.
    pub members: Mutex<BTreeMap<usize, String>>,
    /// Asks for the short-lived topic to be deleted and created again.
    pub recreate: Notify,
    /// For each client and log, when the newest operation that has succeeded was begun.
    progress: Mutex<BTreeMap<(&'static str, LogId), Duration>>,
    began: Instant,
    generators: AtomicUsize,
    is_over: AtomicBool,
}

impl Stage {
    pub fn new(plan: Plan) -> Self {
        let (history, members, recreate, progress, generators, is_over) = Default::default();
        let began = Instant::now();
        Self { plan, history, members, recreate, progress, began, generators, is_over }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn say(&self, what: impl Display) {
        println!("{:7.1} {what}", self.now().as_secs_f64());
    }

    pub fn report(&self, kind: Kind, detail: impl Display) {
        self.say(format!("{kind:?}: {detail}"));
        self.history.lock().anomalies.push(Anomaly { kind, detail: detail.to_string() });
    }

    /// For a client. The nemesis has one of its own, so that its choices do not depend on theirs.
    pub fn generator(&self) -> StdRng {
        let number = self.generators.fetch_add(1, Ordering::Relaxed) as u64 + 1;
        StdRng::seed_from_u64(self.plan.seed ^ (number << 32))
    }

    pub fn end(&self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.recreate.notify_one();
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    pub fn progressed(&self, client: &'static str, log: LogId, begun_at: Duration) {
        let mut progress = self.progress.lock();
        let newest = progress.entry((client, log)).or_default();
        *newest = begun_at.max(*newest);
    }

    /// The clients that have not got through with anything that was begun after `since`.
    pub fn unserved(&self, since: Duration) -> Vec<String> {
        let progress = self.progress.lock().clone();
        let (history, behind) = (self.history.lock(), progress.iter().filter(|it| *it.1 <= since));
        behind.map(|((client, log), _)| format!("{client} on {}", history.logs[*log])).collect()
    }

    pub fn bootstrap(&self) -> String {
        self.members.lock().values().cloned().collect::<Vec<_>>().join(",")
    }

    pub fn any_member(&self) -> usize {
        *self.members.lock().keys().choose(&mut rand::rng()).unwrap()
    }

    pub async fn connect(&self, node: usize) -> anyhow::Result<Connection> {
        let address = self.members.lock().get(&node).context("not a member")?.parse().unwrap();
        timeout(REQUEST_LIMIT, Connection::open(&Tcp, &address)).await?
    }

    /// Runs a command against any member. Its arguments are split at spaces.
    pub async fn cli(&self, command: &str) -> Output {
        let address = self.members.lock().values().choose(&mut rand::rng()).unwrap().clone();
        let mut process = Command::new(binary());
        process.args(command.split(' ')).args(["--bootstrap-server", &address]);
        process.kill_on_drop(true).output().await.unwrap()
    }
}
