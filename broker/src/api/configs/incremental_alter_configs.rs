//! IncrementalAlterConfigs 0–1.

use alluvion_config::{Overrides, items};

use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::{
    incremental_alter_configs_request::AlterableConfig,
    incremental_alter_configs_response::AlterConfigsResourceResponse,
};

use super::{Resource, invalid_config};
use crate::api::{
    configs::{Change, alter_each, screen_resources},
    prelude::*,
};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Serve for IncrementalAlterConfigsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        screen_resources!(self, context, AlterConfigs, AlterConfigsResourceResponse, responses)
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        alter_each!(self, broker, changes)
    }
}

/// `is_repeated` if the request names the resource, or one of its settings, twice.
fn changes(asked: &AlterConfigsResource, is_repeated: bool) -> Result<impl Change, Failure> {
    if is_repeated {
        return Err(invalid("name each resource and each setting once"));
    }
    Ok(|of: &Resource, configs| {
        asked.configs.iter().try_fold(configs, |all, change| apply(of, all, change))
    })
}

fn apply(
    resource: &Resource,
    mut configs: Overrides,
    change: &AlterableConfig,
) -> Result<Overrides, Failure> {
    let name = change.name.as_str();
    match (change.config_operation, change.value.as_deref()) {
        (DELETE, _) => drop(configs.remove(name)),
        (SET, Some(value)) => drop(configs.insert(name.to_owned(), value.to_owned())),
        (operation @ (APPEND | SUBTRACT), Some(value)) => {
            let key = resource.key(name).filter(|key| key.is_list());
            let key = key.ok_or_else(|| invalid_config(format!("{name} is not a list")))?;
            let old = configs.get(name).map_or(key.setting.default, String::as_str);
            let new: Vec<_> = match operation {
                APPEND => items(old)
                    .chain(items(value).filter(|item| items(old).all(|has| has != *item)))
                    .collect(),
                _ => items(old).filter(|item| items(value).all(|gone| gone != *item)).collect(),
            };
            configs.insert(name.to_owned(), new.join(","));
        }
        _ => Err(invalid(format!("the change to {name} has no value, or an unknown operation")))?,
    }
    Ok(configs)
}

register!(Api::plain::<IncrementalAlterConfigsRequest>("IncrementalAlterConfigs"));
