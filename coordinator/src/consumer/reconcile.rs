//! Moves a member towards its target. It gets a partition only once no other member holds it.

use crate::records::Member;
use std::collections::{BTreeMap, BTreeSet};

use super::Consumer;
use crate::{
    records::{Partition, Progress},
    turn::Turn,
};

/// What a member says that it owns. `None` if it does not say, and so has given nothing up.
pub(super) type Owned<'a> = Option<&'a BTreeSet<Partition>>;

fn owns_any(owned: Owned<'_>, partitions: &BTreeMap<Partition, i32>) -> bool {
    partitions.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
}

impl Consumer {
    /// Stores what a member has told us, and takes the group and the member a step on.
    /// `replaced` is the id under which the member has been known until now, if another.
    pub(super) fn update(
        &mut self,
        id: &str,
        replaced: Option<&str>,
        member: Member,
        owned: Owned<'_>,
        turn: &mut Turn<'_>,
    ) {
        let (before, blank) = (self.members.get(replaced.unwrap_or(id)), Member::default());
        let before = before.unwrap_or(&blank);
        let resubscribes = (&before.topics, &before.regex) != (&member.topics, &member.regex);
        let assignor = (before.assignor != member.assignor).then(|| self.assignor(turn.world));
        replaced.inspect(|replaced| self.write_member(replaced, None, turn));
        self.write_member(id, Some(member), turn);
        let reassigns = assignor.is_some_and(|before| before != self.assignor(turn.world));
        self.review(resubscribes || reassigns, turn);
        self.assign(turn);
        self.reconcile(id, owned, resubscribes, turn);
    }

    fn reconcile(&mut self, id: &str, owned: Owned<'_>, resubscribes: bool, turn: &mut Turn<'_>) {
        let member = &self.members[id];
        let can_step = match member.progress {
            Progress::Stable => member.epoch != self.header.assignment_epoch,
            Progress::Revoking => !owns_any(owned, &member.revoking),
            Progress::Waiting => true,
        };
        if !can_step && !resubscribes {
            return;
        }
        // A target may be older than the subscription.
        let subscribed = self.matches.resolve(member, turn.world.topics);
        let is_subscribed = |partition: &Partition| subscribed.contains_key(&partition.0);
        let keeps = |it: &Partition| is_subscribed(it) && (!can_step || member.target.contains(it));
        let (assigned, lost): (BTreeMap<_, _>, _) =
            member.assigned.iter().partition(|(it, _)| keeps(it));
        if !can_step && lost.is_empty() {
            return;
        }
        let mut next = Member { assigned, previous_epoch: member.epoch, ..member.clone() };
        if can_step {
            next.revoking.clear();
            // What it must give up next, it gets a whole timeout for.
            self.timers.get_mut(id).into_iter().for_each(|timers| timers.step_by = None);
        }
        if owns_any(owned, &lost) {
            next.revoking.extend(lost);
            next.progress = Progress::Revoking;
        } else if can_step {
            (next.epoch, next.progress) = (self.header.assignment_epoch, Progress::Stable);
            for partition in member.target.iter().filter(|it| is_subscribed(it)) {
                if self.is_free_for(member, partition) {
                    next.assigned.entry(*partition).or_insert(next.epoch);
                } else {
                    next.progress = Progress::Waiting;
                }
            }
        }
        self.write_member(id, Some(next), turn);
    }

    pub(super) fn is_free_for(&self, member: &Member, partition: &Partition) -> bool {
        !self.holders.contains_key(partition)
            || member.assigned.contains_key(partition)
            || member.revoking.contains_key(partition)
    }
}
