//! Members' requests, each taken to the protocol that its group runs.

use alluvion_config::MigrationPolicy;
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest,
        JoinGroupResponse, StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse,
        SyncGroupRequest, SyncGroupResponse, leave_group_request::MemberIdentity,
        leave_group_response::MemberResponse,
    },
};

use crate::{
    Caller, Coordinator, Identity, Refusal, Reply, World,
    classic::{Classic, join_error, sync_error},
    consumer::check_regex,
    coordinator::{Group, Protocol, migration},
    records::{
        LEAVING,
        streams::{InternalTopic, Topology},
    },
    refusal::{no_room, refuse},
    streams::Streams,
    turn::{code, text},
};

impl Coordinator {
    pub fn join(
        &mut self,
        world: World<'_>,
        request: &JoinGroupRequest,
        caller: &Caller,
        reply: Reply<JoinGroupResponse>,
    ) {
        self.visit(&request.group_id, world, |group, turn| {
            let (id, is_new) = (&request.member_id, request.member_id.is_empty());
            let group = match group {
                Some(group) => group,
                None if is_new && world.has_room => group.insert(Group::create(turn)),
                None => {
                    let error = if is_new { GroupMaxSizeReached } else { UnknownMemberId };
                    return turn.output.answer(reply, join_error(id, error));
                }
            };
            let can_change = matches!(group.protocol, Protocol::Consumer(_) | Protocol::Streams(_));
            if is_new && group.is_empty() && can_change {
                group.leave_protocol(turn);
                group.protocol = Protocol::Classic(Classic::create(turn));
            }
            let joined = match &mut group.protocol {
                Protocol::Classic(classic) => return classic.join(request, caller, reply, turn),
                Protocol::Consumer(consumer) if consumer.members.is_empty() => {
                    Ok(join_error(id, UnknownMemberId))
                }
                Protocol::Share(_) | Protocol::Streams(_) => {
                    Ok(join_error(id, InconsistentGroupProtocol))
                }
                _ if world.settings.consumer_migration_policy == MigrationPolicy::Disabled => {
                    Err(InconsistentGroupProtocol)
                }
                Protocol::Consumer(consumer) => consumer.classic_join(request, caller, turn),
            };
            let mut response = joined.unwrap_or_else(|error| join_error("", error));
            // It may have taken the place of the last member that spoke the consumer protocol.
            migration::downgrade(&mut group.protocol, turn);
            if let (Protocol::Classic(classic), 0) = (&group.protocol, response.error_code) {
                response.generation_id = classic.generation;
                response.protocol_name = classic.protocol.as_deref().map(text);
            }
            turn.output.answer(reply, response);
        })
    }

    pub fn sync(
        &mut self,
        world: World<'_>,
        request: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        let epoch = request.generation_id;
        let sender = Identity::new(&request.member_id, &request.group_instance_id, epoch);
        self.visit(&request.group_id, world, |group, turn| {
            let synced = match group.as_mut().map(|group| &mut group.protocol) {
                Some(Protocol::Classic(classic)) => {
                    return classic.sync(sender, request, reply, turn);
                }
                Some(Protocol::Consumer(consumer)) => consumer.classic_sync(sender, request, turn),
                _ => Err(UnknownMemberId),
            };
            turn.output.answer(reply, synced.unwrap_or_else(sync_error));
        })
    }

    pub fn heartbeat(
        &mut self,
        world: World<'_>,
        group_id: &str,
        sender: Identity<'_>,
    ) -> Result<(), ResponseError> {
        self.visit(group_id, world, |group, turn| {
            match &mut group.as_mut().ok_or(UnknownMemberId)?.protocol {
                Protocol::Classic(classic) => classic.heartbeat(sender, turn),
                Protocol::Consumer(consumer) => consumer.classic_heartbeat(sender, turn),
                Protocol::Share(_) | Protocol::Streams(_) => Err(UnknownMemberId),
            }
        })
    }

