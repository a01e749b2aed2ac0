//! Topics and their partitions, and where their bytes are.

use std::collections::BTreeMap;

use alluvion_cluster::Image;
use alluvion_config::{SearchConfig, Source, TOPIC_KEYS};
use alluvion_metadata::controller::Topic;
use alluvion_protocol::PartitionId;
use alluvion_security::acl::{Kind, Operation::*};
use serde_json::{Value, json};

use super::{Answer, Visitor, asked::Asked, partitions_of, respond, topic_named};
use crate::inquiry::partitions::Holdings;

fn tiers(partitions: &[&Holdings]) -> Value {
    let sum = |bytes: fn(&Holdings) -> u64| partitions.iter().map(|it| bytes(it)).sum::<u64>();
    json!({ "l1": sum(|it| it.l1_bytes), "l0": sum(|it| it.l0_bytes), "inline": sum(|it| it.inline_bytes) })
}

/// What the list and the topic's own page both tell.
fn summary(
    cluster: &Image,
    topic: &Topic,
    held: &BTreeMap<PartitionId, Holdings>,
    with_sizes: bool,
) -> Value {
    let known = Vec::from_iter(partitions_of(topic).filter_map(|id| held.get(&id)));
    let is_whole = known.len() == topic.groups.len();
    let offsets = known.iter().map(|it| it.end_offset.0 - it.start_offset.0);
    let mode = TOPIC_KEYS.iter().find(|key| key.setting.name == "storage.mode");
    json!({
        "name": topic.descriptor.name,
        "mode": mode.map(|key| cluster.layers(Some(&topic.descriptor.configs)).value(key).0),
        "partitions": topic.groups.len(),
        "unavailable": topic.groups.len() - known.len(),
        "offsets": is_whole.then(|| offsets.fold(0, i64::saturating_add)),
        "tiers": (is_whole && with_sizes).then(|| tiers(&known)),
    })
}

pub async fn list(visitor: Visitor, asked: Asked) -> Answer {
    let (cluster, passes) = (visitor.backend.controller.image(), asked.filter());
    let named = cluster.names.iter().filter(|(name, _)| passes(name));
    let allowed = named.filter(|(name, _)| visitor.may(Describe, Kind::Topic, name));
    let is_internal = |name: &str| cluster.topic(name).is_some_and(Topic::is_internal);
    // Only a name that begins so can be internal, which spares the others a look-up.
    let own = allowed.filter(|(name, _)| !(name.starts_with("__") && is_internal(name)));
    let mut page = asked.page("from", own.map(|(_, id)| *id))?;
    if asked.text("filter").is_none() && visitor.may_do_all() {
        page = page.of_length(cluster.names.len() - usize::from(is_internal("__consumer_offsets")));
    }
    let held = visitor.backend.inquiry.holdings(page.rows.iter().copied().collect()).await;
    let (topics, with_sizes) =
        (page.rows.iter().filter_map(|id| cluster.topics.get(id)), visitor.sees_cluster());
    respond(json!(page.with(topics.map(|topic| summary(&cluster, topic, &held, with_sizes)))))
}

/// Those that have an effect or have been set, and where each value comes from. The defaults come last.
fn settings_in_force(cluster: &Image, topic: &Topic) -> Vec<Value> {
    let layers = cluster.layers(Some(&topic.descriptor.configs));
    let mut all = Vec::from_iter(TOPIC_KEYS.iter().map(|key| (&key.setting, layers.value(key))));
    all.retain(|(setting, (_, source))| !setting.doc.is_empty() || *source != Source::Default);
    all.sort_by_key(|(_, (_, source))| *source as u8);
    let rows = all.into_iter().map(|(setting, (value, source))| {
        let source = match source {
            Source::Topic => "topic",
            Source::Cluster => "cluster",
            Source::Default => "default",
            _ => "broker",
        };
        json!({ "name": setting.name, "value": value, "source": source })
    });
    rows.collect()
}

pub async fn one(visitor: Visitor, asked: Asked) -> Answer {
    let name = asked.name();
    visitor.demand(Describe, Kind::Topic, name)?;
    let (backend, topic) = (&visitor.backend, topic_named(&visitor, name)?);
    let (id, passes, with_sizes) = (topic.descriptor.id, asked.filter(), visitor.sees_cluster());
    let (held, cluster) = (backend.inquiry.holdings([id].into()).await, backend.controller.image());
    let all = partitions_of(&topic).zip(&topic.groups);
    let page = asked.page("from", all.filter(|(id, _)| passes(&id.index.to_string())))?;
    let partitions = page.rows.iter().map(|(id, group)| {
        let (leader, held) = (backend.node.leader(**group), held.get(id));
        json!({
            "partition": id.index,
            "leader": leader.as_ref().map(|it| it.node),
            "replicas": cluster.placements.get(*group).map(|it| it.nodes()),
            "in_sync": leader.map(|it| it.in_sync),
            "start_offset": held.map(|it| it.start_offset),
            "reconciled_offset": held.map(|it| it.reconciled_offset),
            "end_offset": held.map(|it| it.end_offset),
            "tiers": held.filter(|_| with_sizes).map(|it| tiers(&[it])),
        })
    });
    let losses = held
        .iter()
        .filter(|_| with_sizes)
        .filter_map(|(id, it)| Some(format!("Partition {}: {}", id.index, it.loss.as_ref()?)));
    let subjects = ["key", "value"].map(|side| format!("{name}-{side}"));
    let sees_settings = visitor.may(DescribeConfigs, Kind::Topic, name);
    respond(json!({
        "topic": summary(&cluster, &topic, &held, with_sizes),
        "partitions": page.with(partitions),
        "losses": Vec::from_iter(losses.take(10)),
        "settings": sees_settings.then(|| settings_in_force(&cluster, &topic)),
        "is_searchable": SearchConfig::of(&topic.descriptor.configs).is_some(),
        "has_table": cluster.table_of(id).is_some(),
        "mirror": cluster.mirrored(id).filter(|_| with_sizes).map(|it| it.mirror),
        "subjects": Vec::from_iter(subjects.iter().filter(|it| cluster.schemas.latest(it).is_some())),
    }))
}
