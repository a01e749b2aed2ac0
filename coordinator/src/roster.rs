//! The members of a share or streams group, and the times by which each must be heard from.

use std::{collections::BTreeMap, ops::Deref, time::Duration};

use crate::{
    records::{Key, Value},
    turn::{Turn, millis},
};

#[derive(Default)]
struct Timers {
    session_ends: i64,
    revoke_by: Option<i64>,
}

impl Timers {
    fn deadline(&self) -> i64 {
        self.revoke_by.unwrap_or(i64::MAX).min(self.session_ends)
    }
}

#[derive(Default)]
pub(crate) struct Roster<M> {
    members: BTreeMap<String, M>,
    timers: BTreeMap<String, Timers>,
}

impl<M> Deref for Roster<M> {
    type Target = BTreeMap<String, M>;

    fn deref(&self) -> &Self::Target {
        &self.members
    }
}

impl<M: Clone + PartialEq + Into<Value>> Roster<M> {
    /// A member that is new must then be kept alive.
    pub fn replay(&mut self, id: &str, member: M) {
        self.members.insert(id.to_owned(), member);
    }

    pub fn write(&mut self, id: &str, member: M, turn: &mut Turn<'_>) {
        if self.members.get(id) != Some(&member) {
            turn.write(Key::Member(id.to_owned()), Some(member.clone().into()));
            self.replay(id, member);
        }
    }

    pub fn remove(&mut self, id: &str, turn: &mut Turn<'_>) {
        turn.write(Key::Member(id.to_owned()), None);
        self.members.remove(id);
        self.timers.remove(id);
    }

    pub fn keep_alive(&mut self, id: &str, session: Duration, turn: &Turn<'_>) {
        self.timers.entry(id.to_owned()).or_default().session_ends = turn.after(millis(session));
    }

    /// The time by which a member must have given something up, if it must.
    pub fn revoke_by(&mut self, id: &str, deadline: Option<i64>) {
        self.timers.get_mut(id).into_iter().for_each(|timers| timers.revoke_by = deadline);
    }

    pub fn deadline(&self) -> Option<i64> {
        self.timers.values().map(Timers::deadline).min()
    }

    /// Removes those that are late. Returns whether there were any.
    pub fn remove_late(&mut self, turn: &mut Turn<'_>) -> bool {
        let late = self.timers.iter().filter(|(_, timers)| turn.is_past(timers.deadline()));
        let late = Vec::from_iter(late.map(|(id, _)| id.clone()));
        late.iter().for_each(|id| self.remove(id, turn));
        !late.is_empty()
    }
}
