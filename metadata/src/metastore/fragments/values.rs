//! What the metastore keeps of search fragments. These are a stored format.

use std::ops::Range;

use alluvion_protocol::{Offset, TopicId, search::Layout};
use alluvion_storage::l1::L1Id;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    pub topic: TopicId,
    /// `None` while the fragments are being dropped. They and their coverage then mean nothing.
    pub layout: Option<Layout>,
    /// It changes with every edit.
    pub version: u64,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    pub file: L1Id,
    pub size: u64,
    pub footer: Footer,
    /// From level 1 on, those of one level and one time bucket have disjoint row keys.
    pub level: u8,
    pub rows: u64,
    /// What its rows take in memory.
    pub plain_bytes: u64,
    pub written_ms: i64,
    /// When the last of its rows was taken from L1.
    pub indexed_ms: i64,
    /// The least and the greatest of each.
    pub times: (i64, i64),
    pub row_keys: (Bytes, Bytes),
    /// For each sort field, a regular expression that accepts at least its values here. `None` if
    /// all are null.
    pub automata: Vec<Option<String>>,
    pub shares: Vec<Share>,
}

/// Parquet's footer, which runs to the end of the file and has the checksums of the rest.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footer {
    pub position: u64,
    pub checksum: u32,
}

/// A partition's rows in a fragment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub partition: i32,
    /// From the least to past the greatest. Other fragments may have rows between them.
    pub offsets: Range<Offset>,
    /// The partition's, when the rows were last known to be in it.
    pub generation: u64,
}

/// Offsets whose committed records each have a row, as they were in this generation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub offsets: Range<Offset>,
    pub generation: u64,
}

/// What has been indexed of a partition, in order. A row counts if its offset is in a stretch, and
/// its share is no older than that stretch. So each covered record has just one row that counts.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage(Vec<Stretch>);

impl Coverage {
    pub(super) fn add(&mut self, stretch: Stretch) {
        let at = self.0.partition_point(|it| it.offsets.start < stretch.offsets.start);
        self.0.insert(at, stretch);
        self.0.dedup_by(|next, it| {
            let joins = (it.offsets.end, it.generation) == (next.offsets.start, next.generation);
            it.offsets.end = if joins { next.offsets.end } else { it.offsets.end };
            joins
        });
    }

    pub(super) fn remove(&mut self, gone: Range<Offset>) {
        let parts = self.0.iter().flat_map(|Stretch { offsets, generation }| {
            [offsets.start..offsets.end.min(gone.start), offsets.start.max(gone.end)..offsets.end]
                .map(|offsets| Stretch { offsets, generation: *generation })
        });
        self.0 = parts.filter(|it| !it.offsets.is_empty()).collect();
    }

    /// The parts of `offsets` that no stretch up to this generation has.
    pub fn gaps(&self, offsets: Range<Offset>, generation: u64) -> Vec<Range<Offset>> {
        let (mut gaps, mut next) = (Vec::new(), offsets.start);
        for stretch in self.0.iter().filter(|it| it.generation <= generation) {
            gaps.push(next..stretch.offsets.start.min(offsets.end));
            next = next.max(stretch.offsets.end);
        }
        gaps.push(next..offsets.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}
