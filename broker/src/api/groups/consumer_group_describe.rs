//! ConsumerGroupDescribe 0–1.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;

use super::{GROUP_OPERATIONS, ReplySize, check_named};
use crate::api::prelude::*;

impl Serve for ConsumerGroupDescribeRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = context.withhold(&mut self.group_ids, Describe, Kind::Group, |id| id);
        let refused = |id, code| DescribedGroup::default().with_group_id(id).with_error_code(code);
        amend(move |context, response: &mut Self::Response| {
            for group in &mut response.groups {
                context.narrow(&mut group.authorized_operations, (Kind::Group, &group.group_id));
                let members = group.members.iter();
                let assignments = members.flat_map(|it| [&it.assignment, &it.target_assignment]);
                let topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
                if topics.into_iter().any(|topic| !context.sees_topic(&topic.topic_name)) {
                    *group =
                        refused(group.group_id.clone(), TOPIC_DENIED).with_error_message(denial());
                }
            }
            response.groups.extend(denied.map(|id| refused(id, GROUP_DENIED)));
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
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
                with_outcome!(DescribedGroup::default(), Some(&failure))
            });
            if self.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = GROUP_OPERATIONS;
            }
            groups.push(group.with_group_id(group_id));
        }
        ConsumerGroupDescribeResponse::default().with_groups(groups)
    }
}

register!(Api::plain::<ConsumerGroupDescribeRequest>("ConsumerGroupDescribe"));
