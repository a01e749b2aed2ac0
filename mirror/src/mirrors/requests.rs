//! Answers `alluvion mirror`.

use alluvion_config::Stage;
use alluvion_metadata::controller::Command;
use alluvion_protocol::{
    is_legal_name,
    mirror::{Plan, Request},
};
use anyhow::{Context, ensure};
use serde_json::{Value, to_value};

use super::{Mirrors, Source};
use crate::{
    groups,
    mirror::{Mirror, compile, topics_of},
};

const MAX_MIRRORS: usize = 100;
/// Of a definition and a login together, as JSON. Every broker holds them all.
const MAX_BYTES: usize = 256 << 10;

impl Mirrors {
    pub async fn answer(&self, request: Request) -> anyhow::Result<Value> {
        let controller = &self.controller;
        ensure!(
            controller.is_at_version_2(),
            "mirrors need cluster version 2; run `alluvion cluster upgrade`"
        );
        ensure!(
            serde_json::to_vec(&request)?.len() <= MAX_BYTES,
            "a mirror's settings take at most 256 KiB"
        );
        controller.refresh().await?;
        let change = async |name: &str, change: &(dyn Fn(&mut Mirror) + Sync)| {
            Mirror::named(&controller.image(), name)?;
            let change = |mut mirror: Option<Mirror>| {
                mirror.iter_mut().for_each(change);
                Ok(mirror)
            };
            Mirror::alter(controller, name, change).await.map(|()| Value::Null)
        };
        match request {
            Request::Create { name, mut definition, login, is_dry_run } => {
                (definition.needs_login, definition.is_promoted) = (!login.0.is_empty(), false);
                Ok(to_value(
                    self.create(
                        Mirror { name, definition, login, promoted: Default::default() },
                        is_dry_run,
                    )
                    .await?,
                )?)
            }
            Request::Status(name) => {
                if let Some(name) = &name {
                    Mirror::named(&controller.image(), name)?;
                }
                Ok(to_value(self.statuses(name.as_deref()).await)?)
            }
            Request::Pause(name) => change(&name, &|it| it.definition.is_paused = true).await,
            Request::Resume { name, login, bytes_per_second } => {
                let resume = |it: &mut Mirror| {
                    it.definition.is_paused = false;
                    bytes_per_second.inspect(|rate| it.definition.bytes_per_second = *rate);
                    if let Some(login) = &login {
                        (it.login, it.definition.needs_login) =
                            (login.clone(), !login.0.is_empty());
                    }
                };
                let mut mirror = Mirror::named(&controller.image(), &name)?;
                resume(&mut mirror);
                let mut source = self.open(&mirror)?;
                if login.is_some() {
                    source.cluster().await.context("cannot read the source with that login")?;
                }
                change(&name, &resume).await
            }
            Request::Delete(name) => Ok(to_value(self.delete(&name).await?)?),
            Request::Promote { name, topics, forces } => {
                Ok(to_value(self.promote(&name, topics.as_deref(), forces).await?)?)
            }
        }
    }

    async fn create(&self, mirror: Mirror, is_dry_run: bool) -> anyhow::Result<Plan> {
        let (name, definition, cluster) =
            (&mirror.name, &mirror.definition, self.controller.image());
        ensure!(
            is_legal_name(name),
            "a mirror's name has 1 to 249 ASCII letters, digits, '.', '_' and '-'"
        );
        ensure!(Mirror::named(&cluster, name).is_err(), "mirror {name:?} exists already");
        ensure!(
            Mirror::all(&cluster).count() < MAX_MIRRORS,
            "a cluster has at most {MAX_MIRRORS} mirrors"
        );
        ensure!(
            !definition.from.contains(['@', '?']),
            "give the source's credentials in --from-config, not in its address"
        );
        ensure!(
            !definition.follows_acls || !definition.is_of_bucket(),
            "ACLs do not follow from a bucket"
        );
        ensure!(
            !definition.follows_acls || self.enforces_acls,
            "ACLs are off here, since no listener of this broker authenticates"
        );
        let (pattern, _, mut source) =
            (compile(&definition.topics)?, compile(&definition.groups)?, self.open(&mirror)?);
        if let Some(registry) = mirror.registry()? {
            registry.subjects().await.context("cannot read the source's registry")?;
        }
        let unreadable = || format!("cannot read the source at {}", definition.from);
        let id = source.cluster().await.with_context(unreadable)?;
        ensure!(id != cluster.id.to_base64(), "{} is this cluster", definition.from);
        for (topic, kept) in topics_of(&cluster, name) {
            ensure!(
                kept.source.starts_with(&format!("{id}/"))
                    && (kept.stage == Stage::Borrowed) == definition.is_of_bucket(),
                "an earlier mirror {name:?} of another source has left topic {}; delete its topics, or choose another name",
                topic.descriptor.name
            );
        }
        let plan = async {
            let mut groups = Vec::new();
            let topics = match &mut source {
                Source::Kafka(kafka) => {
                    let (topics, rest) = kafka.topics(&pattern).await?;
                    rest.and(groups::list(kafka, &definition.groups, &mut groups).await)?;
                    let sizes = kafka.sizes().await.unwrap_or_default();
                    topics
                        .into_iter()
                        .map(|it| (sizes.get(&it.name).copied(), it))
                        .map(|(bytes, it)| (it, bytes))
                        .collect()
                }
                Source::Bucket(bucket) => bucket.topics(&pattern),
            };
            let topics =
                topics.iter().map(|(topic, bytes)| topic.plan(&cluster, name, *bytes)).collect();
            anyhow::Ok(Plan { topics, groups: groups.into_iter().map(|it| it.name).collect() })
        };
        let plan = plan.await.with_context(unreadable)?;
        if !is_dry_run {
            let add = |before: Option<Mirror>| {
                before
                    .is_none()
                    .then(|| Some(mirror.clone()))
                    .with_context(|| format!("mirror {name:?} exists already"))
            };
            Mirror::alter(&self.controller, name, add).await?;
            // What fails here is tried again, and shows in the status.
            let _ = self.follow_topics(&mirror, &mut source, &mut Vec::new()).await;
        }
        Ok(plan)
    }

    /// Copies stay, and their names are returned. Borrowed topics go, since they have no records here.
    async fn delete(&self, name: &str) -> anyhow::Result<Vec<String>> {
        if topics_of(&self.controller.image(), name).next().is_none() {
            Mirror::named(&self.controller.image(), name)?;
        }
        Mirror::alter(&self.controller, name, |_| Ok(None)).await?;
        let (cluster, mut kept) = (self.controller.image(), Vec::new());
        for (topic, stage) in Vec::from_iter(
            topics_of(&cluster, name).map(|(it, mirrored)| (it.descriptor.clone(), mirrored.stage)),
        ) {
            match stage {
                Stage::Borrowed => self.controller.change(&Command::DeleteTopic(topic.id)).await?,
                _ => kept.push(topic.name.clone()),
            }
        }
        Ok(kept)
    }
}
