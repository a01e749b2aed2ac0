//! The assignors, on seeded random groups.

use std::collections::BTreeSet;

use alluvion_config::Assignor;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::consumer::assignors::{Subscriber, assign};
use crate::records::Partition;

type Counts = BTreeMap<TopicId, i32>;
type Target = BTreeSet<Partition>;

fn topics(random: &mut StdRng) -> Counts {
    let topic = |id| (TopicId(Uuid::from_u128(id)), random.random_range(1..20));
    (0..5).map(topic).collect()
}

/// Also checks that each partition goes to exactly one of its subscribers.
fn checked(assignor: Assignor, subscriptions: &[Counts], last: &[Target]) -> Vec<Target> {
    let none = Target::new();
    let members = subscriptions.iter().enumerate().map(|(at, topics)| Subscriber {
        topics: topics.clone(),
        target: last.get(at).unwrap_or(&none),
    });
    let targets = assign(assignor, &members.collect::<Vec<_>>());
    let all =
        subscriptions.iter().flatten().flat_map(|(id, count)| (0..*count).map(|at| (*id, at)));
    let mut given: Vec<_> = targets.iter().flatten().copied().collect();
    given.sort();
    assert_eq!(given, Vec::from_iter(all.collect::<Target>()));
    for (target, topics) in targets.iter().zip(subscriptions) {
        assert!(target.iter().all(|(topic, _)| topics.contains_key(topic)));
    }
    targets
}

#[test]
fn uniform_leaves_no_partition_with_a_member_that_has_two_more_than_another_subscriber() {
    for seed in 0..100 {
        let (mut random, mut targets) = (StdRng::seed_from_u64(seed), Vec::new());
        for _ in 0..4 {
            let (all, members) = (topics(&mut random), random.random_range(1..8));
            let some = |_| all.clone().into_iter().filter(|_| random.random_bool(0.6)).collect();
            let subscriptions: Vec<Counts> = (0..members).map(some).collect();
            targets = checked(Assignor::Uniform, &subscriptions, &targets);
            for (target, (other, topics)) in targets
                .iter()
                .flat_map(|it| targets.iter().zip(&subscriptions).map(move |other| (it, other)))
            {
                let could_take = target.iter().any(|(topic, _)| topics.contains_key(topic));
                assert!(!could_take || target.len() <= other.len() + 1, "seed {seed}");
            }
            let again = checked(Assignor::Uniform, &subscriptions, &targets);
            assert_eq!(again, targets, "seed {seed}");
        }
    }
}

#[test]
fn uniform_moves_only_what_a_newcomer_needs_or_a_leaver_had() {
    for seed in 0..100 {
        let mut random = StdRng::seed_from_u64(seed);
        let subscriptions = vec![topics(&mut random); random.random_range(2..12)];
        let fewer = checked(Assignor::Uniform, &subscriptions[1..], &[]);
        let more = checked(Assignor::Uniform, &subscriptions, &fewer);
        assert!(fewer.iter().zip(&more).all(|(before, after)| after.is_subset(before)));
        assert_eq!(more.last().map(Target::len), more.iter().map(Target::len).min());
        let fewer = checked(Assignor::Uniform, &subscriptions[1..], &more);
        assert!(more.iter().zip(&fewer).all(|(before, after)| before.is_subset(after)));
    }
}

#[test]
fn range_splits_topics_of_one_size_alike_and_evenly() {
    for seed in 0..100 {
        let mut random = StdRng::seed_from_u64(seed);
        let (all, members) = (topics(&mut random), random.random_range(1..8));
        for target in checked(Assignor::Range, &vec![all.clone(); members], &[]) {
            let (parts, mut by_count) = (embedded::by_topic(&target), BTreeMap::new());
            for (topic, count) in &all {
                let part = parts.get(topic).cloned().unwrap_or_default();
                assert!((0..=1).contains(&(part.len() as i32 - count / members as i32)));
                assert!(part.windows(2).all(|pair| pair[0] + 1 == pair[1]));
                assert_eq!(*by_count.entry(count).or_insert(part.clone()), part);
            }
        }
    }
}
