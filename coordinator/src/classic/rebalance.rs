//! From one generation to the next: departures, timeouts, and the end of the joining.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};

use super::{Classic, Member, Phase, sync_error};
use crate::turn::{Turn, millis};

impl Classic {
    fn rebalance_timeout_ms(&self) -> i64 {
        let timeouts = self.members.values().map(|member| member.profile.rebalance_timeout_ms);
        timeouts.max().unwrap_or(0).max(0).into()
    }

    /// Starts a rebalance unless one is under way, and ends the joining if everyone is in.
    pub fn rebalance(&mut self, turn: &mut Turn<'_>) {
        self.sync_by = None;
        if self.phase == Phase::Syncing {
            for member in self.members.values_mut() {
                member.profile.assignment = Bytes::new();
                if let Some(reply) = member.syncing.take() {
                    member.keep_alive(turn);
                    turn.output.answer(reply, sync_error(RebalanceInProgress));
                }
            }
        }
        let timeout_ms = self.rebalance_timeout_ms();
        match self.phase {
            Phase::Empty => {
                let delay_ms = millis(turn.world.settings.group_initial_rebalance_delay);
                let (until, spare_ms) = (turn.after(delay_ms), (timeout_ms - delay_ms).max(0));
                self.phase = Phase::Gathering { until, spare_ms, has_grown: false };
            }
            Phase::Syncing | Phase::Stable => {
                self.phase = Phase::Joining { until: turn.after(timeout_ms) }
            }
            Phase::Gathering { .. } | Phase::Joining { .. } => {}
        }
        self.end_joining_if_all_are_in(turn);
    }

    fn end_joining_if_all_are_in(&mut self, turn: &mut Turn<'_>) {
        if matches!(self.phase, Phase::Joining { .. })
            && self.promised.is_empty()
            && self.members.values().all(|member| member.joining.is_some())
        {
            self.end_joining(turn);
        }
    }

    fn end_joining(&mut self, turn: &mut Turn<'_>) {
        // A static member keeps its place until its session ends.
        self.remove_where(turn, |it, _| it.joining.is_none() && it.profile.instance_id.is_none());
        let joined = |id: &&String| self.members[*id].joining.is_some();
        match self.leader.iter().chain(self.members.keys()).find(joined) {
            Some(leader) => self.leader = Some(leader.clone()),
            None if self.members.is_empty() => {}
            None => {
                let until = turn.after(self.rebalance_timeout_ms().max(1000));
                return self.phase = Phase::Joining { until };
            }
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.vote();
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            return self.store(turn);
        }
        self.phase = Phase::Syncing;
        self.sync_by = Some(turn.after(self.rebalance_timeout_ms()));
        let mut replies = Vec::new();
        for (id, member) in &mut self.members {
            (member.is_new, member.owes_sync) = (false, true);
            member.keep_alive(turn);
            replies.extend(member.joining.take().map(|reply| (id.clone(), reply)));
        }
        replies.into_iter().for_each(|(id, reply)| turn.output.answer(reply, self.joined(&id)));
    }

    /// Of the protocols that all members know, the one that most prefer.
    pub fn vote(&self) -> Option<String> {
        let all = || self.members.values().map(|member| &member.profile.protocols);
        let shared =
            all().next()?.names().filter(|name| all().all(|it| it.metadata(name).is_some()));
        let mut votes: BTreeMap<&str, usize> = shared.map(|name| (name, 0)).collect();
        for protocols in all() {
            let choice = protocols.names().find(|name| votes.contains_key(name))?;
            *votes.entry(choice).or_default() += 1;
        }
        votes.into_iter().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.to_owned())
    }

    pub(super) fn remove(&mut self, id: &str, turn: &mut Turn<'_>) -> bool {
        let Some(mut member) = self.members.remove(id) else { return false };
        member.end_waits("", UnknownMemberId, turn);
        if self.leader.as_deref() == Some(id) {
            self.leader = self.members.keys().next().cloned();
        }
        true
    }

    fn remove_where(&mut self, turn: &mut Turn<'_>, goes: fn(&Member, &Turn<'_>) -> bool) -> bool {
        let going = self.members.iter().filter(|(_, member)| goes(member, turn));
        let going: Vec<_> = going.map(|(id, _)| id.clone()).collect();
        going.iter().for_each(|id| _ = self.remove(id, turn));
        !going.is_empty()
    }

    /// A tool names a static member by its instance id alone. [`Self::after_departures`] must follow.
    pub fn leave(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        turn: &mut Turn<'_>,
    ) -> Result<(), ResponseError> {
        if id.is_empty() {
            let holder = instance_id.and_then(|instance_id| self.holder_of(instance_id));
            self.remove(&holder.ok_or(UnknownMemberId)?.clone(), turn);
        } else if self.promised.remove(id).is_none() {
            self.member(id, instance_id)?;
            self.remove(id, turn);
        }
        Ok(())
    }

    pub fn after_departures(&mut self, turn: &mut Turn<'_>) {
        if !self.is_empty() {
            self.rebalance(turn);
        }
    }

    pub fn deadline(&self) -> Option<i64> {
        let phase = match self.phase {
            Phase::Gathering { until, .. } | Phase::Joining { until } => Some(until),
            _ => self.sync_by,
        };
        let members = self.members.values().filter_map(Member::deadline);
        members.chain(self.promised.values().copied()).chain(phase).min()
    }

    pub fn time_out(&mut self, turn: &mut Turn<'_>) {
        self.promised.retain(|_, lapses| !turn.is_past(*lapses));
        let mut removed =
            self.remove_where(turn, |it, turn| it.deadline().is_some_and(|at| turn.is_past(at)));
        if self.sync_by.take_if(|at| turn.is_past(*at)).is_some() {
            removed |= self.remove_where(turn, |member, _| member.owes_sync);
        }
        if removed {
            self.rebalance(turn);
        }
        match self.phase {
            Phase::Gathering { until, spare_ms: spare_ms @ 1.., has_grown: true }
                if turn.is_past(until) =>
            {
                let delay_ms =
                    millis(turn.world.settings.group_initial_rebalance_delay).min(spare_ms);
                let (until, spare_ms) = (turn.after(delay_ms), spare_ms - delay_ms);
                self.phase = Phase::Gathering { until, spare_ms, has_grown: false };
            }
            Phase::Gathering { until, .. } | Phase::Joining { until } if turn.is_past(until) => {
                self.end_joining(turn)
            }
            _ => self.end_joining_if_all_are_in(turn),
        }
    }
}
