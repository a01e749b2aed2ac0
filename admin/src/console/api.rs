//! What the console's pages ask for. Each answer needs the rights that Kafka asks for its like.

use std::sync::Arc;

use alluvion_config::SearchConfig;
use alluvion_metadata::controller::Topic;
use alluvion_protocol::PartitionId;
use alluvion_security::acl::{CLUSTER, Kind, Operation::*};
use axum::{
    Extension, Router,
    extract::{Query, State},
    http::StatusCode,
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Answer, Console, Refusal, Remote,
    overview::overview,
    respond,
    search::search,
    visitor::{Visitor, Ways},
};
use crate::inquiry::{
    Holdings, Question,
    groups::{self, Group},
    records::Place,
};

pub(super) fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/ways", get(ways))
        .route("/user", get(async |visitor: Visitor| respond(json!(visitor.user))))
        .route("/overview", get(overview))
        .route("/topics", get(topics))
        .route("/topic", get(topic))
        .route("/records", get(records))
        .route("/search", get(search))
        .route("/groups", get(groups))
        .route("/group", get(group))
}

fn missing(what: &str) -> Refusal {
    (StatusCode::NOT_FOUND, format!("There is no such {what}."))
}

fn unavailable(reason: String) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("That cannot be shown now: {reason}."))
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn ways(State(console): State<Arc<Console>>, Extension(remote): Extension<Remote>) -> Answer {
    respond(json!(Ways::of(&console.settings, &console.listeners, &remote)))
}

impl Visitor {
    fn topic(&self, name: &str) -> Result<Topic, Refusal> {
        let cluster = self.backend.controller.image();
        cluster.topic(name).filter(|it| !it.is_internal()).cloned().ok_or_else(|| missing("topic"))
    }

    /// Sizes and objects' names are the cluster's to tell, as in `storage status`.
    fn sees_storage(&self) -> bool {
        self.may(Describe, Kind::Cluster, CLUSTER)
    }

    async fn add_lag(&self, groups: &mut [Group]) {
        for group in groups.iter_mut() {
            group.topics.retain(|topic, _| self.may(Describe, Kind::Topic, topic));
        }
        self.backend.inquiry.add_lag(groups).await;
    }
}

fn tiers<'a>(partitions: impl Iterator<Item = &'a Holdings> + Clone) -> Value {
    let sum = |bytes: fn(&Holdings) -> u64| partitions.clone().map(bytes).sum::<u64>();
    json!({ "l1": sum(|it| it.l1_bytes), "l0": sum(|it| it.l0_bytes), "inline": sum(|it| it.inline_bytes) })
}

fn partitions_of(topic: &Topic) -> impl Iterator<Item = PartitionId> + Clone {
    (0..topic.groups.len() as i32).map(|index| PartitionId { topic: topic.descriptor.id, index })
}

async fn topics(visitor: Visitor) -> Answer {
    let (backend, sees_storage) = (&visitor.backend, visitor.sees_storage());
    let cluster = backend.controller.image();
    let mut topics = Vec::from_iter(cluster.topics.values().cloned());
    topics
        .retain(|it| !it.is_internal() && visitor.may(Describe, Kind::Topic, &it.descriptor.name));
    topics.sort_by(|a, b| a.descriptor.name.cmp(&b.descriptor.name));
    let held = backend.inquiry.partitions(topics.iter().map(|it| it.descriptor.id).collect()).await;
    let rows = topics.iter().map(|topic| {
        let led = partitions_of(topic).filter_map(|id| held.get(&id));
        let mode = cluster.config(topic.descriptor.id).map(|config| format!("{:?}", config.mode));
        json!({
            "name": topic.descriptor.name,
            "mode": mode.map(|mode| mode.to_lowercase()),
            "partitions": topic.groups.len(),
            "leaderless": topic.groups.len() - led.clone().count(),
            "offsets": led.clone().map(|it| it.end_offset.0 - it.start_offset.0).sum::<i64>(),
            "tiers": sees_storage.then(|| tiers(led)),
        })
    });
    respond(rows.collect())
}

