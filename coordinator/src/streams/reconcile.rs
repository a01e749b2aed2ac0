//! Moves a member towards its target. A task is never active on two members, nor twice in one process.

use std::collections::BTreeMap;

use super::Streams;
use crate::{
    records::{
        Progress,
        streams::{Role, StreamsMember, Task},
    },
    turn::Turn,
};

/// What a member says that it runs. `None` if it does not say, and so has given nothing up.
pub(super) type Owned<'a> = Option<&'a BTreeMap<Task, Role>>;

fn owns_any(owned: Owned<'_>, tasks: &BTreeMap<Task, (Role, i32)>) -> bool {
    tasks.iter().any(|(task, (role, _))| owned.is_none_or(|owned| owned.get(task) == Some(role)))
}

impl Streams {
    pub(super) fn reconcile(&mut self, id: &str, owned: Owned<'_>, turn: &mut Turn<'_>) {
        let (member, epoch) = (&self.members[id], self.header.epochs.assignment_epoch);
        let can_step = match member.progress {
            Progress::Stable => member.epoch != epoch,
            Progress::Revoking => !owns_any(owned, &member.revoking),
            Progress::Waiting => true,
        };
        if !can_step {
            return;
        }
        // A standby that is to become active stays until it can, so that its state stays warm.
        let (assigned, lost): (BTreeMap<_, _>, BTreeMap<_, _>) =
            member.assigned.iter().partition(|(task, (role, _))| {
                member
                    .target
                    .get(task)
                    .is_some_and(|target| target == role || *target == Role::Active)
            });
        let mut next = StreamsMember {
            assigned,
            revoking: BTreeMap::new(),
            previous_epoch: member.epoch,
            ..member.clone()
        };
        if owns_any(owned, &lost) {
            // An active task that is to become a standby does so in place.
            let demoted = lost.keys().filter(|task| member.target.contains_key(task));
            next.assigned.extend(demoted.map(|task| (*task, (Role::Standby, member.epoch))));
            (next.revoking, next.progress) = (lost, Progress::Revoking);
        } else {
            (next.epoch, next.progress) = (epoch, Progress::Stable);
            for (task, role) in &member.target {
                match next.assigned.get(task) {
                    Some((held, _)) if held == role => {}
                    _ if self.is_free_for(id, task, *role) => {
                        next.assigned.insert(*task, (*role, epoch));
                    }
                    _ => next.progress = Progress::Waiting,
                }
            }
        }
        let revoke_by =
            (!next.revoking.is_empty()).then(|| turn.after(next.about.rebalance_timeout_ms));
        self.members.write(id, next, turn);
        self.members.revoke_by(id, revoke_by);
    }

    fn is_free_for(&self, id: &str, task: &Task, role: Role) -> bool {
        let process = &self.members[id].about.process_id;
        self.members.iter().filter(|(other, _)| *other != id).all(|(_, other)| {
            let mut held = other.assigned.get(task).into_iter().chain(other.revoking.get(task));
            held.all(|(held, _)| {
                other.about.process_id != *process && (*held, role) != (Role::Active, Role::Active)
            })
        })
    }
}
