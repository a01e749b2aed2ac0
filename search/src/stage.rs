//! The task that plans the writing and compaction of fragments, where this broker leads the metastore. Each
//! job is planned on one state, is run by any broker, and ends in one edit.

mod demands;
mod index;
mod job;
mod merge;
pub mod plan;
mod worker;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::{Clock, Controller, Hosted, MetastoreClient};
use alluvion_config::{SearchConfig, Settings};
use alluvion_maintenance::{Task, Workers};
use alluvion_metadata::metastore::{
    Command, Metastore,
    fragments::{Catalog, Change, Edit},
};
use alluvion_protocol::{RaftGroupId, TopicId, search::Layout};
use alluvion_replication::Replicated;
use alluvion_runtime::{Budget, Runtime};
use futures::{FutureExt, StreamExt, stream};
use metrics::counter;
use parking_lot::Mutex;
use tokio::{sync::MutexGuard, time::timeout};

use crate::{
    Result,
    inventory::{self, Entry, Inventory},
    versions,
};
use job::Basis;
use plan::{Plan, Rules};
use worker::{Done, Request, Work};

pub use job::FragmentWorker;

pub use demands::Demands;

/// About what a turn holds of each fragment.
const FRAGMENT_BYTES: usize = 512;

/// A topic's partitions in one partition of the metastore.
struct Slice {
    group: RaftGroupId,
    metastore: Arc<Metastore>,
    topic: TopicId,
    partitions: Vec<i32>,
    /// `None` if the topic is no longer searchable.
    config: Option<SearchConfig>,
}

pub struct Indexer {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub shards: Arc<Hosted<Metastore>>,
    pub workers: Workers,
    /// Takes this broker's share of the jobs, for as long as it is held.
    pub worker: Arc<FragmentWorker>,
    pub demands: Arc<Demands>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// The partition at which each slice's next indexing begins, while it has a backlog.
    cursors: Mutex<BTreeMap<(RaftGroupId, TopicId), i32>>,
    is_idle: bool,
}

/// Drops the topic's fragments in one partition of the metastore, unless they have this layout.
pub(crate) async fn define(
    shard: Replicated<Metastore>,
    topic: TopicId,
    layout: Option<&Layout>,
) -> Result<()> {
    let define = |returns| Command::Fragments(Change::Define(topic, layout.cloned(), returns));
    while !shard.propose_for(define).await? {}
    Ok(())
}

impl Task for Indexer {
    const NAME: &'static str = "search";

    /// A topic's errors are reported here, so that they hold up no other topic.
    async fn step(&mut self) -> Result<(), alluvion_maintenance::Error> {
        self.state.is_idle = !self.take_turns().await;
        Ok(())
    }

    async fn rest(&mut self, _: Duration) {
        if self.state.is_idle {
            let _ = timeout(self.settings.reconciler_interval / 4, self.demands.made()).await;
        }
    }
}

impl Indexer {
    /// Gives each slice a turn, and returns whether any had work.
    async fn take_turns(&self) -> bool {
        let (demanded, mut turns) = (self.demands.take(), Vec::new());
        for (group, metastore) in self.shards.led() {
            let catalogs = metastore.look(|it| it.catalogs()).unwrap_or_default();
            for topic in self.topics(&catalogs) {
                let (metastore, is_demanded) =
                    (metastore.clone(), demanded.contains(&(group, topic)));
                let turn = async move {
                    self.turn(group, &metastore, topic, is_demanded).await.unwrap_or_else(|error| {
                        counter!("alluvion_background_errors_total", "task" => "search").increment(1);
                        tracing::warn!(%topic, %error, "work on search fragments will be tried again");
                        false
                    })
                };
                turns.push(turn.boxed());
            }
        }
        let turns = stream::iter(turns).buffer_unordered(self.workers.count());
        turns.collect::<Vec<_>>().boxed().await.contains(&true)
    }

    /// Those that are searchable, or still have a catalog. A deleted one is the collector's.
    fn topics(&self, catalogs: &[Catalog]) -> Vec<TopicId> {
        let cluster = self.controller.image();
        let all = cluster.topics.values().map(|topic| &topic.descriptor);
        let wanted = all.filter(|topic| {
            SearchConfig::of(&topic.configs).is_some()
                || catalogs.binary_search_by_key(&topic.id, |it| it.topic).is_ok()
        });
        wanted.map(|topic| topic.id).collect()
    }

    fn slice(
        &self,
        group: RaftGroupId,
        metastore: &Arc<Metastore>,
        topic: TopicId,
    ) -> Option<Slice> {
        self.shards.if_led(group)?;
        let cluster = self.controller.image();
        let descriptor = &cluster.topics.get(&topic)?.descriptor;
        let partitions =
            inventory::partitions_in(descriptor, metastore.shard, cluster.shards.len());
        let (metastore, config) = (metastore.clone(), versions::config_of(&cluster, topic));
        (!partitions.is_empty()).then_some(Slice { group, metastore, topic, partitions, config })
    }

