//! Which fragments to compact next. Within a time bucket, small ones are merged by size in level 0.
//! Full ones then sink through levels whose fragments are disjoint, and each level holds more of
//! them than the last, so that each one's range of keys narrows.

use std::collections::BTreeMap;

use alluvion_config::{SearchConfig, Settings};
use alluvion_runtime::Budget;
use alluvion_storage::l1::L1Id;

use super::job::group_bytes;
use crate::inventory::Entry;

/// The most inputs of a merge by size, and the ratio of sizes within a tier.
const FAN_IN: usize = 16;
/// A fragment of this many row groups is full whatever its rows, which bounds its footer.
const FULL_GROUPS: usize = 400;
/// These three are shares of a full fragment. Those below `SMALL` are merged by size, which
/// is due at `ENOUGH`, and stays within `MOST`.
const SMALL: f64 = 0.5;
const ENOUGH: f64 = 0.75;
const MOST: f64 = 1.25;
/// Level 0 sinks once it has this many that are not small.
const OVERLAPPING: usize = 4;
/// Level `n` holds this to the power of `n`.
const GROWTH: usize = 8;
/// A bucket that has had no new rows for this many rounds of the reconciler is put in order.
const QUIET_ROUNDS: u32 = 20;
const DROPS_AT_ONCE: usize = 256;

pub struct Rules {
    config: SearchConfig,
    full_bytes: u64,
    quiet_ms: i64,
    /// How old a stale fragment must be to be rewritten.
    pub purge_ms: i64,
}

#[derive(Debug)]
pub enum Plan<'a> {
    Drop(Vec<L1Id>),
    /// One level down, where it overlaps nothing.
    Move(L1Id),
    /// The fragments of each run are disjoint and in order.
    Merge {
        runs: Vec<Vec<&'a Entry>>,
        level: u8,
        rows_each: u64,
    },
}

impl<'a> Plan<'a> {
    /// The fragments that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &'a Entry> {
        let runs = if let Self::Merge { runs, .. } = self { &runs[..] } else { &[] };
        runs.iter().flatten().copied()
    }
}

pub fn next<'a>(entries: &'a [Entry], rules: &Rules, now_ms: i64) -> Option<Plan<'a>> {
    let void = entries.iter().filter(|it| it.is_void).map(|it| it.source.file);
    if let files @ [_, ..] = &Vec::from_iter(void.take(DROPS_AT_ONCE))[..] {
        return Some(Plan::Drop(files.to_vec()));
    }
    let has_waited = |since_ms: i64, ms| now_ms.saturating_sub(since_ms) >= ms;
    let stale =
        entries.iter().filter(|it| it.is_stale && has_waited(it.written_ms, rules.purge_ms));
    if let Some(oldest) = stale.min_by_key(|it| it.written_ms) {
        return Some(rules.merge(vec![vec![oldest]], oldest.level));
    }
    let mut buckets = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        buckets.entry(rules.config.layout.bucket_of(entry.source.times.0)).or_default().push(entry);
    }
    buckets.into_values().find_map(|mut bucket| {
        let is_quiet = bucket.iter().all(|it| has_waited(it.indexed_ms, rules.quiet_ms));
        bucket.sort_by_key(|entry| &entry.row_keys);
        rules.by_size(&bucket, is_quiet).or_else(|| rules.by_locality(&bucket, is_quiet))
    })
}

fn in_level<'a>(bucket: &[&'a Entry], level: u8) -> Vec<&'a Entry> {
    bucket.iter().copied().filter(|entry| entry.level == level).collect()
}

/// Those of `level` between the least and the greatest key of `upper`.
fn overlapped<'a>(upper: &[&Entry], level: &[&'a Entry]) -> Vec<&'a Entry> {
    let least = upper.iter().map(|entry| &entry.row_keys.0).min();
    let greatest = upper.iter().map(|entry| &entry.row_keys.1).max();
    let first = level.partition_point(|it| Some(&it.row_keys.1) < least);
    level[first..].iter().copied().take_while(|it| Some(&it.row_keys.0) <= greatest).collect()
}

