//! The task that gives each table a loop of its own, on the broker that leads the first partition of its
//! topic. Once the topic has been deleted, that is the broker that leads the controller.

mod job;
mod tending;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::{Clock, Controller, Image};
use alluvion_columns::L1Reader;
use alluvion_maintenance::{Error, Jobs, Pace, Task};
use alluvion_metadata::controller::{
    Command,
    tables::{Change, Concern, Table},
};
use alluvion_protocol::{TopicId, table::Status};
use alluvion_registry::Registry;
use alluvion_replication::Node;
use alluvion_runtime::Budget;
use alluvion_storage::Scratch;
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use tending::Tending;

/// Each holds its table's metadata, and some manifests.
const TURNS_AT_ONCE: usize = 16;
/// A failover makes any table fail for a moment.
const REPORT_AFTER: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Keeper {
    pub budget: Budget,
    pub node: Arc<Node>,
    pub clock: Clock,
    pub jobs: Jobs,
    pub l1: L1Reader,
    pub scratch: Arc<Scratch>,
    pub pace: Pace,
    pub registry: Arc<Registry>,
    /// What readers call the store.
    pub store_url: Arc<str>,
    pub state: Arc<State>,
}

pub struct State {
    /// The topics that have a loop here, each with the offsets in L1 that its table has yet to take.
    lags: Mutex<BTreeMap<TopicId, i64>>,
    turns: Semaphore,
}

impl Default for State {
    fn default() -> Self {
        Self { lags: Mutex::default(), turns: Semaphore::new(TURNS_AT_ONCE) }
    }
}

/// Tells every broker what is wrong with a table, or that nothing is.
pub(crate) async fn note(
    controller: &Controller,
    table: &Table,
    concern: Concern,
    problem: Option<String>,
) {
    let problem = problem.map(|it| format!("{it:.1000}"));
    if table.problems[concern as usize] != problem {
        problem.iter().for_each(|problem| {
            tracing::warn!(table = table.name, problem, "a table has a problem")
        });
        // If this fails, the next attempt notes it.
        let _ = controller.change(&Command::Table(Change::Note(table.id, concern, problem))).await;
    }
}

impl Task for Keeper {
    const NAME: &'static str = "tables";

    async fn step(&mut self) -> Result<(), Error> {
        let cluster = self.jobs.controller.image();
        for topic in cluster.table_topics().filter(|it| self.keeps(&cluster, *it)) {
            if let std::collections::btree_map::Entry::Vacant(lag) =
                self.state.lags.lock().entry(topic)
            {
                lag.insert(0);
                self.jobs.runtime.spawn(self.clone().keep(topic));
            }
        }
        Ok(())
    }
}

impl Keeper {
    /// The tables that this broker keeps, each with the offsets in L1 that it has yet to take.
    pub fn lags(&self) -> Vec<(Status, i64)> {
        let (cluster, lags) = (self.jobs.controller.image(), self.state.lags.lock().clone());
        lags.into_iter()
            .filter_map(|(topic, lag)| Some((crate::catalog::status_of(&cluster, topic)?, lag)))
            .collect()
    }

    fn keeps(&self, cluster: &Image, topic: TopicId) -> bool {
        let leads = |group| self.node.group(group).is_some_and(|it| it.leading().is_some());
        (cluster.feeding_tables.contains(&topic) || cluster.table_of(topic).is_some())
            && cluster
                .topics
                .get(&topic)
                .map_or(self.jobs.controller.is_led_here(), |it| leads(it.groups[0]))
    }

    async fn keep(self, topic: TopicId) {
        let (controller, mut tending, mut troubled_since) =
            (&self.jobs.controller, Tending::new(&self, topic), None);
        while self.keeps(&controller.image(), topic) {
            let place = self.state.turns.acquire().await;
            let (began, turn) = (Instant::now(), tending.turn().await);
            drop(place);
            self.state.lags.lock().insert(topic, tending.lag);
            let problem =
                turn.as_ref().err().map(|error| format!("{error:#}")).or(tending.problem());
            troubled_since = problem.as_ref().and(troubled_since.or(Some(began)));
            let troubled_for = troubled_since.map(|it: Instant| it.elapsed());
            if let Some(table) = controller.image().table_of(topic)
                && tending.has_looked(turn.is_err())
                && troubled_for.is_none_or(|it| it >= REPORT_AFTER)
            {
                note(controller, table, Concern::Building, problem).await;
                if controller.settings().catalog_uri.is_none() {
                    note(controller, table, Concern::Publishing, None).await;
                }
            }
            let pause = turn.map(|it| it.min(LOOK_EVERY)).unwrap_or_else(|error| {
                counter!("alluvion_background_errors_total", "task" => Self::NAME).increment(1);
                tracing::debug!(%topic, error = format!("{error:#}"), "work on a table will be tried again");
                (troubled_for.unwrap_or_default() / 4).clamp(LOOK_EVERY / 4, MAX_PAUSE)
            });
            sleep(pause).await;
        }
        self.state.lags.lock().remove(&topic);
    }
}
