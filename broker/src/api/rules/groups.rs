//! The rules for finding, joining, describing and deleting groups.

use alluvion_security::acl::{
    Kind::{Group, Topic},
    Operation::*,
};
use kafka_protocol::messages::{
    delete_groups_response::DeletableGroupResult, find_coordinator_response::Coordinator, *,
};

use super::*;
use crate::api::access::THE_CLUSTER;

macro_rules! for_members {
    ($($request:ident),*) => {$(
        impl Rule for $request {
            fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
                let demanded = context.demand(Read, (Group, &self.group_id));
                whole(demanded, |code| Self::Response::default().with_error_code(code))
            }
        }
    )*};
}

for_members!(SyncGroupRequest, HeartbeatRequest, LeaveGroupRequest);

impl Rule for JoinGroupRequest {
    fn screen(&mut self, context: &Context) -> Verdict<JoinGroupResponse> {
        whole(context.demand(Read, (Group, &self.group_id)), |code| {
            let protocol = (context.version < 7).then(Default::default);
            JoinGroupResponse::default().with_error_code(code).with_protocol_name(protocol)
        })
    }
}

impl Rule for FindCoordinatorRequest {
    fn screen(&mut self, context: &Context) -> Verdict<FindCoordinatorResponse> {
        let key_type = self.key_type;
        let demand = |key: &str| match key_type {
            0 => context.demand(Describe, (Group, key)),
            1 => context.demand(Describe, (Kind::TransactionalId, key)),
            _ => context.demand(ClusterAction, THE_CLUSTER),
        };
        if context.version < 4 {
            return whole(demand(&self.key), |code| {
                let nobody =
                    FindCoordinatorResponse::default().with_node_id(BrokerId(-1)).with_port(-1);
                nobody.with_error_code(code).with_error_message(denial())
            });
        }
        let mut refused = Vec::new();
        self.coordinator_keys.retain(|key| {
            let Err(error) = demand(key) else { return true };
            let nobody = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
            refused.push(nobody.with_key(key.clone()).with_error_code(error.code()));
            false
        });
        amend(|_, response: &mut FindCoordinatorResponse| response.coordinators.extend(refused))
    }
}

impl Rule for ConsumerGroupHeartbeatRequest {
    fn screen(&mut self, context: &Context) -> Verdict<ConsumerGroupHeartbeatResponse> {
        let mut topics = self.subscribed_topic_names.iter().flatten();
        let demanded = context.demand(Read, (Group, &self.group_id));
        if let Err(error) = demanded
            .and_then(|()| topics.try_for_each(|name| context.demand(Describe, (Topic, name))))
        {
            return Verdict::Refuse(
                ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()),
            );
        }
        // A regex is matched against all topics.
        amend(|context, response: &mut ConsumerGroupHeartbeatResponse| {
            if let Some(assignment) = &mut response.assignment {
                let is_seen = |id| context.name_of(id).is_none_or(|name| context.sees_topic(&name));
                assignment.topic_partitions.retain(|topic| is_seen(topic.topic_id));
            }
        })
    }
}

impl Rule for DescribeGroupsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<DescribeGroupsResponse> {
        let denied = withhold(context, &mut self.groups, (Describe, Group), |id| id);
        amend(|context, response: &mut DescribeGroupsResponse| {
            for group in &mut response.groups {
                context.narrow(&mut group.authorized_operations, (Group, &group.group_id));
            }
            response.groups.extend(denied.into_iter().map(|id| {
                describe_groups_response::DescribedGroup::default()
                    .with_group_id(id)
                    .with_error_code(GROUP_DENIED)
            }));
        })
    }
}

impl Rule for ConsumerGroupDescribeRequest {
    fn screen(&mut self, context: &Context) -> Verdict<ConsumerGroupDescribeResponse> {
        use consumer_group_describe_response::DescribedGroup;
        let denied = withhold(context, &mut self.group_ids, (Describe, Group), |id| id);
        let refused = |id, code| DescribedGroup::default().with_group_id(id).with_error_code(code);
        amend(move |context, response: &mut ConsumerGroupDescribeResponse| {
            for group in &mut response.groups {
                context.narrow(&mut group.authorized_operations, (Group, &group.group_id));
                let hides_a_topic = group
                    .members
                    .iter()
                    .flat_map(|it| [&it.assignment, &it.target_assignment])
                    .flat_map(|assignment| &assignment.topic_partitions)
                    .any(|topic| !context.sees_topic(&topic.topic_name));
                if hides_a_topic {
                    *group =
                        refused(group.group_id.clone(), TOPIC_DENIED).with_error_message(denial());
                }
            }
            response.groups.extend(denied.into_iter().map(|id| refused(id, GROUP_DENIED)));
        })
    }
}

impl Rule for ListGroupsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<ListGroupsResponse> {
        if context.may(Describe, THE_CLUSTER) {
            return Verdict::Pass;
        }
        amend(|context, response: &mut ListGroupsResponse| {
            response.groups.retain(|group| context.may(Describe, (Group, &group.group_id)))
        })
    }
}

impl Rule for DeleteGroupsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<DeleteGroupsResponse> {
        let denied = withhold(context, &mut self.groups_names, (Delete, Group), |id| id);
        amend(|_, response: &mut DeleteGroupsResponse| {
            let refused = |id| {
                DeletableGroupResult::default().with_group_id(id).with_error_code(GROUP_DENIED)
            };
            response.results.extend(denied.into_iter().map(refused))
        })
    }
}