impl Rules {
    pub fn new(settings: &Settings, budget: &Budget, config: &SearchConfig) -> Self {
        Self {
            config: config.clone(),
            full_bytes: (FULL_GROUPS * group_bytes(budget)) as u64,
            quiet_ms: (settings.reconciler_interval * QUIET_ROUNDS).as_millis() as i64,
            purge_ms: settings.search_purge_delay.as_millis() as i64,
        }
    }

    /// How many full fragments they would make.
    fn fill(&self, entries: &[&Entry]) -> f64 {
        let fills = entries.iter().map(|entry| {
            let by_rows = entry.rows as f64 / self.config.fragment_rows as f64;
            by_rows.max(entry.plain_bytes as f64 / self.full_bytes as f64)
        });
        fills.sum()
    }

    fn merge<'a>(&self, runs: Vec<Vec<&'a Entry>>, level: u8) -> Plan<'a> {
        let (inputs, most) = (runs.concat(), FAN_IN * FAN_IN);
        // After `search.fragment.rows` is lowered, they must still fit one edit.
        let outputs = (self.fill(&inputs).round() as usize).clamp(1, most) as u64;
        let rows_each = inputs.iter().map(|entry| entry.rows).sum::<u64>().div_ceil(outputs);
        Plan::Merge { runs, level, rows_each }
    }

    fn by_size<'a>(&self, bucket: &[&'a Entry], is_quiet: bool) -> Option<Plan<'a>> {
        let mut small = in_level(bucket, 0);
        small.retain(|entry| self.fill(&[entry]) < SMALL);
        small.sort_by(|a, b| self.fill(&[a]).total_cmp(&self.fill(&[b])));
        let tier = |entry: &Entry| ((1.0 / self.fill(&[entry])) as usize).ilog(FAN_IN);
        small.chunk_by(|a, b| is_quiet || tier(a) == tier(b)).find_map(|tier| {
            let fits = |count: &usize| self.fill(&tier[..*count]) <= MOST;
            let inputs = &tier[..(2..=tier.len().min(FAN_IN)).rfind(fits)?];
            let is_due = is_quiet || inputs.len() == FAN_IN || self.fill(inputs) >= ENOUGH;
            is_due.then(|| self.merge(inputs.iter().map(|entry| vec![*entry]).collect(), 0))
        })
    }

    fn by_locality<'a>(&self, bucket: &[&'a Entry], is_quiet: bool) -> Option<Plan<'a>> {
        let deepest = bucket.iter().map(|it| it.level).max().filter(|_| self.config.has_levels)?;
        // Lower levels make room first, or level 1 would grow for as long as records come.
        for level in (1..=deepest).rev() {
            let (upper, lower) = (in_level(bucket, level), in_level(bucket, level + 1));
            if upper.len() > GROWTH.saturating_pow(level.into()) {
                let cheapest = upper.iter().min_by_key(|it| overlapped(&[it], &lower).len())?;
                return Some(self.sink(&[cheapest], &lower));
            }
        }
        let (mut upper, lower) = (in_level(bucket, 0), in_level(bucket, 1));
        upper.retain(|entry| is_quiet || self.fill(&[entry]) >= SMALL);
        upper.truncate(2 * OVERLAPPING);
        let below = overlapped(&upper, &lower);
        // A few late rows are not worth the rewriting of a level.
        let is_worth_it = upper.len() + below.len() > 1
            && self.fill(&upper) * (2 * GROWTH) as f64 >= self.fill(&below);
        (upper.len() >= OVERLAPPING || (is_quiet && is_worth_it)).then(|| self.sink(&upper, &lower))
    }

    fn sink<'a>(&self, upper: &[&'a Entry], lower: &[&'a Entry]) -> Plan<'a> {
        match (upper, overlapped(upper, lower)) {
            ([only], below) if below.is_empty() => Plan::Move(only.source.file),
            (_, below) => {
                let runs = upper.iter().map(|entry| vec![*entry]).chain([below]);
                self.merge(runs.collect(), upper[0].level + 1)
            }
        }
    }
}

#[cfg(test)]
mod tests;
