//! AlterConfigs 0–2: a resource's settings are replaced whole.

use alluvion_config::Overrides;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;

use crate::api::{
    configs::{Change, alter_each, screen_resources},
    prelude::*,
};

impl Serve for AlterConfigsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        screen_resources!(self, context, AlterConfigs, AlterConfigsResourceResponse, responses)
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        alter_each!(self, broker, changes)
    }
}

/// The settings that a resource is to have. `is_repeated` if the request names it, or one of them, twice.
fn changes(asked: &AlterConfigsResource, is_repeated: bool) -> Result<impl Change, Failure> {
    let pairs =
        asked.configs.iter().map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string())));
    let message = "name each resource and each setting once, and give every setting a value";
    let configs = pairs.collect::<Option<Overrides>>().filter(|_| !is_repeated);
    let configs = configs.ok_or_else(|| invalid(message))?;
    if asked.resource_type == super::LOGGERS {
        return Err(invalid("loggers are altered with IncrementalAlterConfigs"));
    }
    Ok(move |_: &super::Resource, _| Ok(configs.clone()))
}

register!(Api::plain::<AlterConfigsRequest>("AlterConfigs"));
