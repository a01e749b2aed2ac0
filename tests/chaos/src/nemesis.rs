//! Storms of overlapping faults, and the calm after each.

mod faults;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_harness::{PATIENCE, binary};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

use faults::Active;
pub use faults::Fault;

use crate::{
    clients::{BACKGROUND, settle_modes},
    history::{Kind, Safe},
    site::Site,
    stage::{Phase, Stage},
};

const FAULTS_IN_A_STORM: usize = 10;
const MOST_AT_ONCE: usize = 3;
const TICK: Duration = Duration::from_millis(100);
/// What a cluster that is well has acknowledged is in the bucket within this time.
const SAFE_AFTER: Duration = Duration::from_secs(5);
/// These would still be under way when every disk is lost, or would make a restore ask for an operator.
const NOT_BEFORE_A_RESTORE: [Fault; 3] =
    [Fault::JoinOrLeave, Fault::RecreateTopic, Fault::LostCheckpoint];

pub struct Nemesis {
    stage: Arc<Stage>,
    random: StdRng,
    /// Faults are dealt from a shuffled deck, so that a short campaign has every kind.
    deck: Vec<Fault>,
    active: Vec<Active>,
    /// A disk has been lost since the cluster was last healthy. Losing another could lose a majority.
    has_lost_disk: bool,
    leaving: Option<(usize, JoinHandle<()>)>,

    counts: BTreeMap<Fault, usize>,
    /// The longest that a client has gone unserved after a storm.
    slowest: Duration,
}

impl Nemesis {
    pub fn new(stage: Arc<Stage>) -> Self {
        let random = StdRng::seed_from_u64(stage.plan.seed);
        let (deck, active, has_lost_disk, leaving, counts, slowest) = Default::default();
        Self { stage, random, deck, active, has_lost_disk, leaving, counts, slowest }
    }

    pub fn summary(&self) -> String {
        let (total, Self { counts, slowest, .. }) = (self.counts.values().sum::<usize>(), self);
        format!(
            "{total} faults so far: {counts:?}\nservice was back within {slowest:.1?} of each storm"
        )
    }

    async fn tick(&mut self, site: &mut Site) {
        sleep(TICK).await;
        let now = self.stage.now();
        for fault in self.active.extract_if(.., |fault| fault.until <= now).collect::<Vec<_>>() {
            self.heal(site, fault);
        }
        if let Some((node, _)) = self.leaving.take_if(|(_, task)| task.is_finished()) {
            self.stage.say(format!("broker {node} has left"));
            site.remove(node);
        }
        site.supervise();
    }

    async fn pass(&mut self, site: &mut Site, time: Duration) {
        let due = self.stage.now() + time;
        while self.stage.now() < due || self.active.len() >= MOST_AT_ONCE {
            self.tick(site).await;
        }
    }

    /// Waits a while, and begins the next fault of the deck that can be done.
    async fn strike(&mut self, site: &mut Site, but: &[Fault]) {
        let wait = Duration::from_millis(self.random.random_range(0..7000));
        self.pass(site, wait).await;
        if site.is_upgrading && self.random.random_bool(0.25) {
            self.deck.push(Fault::Upgrade);
        }
        for _ in 0..self.stage.plan.faults.len() {
            if self.deck.is_empty() {
                self.deck = self.stage.plan.faults.clone();
                self.deck.shuffle(&mut self.random);
            }
            let fault = self.deck.pop().unwrap();
            if !but.contains(&fault) && self.inflict(site, fault).await.is_some() {
                *self.counts.entry(fault).or_default() += 1;
                break;
            }
        }
    }

    /// Returns once its last fault has ended.
    pub async fn storm(&mut self, site: &mut Site) {
        for _ in 0..FAULTS_IN_A_STORM {
            self.strike(site, &[]).await;
        }
        while !self.active.is_empty() {
            self.tick(site).await;
        }
    }

    /// Ends the round with the loss of every disk, either in a calm or some faults into a storm.
    pub async fn lose_cluster(&mut self, site: &mut Site) -> Safe {
        let stage = self.stage.clone();
        site.during(settle_modes(&stage, &mut self.random)).await;
        site.during(stage.insist(Kind::Damage, async || stage.cli("storage verify").await)).await;
        let safe = stage.history.lock().safe_at(stage.now());
        self.pass(site, SAFE_AFTER).await;
        for _ in 0..self.random.random_range(0..3) * 2 {
            self.strike(site, &NOT_BEFORE_A_RESTORE).await;
        }
        stage.say("every disk is lost");
        stage.end(Phase::Lost);
        while let Some(fault) = self.active.pop() {
            self.heal(site, fault);
        }
        site.lose_every_disk();
        *self.counts.entry(Fault::LostCluster).or_default() += 1;
        self.has_lost_disk = false;
        safe
    }

    /// Waits until all clients but these have got through with something that they began after `since`.
    async fn await_service(
        &mut self,
        site: &mut Site,
        since: Duration,
        limit: Duration,
        but: &[&str],
    ) {
        let (stage, mut last) = (self.stage.clone(), String::new());
        while let Some(client) = stage.unserved(since, but).pop()
            && stage.now() < since + limit
        {
            last = client;
            self.tick(site).await;
        }
        let (unserved, took) = (stage.unserved(since, but), stage.now() - since);
        if !unserved.is_empty() {
            let status = site.during(stage.cli("cluster status")).await;
            let status = status.unwrap_or_else(|error| error.to_string());
            stage.report(Kind::Unavailable, format!("{unserved:?}\n{status}"));
        } else if !last.is_empty() {
            stage.say(format!("calm: served after {took:.1?}, last {last}"));
        }
    }

    /// Waits until every client is served and the cluster is whole.
    pub async fn calm(&mut self, site: &mut Site) {
        let (stage, began) = (self.stage.clone(), self.stage.now());
        self.await_service(site, began, stage.plan.recovery, &BACKGROUND).await;
        self.slowest = self.slowest.max(stage.now() - began);
        self.await_service(site, began, PATIENCE, &[]).await;
        let left = async {
            while self.leaving.is_some() {
                self.tick(site).await;
            }
        };
        if timeout(PATIENCE, left).await.is_err() {
            stage.report(Kind::Unavailable, "a broker cannot leave");
        }
        match site.during(stage.cli("cluster health --wait --timeout 120")).await {
            Ok(_) => self.has_lost_disk = false,
            Err(error) => {
                stage.report(Kind::Unavailable, format!("the cluster is not whole: {error}"))
            }
        }
        if site.is_upgrading && site.machines.values().all(|it| it.broker.program == binary()) {
            let upgrade = async || stage.cli("cluster upgrade --yes").await;
            site.during(stage.insist(Kind::Unavailable, upgrade)).await;
            stage.say("the cluster version is raised");
            site.is_upgrading = false;
        }
    }
}
