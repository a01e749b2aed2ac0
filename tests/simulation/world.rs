//! One simulation: its seed, its brokers, and the history of what happened.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use alluvion_broker::{Broker, Platform};
use alluvion_client::{Client, Connection};
use alluvion_config::Settings;
use alluvion_metadata::view::MemoryPages;
use alluvion_protocol::admin::{ClusterStatus, Finding, Part, Request, Verified};
use alluvion_replication::MemoryDisk;
use alluvion_runtime::Runtime;
use object_store::prefix::PrefixStore;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{
    runtime::{Builder, RngSeed},
    time::{Instant, sleep, timeout},
};

use super::{
    host::Machine,
    network::{Socket, Wires},
    store::Store,
};

/// Virtual time that a wait may take before the cluster counts as stuck.
const PATIENCE: Duration = Duration::from_secs(300);

/// Another cluster has a block of this many node ids.
const CLUSTER_SIZE: usize = 10;

#[derive(Default)]
struct Slot {
    disk: Arc<MemoryDisk>,

    machine: Option<Arc<Machine>>,
    broker: Option<Arc<Broker>>,
}

pub struct World {
    pub wires: Wires,
    pub store: Store,
    /// For the other clusters, each under a prefix.
    pub other_store: Store,
    /// By their first broker.
    pub other_settings: Mutex<BTreeMap<usize, Vec<String>>>,
    random: Mutex<StdRng>,
    began: Instant,
    /// While set, disks and wires stall now and then.
    faulty: AtomicBool,
    has_zones: AtomicBool,
    settings: Mutex<Vec<String>>,
    slots: Mutex<BTreeMap<usize, Slot>>,
    history: Mutex<Vec<String>>,
    violations: Mutex<Vec<String>>,
    expected_failures: Mutex<Vec<&'static str>>,
}

pub struct Report {
    pub history: Vec<String>,
    pub violations: Vec<String>,
}

pub fn run(seed: u64, scenario: impl AsyncFnOnce(Arc<World>)) -> Report {
    let mut threads = Builder::new_current_thread();
    threads.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_be_bytes()));
    let threads =
        threads.unhandled_panic(tokio::runtime::UnhandledPanic::ShutdownRuntime).build().unwrap();
    let mut clients = tokio::task::LocalSet::new();
    clients.unhandled_panic(tokio::runtime::UnhandledPanic::ShutdownRuntime);
    let world = clients.block_on(&threads, async {
        let (wires, faulty, settings, slots, history, violations) = Default::default();
        let (random, began) = (Mutex::new(StdRng::seed_from_u64(seed)), Instant::now());
        let world = Arc::new(World {
            wires,
            store: Store::new(),
            other_store: Store::new(),
            other_settings: Default::default(),
            random,
            began,
            faulty,
            settings,
            slots,
            history,
            violations,
            expected_failures: Default::default(),
            has_zones: Default::default(),
        });
        scenario(world.clone()).await;
        let overwritten = [&world.store, &world.other_store].map(|it| it.overwritten.lock().pop());
        if let Some(key) = overwritten.into_iter().flatten().next() {
            world.violate(format!("a key is written once: {key} was given other bytes"));
        }
        world
    });
    drop((clients, threads));
    world.slots.lock().clear();
    Report { history: world.history.lock().clone(), violations: world.violations.lock().clone() }
}

/// Runs a scripted test on one broker.
pub fn with_broker(settings: &[&str], script: impl AsyncFnOnce(&Arc<World>, Connection)) {
    with_seeded_broker(1, settings, script);
}

pub fn with_seeded_broker(
    seed: u64,
    settings: &[&str],
    script: impl AsyncFnOnce(&Arc<World>, Connection),
) {
    let report = run(seed, async |world| {
        world.start_cluster(1, settings).await;
        script(&world, world.connect(0).await).await;
    });
    assert_eq!(report.violations, [""; 0]);
}

pub async fn pass(ms: u64) {
    sleep(Duration::from_millis(ms)).await;
}

