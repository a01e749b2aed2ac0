//! What tools ask: listing, describing and deleting groups.

use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        consumer_group_describe_response as modern,
        describe_groups_response::{DescribedGroup, DescribedGroupMember},
        list_groups_response::ListedGroup,
        streams_group_describe_response as streams,
    },
};

use crate::{
    Coordinator, Refusal, Topics, World,
    coordinator::Protocol,
    embedded::{self, CONSUMER},
    records::Partition,
    refusal::refuse,
    turn::text,
};

fn kind(protocol: &Protocol) -> &'static str {
    match protocol {
        Protocol::Classic(_) => "classic",
        Protocol::Consumer(_) => "consumer",
        Protocol::Share(_) => "share",
        Protocol::Streams(_) => "streams",
    }
}

impl Coordinator {
    /// Each group's id and type.
    pub fn names(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.groups.iter().map(|(id, group)| (&**id, kind(&group.protocol)))
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(id, group)| {
            let (protocol_type, state) = match &group.protocol {
                Protocol::Classic(it) => (it.protocol_type.as_deref(), it.state()),
                Protocol::Consumer(it) => (Some(CONSUMER), it.state()),
                Protocol::Share(it) => (Some("share"), it.state()),
                Protocol::Streams(it) => (Some("streams"), it.state()),
            };
            ListedGroup::default()
                .with_group_id(text(id).into())
                .with_protocol_type(text(protocol_type.unwrap_or_default()))
                .with_group_state(state.into())
                .with_group_type(kind(&group.protocol).into())
        })
    }

    fn protocol(&self, group_id: &str) -> Result<&Protocol, Refusal> {
        match self.groups.get(group_id) {
            Some(group) => Ok(&group.protocol),
            None => refuse(GroupIdNotFound, "there is no such group"),
        }
    }

    pub fn describe_classic(&self, group_id: &str) -> Result<DescribedGroup, Refusal> {
        let Protocol::Classic(classic) = self.protocol(group_id)? else {
            return refuse(GroupIdNotFound, "it is not a classic group");
        };
        // During a rebalance, it would be that of the generation that is ending.
        let protocol = classic.protocol.as_deref().filter(|_| !classic.is_rebalancing());
        let members = classic.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(profile.instance_id.as_deref().map(text))
                .with_client_id(text(&profile.client_id))
                .with_client_host(text(&profile.host))
                .with_member_metadata(protocol.and(classic.metadata(member)).unwrap_or_default())
                .with_member_assignment(profile.assignment.clone())
        });
        Ok(DescribedGroup::default()
            .with_group_state(classic.state().into())
            .with_protocol_type(text(classic.protocol_type.as_deref().unwrap_or_default()))
            .with_protocol_data(text(protocol.unwrap_or_default()))
            .with_members(members.collect()))
    }

    pub fn describe_consumer(
        &self,
        world: World<'_>,
        group_id: &str,
    ) -> Result<modern::DescribedGroup, Refusal> {
        let Protocol::Consumer(consumer) = self.protocol(group_id)? else {
            return refuse(GroupIdNotFound, "it is not a consumer group");
        };
        let members = consumer.members.iter().map(|(id, member)| {
            modern::Member::default()
                .with_member_id(text(id))
                .with_instance_id(member.instance_id.as_deref().map(text))
                .with_rack_id(member.rack_id.as_deref().map(text))
                .with_member_epoch(member.epoch)
                .with_client_id(text(&member.client_id))
                .with_client_host(text(&member.host))
                .with_subscribed_topic_names(
                    member.topics.iter().map(|it| text(it).into()).collect(),
                )
                .with_subscribed_topic_regex(Some(text(&member.regex)))
                .with_assignment(assignment(member.held(), world.topics))
                .with_target_assignment(assignment(&member.target, world.topics))
                .with_member_type(member.classic.is_none().into())
        });
        Ok(modern::DescribedGroup::default()
            .with_group_state(consumer.state().into())
            .with_group_epoch(consumer.header.epoch)
            .with_assignment_epoch(consumer.header.assignment_epoch)
            .with_assignor_name(text(&consumer.assignor(world).to_string()))
            .with_members(members.collect()))
    }

    pub fn describe_streams(&self, group_id: &str) -> Result<streams::DescribedGroup, Refusal> {
        match self.protocol(group_id)? {
            Protocol::Streams(streams) => Ok(streams.describe()),
            _ => refuse(GroupIdNotFound, "it is not a streams group"),
        }
    }

    pub fn delete(&mut self, world: World<'_>, group_id: &str) -> Result<(), ResponseError> {
        self.visit(group_id, world, |group, turn| {
            group.as_ref().ok_or(GroupIdNotFound)?;
            group.take_if(|group| group.is_empty()).ok_or(NonEmptyGroup)?.delete(turn);
            Ok(())
        })
    }
}

fn assignment<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    topics: &dyn Topics,
) -> modern::Assignment {
    let named = embedded::by_topic(partitions).into_iter().filter_map(|(id, indexes)| {
        let topic = modern::TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes);
        Some(topic.with_topic_name(text(topics.name(id)?).into()))
    });
    modern::Assignment::default().with_topic_partitions(named.collect())
}
