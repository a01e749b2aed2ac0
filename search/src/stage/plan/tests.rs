use alluvion_metadata::metastore::fragments::Footer;
use alluvion_protocol::{Incarnation, Shard, search::Layout};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::inventory::Source;

const ROWS: u64 = 100;
const QUIET_MS: i64 = 1000;

/// Fragments whose rows are only keys.
struct Model {
    rules: Rules,
    entries: Vec<Entry>,
    keys: BTreeMap<L1Id, Vec<u32>>,
    files: u64,
    written_rows: usize,
}

impl Model {
    fn new(has_levels: bool) -> Self {
        let layout = Layout::new(Vec::new(), Vec::new(), 1000);
        let config = SearchConfig { layout, fragment_rows: ROWS, has_levels };
        let rules = Rules { config, full_bytes: 1 << 30, quiet_ms: QUIET_MS, purge_ms: 500 };
        Self { rules, entries: Vec::new(), keys: BTreeMap::new(), files: 0, written_rows: 0 }
    }

    fn add(&mut self, mut keys: Vec<u32>, level: u8, time: i64) {
        keys.sort();
        (self.files, self.written_rows) = (self.files + 1, self.written_rows + keys.len());
        let file = L1Id::of_fragment(Incarnation(1), Shard(0), self.files);
        let footer = Footer { position: 0, checksum: 0 };
        let key = |at: usize| keys[at].to_be_bytes().to_vec().into();
        self.entries.push(Entry {
            source: Source { file, size: 0, footer, times: (time, time), void: Vec::new() },
            level,
            rows: keys.len() as u64,
            plain_bytes: 1,
            written_ms: 0,
            indexed_ms: 0,
            row_keys: (key(0), key(keys.len() - 1)),
            is_stale: false,
            is_void: false,
        });
        self.keys.insert(file, keys);
    }

    fn settle(&mut self, now_ms: i64) {
        for _ in 0..1000 {
            let entries = self.entries.clone();
            let Some(plan) = next(&entries, &self.rules, now_ms) else { return };
            match &plan {
                Plan::Drop(files) => files.iter().for_each(|file| drop(self.keys.remove(file))),
                Plan::Move(file) => {
                    self.entries.iter_mut().find(|it| it.source.file == *file).unwrap().level += 1
                }
                Plan::Merge { runs, level, rows_each } => {
                    let (time, mut all) = (runs[0][0].source.times.0, Vec::new());
                    assert!(
                        runs.len() <= FAN_IN && plan.inputs().all(|it| it.source.times.0 == time)
                    );
                    for run in runs {
                        let keys = run.iter().flat_map(|it| self.keys.remove(&it.source.file));
                        let keys = Vec::from_iter(keys.flatten());
                        assert!(keys.is_sorted(), "the fragments of a level overlap");
                        all.extend(keys);
                    }
                    all.sort();
                    all.chunks(*rows_each as usize)
                        .for_each(|it| self.add(it.into(), *level, time));
                }
            }
            self.entries.retain(|entry| self.keys.contains_key(&entry.source.file));
        }
        panic!("compaction does not end");
    }

    fn level(&self, level: u8) -> Vec<&Vec<u32>> {
        let entries = self.entries.iter().filter(|it| (it.level, it.source.times.0) == (level, 0));
        let mut keys = Vec::from_iter(entries.map(|entry| &self.keys[&entry.source.file]));
        keys.sort();
        keys
    }
}

#[test]
fn levels_are_disjoint_and_their_ranges_narrow_while_fragments_keep_their_size() {
    for seed in 0..3 {
        let (mut model, random, mut rows) = (Model::new(true), &mut StdRng::seed_from_u64(seed), 0);
        while rows < 130 * ROWS as usize {
            let keys = Vec::from_iter((0..random.random_range(1..30)).map(|_| random.random()));
            rows += keys.len();
            model.add(keys, 0, if random.random_bool(0.05) { 1000 } else { 0 });
            model.settle(0);
        }
        model.settle(QUIET_MS);
        assert_eq!(model.keys.values().map(Vec::len).sum::<usize>(), rows);
        assert!(model.written_rows < 16 * rows, "{} for {rows}", model.written_rows);
        let widths = [1, 2].map(|number| {
            let level = model.level(number);
            assert!(level.len() <= GROWTH.pow(number.into()));
            assert!(level.is_sorted_by(|a, b| a[a.len() - 1] < b[0]));
            assert!(level.iter().all(|keys| (50..=150).contains(&keys.len())));
            let widths = level.iter().map(|keys| f64::from(keys[keys.len() - 1] - keys[0]));
            widths.sum::<f64>() / level.len() as f64
        });
        assert!(widths[0] > 4.0 * widths[1] && !model.level(3).is_empty(), "{widths:?}");
    }
}

#[test]
fn without_levels_small_fragments_are_still_merged() {
    let mut model = Model::new(false);
    (0..100).for_each(|key| model.add(Vec::from_iter((0..10).map(|it| it * 100 + key)), 0, 0));
    model.settle(QUIET_MS);
    assert_eq!(model.level(0).len(), model.entries.len());
    assert!(model.level(0).iter().filter(|keys| keys.len() < 50).count() <= 1);
}

#[test]
fn a_late_row_does_not_have_a_level_rewritten() {
    let mut model = Model::new(true);
    (0..4).for_each(|key| model.add(Vec::from_iter((0..100).map(|it| it * 4 + key)), 0, 0));
    model.settle(0);
    model.add(vec![1, 398], 0, 0);
    model.settle(QUIET_MS);
    assert_eq!((model.level(0).len(), model.level(1).len(), model.written_rows), (1, 4, 802));
}

#[test]
fn a_void_fragment_goes_at_once_and_a_stale_one_when_it_is_old_enough() {
    let mut model = Model::new(true);
    (0..2).for_each(|time| model.add(vec![1, 2], 1, time * 1000));
    (model.entries[0].is_void, model.entries[1].is_stale) = (true, true);
    model.settle(499);
    assert!(matches!(&model.entries[..], [Entry { is_stale: true, .. }]));
    model.settle(500);
    assert!(matches!(&model.entries[..], [Entry { is_stale: false, level: 1, .. }]));
}
