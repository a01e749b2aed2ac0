//! The task that writes and compacts fragments, where this broker leads the metastore. It runs one job at
//! a time. Each is planned on one state, and ends in one edit.

mod demands;
mod index;
mod job;
mod merge;
pub mod plan;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::{Clock, Controller, Hosted};
use alluvion_config::{SearchConfig, Settings};
use alluvion_maintenance::{Jobs, Pace, Task};
use alluvion_metadata::metastore::{
    Command, Metastore,
    fragments::{Catalog, Change, Edit},
};
use alluvion_protocol::{RaftGroupId, TopicId, search::Layout};
use alluvion_replication::Replicated;
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::ObjectReader;
use metrics::counter;
use tokio::time::{Instant, timeout};

use crate::{
    Result,
    inventory::{self, Entry, Inventory},
    versions,
};
use job::FragmentJob;
use merge::Merge;
use plan::{Plan, Rules};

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
    pub objects: Arc<ObjectReader>,
    pub shards: Arc<Hosted<Metastore>>,
    pub jobs: Jobs,
    pub pace: Pace,
    pub demands: Arc<Demands>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// The partition at which each slice's next indexing begins, while it has a backlog.
    cursors: BTreeMap<(RaftGroupId, TopicId), i32>,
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
    async fn take_turns(&mut self) -> bool {
        let (mut has_worked, demanded) = (false, self.demands.take());
        for (group, metastore) in self.shards.led() {
            let catalogs = metastore.look(|it| it.catalogs()).unwrap_or_default();
            for topic in self.topics(&catalogs) {
                let is_demanded = demanded.contains(&(group, topic));
                match self.turn(group, &metastore, topic, is_demanded).await {
                    Ok(worked) => has_worked |= worked,
                    Err(error) => {
                        counter!("alluvion_background_errors_total", "task" => "search")
                            .increment(1);
                        tracing::warn!(%topic, %error, "work on search fragments will be tried again");
                    }
                }
            }
        }
        has_worked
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
        &mut self,
        group: RaftGroupId,
        metastore: &Arc<Metastore>,
        topic: TopicId,
        is_demanded: bool,
    ) -> Result<bool> {
        let Some(slice) = self.slice(group, metastore, topic) else { return Ok(false) };
        // Before the inventory, which a pass of key compaction would outdate.
        let memory = self.budget.key_map_turn.clone().lock_owned().await;
        let (mut inventory, mut entries) = self.inventory(&slice).await?;
        let Some(config) =
            slice.config.as_ref().filter(|it| inventory.layout() == Some(&it.layout))
        else {
            // Settings that are out of date would throw good fragments away.
            self.controller.refresh().await?;
            let Some(Slice { config, .. }) = self.slice(group, metastore, topic) else {
                return Ok(false);
            };
            let shard = self.jobs.metastore.shard(metastore.shard);
            define(shard, topic, config.as_ref().map(|it| &it.layout)).await?;
            return Ok(true);
        };
        // Fragments of different time buckets never merge, and producers choose the times.
        let has_room = entries.len() < self.budget.key_map_bytes / FRAGMENT_BYTES;
        let indexed =
            if has_room { self.index(&slice, config, &inventory).await } else { Ok(false) };
        if !matches!(indexed, Ok(false)) {
            (inventory, entries) = self.inventory(&slice).await?;
        }
        let (mut rules, now_ms) =
            (Rules::new(&self.settings, &self.budget, config), self.clock.now_ms());
        if is_demanded && entries.iter().any(|entry| entry.is_stale) {
            rules.purge_ms = 0;
            self.demands.keep(group, topic);
        }
        let job =
            FragmentJob::new(self, &slice, &inventory).filter(|it| *it.layout == config.layout);
        let Some((job, plan)) = job.zip(plan::next(&entries, &rules, now_ms)) else {
            return indexed;
        };
        // Only compaction rests: until records are indexed, every search pays for them.
        let (began, bytes) = (Instant::now(), plan.inputs().map(|input| input.source.size).sum());
        let compacted = compact(job, &plan).await;
        drop(memory);
        self.pace.rest(began, bytes).await;
        Ok(indexed? | compacted?)
    }

    async fn inventory(&self, slice: &Slice) -> Result<(Inventory, Vec<Entry>)> {
        let (metastore, topic, partitions) =
            (slice.metastore.clone(), slice.topic, slice.partitions.clone());
        let inventory = move || Inventory::with_entries(&metastore, topic, &partitions);
        Ok(self.runtime.blocking(inventory).await?)
    }

    async fn index(
        &mut self,
        slice: &Slice,
        config: &SearchConfig,
        inventory: &Inventory,
    ) -> Result<bool> {
        let cursor = self.state.cursors.remove(&(slice.group, slice.topic)).unwrap_or(0);
        let partitions =
            inventory.partitions.range(cursor..).chain(inventory.partitions.range(..cursor));
        let backlog: Vec<_> = partitions
            .flat_map(|(index, state)| state.backlog().into_iter().map(|offsets| (*index, offsets)))
            .collect();
        let Some(mut job) =
            FragmentJob::new(self, slice, inventory).filter(|_| !backlog.is_empty())
        else {
            return Ok(false);
        };
        let edit = index::run(&mut job, &backlog, config.fragment_rows).await;
        let last = edit.as_ref().ok().map(|edit| edit.covered.last().map(|(index, _)| *index));
        // If nothing is covered, retention has come between.
        let is_made = if last == Some(None) { Ok(false) } else { job.commit(edit).await };
        self.state.cursors.extend(last.flatten().map(|last| ((slice.group, slice.topic), last)));
        is_made
    }
}

async fn compact(mut job: FragmentJob<'_>, plan: &Plan<'_>) -> Result<bool> {
    let edit = match plan {
        Plan::Drop(files) => Ok(Edit { removed: files.clone(), ..Edit::default() }),
        Plan::Move(file) => Ok(Edit { moved: Some(*file), ..Edit::default() }),
        Plan::Merge { runs, level, rows_each } => {
            let indexed_ms = plan.inputs().map(|input| input.indexed_ms).max().unwrap_or(0);
            let merge = Merge::of_runs(&job.indexer.jobs, job.layout.clone(), runs);
            let written = job.write(merge, *level, indexed_ms, *rows_each).await;
            let removed = plan.inputs().map(|input| input.source.file).collect();
            written.map(|()| Edit { removed, ..Edit::default() })
        }
    };
    job.commit(edit).await
}
