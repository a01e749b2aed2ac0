use alluvion_config::{Layers, Settings, TopicConfig};
use alluvion_protocol::Offset;
use alluvion_storage::l1::Extent;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::compaction::tiers::{bucket, merges};

const ROUND_MS: i64 = 30_000;
const ROUNDS_A_DAY: i64 = 2880;

fn defaults() -> TopicConfig {
    Layers {
        topic: None,
        broker: None,
        cluster: None,
        settings: &Settings::default(),
        default_mode: "object",
    }
    .resolve()
}

/// A partition that gets `size` bytes a round, with a pass after every ten. Returns its extents, and
/// the bytes merged for each byte written.
fn live(rounds: i64, mut size: impl FnMut() -> u64) -> (Vec<Extent>, f64) {
    let (config, mut extents, mut merged) = (defaults(), Vec::<Extent>::new(), 0);
    for round in 0..rounds + ROUNDS_A_DAY {
        let (now_ms, base_offset) =
            (round * ROUND_MS, extents.last().map_or(Offset(0), |it| it.end_offset));
        let size = Some(size()).filter(|size| *size > 0 && round < rounds);
        extents.extend(size.map(|size| Extent {
            base_offset,
            end_offset: base_offset + 1,
            max_timestamp: now_ms,
            size,
            appended_ms: (now_ms, now_ms),
            ..Extent::default()
        }));
        let is_due = round % 10 == 0;
        let due = if is_due { merges(&extents, &config, now_ms, 20 * ROUND_MS) } else { vec![] };
        for rewrite in due {
            let (first, last) = (rewrite.inputs[0], rewrite.inputs[rewrite.inputs.len() - 1]);
            assert_eq!(bucket(&config, first.appended_ms.0), bucket(&config, last.appended_ms.1));
            let (at, size) = (extents.iter().position(|it| *it == first).unwrap(), rewrite.size());
            let appended_ms = (first.appended_ms.0, last.appended_ms.1);
            let (end_offset, merges) = (last.end_offset, rewrite.merges);
            let output = Extent { end_offset, size, appended_ms, merges, ..first };
            assert!(extents.splice(at..at + rewrite.inputs.len(), [output]).eq(rewrite.inputs));
            merged += size;
        }
    }
    let written = extents.iter().map(|it| it.size).sum::<u64>();
    (extents, merged as f64 / written as f64)
}

#[test]
fn at_any_rate_a_byte_is_merged_twice_at_most_and_few_extents_remain() {
    for seed in 0..14 {
        let mut random = StdRng::seed_from_u64(seed);
        let (most, activity) = (100u64 << seed, [1.0, 0.3, 0.02][seed as usize % 3]);
        let size = || if random.random_bool(activity) { random.random_range(1..most) } else { 0 };
        let (extents, merged) = live(3 * ROUNDS_A_DAY, size);
        let small = extents.iter().filter(|it| it.size < 64 << 20).count();
        assert!(merged <= 2.0 && small <= 8, "seed {seed}: {merged}, {small}");
    }
}

#[test]
fn a_busy_partition_is_never_merged_and_a_middling_one_once() {
    assert_eq!(live(500, || 64 << 20).1, 0.0);
    let (extents, merged) = live(500, || 10 << 20);
    assert!(merged <= 1.0 && extents.iter().rev().skip(1).all(|it| it.size >= 64 << 20));
}