    /// One job of each kind, so that neither starves the other.
    async fn turn(
        &self,
        group: RaftGroupId,
        metastore: &Arc<Metastore>,
        topic: TopicId,
        is_demanded: bool,
    ) -> Result<bool> {
        let Some(slice) = self.slice(group, metastore, topic) else { return Ok(false) };
        let (inventory, entries, memory) = self.inventory(&slice).await?;
        let Some(config) =
            slice.config.as_ref().filter(|it| inventory.layout() == Some(&it.layout))
        else {
            // Settings that are out of date would throw good fragments away.
            self.controller.refresh().await?;
            let Some(Slice { config, .. }) = self.slice(group, metastore, topic) else {
                return Ok(false);
            };
            let shard = self.metastore.shard(metastore.shard);
            define(shard, topic, config.as_ref().map(|it| &it.layout)).await?;
            return Ok(true);
        };
        // Fragments of different time buckets never merge, and producers choose the times.
        let has_room = entries.len() < self.budget.key_map_bytes / FRAGMENT_BYTES;
        let (indexed, (inventory, entries, memory)) =
            match self.indexing(&slice, config, &inventory) {
                Some(work) if has_room => {
                    drop((entries, memory));
                    (self.run(&slice, &inventory, work).await, self.inventory(&slice).await?)
                }
                _ => (Ok(false), (inventory, entries, memory)),
            };
        let mut rules = Rules::new(&self.settings, &self.budget, config);
        if is_demanded && entries.iter().any(|entry| entry.is_stale) {
            rules.purge_ms = 0;
            self.demands.keep(group, topic);
        }
        let work = plan::next(&entries, &rules, self.clock.now_ms()).map(work_of);
        drop((entries, memory));
        let Some(work) = work.filter(|_| inventory.layout() == Some(&config.layout)) else {
            return indexed;
        };
        let compacted = self.run(&slice, &inventory, work).await;
        Ok(indexed? | compacted?)
    }

    /// With the memory that the entries take.
    async fn inventory(
        &self,
        slice: &Slice,
    ) -> Result<(Inventory, Vec<Entry>, MutexGuard<'_, ()>)> {
        let memory = self.budget.key_map_turn.lock().await;
        let (metastore, topic, partitions) =
            (slice.metastore.clone(), slice.topic, slice.partitions.clone());
        let inventory = move || Inventory::with_entries(&metastore, topic, &partitions);
        let (inventory, entries) = self.runtime.blocking(inventory).await?;
        Ok((inventory, entries, memory))
    }

    /// `None` if all is indexed.
    fn indexing(
        &self,
        slice: &Slice,
        config: &SearchConfig,
        inventory: &Inventory,
    ) -> Option<Work> {
        let cursor = self.state.cursors.lock().remove(&(slice.group, slice.topic)).unwrap_or(0);
        let partitions =
            inventory.partitions.range(cursor..).chain(inventory.partitions.range(..cursor));
        let backlog: Vec<_> = partitions
            .flat_map(|(index, state)| state.backlog().into_iter().map(|offsets| (*index, offsets)))
            .collect();
        (!backlog.is_empty())
            .then_some(Work::Index { backlog, fragment_rows: config.fragment_rows })
    }

    /// Returns whether the job's edit was made.
    async fn run(&self, slice: &Slice, inventory: &Inventory, work: Work) -> Result<bool> {
        let Some((catalog, layout)) = inventory.catalog.as_ref().zip(inventory.layout()) else {
            return Ok(false);
        };
        let generations = inventory.partitions.iter().map(|(index, it)| (*index, it.l1.generation));
        let basis = Basis {
            shard: slice.metastore.shard,
            topic: slice.topic,
            layout: Arc::new(layout.clone()),
            version: catalog.version,
            generations: Arc::new(generations.collect()),
        };
        let Done { is_made, reached } = self.workers.run(|to| Request(basis, work, to)).await?;
        self.state.cursors.lock().extend(reached.map(|last| ((slice.group, slice.topic), last)));
        Ok(is_made)
    }
}

fn work_of(plan: Plan<'_>) -> Work {
    let indexed_ms = plan.inputs().map(|input| input.indexed_ms).max().unwrap_or(0);
    match plan {
        Plan::Drop(removed) => Work::Edit(Edit { removed, ..Edit::default() }.into()),
        Plan::Move(file) => Work::Edit(Edit { moved: Some(file), ..Edit::default() }.into()),
        Plan::Merge { runs, level, rows_each } => {
            let sources = |run: Vec<&Entry>| run.iter().map(|entry| entry.source.clone()).collect();
            Work::Merge {
                runs: runs.into_iter().map(sources).collect(),
                level,
                rows_each,
                indexed_ms,
            }
        }
    }
}
