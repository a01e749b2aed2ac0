//! DescribeCluster 0–2. A member that is down counts as fenced.

use kafka_protocol::messages::{BrokerId, describe_cluster_response::DescribeClusterBroker};

use crate::api::{
    prelude::*,
    topics::metadata::{CLUSTER_OPERATIONS, controller_id},
};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Serve for DescribeClusterRequest {
    async fn serve(self, context: &Context) -> DescribeClusterResponse {
        let (broker, mut response) = (&context.broker, DescribeClusterResponse::default());
        if self.endpoint_type != BROKERS {
            let error = match self.endpoint_type {
                CONTROLLERS => ResponseError::MismatchedEndpointType,
                _ => ResponseError::UnsupportedEndpointType,
            };
            return response
                .with_error_code(error.code())
                .with_error_message(Some(text("this is a broker's endpoint")));
        }
        let cluster = broker.controller.image();
        for member in cluster.members.values().map(|member| &member.broker) {
            let fenced = !broker.node.is_live(member.node);
            let described = with_address!(
                context,
                DescribeClusterBroker::default().with_broker_id(BrokerId(member.node.0)),
                member
            );
            response.brokers.extend(
                described
                    .filter(|_| !fenced || self.include_fenced_brokers)
                    .map(|described| described.with_is_fenced(fenced)),
            );
        }
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        response
            .with_cluster_id(text(cluster.id.to_base64()))
            .with_controller_id(controller_id(broker))
    }
}

impl Rule for DescribeClusterRequest {
    fn screen(&mut self, _: &Context) -> Verdict<DescribeClusterResponse> {
        amend(|context, response: &mut DescribeClusterResponse| {
            context.narrow_on_cluster(&mut response.cluster_authorized_operations)
        })
    }
}

register!(Api::plain::<DescribeClusterRequest>("DescribeCluster"));
