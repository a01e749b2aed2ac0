//! ListConfigResources 0–1.

use alluvion_metadata::controller::Named;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;

use super::{BROKER, GROUP, LOGGERS, SUBSCRIPTION, TOPIC};
use crate::api::prelude::*;

const KINDS: [i8; 5] = [TOPIC, BROKER, LOGGERS, SUBSCRIPTION, GROUP];

impl Serve for ListConfigResourcesRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, DescribeConfigs, |reply: Self::Response| {
            reply.with_error_code(CLUSTER_DENIED)
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let (response, cluster) =
            (ListConfigResourcesResponse::default(), broker.controller.image());
        // Version 0 asks only about clients' metrics.
        let asked = if version == 0 { vec![SUBSCRIPTION] } else { self.resource_types };
        if !asked.iter().all(|kind| KINDS.contains(kind)) {
            return response.with_error_code(UnsupportedVersion.code());
        }
        let named = |kind| cluster.all_named(kind).map(|(name, _)| text(name)).collect();
        let kinds = KINDS.into_iter().filter(|kind| asked.is_empty() || asked.contains(kind));
        let resources = kinds.flat_map(|kind| {
            let names: Vec<_> = match kind {
                TOPIC => cluster.names.keys().map(text).collect(),
                GROUP => named(Named::Group),
                SUBSCRIPTION => named(Named::Subscription),
                _ => cluster
                    .members
                    .keys()
                    .filter(|node| broker.node.is_live(**node))
                    .map(text)
                    .collect(),
            };
            names.into_iter().map(move |name| {
                ConfigResource::default().with_resource_type(kind).with_resource_name(name)
            })
        });
        response.with_config_resources(resources.collect())
    }
}

register!(Api::plain::<ListConfigResourcesRequest>("ListConfigResources"));
