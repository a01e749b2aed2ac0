//! Seeded sequences of transactions from old and new producers, and from those they have replaced.

use kafka_protocol::messages::FetchRequest;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    classic::Member,
    commits::committed,
    isolation::producers,
    log::{LATEST, list_offsets},
    random::any_version,
    transactor::{IMPLICIT, Transactor},
};
use crate::differential::pair::Pair;

const STEPS: usize = 100;

pub async fn run(pair: &mut Pair) {
    steps(pair, pair.round).await;
}

pub async fn reconciled(pair: &mut Pair) {
    steps(pair, !pair.round).await;
}

async fn steps(pair: &mut Pair, seed: u64) {
    let (mut random, round) = (StdRng::seed_from_u64(seed), pair.round);
    let tool = Member::new(&pair.group("g"));
    pair.create("a", 3, &[]).await;
    let mut all = Vec::new();
    for (name, is_implicit) in [("old", false), ("older", false), ("new", true), ("newer", true)] {
        let it = Transactor::started(pair, name).await;
        all.push((it.clone(), it, is_implicit));
    }
    for _ in 0..STEPS {
        let (live, earlier, is_implicit) = &mut all[random.random_range(0..4)];
        let mut zombie = earlier.clone();
        let is_zombie = live.epoch != zombie.epoch && random.random_bool(0.1);
        let before = live.clone();
        let it = if is_zombie { &mut zombie } else { &mut *live };
        let count = random.random_range(1..=2);
        let partitions: Vec<_> = [0, 1, 2].sample(&mut random, count).copied().collect();
        // Produce changes its manner at a later version than the others do.
        let (of_produce, of_others) = match is_implicit {
            true => (random.random_range(IMPLICIT..=13), random.random_range(5..=6)),
            false => (random.random_range(3..IMPLICIT), random.random_range(0..5)),
        };
        let action = random.random_range(0..100);
        pair.round = if action < 35 { of_produce } else { of_others };
        match action {
            0..30 => it.add_and_write(pair, "add and write", &partitions).await,
            30..35 => it.write(pair, "write", &partitions).await,
            35..45 => {
                if !*is_implicit && random.random_bool(0.9) {
                    it.add_group(pair, "add the group", &tool.group).await;
                }
                let offsets = [("a", partitions[0], random.random_range(0..1000))];
                it.commit(pair, "commit offsets", &tool, &offsets).await;
            }
            45..65 => it.end(pair, "end", random.random()).await,
            65..68 => {
                *live = Transactor::new(&live.name);
                live.init(pair, "take over").await;
            }
            _ => look(pair, &mut random, &tool.group).await,
        }
        if live.epoch != before.epoch {
            *earlier = before;
        }
    }
    pair.round = round;
}

async fn look(pair: &mut Pair, random: &mut StdRng, group: &str) {
    match random.random_range(0..10) {
        0..6 => {
            let partition = random.random_range(0..3);
            let end = list_offsets(&[("a", partition, LATEST)]);
            let end = pair.call_in(7, "the end", &end).await.topics[0].partitions[0].offset;
            let from = [("a", partition, random.random_range(0..=end))];
            let request = pair.fetch_up_to(&from, random.random_range(0..2000));
            let version = any_version::<FetchRequest>(pair, random);
            pair.call_in(version, "fetch", &amend!(request, { isolation_level: 1 })).await;
        }
        6 => {
            let ends = list_offsets(&[("a", 0, LATEST), ("a", 1, LATEST), ("a", 2, LATEST)]);
            pair.call_in(7, "the stable ends", &amend!(ends, { isolation_level: 1 })).await;
        }
        7 => producers(pair, "so far").await,
        _ => {
            let version = random.random_range(7..=10);
            let request = committed(pair, version, group, Some(&[("a", &[0, 1, 2])]));
            let request = amend!(request, { require_stable: random.random::<bool>() });
            pair.call_in(version, "fetch offsets", &request).await;
        }
    }
}
