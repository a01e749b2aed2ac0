//! ListConfigResources 0–1. Only topics and brokers have settings, so other kinds list nothing.

use kafka_protocol::messages::list_config_resources_response::ConfigResource;

use super::configs::{BROKER, TOPIC};
use crate::api::prelude::*;

/// A broker's loggers, clients' metrics, and groups.
const OTHER_KINDS: [i8; 3] = [8, 16, 32];

impl Serve for ListConfigResourcesRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, DescribeConfigs, |reply: Self::Response| {
            reply.with_error_code(CLUSTER_DENIED)
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let response = ListConfigResourcesResponse::default();
        if !self
            .resource_types
            .iter()
            .all(|kind| [TOPIC, BROKER].contains(kind) || OTHER_KINDS.contains(kind))
        {
            return response.with_error_code(UnsupportedVersion.code());
        }
        let cluster = broker.controller.image();
        let live = cluster.members.keys().filter(|node| broker.node.is_live(**node));
        let brokers = live.map(|node| (BROKER, text(node)));
        let all = brokers.chain(cluster.names.keys().map(|name| (TOPIC, text(name))));
        // Version 0 asks only about clients' metrics.
        let asked = all.filter(|(kind, _)| {
            version > 0 && (self.resource_types.is_empty() || self.resource_types.contains(kind))
        });
        let resources = asked.map(|(kind, name)| {
            ConfigResource::default().with_resource_type(kind).with_resource_name(name)
        });
        response.with_config_resources(resources.collect())
    }
}

register!(Api::plain::<ListConfigResourcesRequest>("ListConfigResources"));
