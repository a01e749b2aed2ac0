//! The sticky assignor: it evens out the members' tasks, and leaves each where its state is if it can.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::records::streams::{Role, Task};

pub(crate) struct Candidate<'a> {
    pub process: &'a str,
    /// Its value for each of the tags that standbys are spread over.
    pub tags: Vec<Option<&'a String>>,
    /// Its last one.
    pub target: &'a BTreeMap<Task, Role>,
    /// How far its process has the state of some tasks on disk.
    pub positions: &'a BTreeMap<Task, i64>,
}

/// A new target for each member. `tasks` says of each task whether it has state.
pub(crate) fn assign(
    tasks: &[(Task, bool)],
    members: &[Candidate<'_>],
    standbys: usize,
) -> Vec<BTreeMap<Task, Role>> {
    let mut targets = vec![BTreeMap::new(); members.len()];
    if members.is_empty() {
        return targets;
    }
    let owners = assign_active(tasks, members, &mut targets);
    let stateful =
        Vec::from_iter(tasks.iter().filter(|(_, has_state)| *has_state).map(|(task, _)| *task));
    let share = (tasks.len() + stateful.len() * standbys).div_ceil(members.len());
    for task in stateful {
        let mut holders = vec![&members[owners[&task]]];
        for _ in 0..standbys {
            let others = (0..members.len())
                .filter(|at| holders.iter().all(|it| it.process != members[*at].process));
            let best = others.min_by_key(|at| {
                let (member, load) = (&members[*at], targets[*at].len());
                let tags = holders.iter().flat_map(|holder| holder.tags.iter().zip(&member.tags));
                let has_state =
                    member.target.contains_key(&task) || member.positions.contains_key(&task);
                (tags.filter(|(a, b)| a == b).count(), load >= share, !has_state, load)
            });
            let Some(best) = best else { break };
            targets[best].insert(task, Role::Standby);
            holders.push(&members[best]);
        }
    }
    targets
}

/// Returns the member that runs each task.
fn assign_active(
    tasks: &[(Task, bool)],
    members: &[Candidate<'_>],
    targets: &mut [BTreeMap<Task, Role>],
) -> BTreeMap<Task, usize> {
    let (share, mut extras) = (tasks.len() / members.len(), tasks.len() % members.len());
    let (known, mut owners) = (BTreeSet::from_iter(tasks.iter().map(|it| it.0)), BTreeMap::new());
    // The claims that members have on tasks, the strongest first. Ordering by partition spreads each subtopology.
    let mut claims = BTreeSet::new();
    for (at, member) in members.iter().enumerate() {
        let held = member.target.iter().map(|(task, role)| (*task, *role as u8, 0));
        let on_disk = member.positions.iter().map(|(task, position)| (*task, 2, *position));
        for (task, rank, position) in held.chain(on_disk) {
            claims
                .extend(known.get(&task).map(|_| (rank, Reverse(position), (task.1, task.0), at)));
        }
    }
    for (.., (index, part), at) in claims {
        let (task, load) = ((part, index), targets[at].len());
        if !owners.contains_key(&task) && (load < share || (load == share && extras > 0)) {
            extras -= usize::from(load == share);
            targets[at].insert(task, Role::Active);
            owners.insert(task, at);
        }
    }
    // Among members with equal loads, the processes take turns.
    let mut threads = BTreeMap::<&str, usize>::new();
    let mut by_load = BTreeSet::from_iter(members.iter().enumerate().map(|(at, member)| {
        let turn = threads.entry(member.process).and_modify(|count| *count += 1).or_default();
        (targets[at].len(), *turn, at)
    }));
    let mut rest = Vec::from_iter(tasks.iter().filter(|(task, _)| !owners.contains_key(task)));
    rest.sort_by_key(|(_, has_state)| !has_state);
    for (task, _) in rest {
        let (load, turn, at) = by_load.pop_first().expect("there is a member");
        by_load.insert((load + 1, turn, at));
        targets[at].insert(*task, Role::Active);
        owners.insert(*task, at);
    }
    owners
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    type Targets = Vec<BTreeMap<Task, Role>>;

    /// Two members in a row are threads of one process.
    fn next(tasks: &[(Task, bool)], before: &Targets, standbys: usize) -> Targets {
        let (processes, positions) = (["a", "b", "c", "d", "e"], BTreeMap::new());
        let members = before.iter().enumerate().map(|(at, target)| Candidate {
            process: processes[at / 2],
            tags: Vec::new(),
            target,
            positions: &positions,
        });
        assign(tasks, &Vec::from_iter(members), standbys)
    }

    fn holders(targets: &Targets, task: Task, role: Role) -> Vec<usize> {
        (0..targets.len()).filter(|at| targets[*at].get(&task) == Some(&role)).collect()
    }

    #[test]
    fn a_second_member_gets_its_part_of_the_tasks_with_state() {
        let tasks = Vec::from_iter((0..8).map(|at| ((at as u16 / 4, at % 4), at >= 4)));
        let alone = next(&tasks, &vec![BTreeMap::new()], 0).remove(0);
        let both = next(&tasks, &vec![alone, BTreeMap::new()], 0);
        assert_eq!(both[1].keys().filter(|(part, _)| *part == 1).count(), 2);
    }

    #[test]
    fn tasks_are_spread_evenly_and_a_new_member_moves_only_its_own() {
        for mut random in (0..200).map(StdRng::seed_from_u64) {
            let (count, standbys) = (random.random_range(1..40), random.random_range(0..3));
            let tasks = Vec::from_iter((0..count).map(|at| ((at as u16 % 3, at / 3), at % 3 > 0)));
            let mut targets = Targets::new();
            for members in 1..=9usize {
                targets.push(BTreeMap::new());
                let after = next(&tasks, &targets, standbys);
                let (mut loads, mut moved) = (vec![0; members], 0);
                for &(task, has_state) in &tasks {
                    let [active] = holders(&after, task, Role::Active)[..] else {
                        panic!("{task:?}")
                    };
                    loads[active] += 1;
                    moved += usize::from(holders(&targets, task, Role::Active) != [active]);
                    let mut all = holders(&after, task, Role::Standby);
                    all.push(active);
                    let wanted = if has_state { members.div_ceil(2).min(standbys + 1) } else { 1 };
                    let processes = BTreeSet::from_iter(all.iter().map(|at| at / 2));
                    assert_eq!((all.len(), processes.len()), (wanted, wanted));
                }
                assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
                assert!(moved <= tasks.len().div_ceil(members) || standbys > 0);
                targets = after;
            }
        }
    }
}
