//! Chooses which offsets to read next, in the search for a log's last records. Any stretch of offsets may have none:
//! they may be aborted, or compacted away.

use std::ops::Range;

/// Each window has this many times the offsets for each record that it is to find.
const GROWTH: i64 = 4;

pub struct Windows {
    /// The offsets that have not been read.
    unread: Range<i64>,
    /// How many offsets the next window has for each record.
    stride: i64,
    /// There are plenty of records just before this offset.
    crowd: Option<i64>,
}

impl Windows {
    pub fn new(offsets: Range<i64>) -> Self {
        Self { unread: offsets, stride: 1, crowd: None }
    }

    /// All from here on has been read.
    pub fn reached(&self) -> i64 {
        self.unread.end
    }

    /// `None` once no more records are `wanted`, or no offsets are left.
    pub fn next(&mut self, wanted: usize) -> Option<Range<i64>> {
        let (end, wanted) = (self.unread.end, wanted as i64);
        if self.crowd.take_if(|crowd| end - *crowd <= wanted).is_some() {
            self.stride = 1;
        }
        // The end of a crowd is found by halving.
        let least = self.crowd.map_or(self.unread.start, |crowd| crowd.midpoint(end));
        let start = end.saturating_sub(wanted.saturating_mul(self.stride)).max(least);
        Some(start..end).filter(|window| !window.is_empty())
    }

    /// The last window has been read, and all its records from this offset on are kept.
    pub fn has_read_from(&mut self, offset: i64) {
        (self.unread.end, self.stride) = (offset, self.stride.saturating_mul(GROWTH));
    }

    /// The last window has been given up at this offset.
    pub fn was_crowded_before(&mut self, offset: i64) {
        self.crowd = Some(offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last 25 offsets of a log whose records are in these runs, and how many records were read to find them.
    fn search(runs: &[Range<i64>], end: i64) -> (Vec<i64>, usize) {
        let (mut windows, mut found, mut cost) = (Windows::new(0..end), Vec::new(), 0);
        while let Some(window) = windows.next(25 - found.len()) {
            let within =
                runs.iter().flat_map(|it| it.start.max(window.start)..it.end.min(window.end));
            let read = Vec::from_iter(within.take(101));
            cost += 1 + read.len();
            if let Some(unseen) = read.get(100) {
                windows.was_crowded_before(*unseen);
            } else {
                windows.has_read_from(window.start);
                found = [&read[read.len().saturating_sub(25 - found.len())..], &found].concat();
            }
        }
        (found, cost)
    }

    #[test]
    fn the_last_records_are_found_beyond_any_gap_without_reading_the_log() {
        const FAR: i64 = 1 << 50;
        for (runs, end, most) in [
            (vec![0..0, 0..FAR], FAR, 26),
            (vec![0..1000, 1040..1043], 1044, 200),
            (vec![0..0, 5..9], FAR, 40),
            (vec![0..FAR / 3, FAR - 2..FAR], FAR, 5000),
            (vec![0..FAR / 7, FAR / 2..FAR / 2 + 10, FAR - 1..FAR], i64::MAX, 5000),
        ] {
            let mut last =
                Vec::from_iter(runs.iter().rev().flat_map(|it| it.clone().rev()).take(25));
            last.reverse();
            let (found, cost) = search(&runs, end);
            assert_eq!(found, last, "{runs:?}");
            assert!(cost <= most, "{cost} for {runs:?}");
        }
    }
}
