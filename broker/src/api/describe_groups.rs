//! DescribeGroups 0–6, for classic groups. Any other is reported as dead.

use std::sync::Arc;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeGroupsRequest, DescribeGroupsResponse, describe_groups_response::DescribedGroup,
    },
};

use super::{
    Failure, Handle,
    coordinated::{GROUP_OPERATIONS, ReplySize},
};
use crate::Broker;

impl Handle for DescribeGroupsRequest {
    async fn handle(self, broker: &Arc<Broker>, version: i16) -> DescribeGroupsResponse {
        let (mut groups, mut size) = (Vec::new(), ReplySize::default());
        for group_id in self.groups {
            let described = broker
                .ask_coordinator(&group_id, |coordinator, _, id| {
                    Ok(coordinator.describe_classic(id)?)
                })
                .await
                .and_then(|group| Ok(size.admit(group, version)?));
            let mut group = described.unwrap_or_else(|failure| failed(failure, version));
            if self.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = GROUP_OPERATIONS;
            }
            groups.push(group.with_group_id(group_id));
        }
        DescribeGroupsResponse::default().with_groups(groups)
    }
}

fn failed(failure: Failure, version: i16) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    match failure.error {
        ResponseError::GroupIdNotFound if version < 6 => dead,
        ResponseError::GroupIdNotFound => {
            dead.with_error_code(failure.code()).with_error_message(failure.message)
        }
        error => DescribedGroup::default().with_error_code(error.code()),
    }
}
