//! Finds a group, whichever protocol it runs.

use alluvion_client::{check, only};
use alluvion_protocol::group::Description;
use kafka_protocol::{
    ResponseError::{self, GroupIdNotFound},
    messages::{
        ConsumerGroupDescribeRequest, DescribeGroupsRequest, ShareGroupDescribeRequest,
        StreamsGroupDescribeRequest,
    },
};

use crate::offsets::Coordinator;

/// The inner error says that there is no such group.
pub async fn find(
    coordinator: &mut Coordinator,
) -> anyhow::Result<Result<Description, ResponseError>> {
    /// Sends one protocol's request to describe, and returns if the group is of that protocol.
    macro_rules! try_with {
        ($request:expr, $version:literal) => {
            let reply = coordinator.connection.call($version, &$request).await?;
            let group = only(reply.groups, "group")?;
            if group.error_code != GroupIdNotFound.code() {
                check(group.error_code, group.error_message.as_ref())?;
                return Ok(Ok(group.into()));
            }
        };
    }
    let ids = vec![coordinator.group.clone()];
    try_with!(DescribeGroupsRequest::default().with_groups(ids.clone()), 6);
    if !coordinator.group.is_empty() {
        try_with!(ConsumerGroupDescribeRequest::default().with_group_ids(ids.clone()), 0);
        try_with!(ShareGroupDescribeRequest::default().with_group_ids(ids.clone()), 1);
        try_with!(StreamsGroupDescribeRequest::default().with_group_ids(ids), 1);
    }
    Ok(Err(GroupIdNotFound))
}
