//! Searching a topic: what is asked and what is answered, as JSON in an [`crate::admin`] request.

mod field;
mod predicate;

use serde::{Deserialize, Serialize};

use crate::{
    Offset,
    blob::{Blob, Header},
    records::Record,
};
pub use field::{Field, Layout, SyntaxError};
pub use predicate::{Operator, Predicate};

pub const MAX_PREDICATES: usize = 32;
pub const DEFAULT_TIMEOUT_MS: u64 = 30_000;
pub const MAX_TIMEOUT_MS: u64 = 60_000;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Query {
    pub topic: String,
    /// Each is the text of a [`Predicate`], and all must hold.
    pub predicates: Vec<String>,
    /// The first time that is included, and the first that is not.
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
    /// The most records to return. The broker's memory may allow fewer.
    pub limit: Option<u64>,
    /// Counts the matches, and returns none of them.
    pub counts: bool,
    /// The `next` of the page before.
    pub before: Option<Place>,
    pub timeout_ms: Option<u64>,
    /// Prunes without the automata, to measure what they save.
    pub ignores_automata: bool,
}

/// Where a record stands among the results, which begin with the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub timestamp: i64,
    pub partition: i32,
    pub offset: Offset,
}

/// A page of results.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Found {
    pub hits: Vec<Hit>,
    /// The number of hits, or of all matches if the query `counts`.
    pub count: u64,
    /// The records that it has met and that might match, had their values been decoded.
    #[serde(default)]
    pub undecoded: u64,
    /// Set if there are more.
    pub next: Option<Place>,
    pub explanation: Explanation,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hit {
    pub partition: i32,
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<Blob>,
    pub headers: Vec<Header>,
    pub value: Option<Blob>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    /// All live fragments. Each is in one of the next four.
    pub fragments: Tally,
    pub pruned_by_time: Tally,
    pub pruned_by_key_range: Tally,
    pub pruned_by_automata: Tally,
    pub opened: Tally,
    /// The row groups of opened fragments that their statistics ruled out.
    pub pruned_row_groups: Tally,
    /// The GETs of fragments, and what they brought.
    pub gets: Tally,
    /// The records that no fragment has yet, and the bytes of their batches.
    pub tail: Tally,
}

/// A topic's live fragments. A client is given only one that passes [`Listing::check`].
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Listing {
    pub files: Vec<ListedFile>,
    /// The offsets in L1 that have yet to be indexed.
    pub unindexed_offsets: u64,
    /// Whether the fragments have the topic's present settings, and no work on them is due.
    pub is_settled: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListedFile {
    /// A URL in the store, or a path on the broker's machine.
    pub location: String,
    pub level: u8,
    pub rows: u64,
    pub bytes: u64,
    pub min_timestamp: i64,
    pub max_timestamp: i64,
    /// Whether it may still hold records that have been removed or indexed again.
    pub is_stale: bool,
}

/// Why SQL over a listing's files would give wrong results.
#[derive(Debug, thiserror::Error)]
#[error(
    "the files are not up to date: {stale_files} files may hold removed records, and {unindexed_offsets} offsets await indexing"
)]
pub struct Outdated {
    stale_files: usize,
    unindexed_offsets: u64,
}

impl Listing {
    pub fn empty() -> Self {
        Self { is_settled: true, ..Self::default() }
    }

    pub fn add(&mut self, other: Self) {
        self.files.extend(other.files);
        self.unindexed_offsets += other.unindexed_offsets;
        self.is_settled &= other.is_settled;
    }

    pub fn check(&self) -> Result<(), Outdated> {
        match (self.files.iter().filter(|file| file.is_stale).count(), self.unindexed_offsets) {
            (0, 0) => Ok(()),
            (stale_files, unindexed_offsets) => Err(Outdated { stale_files, unindexed_offsets }),
        }
    }
}

impl Hit {
    /// The record's timestamp must be the one that consumers see.
    pub fn new(partition: i32, record: Record) -> Self {
        let Record { offset, timestamp, key, value, headers } = record;
        let headers = headers.into_iter().map(Header::of).collect();
        Self { partition, offset, timestamp, key: key.map(Blob), headers, value: value.map(Blob) }
    }

    pub fn record(&self) -> Record {
        let Self { offset, timestamp, key, headers, value, .. } = self.clone();
        let bytes = |blob: Option<Blob>| blob.map(|blob| blob.0);
        let headers = headers.into_iter().map(|it| (it.key.0, bytes(it.value))).collect();
        Record { offset, timestamp, key: bytes(key), value: bytes(value), headers }
    }

    pub fn place(&self) -> Place {
        Place { timestamp: self.timestamp, partition: self.partition, offset: self.offset }
    }

    /// About what it takes in memory, or as JSON.
    pub fn bytes(&self) -> usize {
        let size = |blob: &Option<Blob>| blob.as_ref().map_or(0, Blob::json_bytes);
        let header = |it: &Header| size_of::<Header>() + it.key.json_bytes() + size(&it.value);
        let headers: usize = self.headers.iter().map(header).sum();
        size_of::<Self>() + size(&self.key) + size(&self.value) + headers
    }
}

impl Tally {
    pub fn add(&mut self, count: u64, bytes: u64) {
        (self.count, self.bytes) = (self.count + count, self.bytes + bytes);
    }
}
