//! DescribeCluster 0–2. A member that is down counts as fenced.

use kafka_protocol::messages::{BrokerId, describe_cluster_response::DescribeClusterBroker};

use crate::api::{
    prelude::*,
    topics::metadata::{CLUSTER_OPERATIONS, controller_id},
};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Serve for DescribeClusterRequest {
    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        amend(|context, response: &mut Self::Response| {
            context.narrow_on_cluster(&mut response.cluster_authorized_operations)
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let (broker, mut response) = (&context.broker, DescribeClusterResponse::default());
        if self.endpoint_type != BROKERS {
            let error = match self.endpoint_type {
                CONTROLLERS => MismatchedEndpointType,
                _ => UnsupportedEndpointType,
            };
            return response
                .with_error_code(error.code())
                .with_error_message(Some(text("this is a broker's endpoint")));
        }
        let cluster = broker.controller.image();
        for member in cluster.members.values().map(|member| &member.broker) {
            let fenced = !broker.node.is_live(member.node);
            let described = endpoint!(context, DescribeClusterBroker.broker_id, member);
            let described = described.filter(|_| !fenced || self.include_fenced_brokers);
            response.brokers.extend(described.map(|described| described.with_is_fenced(fenced)));
        }
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        response
            .with_cluster_id(text(cluster.id.to_base64()))
            .with_controller_id(controller_id(broker))
    }
}

register!(Api::plain::<DescribeClusterRequest>("DescribeCluster"));
