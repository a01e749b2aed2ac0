//! Real brokers on MinIO and real clients, under storms of faults. Clients write what they did and
//! saw into a history, and the checker judges that. It needs Linux.
//!
//! A campaign is a row of rounds on one cluster. Each round has new topics, clients and a history of its own.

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

use crate::{clients::Clients, history::History, nemesis::Nemesis, site::Site, stage::Stage};

const LONGEST_ROUND: Duration = Duration::from_secs(600);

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
    let (mut nemesis, end) = (Nemesis::new(stage.clone()), Instant::now() + plan.length);
    let mut ends_in_restore = plan.faults.contains(&Fault::LostCluster);
    loop {
        let until = end.min(Instant::now() + LONGEST_ROUND);
        let history = round(&stage, &mut site, &mut nemesis, until, ends_in_restore).await;
        let anomalies = judge(&history, &site, &plan);
        println!("{}", nemesis.summary());
        if !anomalies.is_empty() || Instant::now() >= end {
            return anomalies;
        }
        site.during(clients::clear(&stage, &history)).await;
        // A restore excuses some losses, so every other round goes without one.
        ends_in_restore ^= plan.faults.contains(&Fault::LostCluster);
    }
}

async fn round(
    stage: &Arc<Stage>,
    site: &mut Site,
    nemesis: &mut Nemesis,
    until: Instant,
    ends_in_restore: bool,
) -> History {
    stage.begin();
    let mut clients = Clients::start(stage, site).await;
    if stage.plan.faults.is_empty() {
        levels::watch(stage, site).await;
    } else {
        let was_upgrading = site.is_upgrading;
        while !stage.is_stuck() {
            // The round of the upgrade ends one storm after it.
            let is_last = was_upgrading && !site.is_upgrading;
            nemesis.storm(site).await;
            nemesis.calm(site).await;
            if is_last || (!was_upgrading && Instant::now() >= until) {
                break;
            }
        }
    }
    if ends_in_restore && !stage.is_stuck() {
        let safe = nemesis.lose_cluster(site).await;
        site.during(clients.stop()).await;
        aftermath::await_restore(stage, site).await;
        stage.history.lock().forget_after(&safe);
    } else {
        site.during(clients.stop()).await;
    }
    aftermath::settle(stage, site, &clients).await;
    std::mem::take(&mut stage.history.lock())
}

fn judge(history: &History, site: &Site, plan: &Plan) -> Vec<Anomaly> {
    let anomalies = [history.anomalies.clone(), check::check(history)].concat();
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
