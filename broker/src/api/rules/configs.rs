//! The rules for the settings of topics and brokers.

use alluvion_security::acl::{Kind::*, Operation::*};
use kafka_protocol::messages::{describe_configs_response::DescribeConfigsResult, *};

use super::*;
use crate::{api::access::THE_CLUSTER, configs::TOPIC};

const GROUP: i8 = 32;
/// How many more resources than there are topics one request may have described.
const SPARE_RESOURCES: usize = 500;

fn demand(
    context: &Context,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Result<(), ResponseError> {
    context.demand(
        operation,
        match kind {
            TOPIC => (Topic, name),
            GROUP => (Group, name),
            _ => THE_CLUSTER,
        },
    )
}

/// The three requests have these fields in common, but no type.
macro_rules! screen_resources {
    ($request:ident, $context:ident, $operation:ident, $result:ty, $response:ident.$results:ident) => {{
        let mut refused = Vec::new();
        $request.resources.retain(|asked| {
            let demanded = demand($context, $operation, asked.resource_type, &asked.resource_name);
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

impl Rule for DescribeConfigsRequest {
    fn check_counts(&self, context: &Context) -> anyhow::Result<()> {
        let topics = context.broker.services.controller.read().topics.len();
        check_count(self.resources.len(), topics + SPARE_RESOURCES, "resources")
    }

    fn screen(&mut self, context: &Context) -> Verdict<DescribeConfigsResponse> {
        screen_resources!(
            self,
            context,
            DescribeConfigs,
            DescribeConfigsResult,
            DescribeConfigsResponse.results
        )
    }
}

impl Rule for AlterConfigsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<AlterConfigsResponse> {
        use alter_configs_response::AlterConfigsResourceResponse as Answer;
        screen_resources!(self, context, AlterConfigs, Answer, AlterConfigsResponse.responses)
    }
}

impl Rule for IncrementalAlterConfigsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<IncrementalAlterConfigsResponse> {
        use incremental_alter_configs_response::AlterConfigsResourceResponse as Answer;
        screen_resources!(
            self,
            context,
            AlterConfigs,
            Answer,
            IncrementalAlterConfigsResponse.responses
        )
    }
}
