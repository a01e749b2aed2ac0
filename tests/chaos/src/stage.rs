//! What the clients, the nemesis and the checks share while a campaign runs.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use alluvion_client::{Client, Connection};
use alluvion_harness::{PATIENCE, binary};
use alluvion_runtime::Tcp;
use anyhow::{Context, ensure};
use futures::FutureExt;
use parking_lot::Mutex;
use rand::{SeedableRng, rngs::StdRng, seq::IteratorRandom};
use tokio::{
    process::Command,
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    Plan,
    history::{Anomaly, History, Kind, LogId},
};

/// How long a client waits for one answer.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Addresses {
    pub kafka: String,
    pub admin: String,
}

/// How far the round has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Running,
    Over,
    /// It has ended with the loss of every disk.
    Lost,
}

pub struct Stage {
    pub plan: Plan,
    pub history: Mutex<History>,
    pub members: Mutex<BTreeMap<usize, Addresses>>,
    /// Asks for the short-lived topic to be deleted and created again.
    pub recreate: Notify,
    /// For each client and log, when the newest operation that has succeeded was begun.
    progress: Mutex<BTreeMap<(&'static str, LogId), Duration>>,
    began: Instant,
    generators: AtomicUsize,
    phase: Mutex<Phase>,
}

impl Stage {
    pub fn new(plan: Plan) -> Self {
        let (history, members, recreate, progress, generators, phase) = Default::default();
        let began = Instant::now();
        Self { plan, history, members, recreate, progress, began, generators, phase }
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

    pub fn begin(&self) {
        *self.phase.lock() = Phase::Running;
        self.progress.lock().clear();
        self.recreate.notified().now_or_never();
    }

    /// Only the first call of a round counts.
    pub fn end(&self, phase: Phase) {
        if !self.is_over() {
            *self.phase.lock() = phase;
            self.recreate.notify_one();
        }
    }

    pub fn is_over(&self) -> bool {
        *self.phase.lock() != Phase::Running
    }

    pub fn is_lost(&self) -> bool {
        *self.phase.lock() == Phase::Lost
    }

    pub fn is_stuck(&self) -> bool {
        self.history.lock().anomalies.iter().any(|it| it.kind == Kind::Unavailable)
    }

    /// Tries again until `attempt` succeeds. If it does not for long, its last error is an anomaly.
    pub async fn insist<T>(
        &self,
        kind: Kind,
        mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> Option<T> {
        let deadline = self.now() + PATIENCE;
        loop {
            match timeout(PATIENCE, attempt()).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(it) => return Some(it),
                Err(error) if self.now() > deadline => {
                    self.report(kind, format!("{error:#}"));
                    return None;
                }
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
        }
    }

    pub fn watch(&self, client: &'static str, log: LogId) {
        self.progress.lock().insert((client, log), Duration::ZERO);
    }

    /// It counts only for a client that is watched.
    pub fn progressed(&self, client: &'static str, log: LogId, begun_at: Duration) {
        if let Some(newest) = self.progress.lock().get_mut(&(client, log)) {
            *newest = begun_at.max(*newest);
        }
    }

    /// The clients that have not got through with anything that was begun after `since`.
    pub fn unserved(&self, since: Duration, but: &[&str]) -> Vec<String> {
        let (progress, history) = (self.progress.lock().clone(), self.history.lock());
        let behind =
            progress.iter().filter(|((client, _), at)| **at <= since && !but.contains(client));
        behind.map(|((client, log), _)| format!("{client} on {}", history.logs[*log])).collect()
    }

    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.members.lock().values().map(|it| it.kafka.clone())).join(",")
    }

    pub fn any_addresses(&self) -> Addresses {
        self.members.lock().values().choose(&mut rand::rng()).unwrap().clone()
    }

    /// It begins with any member.
    pub fn client(&self) -> Client {
        Client::new(Arc::new(Tcp), vec![self.any_addresses().kafka.parse().unwrap()])
    }

    pub async fn leader(&self, topic: &str, partition: i32) -> anyhow::Result<Connection> {
        let mut client = self.client();
        let partitions = client.topic(topic, false).await?.partitions;
        client
            .to(partitions.get(partition as usize).context("no such partition")?.leader_id.0)
            .await
    }

    pub fn any_member(&self) -> usize {
        *self.members.lock().keys().choose(&mut rand::rng()).unwrap()
    }

    pub async fn connect(&self, node: usize) -> anyhow::Result<Connection> {
        let address =
            self.members.lock().get(&node).context("not a member")?.kafka.parse().unwrap();
        timeout(REQUEST_LIMIT, Connection::open(&Tcp, &address)).await?
    }

    /// Runs a command against any member, and returns what it has printed. Its arguments are split at spaces.
    pub async fn cli(&self, command: &str) -> anyhow::Result<String> {
        let mut process = Command::new(binary());
        process.args(command.split(' ')).args(["--bootstrap-server", &self.any_addresses().kafka]);
        let output = process.kill_on_drop(true).output().await?;
        let [printed, said] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(output.status.success(), "{command}: {printed}{said}");
        Ok(printed.into_owned())
    }
}
