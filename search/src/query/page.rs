//! Keeps the newest of the matches that are offered, as many as a page may have.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::search::{Explanation, Found, Hit, Place};

/// The records that a scan could neither match nor rule out.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Unjudged {
    pub undecoded: u64,
    /// Those that are too large for a fragment. They are read last, one at a time.
    pub large: BTreeSet<Place>,
}

pub struct Page {
    max_hits: u64,
    max_bytes: usize,
    bytes: usize,
    hits: BTreeMap<Place, Hit>,
    /// The greatest that has been left out. Nothing below it may come in, or the page had a gap.
    pub floor: Option<Place>,
    /// Matches that were only counted.
    pub counted: u64,
    pub unjudged: Unjudged,
    pub explanation: Explanation,
}

impl Page {
    pub fn new(limit: Option<u64>, max_bytes: usize) -> Self {
        let (bytes, hits, floor, counted, unjudged, explanation) = Default::default();
        let max_hits = limit.unwrap_or(u64::MAX);
        Self { max_hits, max_bytes, bytes, hits, floor, counted, unjudged, explanation }
    }

    /// Whether a record that is no later than this could still come in.
    pub fn wants_time(&self, timestamp: i64) -> bool {
        self.floor.is_none_or(|floor| timestamp >= floor.timestamp)
    }

    /// One hit always fits, so that paging goes on.
    pub fn add(&mut self, hit: Hit) {
        if Some(hit.place()) > self.floor {
            self.bytes += hit.bytes();
            self.hits.insert(hit.place(), hit);
        }
        while (self.hits.len() as u64 > self.max_hits
            || (self.bytes > self.max_bytes && self.hits.len() > 1))
            && let Some((place, oldest)) = self.hits.pop_first()
        {
            (self.floor, self.bytes) = (Some(place), self.bytes - oldest.bytes());
        }
    }

    pub fn add_unjudged(&mut self, more: Unjudged) {
        self.unjudged.undecoded += more.undecoded;
        self.unjudged.large.extend(more.large);
    }

    /// The newest of the large records, if it could still come in.
    pub fn next_large(&mut self) -> Option<Place> {
        let place = self.unjudged.large.pop_last().filter(|place| Some(*place) > self.floor)?;
        let is_full = self.hits.len() as u64 == self.max_hits;
        if is_full && self.hits.first_key_value().is_some_and(|(oldest, _)| place < *oldest) {
            self.floor = Some(place);
            return None;
        }
        Some(place)
    }

    pub fn add_pruning(&mut self, shard: &Explanation) {
        let all = &mut self.explanation;
        for (sum, more) in [
            (&mut all.fragments, shard.fragments),
            (&mut all.pruned_by_time, shard.pruned_by_time),
            (&mut all.pruned_by_key_range, shard.pruned_by_key_range),
            (&mut all.pruned_by_automata, shard.pruned_by_automata),
        ] {
            sum.add(more.count, more.bytes);
        }
    }

    pub fn finish(self) -> Found {
        Found {
            count: self.counted + self.hits.len() as u64,
            undecoded: self.unjudged.undecoded,
            next: self.floor.and(self.hits.keys().next().copied()),
            hits: self.hits.into_values().rev().collect(),
            explanation: self.explanation,
        }
    }
}
