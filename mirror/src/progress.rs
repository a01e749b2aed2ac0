//! How far a mirror has come on one broker, and on all.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use alluvion_protocol::{Offset, PartitionId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

const RATE_OVER: Duration = Duration::from_secs(15);
/// A trouble that is younger may just be a failover.
const TROUBLE_AFTER: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Place {
    pub start: Offset,
    pub end: Offset,
    /// The source's start and end, once this partition's leader epoch is above the source's.
    pub source: Option<(Offset, Offset)>,
}

impl Place {
    pub fn lag(&self) -> Option<i64> {
        self.source.map(|(start, end)| (end.0 - start.max(self.end).0).max(0))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub places: BTreeMap<PartitionId, Place>,
    pub bytes_per_second: f64,
    pub offsets_per_second: f64,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

impl Report {
    pub fn merge(mut self, other: Self) -> Self {
        self.places.extend(other.places);
        self.bytes_per_second += other.bytes_per_second;
        self.offsets_per_second += other.offsets_per_second;
        self.problems.extend(other.problems);
        self.notes.extend(other.notes);
        self
    }
}

/// The parts of a mirror that can each be in trouble.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Records,
    Topics,
}

/// What the tasks of one mirror note on this broker.
#[derive(Default)]
pub(crate) struct Progress {
    pub sources: Mutex<BTreeMap<PartitionId, (Offset, Offset)>>,
    pub notes: Mutex<Vec<String>>,
    /// When each recent round began, and its bytes and offsets.
    rounds: Mutex<VecDeque<(Instant, u64, i64)>>,
    troubles: Mutex<BTreeMap<Part, (Instant, String)>>,
}

impl Progress {
    pub fn count(&self, began: Instant, bytes: u64, offsets: i64) {
        let mut rounds = self.rounds.lock();
        rounds.retain(|(at, ..)| at.elapsed() < RATE_OVER);
        rounds.push_back((began, bytes, offsets));
    }

    /// Says what a part's last try has come to.
    pub fn set(&self, mirror: &str, part: Part, result: anyhow::Result<()>) {
        let mut troubles = self.troubles.lock();
        let (before, Err(error)) = (troubles.remove(&part), result) else { return };
        let error = format!("{error:#}");
        if before.is_none() {
            tracing::warn!(mirror, error, "a mirror will try again");
        }
        troubles.insert(part, (before.map_or_else(Instant::now, |(since, _)| since), error));
    }

    pub fn lasting_troubles(&self) -> Vec<String> {
        let troubles = self.troubles.lock();
        troubles
            .values()
            .filter(|(since, _)| since.elapsed() >= TROUBLE_AFTER)
            .map(|(_, it)| it.clone())
            .collect()
    }

    /// All but the places.
    pub fn report(&self) -> Report {
        let recent = Vec::from_iter(
            self.rounds.lock().iter().copied().filter(|(at, ..)| at.elapsed() < RATE_OVER),
        );
        let seconds = recent.first().map_or(0.0, |(at, ..)| at.elapsed().as_secs_f64()).max(1.0);
        let problems = self.troubles.lock().values().map(|(_, it)| it.clone()).collect();
        Report {
            places: BTreeMap::new(),
            bytes_per_second: recent.iter().map(|it| it.1).sum::<u64>() as f64 / seconds,
            offsets_per_second: recent.iter().map(|it| it.2).sum::<i64>() as f64 / seconds,
            problems,
            notes: self.notes.lock().clone(),
        }
    }
}
