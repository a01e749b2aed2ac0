//! ConsumerGroupDescribe 0–1.

use std::sync::Arc;

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
    consumer_group_describe_response::DescribedGroup,
};

use super::{
    Failure, Handle,
    coordinated::{GROUP_OPERATIONS, ReplySize, check_named},
};
use crate::Broker;

impl Handle for ConsumerGroupDescribeRequest {
    async fn handle(self, broker: &Arc<Broker>, version: i16) -> ConsumerGroupDescribeResponse {
        let (mut groups, mut size) = (Vec::new(), ReplySize::default());
        for group_id in self.group_ids {
            let described = async {
                check_named(&group_id)?;
                let group = broker.ask_coordinator(&group_id, |coordinator, world, id| {
                    coordinator.describe_consumer(world, id).map_err(Failure::from)
                });
                Ok(size.admit(group.await?, version)?)
            };
            let mut group = described.await.unwrap_or_else(|failure: Failure| {
                DescribedGroup::default()
                    .with_error_code(failure.code())
                    .with_error_message(failure.message)
            });
            if self.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = GROUP_OPERATIONS;
            }
            groups.push(group.with_group_id(group_id));
        }
        ConsumerGroupDescribeResponse::default().with_groups(groups)
    }
}
