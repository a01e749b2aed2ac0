//! DescribeGroups 0–6, for classic groups. Any other is reported as dead.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;

use super::{GROUP_OPERATIONS, ReplySize};
use crate::api::prelude::*;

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

impl Rule for DescribeGroupsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<DescribeGroupsResponse> {
        let denied = withhold(context, &mut self.groups, (Describe, Kind::Group), |id| id);
        amend(|context, response: &mut DescribeGroupsResponse| {
            for group in &mut response.groups {
                context.narrow(&mut group.authorized_operations, (Kind::Group, &group.group_id));
            }
            response.groups.extend(denied.into_iter().map(|id| {
                describe_groups_response::DescribedGroup::default()
                    .with_group_id(id)
                    .with_error_code(GROUP_DENIED)
            }));
        })
    }
}

register!(Api::plain::<DescribeGroupsRequest>("DescribeGroups"));
