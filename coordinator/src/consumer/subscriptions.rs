//! From what members subscribe to, to the group's epoch and its target assignment.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::{TopicId, pattern};
use kafka_protocol::ResponseError::InvalidRegularExpression;

use super::{
    Consumer,
    assignors::{self, Subscriber},
};
use crate::{
    Refusal, Topics,
    records::{Header, Member},
    refusal::refuse,
    turn::Turn,
};

pub(crate) fn check_regex(pattern: &str) -> Result<(), Refusal> {
    match pattern::compile(pattern) {
        Some(_) => Ok(()),
        None => refuse(InvalidRegularExpression, "the regex is not valid RE2, or is too large"),
    }
}

/// The topics that each regex matches, in one version of the topics.
#[derive(Default)]
pub(super) struct Matches {
    version: u64,
    by_regex: BTreeMap<String, Vec<String>>,
}

impl Matches {
    /// The names that a member subscribes to. Some may not exist.
    fn names<'a>(
        &'a mut self,
        member: &'a Member,
        topics: &dyn Topics,
    ) -> impl Iterator<Item = &'a String> + use<'a> {
        if std::mem::replace(&mut self.version, topics.version()) != topics.version() {
            self.by_regex.clear();
        }
        if !member.regex.is_empty() && !self.by_regex.contains_key(&member.regex) {
            let regex = pattern::compile(&member.regex);
            let names = topics.names().filter(|name| regex.iter().any(|it| it.is_match(name)));
            self.by_regex.insert(member.regex.clone(), names.map(str::to_owned).collect());
        }
        member.topics.iter().chain(self.by_regex.get(&member.regex).into_iter().flatten())
    }

    /// The topics that a member subscribes to, with their partition counts.
    pub fn resolve(&mut self, member: &Member, topics: &dyn Topics) -> BTreeMap<TopicId, i32> {
        self.names(member, topics).filter_map(|name| topics.find(name)).collect()
    }
}

impl Consumer {
    pub fn subscriptions(&mut self, topics: &dyn Topics) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for member in self.members.values() {
            names.extend(self.matches.names(member, topics).cloned());
        }
        names
    }

    /// Starts a new epoch if the members have changed, or the topics that they subscribe to.
    pub(super) fn review(&mut self, members_changed: bool, turn: &mut Turn<'_>) {
        let version = Some(turn.world.topics.version());
        if std::mem::replace(&mut self.topics_version, version) == version && !members_changed {
            return;
        }
        let in_use: BTreeSet<_> = self.members.values().map(|member| &member.regex).collect();
        self.matches.by_regex.retain(|regex, _| in_use.contains(regex));
        let topics = self.subscribed(turn.world.topics);
        if members_changed || topics != self.header.topics {
            self.write_header(self.header.next(topics, self.members.is_empty()), turn);
        }
    }

    /// Takes the members' targets as made for today's topics, if their classic group was settled.
    pub fn adopt(&mut self, is_settled: bool, turn: &mut Turn<'_>) {
        let topics = self.subscribed(turn.world.topics);
        let epoch = self.header.epoch.saturating_add((!is_settled).into());
        self.write_header(Header { epoch, topics, ..self.header }, turn);
    }

    fn subscribed(&mut self, topics: &dyn Topics) -> BTreeMap<TopicId, i32> {
        self.members.values().flat_map(|member| self.matches.resolve(member, topics)).collect()
    }

    /// Gives the members new targets, if the epoch calls for them and the last are old enough.
    pub(super) fn assign(&mut self, turn: &mut Turn<'_>) {
        let world = turn.world;
        if !self.header.is_due(world.wall_ms, turn.config().consumer().assignment_interval) {
            return;
        }
        let assignor = self.assignor(world);
        // By instance id first, so that a static member's range survives its restart.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(id, it)| (it.instance_id.is_none(), it.instance_id.as_ref(), *id));
        let subscribers = members.iter().map(|(_, member)| Subscriber {
            topics: self.matches.resolve(member, world.topics),
            target: &member.target,
        });
        let targets = assignors::assign(assignor, &subscribers.collect::<Vec<_>>());
        let changed =
            members.into_iter().zip(targets).filter(|((_, it), target)| it.target != *target);
        let changed =
            changed.map(|((id, it), target)| (id.clone(), Member { target, ..it.clone() }));
        for (id, member) in changed.collect::<Vec<_>>() {
            self.write_member(&id, Some(member), turn);
        }
        self.write_header(self.header.assigned(world.wall_ms), turn);
    }
}
