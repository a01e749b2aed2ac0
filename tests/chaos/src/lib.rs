//! Real brokers on MinIO and real clients, under storms of faults. Clients write what they did and
//! saw into one history, and the checker judges that at the end. It needs Linux.

#![allow(clippy::disallowed_methods)]

mod aftermath;
mod check;
mod clients;
mod history;
mod levels;
mod nemesis;
mod site;
mod stage;

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use alluvion_harness::repository;
use tokio::time::Instant;

pub use history::{Anomaly, Kind};
pub use nemesis::Fault;

use crate::{clients::Clients, nemesis::Nemesis, site::Site, stage::Stage};

#[derive(Clone)]
pub struct Plan {
    pub seed: u64,
    pub length: Duration,
    pub brokers: usize,
    pub records_per_second: u32,
    /// With none, it is a steady run.
    pub faults: Vec<Fault>,
    /// How soon after each storm every client must be served again.
    pub recovery: Duration,
}

impl Plan {
    /// The longest that a write may take to land after the store has failed it.
    fn latest_write(&self) -> Duration {
        (self.length / 6).min(Duration::from_secs(240))
    }
}

/// Prints what it does and finds. After an anomaly, it leaves the logs and the history in `target/chaos`.
pub async fn run(plan: Plan) -> Vec<Anomaly> {
    let stage = Arc::new(Stage::new(plan.clone()));
    let mut site = Site::start(stage.clone()).await;
    let clients = Clients::start(&stage).await;
    if plan.faults.is_empty() {
        levels::watch(&stage, &mut site).await;
    } else {
        let (mut nemesis, end) = (Nemesis::new(stage.clone()), Instant::now() + plan.length);
        let mut slowest = Duration::ZERO;
        let is_stuck =
            || stage.history.lock().anomalies.iter().any(|it| it.kind == Kind::Unavailable);
        while Instant::now() < end && !is_stuck() {
            nemesis.storm(&mut site).await;
            slowest = slowest.max(nemesis.calm(&mut site).await);
        }
        let total: usize = nemesis.counts.values().sum();
        println!("{total} faults: {:?}", nemesis.counts);
        println!("service was back within {slowest:.1?} of each storm");
    }
    clients.stop().await;
    aftermath::settle(&stage, &mut site).await;

    let history = stage.history.lock();
    let anomalies = [history.anomalies.clone(), check::check(&history)].concat();
    println!("{}", history.summary());
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    anomalies.iter().for_each(|it| kinds.entry(it.kind).or_default().push(&it.detail));
    for (kind, details) in &kinds {
        println!("ANOMALY {kind:?}, {} times", details.len());
        details.iter().take(8).for_each(|detail| println!("    {detail}"));
    }
    if anomalies.is_empty() {
        println!("no anomaly");
    } else {
        let folder = repository("target/chaos").join(plan.seed.to_string());
        fs::create_dir_all(&folder).unwrap();
        site.save_logs(&folder);
        history.save(&folder.join("history")).unwrap();
        println!("the logs and the history are in target/chaos/{}", plan.seed);
    }
    anomalies
}
