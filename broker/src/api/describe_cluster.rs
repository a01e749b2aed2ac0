//! DescribeCluster 0–2. A member that is down counts as fenced.

use std::sync::Arc;

use kafka_protocol::{
    ResponseError,
    messages::{
        BrokerId, DescribeClusterRequest, DescribeClusterResponse,
        describe_cluster_response::DescribeClusterBroker,
    },
};

use super::{
    Handle,
    locate::with_address,
    metadata::{CLUSTER_OPERATIONS, controller_id},
    text,
};
use crate::{Broker, status};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handle for DescribeClusterRequest {
    async fn handle(self, broker: &Arc<Broker>, _: i16) -> DescribeClusterResponse {
        let mut response = DescribeClusterResponse::default();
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
                DescribeClusterBroker::default().with_broker_id(BrokerId(member.node.0)),
                member
            );
            response.brokers.extend(
                (!fenced || self.include_fenced_brokers).then(|| described.with_is_fenced(fenced)),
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
