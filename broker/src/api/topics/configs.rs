//! The settings of topics and brokers as Kafka's requests see them.

use alluvion_cluster::ControlError;
use alluvion_config::{Overrides, TopicKey};
use alluvion_metadata::controller::{Command, Configured, Refusal};
use alluvion_protocol::NodeId;

use super::check_name;
use crate::api::prelude::*;

/// Kafka's numbers for the kinds of resource that have settings here.
pub(crate) const TOPIC: i8 = 2;
pub(crate) const BROKER: i8 = 4;
const GROUP: i8 = 32;
/// A topic's settings travel in each of its L0 objects.
const MAX_VALUE_BYTES: usize = 32_767;

pub(crate) fn invalid_config(reason: impl ToString) -> Failure {
    Failure::new(InvalidConfig, reason)
}

/// The setting that `name` stands for in a resource, if it can be altered.
pub(crate) fn key_of(resource: Configured, name: &str) -> Result<&'static TopicKey, Failure> {
    match resource {
        Configured::Topic(_) => TopicKey::named(name).map_err(invalid_config),
        Configured::Brokers(_) => TopicKey::of_broker_setting(name)
            .ok_or_else(|| invalid(format!("{name} cannot be altered while a broker runs"))),
    }
}

/// Returns the values in the form in which they are stored and reported.
pub(crate) fn check(resource: Configured, configs: Overrides) -> Result<Overrides, Failure> {
    let checked = configs.into_iter().map(|(name, value)| {
        let value = key_of(resource, &name)?.check(&value).map_err(invalid_config)?;
        if value.len() > MAX_VALUE_BYTES {
            return Err(invalid_config(format!(
                "the value of {name} is longer than {MAX_VALUE_BYTES} bytes"
            )));
        }
        Ok((name, value))
    });
    let checked = checked.collect::<Result<Overrides, _>>()?;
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
pub(crate) trait Change: Fn(Configured, Overrides) -> Result<Overrides, Failure> {}
impl<F: Fn(Configured, Overrides) -> Result<Overrides, Failure>> Change for F {}

impl Broker {
    pub(crate) fn resource(&self, kind: i8, name: &str) -> Result<Configured, Failure> {
        let node = self.node.id;
        match kind {
            TOPIC => {
                check_name(name)?;
                let id = self.controller.image().names.get(name).copied();
                Ok(Configured::Topic(id.ok_or(Refusal::UnknownTopic)?))
            }
            BROKER if name.is_empty() => Ok(Configured::Brokers(None)),
            BROKER if name.parse().map(NodeId) == Ok(node) => Ok(Configured::Brokers(Some(node))),
            BROKER => Err(invalid(format!(
                "this is broker {node}; ask each broker about its own settings"
            ))),
            _ => Err(invalid("only topics and brokers have settings")),
        }
    }

    /// Replaces a resource's settings with what `change` makes of them.
    pub(crate) async fn alter_configs(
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
        let of = self.resource(kind, name)?;
        loop {
            let before = self.controller.image().configs(of).cloned().unwrap_or_default();
            let after = check(of, change(of, before.clone())?)?;
            if validate_only {
                return Ok(());
            }
            match self.controller.change(&Command::Configure { of, before, after }).await {
                Err(ControlError::Refused(Refusal::Outdated)) => {}
                result => return Ok(result.map(drop)?),
            }
        }
    }
}

/// What the ACLs call a resource that has settings.
pub(crate) fn guarded_as(kind: i8, name: &str) -> (Kind, &str) {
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
            let resource = $crate::api::topics::configs::guarded_as(kind, name);
            let Err(error) = $context.demand($operation, resource) else { return true };
            let is_explained = $operation == DescribeConfigs || error.code() != CLUSTER_DENIED;
            let answer = <$result>::default().with_error_message(denial().filter(|_| is_explained));
            let answer = answer.with_error_code(error.code()).with_resource_type(kind);
            refused.push(answer.with_resource_name(name.clone()));
            false
        });
        amend(|_, response: &mut Self::Response| response.$results.extend(refused))
    }};
}
pub(super) use {alter_each, screen_resources};
