//! Searchable topics. A background stage copies committed records from L1 into sorted Parquet
//! fragments and compacts those. A search prunes the fragments, scans the rest, and reads from the
//! log what no fragment has yet.

mod automaton;
mod fields;
mod fragment;
mod inventory;
mod query;
mod row_key;
mod stage;
mod versions;

use alluvion_partition::ReadError;
use alluvion_protocol::{records::RecordError, search::Place};
use alluvion_replication::CallError;
use alluvion_storage::StoreError;

pub use fields::{Document, Fields};
pub use query::{SearchError, Searcher};
pub use stage::{Demands, FragmentWorker, Indexer};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Log(#[from] ReadError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("cannot read the metastore: {0}")]
    View(#[from] std::io::Error),
    #[error("a stored batch cannot be read: {0}")]
    Records(#[from] RecordError),
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Arrow(#[from] arrow_schema::ArrowError),
    #[error(transparent)]
    Job(#[from] alluvion_maintenance::Error),
    #[error(
        "the record at offset {} of partition {} is too large for a search to read; leave its time, {}, out of the search's, or raise memory.limit.bytes",
        .0.offset, .0.partition, .0.timestamp
    )]
    TooLarge(Place),
    /// Another broker's words.
    #[error("{0}")]
    Remote(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;
