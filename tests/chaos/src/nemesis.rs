//! Storms of overlapping faults, and the calm after each.

mod faults;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_harness::PATIENCE;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

use faults::Active;
pub use faults::Fault;

use crate::{history::Kind, site::Site, stage::Stage};

const FAULTS_IN_A_STORM: usize = 10;
const MOST_AT_ONCE: usize = 3;
const TICK: Duration = Duration::from_millis(100);

pub struct Nemesis {
    stage: Arc<Stage>,
    random: StdRng,
    /// Faults are dealt from a shuffled deck, so that a short campaign has every kind.
    deck: Vec<Fault>,
    active: Vec<Active>,
    /// A disk has been lost since the cluster was last healthy. Losing another could lose a majority.
    has_lost_disk: bool,
    leaving: Option<(usize, JoinHandle<()>)>,
    pub counts: BTreeMap<Fault, usize>,
}

impl Nemesis {
    pub fn new(stage: Arc<Stage>) -> Self {
        let (random, (deck, active, leaving, counts)) =
            (StdRng::seed_from_u64(stage.plan.seed), Default::default());
        Self { stage, random, deck, active, has_lost_disk: false, leaving, counts }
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

    /// Returns once its last fault has ended.
    pub async fn storm(&mut self, site: &mut Site) {
        for _ in 0..FAULTS_IN_A_STORM {
            let due = self.stage.now() + Duration::from_millis(self.random.random_range(0..7000));
            while self.stage.now() < due || self.active.len() >= MOST_AT_ONCE {
                self.tick(site).await;
            }
            for _ in 0..self.stage.plan.faults.len() {
                if self.deck.is_empty() {
                    self.deck = self.stage.plan.faults.clone();
                    self.deck.shuffle(&mut self.random);
                }
                let fault = self.deck.pop().unwrap();
                if self.inflict(site, fault).await.is_some() {
                    *self.counts.entry(fault).or_default() += 1;
                    break;
                }
            }
        }
        while !self.active.is_empty() {
            self.tick(site).await;
        }
    }

    /// Waits until every client is served and the cluster is whole. Returns how long the first took.
    pub async fn calm(&mut self, site: &mut Site) -> Duration {
        let (stage, began) = (self.stage.clone(), self.stage.now());
        let mut last = String::new();
        while let Some(client) = stage.unserved(began).pop()
            && stage.now() < began + stage.plan.recovery
        {
            last = client;
            self.tick(site).await;
        }
        let (unserved, took) = (stage.unserved(began), stage.now() - began);
        if unserved.is_empty() {
            stage.say(format!("calm: all were served after {took:.1?}, last {last}"));
        } else {
            let status = site.during(stage.cli("cluster status")).await.stdout;
            stage.report(
                Kind::Unavailable,
                format!("{unserved:?}\n{}", String::from_utf8_lossy(&status)),
            );
        }
        let left = async {
            while self.leaving.is_some() {
                self.tick(site).await;
            }
        };
        let has_left = timeout(PATIENCE, left).await.is_ok();
        let health = site.during(stage.cli("cluster health --wait --timeout 120")).await;
        if has_left && health.status.success() {
            self.has_lost_disk = false;
        } else {
            let problems = String::from_utf8_lossy(&health.stderr);
            stage.report(Kind::Unavailable, format!("the cluster is not whole: {problems}"));
        }
        took
    }
}
