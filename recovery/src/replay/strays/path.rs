//! Chooses a partition's extents from those that overlap: merges, and the files of leaders that lost a race.

use std::{collections::BTreeMap, ops::Range};

use alluvion_protocol::Offset;
use alluvion_storage::l1::{Extent, L1Id};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    /// The metastore has it already.
    Known(Extent),
    New(Extent),
    Hole(Range<Offset>),
}

/// Consecutive steps from the first `known` extent, or else from `end`, where those end.
///
/// If the files that the reconciler wrote are all there, it takes those, since they have every batch as L0
/// does. Otherwise it takes the newest throughout: an old extent may have a record whose tombstone a newer
/// neighbour has dropped.
pub(super) fn choose(
    known: &[Extent],
    offered: &[Extent],
    end: Offset,
    is_listed: impl Fn(L1Id) -> bool,
) -> Vec<Step> {
    let start = known.first().map_or(end, |first| first.base_offset);
    let best = |offered: &mut dyn Iterator<Item = &Extent>| {
        let steps = known.iter().copied().map(Step::Known).chain(offered.copied().map(Step::New));
        best_path(steps.collect(), start..end, &is_listed)
    };
    let found =
        |steps: &[Step]| -> i64 { steps.iter().map(|step| step.found(start, &is_listed)).sum() };
    let originals = best(&mut offered.iter().filter(|it| it.merges == 0 && it.base_offset >= end));
    let newest = best(&mut offered.iter().filter(|it| it.end_offset > start));
    if found(&originals) >= found(&newest) { originals } else { newest }
}

impl Step {
    pub fn new_extent(&self) -> Option<Extent> {
        if let Self::New(extent) = self { Some(*extent) } else { None }
    }

    fn offsets(&self) -> Range<Offset> {
        match self {
            Self::Known(extent) | Self::New(extent) => extent.base_offset..extent.end_offset,
            Self::Hole(offsets) => offsets.clone(),
        }
    }

    fn file(&self) -> Option<L1Id> {
        match self {
            Self::Known(extent) | Self::New(extent) => Some(extent.file),
            Self::Hole(_) => None,
        }
    }

    /// How many offsets from `start` on it has in a file that is there.
    fn found(&self, start: Offset, is_listed: impl Fn(L1Id) -> bool) -> i64 {
        let offsets = self.offsets();
        if self.file().is_some_and(is_listed) {
            offsets.end.0 - offsets.start.max(start).0
        } else {
            0
        }
    }
}

/// The one that finds the most offsets, by the newest files. It covers `least`, if only with holes.
fn best_path(
    mut steps: Vec<Step>,
    least: Range<Offset>,
    is_listed: &impl Fn(L1Id) -> bool,
) -> Vec<Step> {
    let base = |step: &Step| step.offsets().start.max(least.start);
    steps.sort_by_key(|step| (std::cmp::Reverse(base(step)), step.file()));
    // For each offset at which a best path begins: how many it finds, and its first step.
    let mut best = BTreeMap::<Offset, (i64, &Step)>::new();
    for step in &steps {
        let from = |offset| best.range(offset..).next().map_or(0, |(_, (found, _))| *found);
        let found = step.found(least.start, is_listed) + from(step.offsets().end);
        if found >= from(base(step)) {
            best.insert(base(step), (found, step));
        }
    }
    let (mut path, mut next) = (Vec::new(), least.start);
    while let Some((&base, (_, step))) = best.range(next..).next() {
        path.extend((next < base).then_some(Step::Hole(next..base)));
        path.push((*step).clone());
        next = step.offsets().end;
    }
    path.extend((next < least.end).then_some(Step::Hole(next..least.end)));
    path
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn extent(number: u64, offsets: Range<i64>, merges: u8) -> Extent {
        let (base_offset, end_offset) = (Offset(offsets.start), Offset(offsets.end));
        let file = L1Id { number, ..L1Id::default() };
        Extent { base_offset, end_offset, file, size: 1, merges, ..Extent::default() }
    }

    fn numbers(steps: &[Step]) -> Vec<Option<u64>> {
        steps.iter().map(|step| step.file().map(|file| file.number)).collect()
    }

    #[test]
    fn originals_are_taken_while_all_are_there_and_otherwise_the_newest() {
        let known = [extent(0, 0..10, 0)];
        let mut offered = vec![extent(1, 10..20, 0), extent(2, 20..30, 0), extent(3, 10..25, 0)];
        offered.extend([extent(4, 0..10, 1), extent(5, 10..30, 1)]);
        assert_eq!(numbers(&choose(&known, &offered, Offset(10), |_| true)), [0, 1, 2].map(Some));
        assert_eq!(
            numbers(&choose(&known, &offered, Offset(10), |it| it.number > 0)),
            [4, 5].map(Some)
        );
        assert_eq!(numbers(&choose(&known, &offered[1..], Offset(10), |_| true)), [4, 5].map(Some));
        assert_eq!(
            numbers(&choose(&known, &offered[1..2], Offset(10), |_| true)),
            [Some(0), None, Some(2)]
        );
    }

    #[test]
    fn a_path_is_unbroken_and_finds_all_of_a_log_whose_files_are_there() {
        for seed in 0..500 {
            let (mut random, mut log) = (StdRng::seed_from_u64(seed), Vec::new());
            for number in 0..random.random_range(1..12) {
                let base = log.last().map_or(0, |last: &Extent| last.end_offset.0);
                log.push(extent(number, base..base + random.random_range(1..9), 0));
            }
            let (known, rest) = log.split_at(random.random_range(0..log.len()));
            let (end, last) = (rest[0].base_offset, rest[rest.len() - 1].end_offset);
            let noise = (20..30).map(|number| {
                let base = random.random_range(0..last.0);
                let end = random.random_range(base..last.0) + 1;
                extent(number, base..end, random.random_range(0..2))
            });
            let offered = Vec::from_iter(rest.iter().copied().chain(noise));
            let (steps, mut next) = (choose(known, &offered, end, |_| true), Offset(0));
            for step in steps {
                assert!(step.file().is_some() && step.offsets().start == next, "seed {seed}");
                next = step.offsets().end;
            }
            assert_eq!(next, last, "seed {seed}");
        }
    }
}
