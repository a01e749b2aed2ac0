//! JoinGroup: admitting members, and what each kind of join sets off.

use bytes::Bytes;
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{JoinGroupRequest, JoinGroupResponse, join_group_response::JoinGroupResponseMember},
};

use super::{Classic, Member, Phase};
use crate::{
    Caller, Reply,
    records::{Profile, Protocols},
    turn::{Turn, text},
};

/// A client that retries its first join leaves a member behind each time, whose id it never learns.
const NEW_MEMBER_TIMEOUT_MS: i32 = 300_000;
const MAX_PROMISED_IDS: usize = 10_000;
/// Keeps a member's id within the 32 KiB of a string.
const MAX_ID_PREFIX_CHARS: usize = 1000;

pub(crate) fn join_error(member_id: &str, error: ResponseError) -> JoinGroupResponse {
    JoinGroupResponse::default().with_member_id(text(member_id)).with_error_code(error.code())
}

/// How a join that was not refused goes on.
enum Admitted {
    /// Its id, and the id that it takes the place of.
    Replaces(String, String),
    New(String),
    Known(String),
}

impl Classic {
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        reply: Reply<JoinGroupResponse>,
        turn: &mut Turn<'_>,
    ) {
        let profile = Profile {
            instance_id: request.group_instance_id.as_ref().map(|id| id.to_string()),
            client_id: caller.client_id.clone(),
            host: caller.host.clone(),
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            protocols: Protocols::of(request),
            assignment: Bytes::new(),
        };
        match self.admit(request, &profile, caller, turn) {
            Err(refusal) => turn.output.answer(reply, *refusal),
            Ok(Admitted::New(id)) => {
                self.protocol_type = Some(request.protocol_type.to_string());
                self.add(id, profile, reply, turn);
            }
            Ok(Admitted::Known(id)) => self.rejoin(&id, profile, reply, turn),
            Ok(Admitted::Replaces(id, old_id)) => {
                self.replace(&id, &old_id, profile, reply, caller.version, turn)
            }
        }
    }

    fn admit(
        &mut self,
        request: &JoinGroupRequest,
        profile: &Profile,
        caller: &Caller,
        turn: &mut Turn<'_>,
    ) -> Result<Admitted, Box<JoinGroupResponse>> {
        let (id, instance_id) = (request.member_id.as_str(), profile.instance_id.as_deref());
        let holder = instance_id.and_then(|instance_id| self.holder_of(instance_id)).cloned();
        if !self.has_place_for(id, turn.world.settings.group_max_size) {
            if self.remove(id, turn) {
                self.after_departures(turn);
            }
            return Err(join_error("", GroupMaxSizeReached).into());
        }
        let before = self.members.get(holder.as_deref().unwrap_or(id));
        let grows =
            before.is_none_or(|it| it.profile.protocols.weight() < profile.protocols.weight());
        if grows && !turn.world.has_room {
            return Err(join_error("", GroupMaxSizeReached).into());
        }
        if !self.supports(&request.protocol_type, &profile.protocols) {
            return Err(join_error(id, InconsistentGroupProtocol).into());
        }
        if id.is_empty() {
            let prefix = instance_id.unwrap_or(&caller.client_id).chars().take(MAX_ID_PREFIX_CHARS);
            let id = format!("{}-{}", prefix.collect::<String>(), caller.nonce);
            return match holder {
                Some(old_id) => Ok(Admitted::Replaces(id, old_id)),
                None if instance_id.is_some() || caller.version < 4 => Ok(Admitted::New(id)),
                None if self.promised.len() >= MAX_PROMISED_IDS => {
                    Err(join_error("", GroupMaxSizeReached).into())
                }
                None => {
                    self.promised.insert(id.clone(), turn.after(profile.session_timeout_ms));
                    Err(join_error(&id, MemberIdRequired).into())
                }
            };
        }
        if instance_id.is_none() && self.promised.remove(id).is_some() {
            return Ok(Admitted::New(id.to_owned()));
        }
        self.member(id, instance_id).map_err(|error| join_error(id, error))?;
        Ok(Admitted::Known(id.to_owned()))
    }

    /// While members join, places go to the first to come, so that a lowered limit takes hold.
    fn has_place_for(&self, id: &str, max_size: usize) -> bool {
        let member = self.members.get(id);
        if self.is_joining() {
            let joined = self.members.values().filter(|member| member.joining.is_some());
            member.is_some_and(|member| member.joining.is_some()) || joined.count() < max_size
        } else {
            member.is_some() || self.members.len() < max_size
        }
    }

    fn supports(&self, protocol_type: &str, protocols: &Protocols) -> bool {
        let others = self.members.values().map(|member| &member.profile.protocols);
        let type_fits = match self.phase {
            Phase::Empty => !protocol_type.is_empty(),
            _ => self.protocol_type.as_deref() == Some(protocol_type),
        };
        type_fits && protocols.shared_with(others).is_some()
    }

    fn add(
        &mut self,
        id: String,
        profile: Profile,
        reply: Reply<JoinGroupResponse>,
        turn: &mut Turn<'_>,
    ) {
        let (joining, session_ends) = (Some(reply), turn.after(NEW_MEMBER_TIMEOUT_MS));
        let member = Member { joining, session_ends, is_new: true, ..Member::new(profile, turn) };
        if let Phase::Gathering { has_grown, .. } = &mut self.phase {
            *has_grown = true;
        }
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
        self.rebalance(turn);
    }

    fn rejoin(
        &mut self,
        id: &str,
        profile: Profile,
        reply: Reply<JoinGroupResponse>,
        turn: &mut Turn<'_>,
    ) {
        let is_unchanged = self.members[id].profile.protocols == profile.protocols;
        // The leader joins again when it sees a reason to assign anew, such as new partitions.
        let only_lost_the_answer = match self.phase {
            Phase::Syncing => is_unchanged,
            Phase::Stable => is_unchanged && self.leader.as_deref() != Some(id),
            _ => false,
        };
        if only_lost_the_answer {
            return turn.output.answer(reply, self.joined(id));
        }
        let member = self.members.get_mut(id).expect("it was admitted");
        member.update(profile);
        if let Some(earlier) = member.joining.replace(reply) {
            turn.output.answer(earlier, join_error(id, RebalanceInProgress));
        }
        self.rebalance(turn);
    }

    /// A static member has restarted. In a stable group it gets its assignment back.
    fn replace(
        &mut self,
        id: &str,
        old_id: &str,
        profile: Profile,
        reply: Reply<JoinGroupResponse>,
        version: i16,
        turn: &mut Turn<'_>,
    ) {
        let mut member = self.members.remove(old_id).expect("it holds the instance id");
        member.end_waits(old_id, FencedInstanceId, turn);
        member.update(profile);
        member.keep_alive(turn);
        self.members.insert(id.to_owned(), member);
        let leads = self.leader.as_deref() == Some(old_id);
        if leads {
            self.leader = Some(id.to_owned());
        }
        if self.phase == Phase::Stable && self.vote() == self.protocol {
            let response = self.joined(id);
            // An old client that took itself for the leader would assign, to no effect.
            let response = match (leads, version) {
                (true, ..9) => response.with_leader(text(old_id)).with_members(Vec::new()),
                _ => response.with_skip_assignment(leads),
            };
            turn.output.answer(reply, response);
        } else {
            self.members.get_mut(id).expect("it was just added").joining = Some(reply);
            self.rebalance(turn);
        }
        // Otherwise the next coordinator would fence the new id, which is fatal to a client.
        self.store(turn);
    }

    /// The answer to a member of the current generation.
    pub fn joined(&self, id: &str) -> JoinGroupResponse {
        let leads = self.leader.as_deref() == Some(id);
        let describe = |(id, member): (&String, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.profile.instance_id.as_deref().map(text))
                .with_metadata(self.metadata(member).unwrap_or_default())
        };
        JoinGroupResponse::default()
            .with_member_id(text(id))
            .with_generation_id(self.generation)
            .with_protocol_type(self.protocol_type.as_deref().map(text))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_members(if leads { self.members.iter().map(describe).collect() } else { vec![] })
    }
}

impl Member {
    fn update(&mut self, profile: Profile) {
        self.profile.protocols = profile.protocols;
        self.profile.session_timeout_ms = profile.session_timeout_ms;
        self.profile.rebalance_timeout_ms = profile.rebalance_timeout_ms;
    }
}
