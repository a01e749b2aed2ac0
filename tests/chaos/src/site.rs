//! The brokers' machines, the network between them and their store.

mod disk;
mod machine;
mod starver;
pub mod store;

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use alluvion_harness::{Minio, Relays, eventually, last_release};
use tokio::time::sleep;

pub use machine::Machine;

use crate::{
    Fault,
    history::Kind,
    stage::{Addresses, Stage},
};

/// Where the cluster is in the bucket.
pub const PREFIX: &str = "chaos";

const SETTINGS: &[&str] = &[
    "reconciler.interval.ms=500",
    "metastore.checkpoint.interval.ms=500",
    "gc.grace.ms=0",
    "gc.sweep.interval.ms=10s",
    "log.initial.task.delay.ms=1s",
    "log.retention.check.interval.ms=1s",
    "memory.limit.bytes=256MiB",
    // About what a broker is sent, so that `auto` keeps changing its mind.
    "storage.auto.bytes.per.second=64KiB",
    "auto.create.topics.enable=false",
    // Clocks jump by more than the default allows.
    "log.message.timestamp.after.max.ms=86400000",
    "offsets.topic.num.partitions=6",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.session.timeout.ms=8s",
    "group.consumer.heartbeat.interval.ms=1s",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=1s",
];

pub struct Site {
    stage: Arc<Stage>,
    /// By node id. They go before the store does.
    pub machines: BTreeMap<usize, Machine>,
    retired_logs: BTreeMap<usize, String>,
    /// The cluster was founded by the last release, and still has its cluster version.
    pub is_upgrading: bool,
    pub incarnation: u32,
    pub relays: Relays,
    pub minio: Minio,
}

impl Site {
    pub async fn start(stage: Arc<Stage>) -> Self {
        let (machines, retired_logs, relays) = Default::default();
        let (is_upgrading, minio) =
            (stage.plan.faults.contains(&Fault::Upgrade), Minio::start().await);
        let mut site =
            Self { stage, machines, retired_logs, is_upgrading, incarnation: 1, relays, minio };
        for _ in 0..site.stage.plan.brokers {
            site.add().await;
        }
        for machine in site.machines.values_mut().filter(|_| is_upgrading) {
            machine.broker.program = last_release();
        }
        site.supervise();
        for machine in site.machines.values_mut() {
            machine.broker.ready().await;
        }
        let stage = &site.stage;
        eventually("the cluster is up", async || stage.cli("cluster health").await.is_ok()).await;
        site
    }

    /// A machine with the next id, in the zone that has the fewest. The supervisor starts its broker.
    pub async fn add(&mut self) -> usize {
        let node = self.machines.len() + self.retired_logs.len();
        let in_zone = |zone: &usize| self.machines.values().filter(|it| it.zone == *zone).count();
        let zone = (0..3).min_by_key(in_zone).unwrap();
        let mut machine = Machine::new((node, zone), SETTINGS, &self.minio, &self.relays).await;
        // The others keep their real disks, and real fsyncs.
        if self.stage.plan.faults.contains(&Fault::FullDisk) && node % 2 == 1 {
            machine.use_small_disk();
        }
        let (kafka, admin) = (machine.broker.address(), machine.broker.admin_port.to_string());
        self.stage.members.lock().insert(node, Addresses { kafka, admin });
        self.machines.insert(node, machine);
        node
    }

    pub fn remove(&mut self, node: usize) {
        self.stage.members.lock().remove(&node);
        self.retired_logs.insert(node, self.machines.remove(&node).unwrap().broker.log());
    }

    /// Wipes every disk, and tells the brokers to restore the cluster when they start.
    pub fn lose_every_disk(&mut self) {
        self.machines.values_mut().for_each(Machine::kill);
        for machine in self.machines.values_mut() {
            machine.wipe();
            machine.broker.settings.retain(|it| !it.starts_with("restore="));
            machine.broker.settings.push(format!("restore={}", self.incarnation));
        }
        self.incarnation += 1;
    }

    /// Starts every broker that should be running and is not, as an init system would.
    pub fn supervise(&mut self) {
        let seeds = self.machines.iter().map(|(node, machine)| format!("{node}@{}", machine.relay));
        let seeds = seeds.collect::<Vec<_>>().join(",");
        for (node, machine) in &mut self.machines {
            if let Err(last_words) = machine.supervise(&seeds) {
                self.stage.report(Kind::Failure, format!("broker {node} stopped: {last_words}"));
            }
        }
    }

    /// Keeps the brokers running until `future` ends.
    pub async fn during<T>(&mut self, future: impl Future<Output = T>) -> T {
        let supervise = async {
            loop {
                self.supervise();
                sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! { output = future => output, never = supervise => never }
    }

    /// Does what a restore has advised for a mirror's files, once the mirror has caught up.
    pub async fn delete_spare_copies(&self) {
        let logs = String::from_iter(self.machines.values().map(|it| it.broker.log()));
        for line in logs
            .lines()
            .filter(|it| it.ends_with("delete it once the mirror has copied them again"))
        {
            let key = line.split(' ').find(|it| it.starts_with("l1/")).unwrap();
            store::delete(self, &format!("{PREFIX}/{key}").into()).await;
        }
    }

    pub fn save_logs(&self, folder: &Path) {
        let logs = self.machines.iter().map(|(node, machine)| (*node, machine.broker.log()));
        for (node, log) in logs.chain(self.retired_logs.clone()) {
            fs::write(folder.join(format!("broker-{node}.log")), log).unwrap();
        }
    }
}
