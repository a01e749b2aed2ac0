//! The background stage, where this broker leads the metastore. It runs one job at a time, and each
//! is planned on one state, registers and uploads its fragments, and ends in one edit.

mod demands;
mod index;
mod job;
mod merge;
pub mod plan;

use std::{collections::BTreeMap, sync::Arc};

use alluvion_config::SearchConfig;
use alluvion_metadata::metastore::{
    Command, Metastore,
    fragments::{Catalog, Change, Edit},
};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::{GroupId, TopicId, search::Layout};
use alluvion_reconciler::Pace;
use metrics::counter;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{
    Result,
    survey::{self, Entry, Survey},
    versions,
};
pub use demands::Demands;
use job::Job;
use merge::Merge;
use plan::{Plan, Rules};

/// About what a turn holds of each fragment.
const FRAGMENT_BYTES: usize = 512;

/// A topic's partitions in one partition of the metastore.
struct Slice {
    group: GroupId,
    metastore: Arc<Metastore>,
    topic: TopicId,
    partitions: Vec<i32>,
    /// `None` if the topic is no longer searchable.
    config: Option<SearchConfig>,
}

struct Stage {
    replicas: Arc<Replicas>,
    services: Arc<Services>,
    /// The partition at which each slice's next indexing begins, while it has a backlog.
    cursors: BTreeMap<(GroupId, TopicId), i32>,
    demands: Arc<Demands>,
}

pub fn start(replicas: &Arc<Replicas>) -> Arc<Demands> {
    let (services, demands) = (replicas.services.clone(), Arc::<Demands>::default());
    let rest = services.settings.reconciler_interval / 4;
    let mut stage = Stage {
        replicas: replicas.clone(),
        services,
        cursors: BTreeMap::new(),
        demands: demands.clone(),
    };
    replicas.services.runtime.spawn(async move {
        loop {
            if !stage.step().await {
                let _ = timeout(rest, stage.demands.made()).await;
            }
        }
    });
    demands
}

async fn change<T: DeserializeOwned>(
    services: &Services,
    group: GroupId,
    change: Change,
) -> Result<T> {
    let command = Command::Fragments(change);
    Ok(services.change_metastore(group, &command).await?)
}

/// Drops the topic's fragments in one partition of the metastore, unless they have this layout.
pub async fn define(
    services: &Services,
    (group, topic): (GroupId, TopicId),
    layout: Option<&Layout>,
) -> Result<()> {
    while !change(services, group, Change::Define(topic, layout.cloned())).await? {}
    Ok(())
}

