//! The assignors that run in the coordinator.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_config::Assignor;
use alluvion_protocol::TopicId;

use crate::records::Partition;

pub(crate) struct Subscriber<'a> {
    /// The topics, each with its number of partitions.
    pub topics: BTreeMap<TopicId, i32>,
    /// Its last one.
    pub target: &'a BTreeSet<Partition>,
}

/// A new target for each of `members`.
pub(crate) fn assign(assignor: Assignor, members: &[Subscriber<'_>]) -> Vec<BTreeSet<Partition>> {
    let mut subscribers = BTreeMap::<(TopicId, i32), Vec<usize>>::new();
    for (at, member) in members.iter().enumerate() {
        for (topic, count) in &member.topics {
            subscribers.entry((*topic, *count)).or_default().push(at);
        }
    }
    match assignor {
        Assignor::Range => range(subscribers, members.len()),
        Assignor::Uniform => uniform(subscribers, members),
    }
}

/// Cuts each topic into runs, so that topics of one size are split alike and can be joined.
fn range(
    subscribers: BTreeMap<(TopicId, i32), Vec<usize>>,
    members: usize,
) -> Vec<BTreeSet<Partition>> {
    let mut targets = vec![BTreeSet::new(); members];
    for ((topic, count), subscribers) in subscribers {
        let (share, extra) =
            (count as usize / subscribers.len(), count as usize % subscribers.len());
        let mut partitions = (0..count).map(|index| (topic, index));
        for (rank, member) in subscribers.into_iter().enumerate() {
            targets[member].extend(partitions.by_ref().take(share + usize::from(rank < extra)));
        }
    }
    targets
}

/// The partitions of topics that have the same subscribers, any of whom could take any of them.
struct Pool {
    /// By member, as `(index, topic)`, so that giving up the last ones takes from every topic.
    held: BTreeMap<usize, BTreeSet<(i32, TopicId)>>,
    free: Vec<Partition>,
}

/// Evens out the members' counts, and moves no partition that need not move.
fn uniform(
    subscribers: BTreeMap<(TopicId, i32), Vec<usize>>,
    members: &[Subscriber<'_>],
) -> Vec<BTreeSet<Partition>> {
    let (mut pools, mut loads) = (BTreeMap::new(), vec![0; members.len()]);
    for ((topic, count), subscribers) in &subscribers {
        let pool = pools.entry(subscribers).or_insert_with(|| Pool {
            held: subscribers.iter().map(|member| (*member, BTreeSet::new())).collect(),
            free: Vec::new(),
        });
        let mut free: BTreeSet<i32> = (0..*count).collect();
        for (member, held) in &mut pool.held {
            for (_, index) in members[*member].target.range((*topic, 0)..(*topic, *count)) {
                if free.remove(index) {
                    held.insert((*index, *topic));
                    loads[*member] += 1;
                }
            }
        }
        pool.free.extend(free.into_iter().map(|index| (*topic, index)));
    }
    // Those with the least choice of members go first.
    let mut pools: Vec<Pool> = pools.into_values().collect();
    pools.sort_by_key(|pool| pool.held.len());
    pools.iter_mut().for_each(|pool| pool.deal(&mut loads));
    // Each move lowers the sum of the loads' squares, so this ends.
    while pools.iter_mut().map(|pool| pool.level(&mut loads)).sum::<usize>() > 0 {}
    let mut targets = vec![BTreeSet::new(); members.len()];
    for (member, held) in pools.into_iter().flat_map(|pool| pool.held) {
        targets[member].extend(held.into_iter().map(|(index, topic)| (topic, index)));
    }
    targets
}

impl Pool {
    fn by_load(&self, loads: &[usize]) -> BTreeSet<(usize, usize)> {
        self.held.keys().map(|member| (loads[*member], *member)).collect()
    }

    fn deal(&mut self, loads: &mut [usize]) {
        let mut by_load = self.by_load(loads);
        for (topic, index) in self.free.drain(..) {
            let (_, member) = by_load.pop_first().expect("a pool has a subscriber");
            self.held.entry(member).or_default().insert((index, topic));
            loads[member] += 1;
            by_load.insert((loads[member], member));
        }
    }

    /// Moves partitions from the fullest members to the emptiest. Returns how many.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        let (mut by_load, mut moves) = (self.by_load(loads), 0);
        while let Some((most, giver)) = by_load.pop_last()
            && let Some(&(least, taker)) = by_load.first()
            && most > least + 1
        {
            // If its load is all from other pools, it is out of the running.
            let Some(partition) = self.held.entry(giver).or_default().pop_last() else { continue };
            self.held.entry(taker).or_default().insert(partition);
            by_load.pop_first();
            (loads[giver], loads[taker]) = (most - 1, least + 1);
            by_load.extend([(most - 1, giver), (least + 1, taker)]);
            moves += 1;
        }
        moves
    }
}
