//! What an operator is told of the mirrors.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use alluvion_protocol::{
    Offset, PartitionId, RaftGroupId,
    mirror::{Status, TopicStatus},
};
use alluvion_replication::{CallError, Returns, Rpc, Service};
use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use tokio::time::timeout;

use super::{Mirrors, Source};
use crate::{
    kafka::Bound,
    mirror::{Mirror, stops, topics_of},
    progress::{Place, Report},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);

/// Asks one broker about the mirror with this name.
#[derive(Serialize, Deserialize)]
pub(super) struct Request(String, Returns<Report>);

impl Rpc for Request {
    const SERVICE: Service = Service::Mirror;
}

impl Mirrors {
    pub(super) async fn report_here(
        self: Arc<Self>,
        _: RaftGroupId,
        Request(name, returns): Request,
    ) -> Result<Bytes, CallError> {
        let progress =
            self.state.0.lock().get(&name).map(|it| it.progress.clone()).unwrap_or_default();
        let (cluster, sources, mut report) =
            (self.controller.image(), progress.sources.lock().clone(), progress.report());
        let led = self
            .partitions
            .led()
            .into_iter()
            .filter(|it| cluster.mirrored(it.id.topic).is_some_and(|it| it.mirror == name));
        report.places.extend(led.map(|partition| {
            let (bounds, source) = (partition.bounds(), sources.get(&partition.id).copied());
            (partition.id, Place { start: bounds.start, end: bounds.end, source })
        }));
        Ok(returns.with(&report))
    }

    /// From all brokers that answer.
    pub(super) async fn report(&self, name: &str) -> Report {
        let nodes = Vec::from_iter(
            self.controller.image().members.keys().copied().filter(|it| self.node.is_live(*it)),
        );
        let asked = nodes.into_iter().map(|node| {
            self.node.ask_broker(node, ANSWER_WITHIN, |to| Request(name.to_owned(), to))
        });
        join_all(asked).await.into_iter().flatten().fold(Report::default(), Report::merge)
    }

    /// What cannot go on, for `cluster health`, each after its mirror's name.
    pub fn problems(&self) -> Vec<(String, String)> {
        let (cluster, running) = (self.controller.image(), self.state.0.lock());
        let each =
            running.iter().filter(|(_, it)| !it.started_with.0.is_paused).flat_map(|(name, it)| {
                let problems =
                    stops(&cluster, name).into_iter().chain(it.progress.lasting_troubles());
                problems.map(move |problem| (name.clone(), problem))
            });
        each.collect()
    }

    /// Also returns the topics that the source shows.
    async fn ends_at_source(
        &self,
        mirror: &Mirror,
    ) -> Option<(Vec<(PartitionId, Offset)>, BTreeSet<String>)> {
        let (cluster, Source::Kafka(mut kafka)) =
            (self.controller.image(), self.open(mirror).ok()?)
        else {
            return None;
        };
        let names = Vec::from_iter(
            topics_of(&cluster, &mirror.name).map(|(it, _)| it.descriptor.name.as_str()),
        );
        let layout =
            kafka.layout(None, Some(Some(names).filter(|it| !it.is_empty())?)).await.ok()?;
        let ends = kafka.bounds(&layout.leads, Bound::End).await.ok()?.into_iter();
        let ends = ends.filter_map(|((name, index), end)| {
            Some((PartitionId { topic: *cluster.names.get(&name)?, index }, end))
        });
        Some((ends.collect(), layout.topics.into_keys().collect()))
    }

    /// Of the mirror with this name if there is one, or else of all.
    pub async fn statuses(&self, name: Option<&str>) -> Vec<Status> {
        let mut mirrors = Vec::from_iter(Mirror::all(&self.controller.image()));
        mirrors.retain(|it| name.is_none_or(|name| it.name == name));
        join_all(mirrors.into_iter().map(|it| self.status(it))).await
    }

    pub(super) async fn status(&self, mirror: Mirror) -> Status {
        let (mut report, cluster) = (self.report(&mirror.name).await, self.controller.image());
        // What the copiers last saw may be some seconds old.
        let (ends, shown) =
            timeout(ANSWER_WITHIN, self.ends_at_source(&mirror)).await.ok().flatten().unzip();
        for (id, end) in ends.into_iter().flatten() {
            report
                .places
                .entry(id)
                .and_modify(|place| place.source.iter_mut().for_each(|it| it.1 = end));
        }
        let mut topics =
            Vec::from_iter(topics_of(&cluster, &mirror.name).map(|(topic, mirrored)| {
                let (id, partitions) = (topic.descriptor.id, topic.descriptor.partitions);
                let places = || {
                    (0..partitions)
                        .map(|index| report.places.get(&PartitionId { topic: id, index }))
                };
                let state = match (mirrored.stops().next(), &shown) {
                    (Some(_), _) => "stopped",
                    (_, Some(shown)) if !shown.contains(&topic.descriptor.name) => "gone",
                    _ => mirrored.stage.name(),
                };
                TopicStatus {
                    topic: topic.descriptor.name.clone(),
                    state: state.to_owned(),
                    partitions,
                    offsets: Some(places().flatten().map(|it| it.end.0 - it.start.0).sum()),
                    lag: places().map(|it| it?.lag()).sum(),
                }
            }));
        let lag: Option<i64> = topics
            .iter()
            .filter(|it| !["stopped", "gone"].contains(&&*it.state))
            .map(|it| it.lag)
            .sum();
        topics.extend(mirror.promoted.keys().filter_map(|name| {
            let topic =
                cluster.topic(name).filter(|it| cluster.mirrored(it.descriptor.id).is_none())?;
            Some(TopicStatus {
                topic: name.clone(),
                state: "promoted".to_owned(),
                partitions: topic.descriptor.partitions,
                ..Default::default()
            })
        }));
        topics.sort_by(|a, b| a.topic.cmp(&b.topic));
        let problems =
            BTreeSet::from_iter(stops(&cluster, &mirror.name).into_iter().chain(report.problems));
        let state = match (&mirror.definition, lag) {
            (it, _) if it.is_promoted => "promoted",
            (it, _) if it.is_paused => "paused",
            _ if !problems.is_empty() => "failing",
            (_, Some(0)) => "caught up",
            _ => "copying",
        };
        let is_moving = |lag: &i64| *lag == 0 || report.offsets_per_second > 0.0;
        Status {
            state: state.to_owned(),
            seconds_left: lag
                .filter(is_moving)
                .map(|lag| (lag as f64 / report.offsets_per_second).ceil() as u64),
            bytes_per_second: report.bytes_per_second as u64,
            problems: problems.into_iter().collect(),
            notes: report.notes,
            mirror: mirror.name,
            from: mirror.definition.from,
            topics,
            lag,
        }
    }
}
