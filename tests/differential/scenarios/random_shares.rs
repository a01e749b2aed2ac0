//! Seeded sequences of writes, fetches and acknowledgements in one share group.

use alluvion_harness::share::{ACCEPT, REJECT, RELEASE, RENEW};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::shares::{offsets, patient, set_up};
use crate::differential::pair::Pair;

const STEPS: usize = 150;

pub async fn run(pair: &mut Pair) {
    let (mut random, mut members) = (StdRng::seed_from_u64(pair.round), set_up(pair).await);
    let mut held = [Vec::new(), Vec::new()];
    for step in 0..STEPS {
        let (which, roll) = match step {
            0 | 1 => (step, 20),
            _ => (random.random_range(0..2), random.random_range(0..100)),
        };
        let (member, held) = (&mut members[which], &mut held[which]);
        pair.connection = which;
        match roll {
            0..15 => pair.append("a", 0, pair.plain(&vec![0; random.random_range(1..6)])).await,
            15..45 => {
                let request = member
                    .fetch(random.random_range(1..6), &[])
                    .with_share_acquire_mode(random.random_range(0..2));
                let reply = pair
                    .call_in(2, "fetch", &if step < 2 { patient(request) } else { request })
                    .await;
                let acquired = reply
                    .responses
                    .iter()
                    .flat_map(|it| &it.partitions)
                    .flat_map(|it| &it.acquired_records);
                held.extend(acquired.flat_map(|it| it.first_offset..=it.last_offset));
            }
            45..90 => {
                // Now and then it names records that it does not hold.
                let first = held.choose(&mut random).copied().unwrap_or(random.random_range(0..20));
                let count = (first..first + random.random_range(1..5))
                    .take_while(|it| held.contains(it) || *it == first)
                    .count();
                let kinds = [ACCEPT, ACCEPT, RELEASE, RELEASE, REJECT, RENEW];
                let types = Vec::from_iter((0..count).map(|_| *kinds.choose(&mut random).unwrap()));
                held.retain(|it| {
                    types.get((it - first) as usize).is_none_or(|kind| *kind == RENEW)
                });
                pair.call_in(
                    2,
                    "acknowledge",
                    &member.acknowledgement(&[(first, first + count as i64 - 1, &types)]),
                )
                .await;
            }
            _ => offsets(pair, "some steps", &member.group).await,
        }
    }
}
