//! The requests for settings: of topics, brokers, loggers, groups, and subscriptions to clients' metrics.

mod alter_configs;
mod describe_configs;
mod incremental_alter_configs;
mod list_config_resources;

use alluvion_config::{
    GROUP_KEYS, GroupConfig, Key, Mirrored, Overrides, SUBSCRIPTION_KEYS, Settings, Stage,
    Subscription, TOPIC_KEYS,
};
use alluvion_metadata::controller::{Configured, Named, Refusal};
use alluvion_protocol::NodeId;

use super::prelude::*;
use crate::logging::Loggers;

/// Kafka's numbers for the kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGERS: i8 = 8;
const SUBSCRIPTION: i8 = 16;
const GROUP: i8 = 32;
/// A topic's settings travel in each of its L0 objects.
const MAX_VALUE_BYTES: usize = 32_767;
/// Of the name of a group or a subscription, and of each of a group's values. Every broker holds them all.
const MAX_NAME_BYTES: usize = 1024;
const MAX_SUBSCRIPTIONS: usize = 100;

enum Resource {
    Stored(Configured),
    Loggers,
}

fn invalid_config(reason: impl ToString) -> Failure {
    Failure::new(InvalidConfig, reason)
}

impl Resource {
    /// The key that `name` stands for, if it has one of the tables' types.
    fn key(&self, name: &str) -> Option<&'static Key> {
        match self {
            Self::Stored(Configured::Topic(_)) => Key::of_topic(name).ok(),
            Self::Stored(Configured::Brokers(_)) => Key::of_broker_setting(name),
            Self::Stored(Configured::Named(Named::Group, _)) => Key::among(GROUP_KEYS, name).ok(),
            Self::Stored(Configured::Named(..)) | Self::Loggers => None,
        }
    }
}

fn keys_of(kind: Named) -> &'static [Key] {
    match kind {
        Named::Group => GROUP_KEYS,
        Named::Subscription => SUBSCRIPTION_KEYS,
        Named::Mirror => &[],
    }
}

/// Returns the values in the form in which they are stored and reported.
fn check_each(
    configs: Overrides,
    max_bytes: usize,
    check: impl Fn(&str, &str) -> Result<String, Failure>,
) -> Result<Overrides, Failure> {
    let checked = configs.into_iter().map(|(name, value)| match check(&name, &value)? {
        value if value.len() <= max_bytes => Ok((name, value)),
        _ => Err(invalid_config(format!("the value of {name} is longer than {max_bytes} bytes"))),
    });
    checked.collect()
}

pub(super) fn check_topic(configs: Overrides) -> Result<Overrides, Failure> {
    let check =
        |name: &str, value: &str| Key::among(TOPIC_KEYS, name).and_then(|key| key.check(value));
    let checked = check_each(configs, MAX_VALUE_BYTES, |name, value| {
        check(name, value).map_err(invalid_config)
    })?;
    let lag = |name| checked.get(name)?.parse::<i64>().ok();
    if lag("min.compaction.lag.ms")
        .zip(lag("max.compaction.lag.ms"))
        .is_some_and(|(min, max)| min > max)
    {
        return Err(invalid_config("min.compaction.lag.ms is above max.compaction.lag.ms"));
    }
    Ok(checked)
}

/// Makes a resource's new settings from its old ones.
trait Change: Fn(&Resource, Overrides) -> Result<Overrides, Failure> {}
impl<F: Fn(&Resource, Overrides) -> Result<Overrides, Failure>> Change for F {}

impl Broker {
    fn resource(&self, kind: i8, name: &str) -> Result<Resource, Failure> {
        let node = self.node.id;
        Ok(Resource::Stored(match kind {
            TOPIC => {
                check_name(name)?;
                Configured::Topic(
                    *self.controller.image().names.get(name).ok_or(Refusal::UnknownTopic)?,
                )
            }
            BROKER if name.is_empty() => Configured::Brokers(None),
            BROKER | LOGGERS if name.parse().map(NodeId) != Ok(node) => {
                return Err(invalid(format!(
                    "this is broker {node}; ask each broker about its own settings"
                )));
            }
            BROKER => Configured::Brokers(Some(node)),
            LOGGERS => return Ok(Resource::Loggers),
            GROUP | SUBSCRIPTION if !(1..=MAX_NAME_BYTES).contains(&name.len()) => {
                return Err(invalid(format!("a name has 1 to {MAX_NAME_BYTES} bytes")));
            }
            GROUP => Configured::Named(Named::Group, name.to_owned()),
            SUBSCRIPTION => Configured::Named(Named::Subscription, name.to_owned()),
            _ => return Err(invalid("that kind of resource has no settings")),
        }))
    }