impl World {
    pub fn between(&self, range: Range<u64>) -> u64 {
        self.random.lock().random_range(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.random.lock().random_bool(probability)
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn is_faulty(&self) -> bool {
        self.faulty.load(Ordering::Relaxed)
    }

    pub fn set_faulty(&self, faulty: bool) {
        self.faulty.store(faulty, Ordering::Relaxed);
    }

    /// Before the brokers start. Broker `n` is then in zone `n % 3`, and most clients in one of those.
    pub fn spread_over_zones(&self) {
        self.has_zones.store(true, Ordering::Relaxed);
    }

    pub fn note(&self, event: String) {
        self.history.lock().push(format!("{:9.3} {event}", self.elapsed().as_secs_f64()));
    }

    pub fn violate(&self, what: String) {
        self.note(format!("VIOLATION: {what}"));
        if !self.expected_failures.lock().iter().any(|reason| what.contains(reason)) {
            self.violations.lock().push(what);
        }
    }

    /// A broker may stop for this reason.
    pub fn expect_failure(&self, reason: &'static str) {
        self.expected_failures.lock().push(reason);
    }

    /// Whether anything that has happened so far was noted in these words.
    pub fn has_noted(&self, words: &str) -> bool {
        self.times_noted(words) > 0
    }

    pub fn times_noted(&self, words: &str) -> usize {
        self.history.lock().iter().filter(|event| event.contains(words)).count()
    }

    /// By a clock that is right.
    pub fn now_ms(&self) -> i64 {
        1_800_000_000_000 + self.elapsed().as_millis() as i64
    }

    /// For the brokers that start from now on.
    pub fn set(&self, key: &str, value: &str) {
        self.settings.lock().push(format!("{key}={value}"));
    }

    pub async fn restart(self: &Arc<Self>, node: usize) {
        self.crash(node);
        self.start(node);
        self.until("the broker is back", async || self.broker(node).is_some()).await;
    }

    /// Returns false, and records a violation, if `condition` does not come to hold.
    pub async fn until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) -> bool {
        let polled = async {
            while !condition().await {
                pass(200).await;
            }
        };
        let held = timeout(PATIENCE, polled).await.is_ok();
        if !held {
            self.violate(format!("stuck: waited in vain until {what}"));
        }
        held
    }

    pub async fn start_cluster(self: &Arc<Self>, size: usize, settings: &[&str]) {
        let seeds: Vec<_> = (0..size).map(|node| format!("{node}@broker-{node}:9093")).collect();
        let own = [format!("seeds={}", seeds.join(",")), "cluster.secret=simulated".to_owned()];
        *self.settings.lock() = settings.iter().map(ToString::to_string).chain(own).collect();
        (0..size).for_each(|node| self.start(node));
        self.until("the cluster has formed", async || {
            (0..size).all(|node| self.broker(node).is_some()) && self.is_healthy().await
        })
        .await;
    }

    /// Starts a broker on the disk that it last had, unless it is running.
    pub fn start(self: &Arc<Self>, node: usize) {
        if self.machine(node).is_some() {
            return;
        }
        let (host, mut settings) = (format!("broker-{node}"), Settings::default());
        let own = [
            // Many tests write records with times from 1970.
            ("log.retention.ms", "-1".to_owned()),
            // So that a test is of L0 and placeholders however fast it sends, unless it names another mode.
            ("storage.mode", "object".to_owned()),
            // Only scratch files go there, which have no names.
            ("data.dir", std::env::temp_dir().display().to_string()),
            ("node.id", node.to_string()),
            ("listen", format!("{host}:9092")),
            ("advertise", format!("{host}:9092")),
        ];
        let peer =
            [("peer.listen", format!("{host}:9093")), ("peer.advertise", format!("{host}:9093"))];
        own.iter().chain(&peer).for_each(|(key, value)| settings.set(key, value).unwrap());
        settings.rack =
            self.has_zones.load(Ordering::Relaxed).then(|| format!("zone-{}", node % 3));
        let first = node / CLUSTER_SIZE * CLUSTER_SIZE;
        let (shared, store) = match self.other_settings.lock().get(&first) {
            Some(other) => (
                other.clone(),
                alluvion_storage::Store::with_parts(PrefixStore::new(
                    self.other_store.clone(),
                    first.to_string(),
                )),
            ),
            None => (
                self.settings.lock().clone(),
                alluvion_storage::Store::with_parts(self.store.clone()),
            ),
        };
        let lent = self.store.clone();
        shared
            .iter()
            .filter_map(|pair| pair.split_once('='))
            .for_each(|(key, value)| settings.set(key, value).unwrap());

        let machine = Machine::new(self, host.clone());
        let (runtime, mut slots) = (Runtime::new(machine.clone()), self.slots.lock());
        let slot = slots.entry(node).or_default();
        (slot.machine, slot.broker) = (Some(machine), None);

        let platform = Platform {
            runtime: runtime.clone(),
            network: Arc::new(Socket { world: self.clone(), host }),
            disk: slot.disk.clone(),
            pages: Arc::<MemoryPages>::default(),
            store,
            open_store: Arc::new(move |_, _| Ok(alluvion_storage::Store::plain(lent.clone()))),
        };
        let (world, host) = (self.clone(), runtime.clone());
        runtime.spawn(async move {
            match alluvion_broker::start(settings, platform).await {
                Ok(broker) => world.slots.lock().get_mut(&node).unwrap().broker = Some(broker),
                Err(error) => host.fail(format!("{error:#}")),
            }
        });
    }

    /// `None` unless the broker is running.
    pub fn machine(&self, node: usize) -> Option<Arc<Machine>> {
        self.slots.lock().get(&node)?.machine.clone().filter(|machine| !machine.has_crashed())
    }

    /// `None` unless the broker is running and has become ready.
    pub fn broker(&self, node: usize) -> Option<Arc<Broker>> {
        self.machine(node).and(self.slots.lock().get(&node)?.broker.clone())
    }

    pub fn disk(&self, node: usize) -> Arc<MemoryDisk> {
        self.slots.lock()[&node].disk.clone()
    }

    pub fn crash(&self, node: usize) {
        self.machine(node).inspect(|machine| machine.crash());
    }

    pub fn wipe(&self, node: usize) {
        self.crash(node);
        self.slots.lock().insert(node, Slot::default());
    }

    /// As a snapshot of its volume would have it, whether or not the broker runs.
    pub fn copy_disk(&self, node: usize) -> MemoryDisk {
        MemoryDisk::clone(&self.slots.lock()[&node].disk)
    }

    /// Crashes the broker, and gives it this disk.
    pub fn put_back(&self, node: usize, disk: MemoryDisk) {
        self.wipe(node);
        self.slots.lock().entry(node).or_default().disk = Arc::new(disk);
    }

    /// Pauses a broker and forgets it, so that another can take its name and it can still wake.
    pub fn lose_touch(&self, node: usize) -> Option<Arc<Machine>> {
        let machine = self.machine(node).filter(|_| self.broker(node).is_some())?;
        machine.pause();
        self.slots.lock().insert(node, Slot::default());
        Some(machine)
    }

    /// As SIGTERM does.
    pub async fn stop(&self, node: usize) {
        if let Some((machine, broker)) = self.machine(node).zip(self.broker(node)) {
            let stopped = Runtime::new(machine.clone()).start(async move { broker.stop().await });
            let _ = timeout(Duration::from_secs(30), stopped).await;
            machine.crash();
        }
    }

    fn socket(self: &Arc<Self>) -> Socket {
        Socket { world: self.clone(), host: "client".to_owned() }
    }

    /// A client that begins with a random one of the running brokers.
    pub fn client(self: &Arc<Self>) -> Client {
        self.client_of(0)
    }

    /// The same for the cluster with this first broker.
    pub fn client_of(self: &Arc<Self>, first: usize) -> Client {
        let others = self.other_settings.lock().clone();
        let cluster_of = |node: &usize| {
            Some(node / CLUSTER_SIZE * CLUSTER_SIZE)
                .filter(|it| others.contains_key(it))
                .unwrap_or(0)
        };
        let nodes: Vec<_> =
            self.slots.lock().keys().copied().filter(|it| cluster_of(it) == first).collect();
        let mut nodes: Vec<_> =
            nodes.into_iter().filter(|node| self.broker(*node).is_some()).collect();
        let first = self.between(0..nodes.len().max(1) as u64) as usize;
        nodes.rotate_left(first);
        Client::new(
            Arc::new(self.socket()),
            nodes.iter().map(|node| format!("broker-{node}:9092").parse().unwrap()).collect(),
        )
    }

    pub async fn connect(self: &Arc<Self>, node: usize) -> Connection {
        self.try_connect(node).await.unwrap()
    }

    pub async fn try_connect(self: &Arc<Self>, node: usize) -> anyhow::Result<Connection> {
        Connection::open(&self.socket(), &format!("broker-{node}:9092").parse().unwrap()).await
    }

    pub async fn leader(
        self: &Arc<Self>,
        topic: &str,
        partition: i32,
    ) -> anyhow::Result<Connection> {
        let connect = async {
            let mut client = self.client();
            client.zone = self
                .has_zones
                .load(Ordering::Relaxed)
                .then(|| format!("zone-{}", self.between(0..4)));
            let leader = client.topic(topic, false).await?.partitions[partition as usize].leader_id;
            client.to(leader.0).await
        };
        timeout(Duration::from_secs(1), connect).await?
    }

    pub async fn admin(self: &Arc<Self>, request: Request) -> Option<ClusterStatus> {
        let ask = async { self.client().any().await.ok()?.admin(&request).await.ok() };
        timeout(Duration::from_secs(10), ask).await.ok()?
    }

    /// What `cluster health` would say, or nothing if nobody answers.
    pub async fn problems(self: &Arc<Self>) -> String {
        self.admin(Request::ClusterStatus)
            .await
            .map(|it| [it.problems, it.warnings].concat().join("; "))
            .unwrap_or_default()
    }

    /// The findings of one part of `storage verify` or `repair`, on one broker.
    pub async fn verify(
        self: &Arc<Self>,
        node: usize,
        part: Part,
        accepts_loss: bool,
    ) -> anyhow::Result<Vec<Finding>> {
        let (mut connection, mut next, mut findings) =
            (self.try_connect(node).await?, Some(part), Vec::new());
        while let Some(part) = next {
            let request = Request::Verify { part, accepts_loss };
            let verified: Verified = timeout(PATIENCE / 5, connection.admin(&request)).await??;
            findings.extend(verified.findings);
            next = verified.next;
        }
        Ok(findings)
    }

    pub async fn is_healthy(self: &Arc<Self>) -> bool {
        self.admin(Request::ClusterStatus)
            .await
            .is_some_and(|it| it.problems.is_empty() && it.warnings.is_empty())
    }
}
