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
    Failure::new(ResponseError::InvalidConfig, reason)
}

/// The setting that `name` stands for in a resource, if it can be altered.
pub(crate) fn key_of(resource: Configured, name: &str) -> Result<&'static TopicKey, Failure> {
    match resource {
        Configured::Topic(_) => TopicKey::named(name).map_err(invalid_config),
        Configured::Brokers(_) => TopicKey::of_broker_setting(name).ok_or_else(|| {
            Failure::new(
                ResponseError::InvalidRequest,
                format!("{name} cannot be altered while a broker runs"),
            )
        }),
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

impl Broker {
    pub(crate) fn resource(&self, kind: i8, name: &str) -> Result<Configured, Failure> {
        let (invalid, node) =
            (|message| Failure::new(ResponseError::InvalidRequest, message), self.node.id);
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
            _ => Err(invalid("only topics and brokers have settings".to_owned())),
        }
    }

    /// An empty name asks to alter the defaults, which only brokers have.
    pub(crate) fn alterable(&self, kind: i8, name: &str) -> Result<Configured, Failure> {
        if kind == TOPIC && name.is_empty() {
            let message = "topics' defaults are altered as the settings of brokers";
            return Err(Failure::new(ResponseError::InvalidRequest, message));
        }
        self.resource(kind, name)
    }

    /// Replaces a resource's settings with what `change` makes of them.
    pub(crate) async fn alter_configs(
        &self,
        of: Configured,
        validate_only: bool,
        change: impl Fn(Overrides) -> Result<Overrides, Failure>,
    ) -> Result<(), Failure> {
        loop {
            let before = self.controller.image().configs(of).cloned().unwrap_or_default();
            let after = check(of, change(before.clone())?)?;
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

pub(crate) fn demand(
    context: &Context,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Result<(), ResponseError> {
    context.demand(
        operation,
        match kind {
            TOPIC => (Kind::Topic, name),
            GROUP => (Kind::Group, name),
            _ => THE_CLUSTER,
        },
    )
}

/// The three requests have these fields in common, but no type.
macro_rules! screen_resources {
    ($request:ident, $context:ident, $operation:ident, $result:ty, $response:ident.$results:ident) => {{
        let mut refused = Vec::new();
        $request.resources.retain(|asked| {
            let demanded = $crate::api::topics::configs::demand(
                $context,
                $operation,
                asked.resource_type,
                &asked.resource_name,
            );
            refused.extend(demanded.err().map(|error| {
                <$result>::default()
                    .with_error_code(error.code())
                    .with_error_message(denial().filter(|_| {
                        $operation == DescribeConfigs || error.code() != CLUSTER_DENIED
                    }))
                    .with_resource_type(asked.resource_type)
                    .with_resource_name(asked.resource_name.clone())
            }));
            demanded.is_ok()
        });
        amend(|_, response: &mut $response| response.$results.extend(refused))
    }};
}
pub(super) use screen_resources;