    fn check_configs(&self, of: &Configured, configs: Overrides) -> Result<Overrides, Failure> {
        let cluster = self.controller.image();
        match of {
            Configured::Topic(topic) => {
                let checked = check_topic(configs)?;
                let wanted = alluvion_config::TableConfig::of(&checked);
                let table = cluster.table_of(*topic).filter(|_| wanted.is_enabled);
                table.map_or(Ok(()), |it| it.check_mode(wanted.mode)).map_err(invalid_config)?;
                Ok(checked)
            }
            Configured::Brokers(_) => {
                check_each(configs, MAX_VALUE_BYTES, |name, value| match Settings::is_live(name) {
                    true => Settings::check(name, value).map_err(invalid_config),
                    false => Err(invalid(format!("{name} cannot be altered while a broker runs"))),
                })
            }
            Configured::Named(Named::Group, _) => {
                self.check_upgraded()?;
                let checked = check_each(configs, MAX_NAME_BYTES, |name, value| {
                    Key::among(GROUP_KEYS, name)
                        .and_then(|key| key.check(value))
                        .map_err(invalid_config)
                })?;
                GroupConfig { own: Some(&checked), settings: &cluster.live }
                    .check()
                    .map_err(invalid_config)?;
                Ok(checked)
            }
            Configured::Named(..) => {
                self.check_upgraded()?;
                let checked = check_each(configs, MAX_VALUE_BYTES, |name, value| {
                    Key::among(SUBSCRIPTION_KEYS, name)
                        .and_then(|key| key.check(value))
                        .map_err(invalid)
                })?;
                Subscription::parse(&checked).map_err(invalid_config)?;
                if cluster.configs(of).is_none()
                    && cluster.all_named(Named::Subscription).count() >= MAX_SUBSCRIPTIONS
                {
                    return Err(Failure::new(
                        PolicyViolation,
                        format!("there are {MAX_SUBSCRIPTIONS} subscriptions already"),
                    ));
                }
                Ok(checked)
            }
        }
    }

    fn alter_loggers(&self, validate_only: bool, change: impl Change) -> Result<(), Failure> {
        let mut loggers = self.state.loggers.lock();
        let after = change(&Resource::Loggers, loggers.0.clone())?;
        after
            .iter()
            .try_for_each(|(name, level)| Loggers::check(name, level))
            .map_err(invalid_config)?;
        if !validate_only {
            loggers.0 = after;
            loggers.apply(&self.controller.settings());
        }
        Ok(())
    }

    /// Replaces a resource's settings with what `change` makes of them.
    async fn alter_configs(
        &self,
        kind: i8,
        name: &str,
        validate_only: bool,
        change: impl Change,
    ) -> Result<(), Failure> {
        // An empty name asks to alter the defaults, which only brokers have.
        if kind == TOPIC && name.is_empty() {
            return Err(invalid("topics' defaults are altered as the settings of brokers"));
        }
        let resource = self.resource(kind, name)?;
        let Resource::Stored(of) = &resource else {
            return self.alter_loggers(validate_only, change);
        };
        let alter = |before: Overrides| {
            let (noted, own): (Overrides, _) =
                before.into_iter().partition(|(key, _)| Mirrored::is_key(key));
            if Mirrored::of(&noted).is_some_and(|it| it.stage == Stage::Borrowed) {
                return Err(Failure::new(
                    PolicyViolation,
                    "the topic is read from another cluster's bucket",
                ));
            }
            Ok(self.check_configs(of, change(&resource, own)?)?.into_iter().chain(noted).collect())
        };
        match validate_only {
            true => {
                alter(self.controller.image().configs(of).cloned().unwrap_or_default()).map(drop)
            }
            false => self.controller.alter(of, alter).await,
        }
    }
}

/// What the ACLs call a resource that has settings.
fn guarded_as(kind: i8, name: &str) -> (Kind, &str) {
    match kind {
        TOPIC => (Kind::Topic, name),
        GROUP => (Kind::Group, name),
        _ => THE_CLUSTER,
    }
}

/// Serves either of the requests that alter settings. They have their fields in common, but no type.
macro_rules! alter_each {
    ($request:ident, $broker:ident, $changes:ident) => {{
        let (resources, mut responses) = (&$request.resources, Vec::new());
        let twice = repeated(resources.iter().map(|it| (it.resource_type, &it.resource_name)));
        for asked in resources {
            let (kind, name) = (asked.resource_type, &asked.resource_name);
            let is_repeated = twice.contains(&(kind, name))
                || !repeated(asked.configs.iter().map(|config| &config.name)).is_empty();
            let altered = match $changes(asked, is_repeated) {
                Ok(it) => $broker.alter_configs(kind, name, $request.validate_only, it).await,
                Err(failure) => Err(failure),
            };
            let answer = AlterConfigsResourceResponse::default().with_resource_type(kind);
            let answer = answer.with_resource_name(name.clone());
            responses.push(with_outcome!(answer, altered.as_ref().err()));
        }
        $broker.spread_and_store().await;
        Self::Response::default().with_responses(responses)
    }};
}

/// The access rule of those two requests and of DescribeConfigs.
macro_rules! screen_resources {
    ($request:ident, $context:ident, $operation:ident, $result:ty, $results:ident) => {{
        let mut refused = Vec::new();
        $request.resources.retain(|asked| {
            let (kind, name) = (asked.resource_type, &asked.resource_name);
            let resource = $crate::api::configs::guarded_as(kind, name);
            let Err(error) = $context.demand($operation, resource) else { return true };
            let is_explained = $operation == DescribeConfigs
                || kind == $crate::api::configs::SUBSCRIPTION
                || error.code() != CLUSTER_DENIED;
            let answer = <$result>::default().with_error_message(denial().filter(|_| is_explained));
            let answer = answer.with_error_code(error.code()).with_resource_type(kind);
            refused.push(answer.with_resource_name(name.clone()));
            false
        });
        amend(|_, response: &mut Self::Response| response.$results.extend(refused))
    }};
}
use {alter_each, screen_resources};
