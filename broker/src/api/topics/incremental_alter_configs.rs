//! IncrementalAlterConfigs 0–1.

use alluvion_config::{Overrides, items};
use alluvion_metadata::controller::Configured;
use kafka_protocol::messages::{
    incremental_alter_configs_request::AlterableConfig,
    incremental_alter_configs_response::AlterConfigsResourceResponse,
};

use super::configs::{invalid_config, key_of};
use crate::api::{prelude::*, topics::configs::screen_resources};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn invalid(message: impl ToString) -> Failure {
    Failure::new(ResponseError::InvalidRequest, message)
}

impl Handle for IncrementalAlterConfigsRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, _: i16) -> IncrementalAlterConfigsResponse {
        let twice = repeated(
            self.resources.iter().map(|asked| (asked.resource_type, asked.resource_name.clone())),
        );
        let mut responses = Vec::new();
        for asked in self.resources {
            let altered = async {
                if twice.contains(&(asked.resource_type, asked.resource_name.clone()))
                    || !repeated(asked.configs.iter().map(|config| &config.name)).is_empty()
                {
                    return Err(invalid("name each resource and each setting once"));
                }
                let resource = broker.alterable(asked.resource_type, &asked.resource_name)?;
                let change = |configs| {
                    asked
                        .configs
                        .iter()
                        .try_fold(configs, |configs, change| apply(resource, configs, change))
                };
                broker.alter_configs(resource, self.validate_only, change).await
            };
            let (code, message) = Failure::fields(&altered.await);
            let response = AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(message);
            responses.push(
                response
                    .with_resource_type(asked.resource_type)
                    .with_resource_name(asked.resource_name),
            );
        }
        broker.spread_and_store().await;
        IncrementalAlterConfigsResponse::default().with_responses(responses)
    }
}

fn apply(
    resource: Configured,
    mut configs: Overrides,
    change: &AlterableConfig,
) -> Result<Overrides, Failure> {
    let name = change.name.as_str();
    match (change.config_operation, change.value.as_deref()) {
        (DELETE, _) => drop(configs.remove(name)),
        (SET, Some(value)) => drop(configs.insert(name.to_owned(), value.to_owned())),
        (operation @ (APPEND | SUBTRACT), Some(value)) => {
            let key = Some(key_of(resource, name)?).filter(|key| key.is_list());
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
        _ => {
            return Err(invalid(format!(
                "the change to {name} has no value, or an unknown operation"
            )));
        }
    }
    Ok(configs)
}

impl Rule for IncrementalAlterConfigsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<IncrementalAlterConfigsResponse> {
        screen_resources!(
            self,
            context,
            AlterConfigs,
            AlterConfigsResourceResponse,
            IncrementalAlterConfigsResponse.responses
        )
    }
}

register!(Api::plain::<IncrementalAlterConfigsRequest>("IncrementalAlterConfigs"));
