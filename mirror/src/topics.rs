//! Makes this cluster's topics match the source's: their names, partitions and settings.

use alluvion_cluster::{ControlError, Controller, Image};
use alluvion_config::{Key, Mirrored, Overrides, Stage};
use alluvion_metadata::controller::{Command, OFFSETS_TOPIC, Refusal};
use alluvion_protocol::{TopicId, is_legal_name, mirror::PlannedTopic};
use alluvion_runtime::Runtime;
use alluvion_storage::l0::TopicDescriptor;
use anyhow::{Context, anyhow};
use uuid::Uuid;

use crate::mirror::{Mirror, alter_topic, stop, topics_of};

pub(crate) const MADE_AGAIN: &str = "the source's topic has been deleted and created again";
/// Settings that say how one cluster keeps a topic, and that each cluster chooses for itself.
const LOCAL: [&str; 4] = ["deletion.protection", "iceberg.", "search.", "storage.mode"];

pub(crate) struct SourceTopic {
    pub name: String,
    /// See [`source_of`].
    pub source: String,
    pub partitions: i32,
    /// Each value that is in force, and whether the topic itself has it set.
    pub settings: Vec<(String, String, bool)>,
}

/// Names one life of a topic. Kafka before 2.8 gave topics no ids.
pub(crate) fn source_of(cluster: &str, topic: Uuid) -> String {
    if topic.is_nil() { format!("{cluster}/") } else { format!("{cluster}/{topic}") }
}

pub(crate) fn is_same_source(one: &str, other: &str) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

pub(crate) fn may_be_mirrored(name: &str) -> bool {
    is_legal_name(name) && ![OFFSETS_TOPIC, "__cluster_metadata"].contains(&name)
}

fn followed_key(name: &str) -> Option<&'static Key> {
    Key::of_topic(name)
        .ok()
        .filter(|key| !key.setting.doc.is_empty() && !LOCAL.iter().any(|it| name.starts_with(it)))
}

impl SourceTopic {
    /// A default of the source's counts too where ours differs, or a promotion could shorten the retention.
    fn configs(&self, cluster: &Image) -> Overrides {
        let followed = self.settings.iter().filter_map(|(name, value, is_own)| {
            let key = followed_key(name)?;
            let value = key.check(value).ok()?;
            (*is_own || value != cluster.layers(None).value(key).0).then(|| (name.clone(), value))
        });
        followed.collect()
    }

    /// The topic here that is in its way.
    fn clash(&self, cluster: &Image, mirror: &str) -> Option<String> {
        match (cluster.topic(&self.name), cluster.check_new_topic(&self.name, 0)) {
            (Some(topic), _) => {
                let is_ours =
                    cluster.mirrored(topic.descriptor.id).is_some_and(|it| it.mirror == mirror);
                (!is_ours).then(|| self.name.clone())
            }
            (None, Err(Refusal::NameCollides(other))) => Some(other),
            (None, _) => None,
        }
    }

    pub fn plan(&self, cluster: &Image, mirror: &str, bytes: Option<u64>) -> PlannedTopic {
        let configs = self.configs(cluster);
        let ignored =
            self.settings.iter().filter(|(name, _, is_own)| *is_own && !configs.contains_key(name));
        PlannedTopic {
            topic: self.name.clone(),
            partitions: self.partitions,
            bytes,
            clashes_with: self.clash(cluster, mirror),
            ignored_settings: ignored.map(|(name, ..)| name.clone()).collect(),
        }
    }

    async fn follow(
        &self,
        runtime: &Runtime,
        controller: &Controller,
        mirror: &Mirror,
    ) -> anyhow::Result<()> {
        let (cluster, partitions) = (controller.image(), self.partitions);
        let place = |count: i32, width: usize| {
            cluster.check_room(count as usize)?;
            let replicas = controller.planner(&cluster).place(count as usize, width);
            cluster.check_memory(&replicas).map(|()| replicas).map_err(|reason| anyhow!(reason))
        };
        let mut configs = self.configs(&cluster);
        let Some(topic) = cluster.topic(&self.name) else {
            let stage =
                if mirror.definition.is_of_bucket() { Stage::Borrowed } else { Stage::Copying };
            Mirrored::mark(&mut configs, &mirror.name, &self.source, stage);
            let replication_factor = cluster
                .live
                .replication_factor
                .filter(|it| *it as usize <= cluster.staying().count());
            let replicas = place(
                partitions,
                replication_factor.map_or(cluster.default_replicas(), |it| it as usize),
            )?;
            let descriptor = TopicDescriptor {
                id: TopicId::drawn(runtime.random_u128()),
                name: self.name.clone(),
                partitions,
                replication_factor,
                configs,
            };
            return match controller.change(&Command::CreateTopic { descriptor, replicas }).await {
                Err(ControlError::Refused(Refusal::TopicExists)) => Ok(()),
                created => Ok(created?),
            };
        };
        let TopicDescriptor { id, partitions: has, configs: ref before, .. } = *topic.descriptor;
        let is_open = |it: &Mirrored<'_>| {
            it.stage != Stage::Sealed && it.stops().all(|(partition, _)| partition.is_some())
        };
        let Some(mirrored) = Mirrored::of(before).filter(is_open) else { return Ok(()) };
        if !is_same_source(mirrored.source, &self.source) {
            return stop(controller, id, None, MADE_AGAIN).await;
        }
        if partitions > has {
            let replicas =
                place(partitions - has, cluster.placements[&topic.groups[0]].replicas.len())?;
            match controller.change(&Command::AddPartitions { topic: id, has, replicas }).await {
                Err(ControlError::Refused(Refusal::Outdated)) => {}
                added => added?,
            }
        }
        if before.iter().filter(|(name, _)| followed_key(name).is_some()).ne(&configs) {
            let replace = |own: &mut Overrides| {
                if Mirrored::of(own).is_some() {
                    own.retain(|name, _| followed_key(name).is_none());
                    own.extend(configs.clone());
                }
            };
            alter_topic(controller, id, replace).await?;
        }
        Ok(())
    }
}

/// A topic that fails holds up no other. Adds to `notes` what is left alone.
pub(crate) async fn follow(
    runtime: &Runtime,
    controller: &Controller,
    mirror: &Mirror,
    topics: &[SourceTopic],
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let mut result = Ok(());
    for topic in topics.iter().filter(|it| !mirror.promoted.contains_key(&it.name)) {
        let name = &topic.name;
        match topic.clash(&controller.image(), &mirror.name) {
            Some(other) => {
                notes.push(format!("{name} is not mirrored, since topic {other} is in its way"))
            }
            None => {
                result = result.and(
                    topic
                        .follow(runtime, controller, mirror)
                        .await
                        .with_context(|| format!("topic {name}")),
                )
            }
        }
    }
    let (cluster, names) = (
        controller.image(),
        std::collections::BTreeSet::from_iter(topics.iter().map(|it| &it.name)),
    );
    let gone = topics_of(&cluster, &mirror.name)
        .map(|(it, _)| &it.descriptor.name)
        .filter(|name| !names.contains(name));
    notes.extend(gone.map(|name| format!("the source no longer shows {name}")));
    result
}
