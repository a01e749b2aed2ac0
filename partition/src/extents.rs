//! The extents of one partition that have been looked up.

use std::{collections::BTreeMap, time::Duration};

use alluvion_protocol::Offset;
use alluvion_storage::l1::Extent;
use tokio::time::Instant;

const MAX_EXTENTS: usize = 128;
const EXTENTS_PER_READ: usize = 16;
/// Bounds how long a reader is given what compaction has replaced, should the news of that be lost.
const KEEP_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Extents {
    /// The newest that the metastore has shown. All that is cached is of this one.
    pub generation: u64,
    /// The extents that have been looked up, by end offset, and when.
    cached: BTreeMap<Offset, (Extent, Instant)>,
}

impl Extents {
    pub fn clear(&mut self) {
        self.cached.clear();
    }

    pub fn reach(&mut self, generation: u64) {
        if generation > self.generation {
            self.generation = generation;
            self.clear();
        }
    }

    /// Consecutive extents, from the one that holds `offset`.
    pub fn from(&self, offset: Offset) -> Vec<Extent> {
        let mut next = offset;
        let consecutive = self.cached.range(offset + 1..).map_while(|(_, (extent, at))| {
            let follows = extent.base_offset <= std::mem::replace(&mut next, extent.end_offset);
            (follows && at.elapsed() < KEEP_FOR).then_some(*extent)
        });
        consecutive.take(EXTENTS_PER_READ).collect()
    }

    /// `extents` are consecutive, and replace those that they overlap.
    pub fn add(&mut self, generation: u64, extents: &[Extent]) {
        self.reach(generation);
        let Some((first, last)) = extents.first().zip(extents.last()) else { return };
        if self.cached.len() + extents.len() > MAX_EXTENTS {
            self.clear();
        }
        if generation == self.generation {
            self.cached.retain(|end, (old, _)| {
                *end <= first.base_offset || old.base_offset >= last.end_offset
            });
            self.cached.extend(extents.iter().map(|it| (it.end_offset, (*it, Instant::now()))));
        }
    }
}
