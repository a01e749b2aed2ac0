//! DescribeGroups 0–6, for classic groups. Any other is reported as dead.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;

use super::{GROUP_OPERATIONS, ReplySize};
use crate::api::prelude::*;

impl Serve for DescribeGroupsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = context.withhold(&mut self.groups, Describe, Kind::Group, |id| id);
        amend(|context, response: &mut Self::Response| {
            for group in &mut response.groups {
                context.narrow(&mut group.authorized_operations, (Kind::Group, &group.group_id));
            }
            let refused = DescribedGroup::default().with_error_code(GROUP_DENIED);
            response.groups.extend(denied.map(|id| refused.clone().with_group_id(id)));
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let (mut groups, mut size) = (Vec::new(), ReplySize::default());
        for group_id in self.groups {
            let described =
                broker.ask_coordinator(&group_id, |it, _, id| Ok(it.describe_classic(id)?));
            let described = described.await.and_then(|group| Ok(size.admit(group, version)?));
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
        GroupIdNotFound if version < 6 => dead,
        GroupIdNotFound => with_outcome!(dead, Some(&failure)),
        error => DescribedGroup::default().with_error_code(error.code()),
    }
}

register!(Api::plain::<DescribeGroupsRequest>("DescribeGroups"));
