//! Members that speak the classic protocol, in a group that is migrating. To them it is a group
//! whose leader is always someone else: a join reports what they own, and a sync is the answer.

use crate::records::Member;
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse},
    protocol::StrBytes,
};

use super::{Consumer, heartbeat::check_room};
use crate::{
    Caller, Identity,
    classic::join_error,
    embedded::{self, CONSUMER},
    records::{ClassicTerms, Progress, Protocols},
    turn::{Turn, text},
};

impl Consumer {
    pub fn classic_join(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        turn: &mut Turn<'_>,
    ) -> Result<JoinGroupResponse, ResponseError> {
        let (instance_id, is_new) =
            (request.group_instance_id.as_deref(), request.member_id.is_empty());
        let id = if is_new { caller.nonce.to_string() } else { request.member_id.to_string() };
        self.check_size(&id, instance_id, turn.world).map_err(|refusal| refusal.error)?;
        let protocols = Protocols::of(request);
        let others = self.members.values().filter_map(|it| Some(&it.classic.as_ref()?.protocols));
        if request.protocol_type.as_str() != CONSUMER || protocols.shared_with(others).is_none() {
            return Err(InconsistentGroupProtocol);
        }
        if is_new && instance_id.is_none() && caller.version >= 4 {
            return Ok(join_error(&id, MemberIdRequired));
        }
        let (before, replaced) = match instance_id {
            Some(_) if !is_new => (self.member(&id, instance_id)?.clone(), None),
            _ => self.joiner(&id, instance_id, true).map_err(|refusal| refusal.error)?,
        };
        let (name, metadata) = protocols.preferred();
        let response = JoinGroupResponse::default()
            .with_member_id(text(&id))
            .with_protocol_type(Some(text(CONSUMER)))
            .with_protocol_name(Some(text(name)));
        let subscription = embedded::subscription(&metadata).ok_or(InconsistentGroupProtocol)?;
        let owned =
            subscription.owned_partitions.iter().map(|it| (it.topic.as_str(), &it.partitions));
        let owned = embedded::partitions(owned, turn.world.topics);
        let rack_id = subscription.rack_id.as_deref().filter(|rack| !rack.is_empty());
        let member = Member {
            instance_id: instance_id.map(str::to_owned).or(before.instance_id.clone()),
            rack_id: rack_id.map(str::to_owned).or(before.rack_id.clone()),
            client_id: caller.client_id.clone(),
            host: caller.host.clone(),
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            topics: subscription.topics.iter().map(|topic| topic.to_string()).collect(),
            regex: String::new(),
            classic: Some(ClassicTerms {
                session_timeout_ms: request.session_timeout_ms,
                protocols,
            }),
            ..before.clone()
        };
        check_room(&before, &member, turn.world).map_err(|refusal| refusal.error)?;
        self.update(&id, replaced.as_deref(), member, Some(&owned), turn);
        self.keep_alive(&id, turn).step_by = Some(turn.after(request.rebalance_timeout_ms));
        Ok(response.with_generation_id(self.members[&id].epoch))
    }

    fn classic_member(
        &self,
        sender: Identity<'_>,
    ) -> Result<(&Member, &ClassicTerms), ResponseError> {
        let member = self.member(sender.member_id, sender.instance_id)?;
        let terms = member.classic.as_ref().ok_or(UnknownMemberId)?;
        if sender.epoch == member.epoch { Ok((member, terms)) } else { Err(IllegalGeneration) }
    }

    pub fn classic_sync(
        &mut self,
        sender: Identity<'_>,
        request: &SyncGroupRequest,
        turn: &Turn<'_>,
    ) -> Result<SyncGroupResponse, ResponseError> {
        let (member, terms) = self.classic_member(sender)?;
        let (name, metadata) = terms.protocols.preferred();
        let differs =
            |theirs: &Option<StrBytes>, ours| theirs.as_deref().is_some_and(|it| it != ours);
        if differs(&request.protocol_type, CONSUMER) || differs(&request.protocol_name, name) {
            return Err(InconsistentGroupProtocol);
        }
        // One that is revoking must first learn what it may keep.
        if member.epoch < self.header.assignment_epoch && member.progress != Progress::Revoking {
            return Err(RebalanceInProgress);
        }
        let assignment =
            embedded::encode_assignment(member.assigned.keys(), &metadata, turn.world.topics);
        self.keep_alive(sender.member_id, turn).step_by = None;
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(assignment))
    }

    pub fn classic_heartbeat(
        &mut self,
        sender: Identity<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), ResponseError> {
        self.classic_member(sender)?;
        self.review(false, turn);
        self.assign(turn);
        let (member, _) = self.classic_member(sender)?;
        let must_join = match member.progress {
            _ if member.epoch < self.header.assignment_epoch => true,
            Progress::Stable => false,
            Progress::Revoking => true,
            Progress::Waiting => member.target.iter().all(|it| self.is_free_for(member, it)),
        };
        let join_by = turn.after(member.rebalance_timeout_ms);
        let timers = self.keep_alive(sender.member_id, turn);
        if !must_join {
            return Ok(());
        }
        timers.step_by.get_or_insert(join_by);
        Err(RebalanceInProgress)
    }

    /// The member that a LeaveGroup names. A tool names a static member by its instance id alone.
    pub fn leaver(&self, id: &str, instance_id: Option<&str>) -> Result<String, ResponseError> {
        match instance_id.filter(|_| id.is_empty()) {
            Some(instance_id) => self.holder_of(instance_id).cloned().ok_or(UnknownMemberId),
            None => self.member(id, instance_id).map(|_| id.to_owned()),
        }
    }
}
