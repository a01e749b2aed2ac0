//! ConsumerGroupHeartbeat: joining, staying and leaving.

use std::collections::BTreeSet;

use alluvion_protocol::TopicId;
use kafka_protocol::{
    ResponseError::*,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
        consumer_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};

use super::{Consumer, Timers, check_regex, reconcile::Owned};
use crate::{
    Caller, Refusal, World, embedded,
    records::{AWAY, Member},
    refusal::{fenced, no_room, refuse, unknown},
    turn::{Turn, interval_ms, millis, text},
};

impl Consumer {
    pub fn heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        caller: &Caller,
        turn: &mut Turn<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let instance_id = request.instance_id.as_deref();
        let id = match request.member_id.as_str() {
            "" => caller.nonce.to_string(),
            id => id.to_owned(),
        };
        let owned: Option<BTreeSet<_>> = request.topic_partitions.as_ref().map(|topics| {
            let each = topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|index| (TopicId(topic.topic_id), *index))
            });
            each.collect()
        });
        self.check_size(&id, instance_id, turn.world)?;
        let (before, replaced) = match request.member_epoch {
            0 => self.joiner(&id, instance_id, false)?,
            epoch => {
                let member = self.member(&id, instance_id).map_err(unknown)?;
                check_epoch(member, epoch, owned.as_ref())?;
                (member.clone(), None)
            }
        };
        let member = updated(before.clone(), request, caller);
        if member.regex != before.regex {
            check_regex(&member.regex)?;
        }
        check_room(&before, &member, turn.world)?;
        self.update(&id, replaced.as_deref(), member, owned.as_ref(), turn);
        let assigned = || self.members[&id].assigned.keys();
        let has_changed = !assigned().eq(before.assigned.keys());
        let acknowledges = owned.as_ref().is_some_and(|owned| assigned().eq(owned));
        let repeats = self.keep_alive(&id, turn).repeats(has_changed, acknowledges, turn);

        let member = &self.members[&id];
        // A client sends everything when it has lost an answer.
        let is_full = request.rebalance_timeout_ms != -1
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some())
            && owned.is_some();
        let tells = is_full || has_changed || repeats;
        let assignment = tells.then(|| {
            let topics = embedded::by_topic(member.assigned.keys()).into_iter();
            let topics = topics.map(|(topic, indexes)| {
                TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
            });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        Ok(ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(text(&id)))
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(interval_ms(turn.config().consumer().heartbeat_interval))
            .with_assignment(assignment))
    }

    pub(super) fn check_size(
        &self,
        id: &str,
        instance_id: Option<&str>,
        world: World<'_>,
    ) -> Result<(), Refusal> {
        let has_place = self.members.len() < world.settings.consumer_max_size
            || self.members.contains_key(id)
            || instance_id.is_some_and(|instance_id| self.holder_of(instance_id).is_some());
        if has_place {
            Ok(())
        } else {
            refuse(GroupMaxSizeReached, "the group has reached group.consumer.max.size")
        }
    }

    /// What a joining member starts from, and the id of the static member that it takes over from.
    /// Classic members do not say when they leave, so they replace and are replaced at will.
    pub(super) fn joiner(
        &self,
        id: &str,
        instance_id: Option<&str>,
        is_classic: bool,
    ) -> Result<(Member, Option<String>), Refusal> {
        let Some(holder) = instance_id.and_then(|instance_id| self.holder_of(instance_id)) else {
            return Ok((self.members.get(id).cloned().unwrap_or_default(), None));
        };
        let member = &self.members[holder];
        if member.epoch != AWAY && member.classic.is_none() && !is_classic {
            return refuse(UnreleasedInstanceId, "the member with this instance id has not left");
        }
        if holder != id && self.members.contains_key(id) {
            return refuse(InvalidRequest, "the member id and the instance id are of two members");
        }
        let replaced = (holder != id).then(|| holder.clone());
        Ok((Member { epoch: 0, previous_epoch: 0, ..member.clone() }, replaced))
    }

    pub fn leave(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        turn: &mut Turn<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let id = request.member_id.as_str();
        let member = self.member(id, request.instance_id.as_deref()).map_err(unknown)?;
        if request.member_epoch == AWAY {
            // Its successor starts from epoch 0, and may commit for all of these.
            let assigned = member.assigned.keys().map(|partition| (*partition, 0)).collect();
            let away =
                Member { epoch: AWAY, assigned, revoking: Default::default(), ..member.clone() };
            self.write_member(id, Some(away), turn);
        } else {
            self.remove(&[id.to_owned()], turn);
        }
        Ok(ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(text(id)))
            .with_member_epoch(request.member_epoch))
    }
}

impl Timers {
    /// librdkafka drops an answer that comes late, and does not then ask for its assignment again.
    fn repeats(&mut self, has_changed: bool, acknowledges: bool, turn: &Turn<'_>) -> bool {
        if acknowledges {
            self.repeat_at = None;
        } else if has_changed {
            let interval_ms = millis(turn.config().consumer().heartbeat_interval);
            self.repeat_at = Some(turn.after(2 * interval_ms));
        }
        self.repeat_at.is_some_and(|at| turn.is_past(at))
    }
}

/// The epoch before is good too, if all that the member can have missed is our last answer.
fn check_epoch(member: &Member, epoch: i32, owned: Owned<'_>) -> Result<(), Refusal> {
    let missed_an_answer = epoch < member.epoch
        && epoch == member.previous_epoch
        && owned.is_some_and(|owned| owned.iter().all(|it| member.assigned.contains_key(it)));
    if epoch == member.epoch || missed_an_answer { Ok(()) } else { fenced() }
}

pub(super) fn check_room(before: &Member, after: &Member, world: World<'_>) -> Result<(), Refusal> {
    // Only a new member has no host.
    if world.has_room || (!before.host.is_empty() && after.weight() <= before.weight()) {
        return Ok(());
    }
    no_room()
}

/// A field that is left out has not changed.
fn updated(mut member: Member, request: &ConsumerGroupHeartbeatRequest, caller: &Caller) -> Member {
    member.instance_id = request.instance_id.as_deref().map(str::to_owned).or(member.instance_id);
    member.rack_id = request.rack_id.as_deref().map(str::to_owned).or(member.rack_id);
    member.assignor = request.server_assignor.as_deref().map(str::to_owned).or(member.assignor);
    if request.rebalance_timeout_ms != -1 {
        member.rebalance_timeout_ms = request.rebalance_timeout_ms;
    }
    if let Some(names) = &request.subscribed_topic_names {
        member.topics = names.iter().map(|name| name.to_string()).collect();
    }
    if let Some(regex) = &request.subscribed_topic_regex {
        member.regex = regex.to_string();
    }
    let (client_id, host) = (caller.client_id.clone(), caller.host.clone());
    Member { client_id, host, classic: None, ..member }
}