impl Stage {
    /// Gives each slice a turn, and returns whether any had work.
    async fn step(&mut self) -> bool {
        let (mut has_worked, demanded) = (false, self.demands.take());
        for (group, metastore) in self.replicas.led_shards() {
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
        let cluster = self.services.controller.read();
        let all = cluster.topics.values().map(|topic| &topic.descriptor);
        let wanted = all.filter(|topic| {
            SearchConfig::of(&topic.configs).is_some()
                || catalogs.binary_search_by_key(&topic.id, |it| it.topic).is_ok()
        });
        wanted.map(|topic| topic.id).collect()
    }

    fn slice(&self, group: GroupId, metastore: &Arc<Metastore>, topic: TopicId) -> Option<Slice> {
        self.services.node.group(group)?.leading()?;
        let cluster = self.services.controller.read();
        let descriptor = &cluster.topics.get(&topic)?.descriptor;
        let partitions = survey::partitions_in(descriptor, metastore.shard, cluster.shards.len());
        let (metastore, config) = (metastore.clone(), versions::config_of(&cluster, topic));
        (!partitions.is_empty()).then_some(Slice { group, metastore, topic, partitions, config })
    }

    /// One job of each kind, so that neither starves the other.
    async fn turn(
        &mut self,
        group: GroupId,
        metastore: &Arc<Metastore>,
        topic: TopicId,
        is_demanded: bool,
    ) -> Result<bool> {
        let Some(slice) = self.slice(group, metastore, topic) else { return Ok(false) };
        // Before the survey, which a pass of key compaction would outdate.
        let memory = self.services.budget.key_map_turn.clone().lock_owned().await;
        let (mut survey, mut entries) = self.survey(&slice).await?;
        let Some(config) = slice.config.as_ref().filter(|it| survey.layout() == Some(&it.layout))
        else {
            // Settings that are out of date would throw good fragments away.
            self.services.refresh().await?;
            let Some(Slice { config, .. }) = self.slice(group, metastore, topic) else {
                return Ok(false);
            };
            define(&self.services, (group, topic), config.as_ref().map(|it| &it.layout)).await?;
            return Ok(true);
        };
        // Fragments of different time buckets never merge, and producers choose the times.
        let has_room = entries.len() < self.services.budget.key_map_bytes / FRAGMENT_BYTES;
        let indexed = if has_room { self.index(&slice, config, &survey).await } else { Ok(false) };
        if !matches!(indexed, Ok(false)) {
            (survey, entries) = self.survey(&slice).await?;
        }
        let (mut rules, now_ms) = (Rules::new(&self.services, config), self.services.now_ms());
        if is_demanded && entries.iter().any(|entry| entry.is_stale) {
            rules.purge_ms = 0;
            self.demands.keep(group, topic);
        }
        let job =
            Job::new(&self.services, &slice, &survey).filter(|it| *it.layout == config.layout);
        let Some((job, plan)) = job.zip(plan::next(&entries, &rules, now_ms)) else {
            return indexed;
        };
        // Only compaction rests: until records are indexed, every search pays for them.
        let pace = Pace::begin(plan.inputs().map(|input| input.source.size).sum());
        let compacted = compact(job, &plan).await;
        drop(memory);
        pace.end(&self.services).await;
        Ok(indexed? | compacted?)
    }

    async fn survey(&self, slice: &Slice) -> Result<(Survey, Vec<Entry>)> {
        let (metastore, topic, partitions) =
            (slice.metastore.clone(), slice.topic, slice.partitions.clone());
        let survey = move || Survey::with_entries(&metastore, (topic, &partitions));
        Ok(self.services.runtime.blocking(survey).await?)
    }

    async fn index(
        &mut self,
        slice: &Slice,
        config: &SearchConfig,
        survey: &Survey,
    ) -> Result<bool> {
        let cursor = self.cursors.remove(&(slice.group, slice.topic)).unwrap_or(0);
        let partitions = survey.partitions.range(cursor..).chain(survey.partitions.range(..cursor));
        let backlog: Vec<_> = partitions
            .flat_map(|(index, state)| state.backlog().into_iter().map(|offsets| (*index, offsets)))
            .collect();
        let Some(mut job) = Job::new(&self.services, slice, survey).filter(|_| !backlog.is_empty())
        else {
            return Ok(false);
        };
        let edit = index::run(&mut job, &backlog, config.fragment_rows).await;
        match edit.as_ref().map(|edit| edit.covered.last()) {
            // Retention has come between.
            Ok(None) => return Ok(false),
            Ok(Some((last, _))) => drop(self.cursors.insert((slice.group, slice.topic), *last)),
            Err(_) => {}
        }
        job.commit(edit).await
    }
}

async fn compact(mut job: Job<'_>, plan: &Plan<'_>) -> Result<bool> {
    let edit = match plan {
        Plan::Drop(files) => Ok(Edit { removed: files.clone(), ..Edit::default() }),
        Plan::Move(file) => Ok(Edit { moved: Some(*file), ..Edit::default() }),
        Plan::Merge { runs, level, rows_each } => {
            let indexed_ms = plan.inputs().map(|input| input.indexed_ms).max().unwrap_or(0);
            let merge = Merge::of_runs(job.services, job.layout.clone(), runs);
            let written = job.write(merge, (*level, indexed_ms), *rows_each).await;
            let removed = plan.inputs().map(|input| input.source.file).collect();
            written.map(|()| Edit { removed, ..Edit::default() })
        }
    };
    job.commit(edit).await
}
