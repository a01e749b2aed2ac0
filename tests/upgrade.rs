//! A cluster moves from the last release to this build, under load. `make check-upgrade` runs it.

mod transactions;

use std::path::Path;

use alluvion_client::Connection;
use alluvion_harness::last_release;
use alluvion_harness::{
    Broker, Cluster, binary, eventually, kafka, load::Load, transactor::Transactor,
};
use alluvion_metadata::controller::VERSIONS;

use transactions::Transactions;

const PARTITIONS: i32 = 6;
/// Short enough that each mix of releases reconciles, checkpoints and collects.
const SETTINGS: &[&str] = &[
    "reconciler.interval.ms=1s",
    "metastore.checkpoint.interval.ms=1s",
    "gc.grace.ms=1s",
    "offsets.topic.num.partitions=3",
];

struct Trial {
    cluster: Cluster,
    loads: Vec<Load>,
    transactions: Transactions,
}

impl Trial {
    async fn start(program: &Path) -> Self {
        let mut cluster = Cluster::new(3, SETTINGS);
        cluster.brokers.iter_mut().for_each(|broker| broker.program = program.into());
        cluster.start().await;
        let (broker, mut loads) = (&cluster.brokers[0], Vec::new());
        for mode in ["object", "replicated"] {
            let create = format!("topic create {mode} --partitions {PARTITIONS}");
            broker.cli(&format!("{create} --config storage.mode={mode}")).await;
            loads.push(Load::start(&cluster.bootstrap(), mode, PARTITIONS, 100));
        }
        let transactions = Transactions::start(&cluster).await;
        Self { cluster, loads, transactions }
    }

    /// Waits until every client has come further, and then until what they had written is in L1.
    async fn progresses(&self) {
        for load in &self.loads {
            load.progresses().await;
        }
        self.transactions.progress().await;
        self.cluster.brokers[0].reconciled_so_far().await;
    }

    async fn move_to(&mut self, node: usize, program: &Path) {
        move_to(&mut self.cluster, node, program).await;
        self.progresses().await;
    }

    /// Asks each broker in turn, until the one that leads or coordinates has agreed.
    async fn ask_around<T>(&self, mut ask: impl AsyncFnMut(&mut Connection) -> anyhow::Result<T>) {
        let mut brokers = self.cluster.brokers[..3].iter().cycle();
        let is_granted = async || ask(&mut brokers.next().unwrap().connect().await).await.is_ok();
        eventually("a broker has granted the request", is_granted).await;
    }

    /// Begins a transaction with one record and one offset, whose topic, id and group are `name`.
    async fn begin_transaction(&self, name: &str) -> Transactor {
        self.cluster.brokers[0].cli(&format!("topic create {name}")).await;
        let mut one = Transactor::new(name, name, false);
        self.ask_around(async |broker| one.init(broker).await).await;
        self.ask_around(async |broker| one.add(broker, 0).await).await;
        let batch = one.batch(0, &kafka::record(name));
        self.ask_around(async |broker| one.send(broker, 0, batch.clone()).await).await;
        self.ask_around(async |broker| one.commit_offset(broker, 1).await).await;
        one
    }

    async fn version(&self) -> u64 {
        self.cluster.brokers[0].cli_json("cluster status").await["version"].as_u64().unwrap()
    }
}

/// As the manual tells an operator to.
async fn move_to(cluster: &mut Cluster, node: usize, program: &Path) {
    let broker = &mut cluster.brokers[node];
    broker.stop().await;
    broker.program = program.into();
    broker.start().await;
    cluster.healthy().await;
}

async fn assert_refused(broker: &mut Broker, program: &Path) {
    broker.program = program.into();
    let said = broker.refusal().await;
    assert!(said.contains("version"), "{said}");
}

#[tokio::test]
#[ignore = "needs the last release; make check-upgrade runs it"]
async fn three_brokers_roll_forward_back_and_forward_and_keep_every_record() {
    let (old, new) = (last_release(), binary());
    let mut trial = Trial::start(&old).await;
    trial.progresses().await;
    let old_version = trial.version().await;
    let mut early = trial.begin_transaction("early").await;
    trial.ask_around(async |broker| early.end(broker, true).await).await;
    let mut spanning = trial.begin_transaction("spanning").await;

    for node in 0..3 {
        trial.move_to(node, &new).await;
    }
    trial.move_to(1, &old).await;
    let refusal = trial.cluster.brokers[0].try_cli(&["cluster", "upgrade", "--yes"], b"").await;
    assert_eq!(trial.version().await, old_version, "{refusal:?}");
    trial.move_to(1, &new).await;
    assert_eq!(trial.version().await, old_version);

    trial.cluster.brokers[0].cli("cluster upgrade --yes").await;
    assert_eq!(trial.version().await, u64::from(*VERSIONS.end()));
    trial.progresses().await;
    let broker = &mut trial.cluster.brokers[2];
    broker.stop().await;
    assert_refused(broker, &old).await;
    broker.program = new;
    broker.start().await;
    assert_refused(trial.cluster.add(), &old).await;
    trial.cluster.healthy().await;
    trial.ask_around(async |broker| spanning.end(broker, true).await).await;
    trial.progresses().await;

    let broker = &trial.cluster.brokers[0];
    for load in &mut trial.loads {
        load.verify().await;
    }
    trial.transactions.verify(broker).await;
    for name in ["early", "spanning"] {
        assert_eq!(broker.cli(&format!("consume {name}")).await, format!("{name}\n"));
        let group = broker.cli_json(&format!("group describe {name}")).await;
        assert_eq!(group["partitions"][0]["offset"], 1);
    }
    broker.reconciled().await;
    broker.cli("storage verify").await;
}

#[tokio::test]
#[ignore = "needs the last release; make check-upgrade runs it"]
async fn a_broker_of_the_last_release_is_reached_through_a_relay() {
    let mut cluster = Cluster::new(3, SETTINGS).with_relays().await;
    cluster.brokers.iter_mut().for_each(|broker| broker.program = last_release());
    cluster.start().await;
    for node in [1, 2] {
        move_to(&mut cluster, node, &binary()).await;
    }
    cluster.brokers[0].cli(&format!("topic create t --partitions {PARTITIONS}")).await;
    let mut load = Load::start(&cluster.bootstrap(), "t", PARTITIONS, 100);
    for (cut, relayed) in [(Some((0, 2)), 1), (None, 0)] {
        cluster.cut(cut);
        cluster.brokers[2].has_relayed_links(relayed).await;
        cluster.healthy().await;
        load.progresses().await;
    }
    load.verify().await;
}