    pub fn leave(
        &mut self,
        world: World<'_>,
        group_id: &str,
        members: Vec<MemberIdentity>,
    ) -> Vec<MemberResponse> {
        self.visit(group_id, world, |group, turn| {
            let (mut protocol, mut left) = (group.as_mut().map(|it| &mut it.protocol), Vec::new());
            let mut responses = Vec::new();
            for member in members {
                let (id, instance_id) = (&*member.member_id, member.group_instance_id.as_deref());
                let result = match &mut protocol {
                    Some(Protocol::Classic(it)) => {
                        it.leave(id, instance_id, turn).map(|()| id.into())
                    }
                    Some(Protocol::Consumer(consumer)) => consumer.leaver(id, instance_id),
                    _ => Err(UnknownMemberId),
                };
                let response = MemberResponse::default().with_error_code(code(&result));
                let response = response.with_member_id(member.member_id);
                responses.push(response.with_group_instance_id(member.group_instance_id));
                left.extend(result);
            }
            if let Some(protocol) = protocol.filter(|_| !left.is_empty()) {
                match protocol {
                    Protocol::Classic(classic) => classic.after_departures(turn),
                    Protocol::Consumer(consumer) => consumer.remove(&left, turn),
                    Protocol::Share(_) | Protocol::Streams(_) => {}
                }
                migration::downgrade(protocol, turn);
            }
            responses
        })
    }

    /// The request must be well-formed for its epoch.
    pub fn consumer_heartbeat(
        &mut self,
        world: World<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        caller: &Caller,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        self.visit(&request.group_id, world, |group, turn| {
            let runs_it = matches!(group, Some(Group { protocol: Protocol::Consumer(_), .. }));
            if request.member_epoch == 0 && !runs_it {
                // So that a join which is bound to fail leaves the group as it was.
                check_regex(request.subscribed_topic_regex.as_deref().unwrap_or_default())?;
                if !world.has_room {
                    return no_room();
                }
                let protocol = &mut group.get_or_insert_with(|| Group::create(turn)).protocol;
                if let Protocol::Classic(classic) = protocol {
                    *protocol = Protocol::Consumer(migration::upgrade(classic, turn)?);
                }
            }
            let Some(Group { protocol, .. }) = group else {
                return refuse(GroupIdNotFound, "there is no such group");
            };
            let Protocol::Consumer(consumer) = protocol else {
                return refuse(GroupIdNotFound, "it is not a consumer group");
            };
            if request.member_epoch > LEAVING {
                return consumer.heartbeat(request, caller, turn);
            }
            let response = consumer.leave(request, turn)?;
            migration::downgrade(protocol, turn);
            Ok(response)
        })
    }

    /// The request must be well-formed for its epoch, and has a `topology` if it joins. Also returns the
    /// internal topics that are to be created.
    pub fn streams_heartbeat(
        &mut self,
        world: World<'_>,
        request: &StreamsGroupHeartbeatRequest,
        topology: Option<Topology>,
        caller: &Caller,
    ) -> Result<(StreamsGroupHeartbeatResponse, Vec<InternalTopic>), Refusal> {
        self.visit(&request.group_id, world, |group, turn| {
            // An empty classic group hands over its offsets.
            let is_vacant =
                |it: &Group| it.is_empty() && matches!(it.protocol, Protocol::Classic(_));
            if let Some(topology) =
                topology.clone().filter(|_| group.as_ref().is_none_or(is_vacant))
            {
                if !world.has_room {
                    return no_room();
                }
                let group = group.get_or_insert_with(|| Group::create(turn));
                group.protocol = Protocol::Streams(Streams::create(topology, turn));
            }
            let Some(Group { protocol: Protocol::Streams(streams), .. }) = group else {
                return refuse(GroupIdNotFound, "there is no such streams group");
            };
            streams.follow_topics(world.topics);
            match request.member_epoch {
                ..=LEAVING => Ok((streams.leave(request, turn)?, Vec::new())),
                _ => streams.heartbeat(request, topology.as_ref(), caller, turn),
            }
        })
    }
}
