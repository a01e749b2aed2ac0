//! Settings that are altered while the cluster runs. The proposer has checked the values.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_protocol::{NodeId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Cluster, Refusal};

const MODE: &str = "storage.mode";
/// The defaults that the cluster was created with are kept as those of this broker, which cannot exist.
const AS_CREATED: Option<NodeId> = Some(NodeId(-1));

/// Of groups and subscriptions that have settings: every broker holds them all in memory.
pub const MAX_NAMED: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Configured {
    Topic(TopicId),
    /// The defaults of one broker, or with `None` of all.
    Brokers(Option<NodeId>),
    /// From version 2. It exists for as long as it has settings.
    Named(Named, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Named {
    Group,
    /// To clients' metrics.
    Subscription,
    Mirror,
}

/// The setting of a mirror that has its definition, in JSON.
pub const MIRROR_DEFINITION: &str = "definition";
/// The one setting of a mirror that no checkpoint has, since it is a secret.
pub const MIRROR_LOGIN: &str = "login";

impl Cluster {
    pub fn configs(&self, of: &Configured) -> Option<&BTreeMap<String, String>> {
        match of {
            Configured::Topic(id) => self.topics.get(id).map(|topic| &topic.descriptor.configs),
            Configured::Brokers(node) => self.defaults.get(node),
            Configured::Named(kind, name) => self.named.get(kind)?.get(name),
        }
    }

    /// So that a later release's default does not change what this cluster's topics promise.
    pub(super) fn record_default_mode(&mut self) {
        self.defaults.insert(AS_CREATED, [(MODE.to_owned(), "object-first".to_owned())].into());
    }

    /// The `storage.mode` of a topic for which no setting gives one. 0.1.0 recorded none, and had `object`.
    pub fn default_mode(&self) -> &str {
        self.defaults.get(&AS_CREATED).and_then(|it| it.get(MODE)).map_or("object", String::as_str)
    }

    /// Whether the cluster's settings may ever have had this topic in `replicated` or `auto` mode, or in
    /// another mode than it has now. A broker's own file may say so too.
    pub fn may_have_inlined(&self, topic: TopicId) -> bool {
        let inlines = |configs: &BTreeMap<String, String>| {
            configs.get(MODE).map(|it| !it.starts_with("object"))
        };
        let own = self.configs(&Configured::Topic(topic)).and_then(inlines);
        let by_default = || {
            self.altered_modes.contains(&None)
                || self.defaults.values().any(|it| inlines(it) == Some(true))
        };
        self.altered_modes.contains(&Some(topic)) || own.unwrap_or_else(by_default)
    }

    /// Only if they are still `before`, so that two changes at once cannot undo each other.
    pub(super) fn configure(
        &mut self,
        of: Configured,
        before: BTreeMap<String, String>,
        after: BTreeMap<String, String>,
    ) -> Result<(), Refusal> {
        let configs = match of {
            Configured::Topic(id) => {
                &mut Arc::make_mut(
                    &mut self.topics.get_mut(&id).ok_or(Refusal::UnknownTopic)?.descriptor,
                )
                .configs
            }
            Configured::Brokers(node) => self.defaults.entry(node).or_default(),
            Configured::Named(kind, name) => {
                return self.configure_named(kind, name, before, after);
            }
        };
        if *configs != before {
            return Err(Refusal::Outdated);
        }
        if self.version >= 2 && before.get(MODE) != after.get(MODE) {
            self.altered_modes.insert(if let Configured::Topic(id) = of { Some(id) } else { None });
        }
        *configs = after;
        Ok(())
    }

    fn configure_named(
        &mut self,
        kind: Named,
        name: String,
        before: BTreeMap<String, String>,
        after: BTreeMap<String, String>,
    ) -> Result<(), Refusal> {
        let all = self.named.entry(kind).or_default();
        match all.get(&name) {
            now if now.unwrap_or(&BTreeMap::new()) != &before => return Err(Refusal::Outdated),
            _ if after.is_empty() => all.remove(&name),
            None if all.len() >= MAX_NAMED => return Err(Refusal::TooManyNamed),
            _ => all.insert(name, after),
        };
        self.named.retain(|_, all| !all.is_empty());
        Ok(())
    }

    /// The groups, or the subscriptions, that have settings.
    pub fn all_named(
        &self,
        kind: Named,
    ) -> impl Iterator<Item = (&String, &BTreeMap<String, String>)> {
        self.named.get(&kind).into_iter().flatten()
    }
}