async fn topic(visitor: Visitor, Query(Named { name }): Query<Named>) -> Answer {
    visitor.demand(Describe, Kind::Topic, &name)?;
    let (backend, topic) = (&visitor.backend, visitor.topic(&name)?);
    let held = backend.inquiry.partitions([topic.descriptor.id].into()).await;
    let sees_storage = visitor.sees_storage();
    let partitions = partitions_of(&topic).zip(&topic.groups).map(|(id, group)| {
        let (leader, held) = (backend.node.leader(*group), held.get(&id));
        let stored = held.filter(|_| sees_storage);
        json!({
            "partition": id.index,
            "leader": leader.as_ref().map(|it| it.node),
            "replicas": backend.controller.image().placements.get(group).map(|it| it.nodes()),
            "in_sync": leader.map(|it| it.in_sync),
            "start_offset": held.map(|it| it.start_offset),
            "reconciled_offset": held.map(|it| it.reconciled_offset),
            "end_offset": held.map(|it| it.end_offset),
            "tiers": stored.map(|it| tiers([it].into_iter())),
            "loss": stored.map(|it| &it.loss),
        })
    });
    let settings =
        visitor.may(DescribeConfigs, Kind::Topic, &name).then_some(&topic.descriptor.configs);
    respond(json!({
        "settings": settings,
        "is_searchable": SearchConfig::of(&topic.descriptor.configs).is_some(),
        "partitions": partitions.collect::<Value>(),
    }))
}

#[derive(Deserialize)]
struct Wanted {
    name: String,
    partition: i32,
    offset: Option<i64>,
    time: Option<i64>,
}

async fn records(visitor: Visitor, Query(wanted): Query<Wanted>) -> Answer {
    visitor.demand(Read, Kind::Topic, &wanted.name)?;
    let topic = visitor.topic(&wanted.name)?;
    let group = topic.group(wanted.partition).ok_or_else(|| missing("partition"))?;
    let place = wanted.offset.map(Place::Offset).or(wanted.time.map(|ms| Place::Time(ms.max(0))));
    let question = |returns| Question::Records(place.unwrap_or(Place::Latest), returns);
    let page = visitor.backend.inquiry.ask(group, question).await;
    respond(json!(page.map_err(unavailable)?.1))
}

async fn groups(visitor: Visitor) -> Answer {
    let backend = &visitor.backend;
    let answers = backend.inquiry.ask_all(Question::Groups).await;
    let is_whole = visitor.backend.coordinators.partitions().into_iter().all(|partition| {
        backend.node.leader(partition).is_some_and(|leader| answers.contains_key(&leader.node))
    });
    let mut groups = Vec::from_iter(answers.into_values().flatten());
    groups.retain(|group| visitor.may(Describe, Kind::Group, &group.name));
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    visitor.add_lag(&mut groups).await;
    let rows = groups.iter().map(|group| {
        json!({
            "name": group.name,
            "protocol": group.protocol,
            "state": group.state,
            "topics": Vec::from_iter(group.topics.keys()),
            "lag": groups::total_lag(group.topics.values().flatten()),
        })
    });
    respond(json!({ "is_whole": is_whole, "groups": rows.collect::<Value>() }))
}

async fn group(visitor: Visitor, Query(Named { name }): Query<Named>) -> Answer {
    visitor.demand(Describe, Kind::Group, &name)?;
    let partition =
        visitor.backend.coordinators.partition_of(&name).ok_or_else(|| missing("group"))?;
    let asked = visitor.backend.inquiry.ask(partition, |to| Question::Group(name, to)).await;
    let (coordinator, found) = asked.map_err(unavailable)?;
    let (mut group, members) = found.ok_or_else(|| missing("group"))?;
    visitor.add_lag(std::slice::from_mut(&mut group)).await;
    let lag = groups::total_lag(group.topics.values().flatten());
    respond(json!({ "group": group, "coordinator": coordinator, "members": members, "lag": lag }))
}
