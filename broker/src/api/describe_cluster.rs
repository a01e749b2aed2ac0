//! DescribeCluster 0–2. A member that is down counts as fenced.

use kafka_protocol::{
    ResponseError,
    messages::{
        BrokerId, DescribeClusterRequest, DescribeClusterResponse,
        describe_cluster_response::DescribeClusterBroker,
    },
};

use super::{
    Context, Serve,
    locate::with_address,
    metadata::{CLUSTER_OPERATIONS, controller_id},
    text,
};
use crate::status;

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
        let cluster = broker.services.controller.read();
        for member in cluster.members.values().map(|member| &member.broker) {
            let fenced = !broker.services.node.is_live(member.node);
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
            .with_cluster_id(text(status::cluster_id(cluster.id)))
            .with_controller_id(controller_id(broker))
    }
}
