//! A mirror as the controller stores it, and its topics.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_cluster::{Controller, Image};
use alluvion_config::{Mirrored, Overrides, Stage};
use alluvion_metadata::controller::{
    Configured, MIRROR_DEFINITION as DEFINITION, MIRROR_LOGIN, Named, Topic,
};
use alluvion_partition::{Partition, Partitions};
use alluvion_protocol::{
    TopicId,
    mirror::{Definition, Login},
    pattern::{self, Regex},
};
use anyhow::{Context, ensure};

/// Followed by a topic's name.
const PROMOTED: &str = "promoted.";

#[derive(Clone, PartialEq)]
pub(crate) struct Mirror {
    pub name: String,
    pub definition: Definition,
    pub login: Login,
    /// The topics that have been promoted, each with the sum of its end offsets at the source then.
    pub promoted: BTreeMap<String, i64>,
}

pub(crate) fn compile(pattern: &str) -> anyhow::Result<Regex> {
    pattern::compile(pattern).with_context(|| format!("{pattern:?} is not a regular expression"))
}

impl Mirror {
    fn read(name: &str, stored: &Overrides) -> Option<Self> {
        let promoted = stored.iter().filter_map(|(key, end)| {
            Some((key.strip_prefix(PROMOTED)?.to_owned(), end.parse().ok()?))
        });
        let (definition, login) = alluvion_cluster::mirror_in(stored)?;
        Some(Self { name: name.to_owned(), definition, login, promoted: promoted.collect() })
    }

    fn stored(&self) -> anyhow::Result<Overrides> {
        let own = [
            (DEFINITION, serde_json::to_string(&self.definition)?),
            (MIRROR_LOGIN, serde_json::to_string(&self.login)?),
        ];
        let promoted = self
            .promoted
            .iter()
            .map(|(topic, end)| (format!("{PROMOTED}{topic}"), end.to_string()));
        Ok(own.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(promoted).collect())
    }

    pub fn all(cluster: &Image) -> impl Iterator<Item = Self> {
        cluster.all_named(Named::Mirror).filter_map(|(name, stored)| Self::read(name, stored))
    }

    pub fn named(cluster: &Image, name: &str) -> anyhow::Result<Self> {
        let stored = cluster.configs(&Configured::Named(Named::Mirror, name.to_owned()));
        stored
            .and_then(|it| Self::read(name, it))
            .with_context(|| format!("there is no mirror {name:?}"))
    }

    /// `None` stands for a mirror that does not exist.
    pub async fn alter(
        controller: &Controller,
        name: &str,
        change: impl Fn(Option<Self>) -> anyhow::Result<Option<Self>>,
    ) -> anyhow::Result<()> {
        let change = |stored| {
            change(Self::read(name, &stored))?.map_or(Ok(Overrides::new()), |it| it.stored())
        };
        controller.alter(&Configured::Named(Named::Mirror, name.to_owned()), change).await
    }

    pub fn registry(&self) -> anyhow::Result<Option<alluvion_registry::Source>> {
        let open =
            |url| self.login().and_then(|_| alluvion_registry::Source::new(url, &self.login));
        self.definition.registry.as_deref().map(open).transpose()
    }

    pub fn login(&self) -> anyhow::Result<&BTreeMap<String, String>> {
        ensure!(
            !(self.definition.needs_login && self.login.0.is_empty()),
            "a restore does not bring its login back; run `alluvion mirror resume {} --from-config FILE`",
            self.name
        );
        Ok(&self.login.0)
    }
}

/// The topics that the mirror with this name fills. They outlast the mirror.
pub(crate) fn topics_of<'a>(
    cluster: &'a Image,
    mirror: &'a str,
) -> impl Iterator<Item = (&'a Topic, Mirrored<'a>)> {
    let all =
        cluster.topics.values().filter_map(|it| Some((it, Mirrored::of(&it.descriptor.configs)?)));
    all.filter(move |(_, mirrored)| mirrored.mirror == mirror)
}

/// The mirror's partitions that this broker leads, and that are still to follow their source.
pub(crate) fn led_by(
    partitions: &Partitions,
    cluster: &Image,
    mirror: &str,
) -> Vec<Arc<Partition>> {
    let mut led = partitions.led();
    led.retain(|partition| {
        let mirrored = cluster.mirrored(partition.id.topic);
        mirrored.is_some_and(|it| {
            it.mirror == mirror && it.stage != Stage::Sealed && !it.is_stopped(partition.id.index)
        })
    });
    led
}

pub(crate) async fn alter_topic(
    controller: &Controller,
    topic: TopicId,
    change: impl Fn(&mut Overrides),
) -> anyhow::Result<()> {
    let change = |mut configs| {
        change(&mut configs);
        Ok(configs)
    };
    controller.alter(&Configured::Topic(topic), change).await
}

/// Stops a partition for good, or with `None` all of a topic's.
pub(crate) async fn stop(
    controller: &Controller,
    topic: TopicId,
    partition: Option<i32>,
    cause: &str,
) -> anyhow::Result<()> {
    tracing::error!(%topic, partition, cause, "a mirror has stopped");
    alter_topic(controller, topic, |configs| Mirrored::stop(configs, partition, cause)).await
}

/// A line for each topic or partition that has stopped.
pub(crate) fn stops(cluster: &Image, mirror: &str) -> Vec<String> {
    let lines = topics_of(cluster, mirror).flat_map(|(topic, mirrored)| {
        mirrored.stops().map(|(partition, cause)| {
            let (name, suffix) = (&topic.descriptor.name, partition.map(|it| format!("-{it}")).unwrap_or_default());
            format!("{name}{suffix} has stopped: {cause}; `alluvion topic delete {name}` has the mirror begin it again")
        })
    });
    lines.collect()
}
