//! SyncGroup: the leader's assignment is stored, and then handed out.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{SyncGroupRequest, SyncGroupResponse},
    protocol::StrBytes,
};

use super::{Classic, Phase};
use crate::{
    Identity, Reply,
    turn::{Turn, text},
};

const MAX_ASSIGNMENT_BYTES: usize = 16 << 20;
/// A group may always have this much, so that one which exists can rebalance when memory is short.
const SMALL_ASSIGNMENT_BYTES: usize = 64 << 10;

pub(crate) fn sync_error(error: ResponseError) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}

impl Classic {
    pub fn sync(
        &mut self,
        sender: Identity<'_>,
        request: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
        turn: &mut Turn<'_>,
    ) {
        let differs = |theirs: &Option<StrBytes>, ours: &Option<String>| {
            theirs.as_deref().zip(ours.as_deref()).is_some_and(|(theirs, ours)| theirs != ours)
        };
        let is_inconsistent = differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol);
        let is_joining = self.is_joining();
        let member = match self.current(sender) {
            Ok(_) if is_inconsistent => Err(InconsistentGroupProtocol),
            Ok(_) if is_joining => Err(RebalanceInProgress),
            member => member,
        };
        let member = match member {
            Ok(member) => member,
            Err(error) => return turn.output.answer(reply, sync_error(error)),
        };
        member.owes_sync = false;
        if let Some(earlier) = member.syncing.replace(reply) {
            turn.output.answer(earlier, sync_error(RebalanceInProgress));
        }
        if self.phase == Phase::Syncing && self.leader.as_deref() == Some(sender.member_id) {
            self.assign(request, turn);
        }
        if self.phase == Phase::Stable {
            self.hand_out(turn);
        }
    }

    fn assign(&mut self, request: &SyncGroupRequest, turn: &mut Turn<'_>) {
        let assignments: BTreeMap<&str, &Bytes> =
            request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment)).collect();
        let before: usize = self.members.values().map(|it| it.profile.assignment.len()).sum();
        let limit = match turn.world.has_room {
            true => MAX_ASSIGNMENT_BYTES,
            false => before.max(SMALL_ASSIGNMENT_BYTES),
        };
        if assignments.values().map(|assignment| assignment.len()).sum::<usize>() > limit {
            self.members.values_mut().for_each(|member| member.keep_alive(turn));
            self.end_waits(UnknownServerError, turn);
            return self.rebalance(turn);
        }
        for (id, member) in &mut self.members {
            let assignment = assignments.get(id.as_str());
            member.profile.assignment =
                assignment.map(|bytes| Bytes::copy_from_slice(bytes)).unwrap_or_default();
        }
        self.phase = Phase::Stable;
        self.store(turn);
    }

    fn hand_out(&mut self, turn: &mut Turn<'_>) {
        for member in self.members.values_mut() {
            let Some(reply) = member.syncing.take() else { continue };
            member.keep_alive(turn);
            let response = SyncGroupResponse::default()
                .with_protocol_type(self.protocol_type.as_deref().map(text))
                .with_protocol_name(self.protocol.as_deref().map(text))
                .with_assignment(member.profile.assignment.clone());
            turn.output.answer(reply, response);
        }
    }
}
