//! AlterConfigs 0–2: a resource's settings are replaced whole. Of a broker's, only the defaults for
//! topics can be altered.

use alluvion_config::Overrides;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;

use crate::api::{prelude::*, topics::configs::screen_resources};

impl Handle for AlterConfigsRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, _: i16) -> AlterConfigsResponse {
        let twice = repeated(
            self.resources.iter().map(|asked| (asked.resource_type, asked.resource_name.clone())),
        );
        let mut responses = Vec::new();
        for asked in self.resources {
            let altered = async {
                let configs = asked.configs.iter().map(|config| {
                    Some((config.name.to_string(), config.value.as_ref()?.to_string()))
                });
                let configs = configs
                    .collect::<Option<Overrides>>()
                    .filter(|configs| configs.len() == asked.configs.len());
                let configs = configs.filter(|_| {
                    !twice.contains(&(asked.resource_type, asked.resource_name.clone()))
                });
                let message =
                    "name each resource and each setting once, and give every setting a value";
                let configs =
                    configs.ok_or_else(|| Failure::new(ResponseError::InvalidRequest, message))?;
                let resource = broker.alterable(asked.resource_type, &asked.resource_name)?;
                broker.alter_configs(resource, self.validate_only, |_| Ok(configs.clone())).await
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
        AlterConfigsResponse::default().with_responses(responses)
    }
}

impl Rule for AlterConfigsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<AlterConfigsResponse> {
        screen_resources!(
            self,
            context,
            AlterConfigs,
            AlterConfigsResourceResponse,
            AlterConfigsResponse.responses
        )
    }
}

register!(Api::plain::<AlterConfigsRequest>("AlterConfigs"));
