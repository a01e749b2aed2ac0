//! Makes a table's Parquet files, of new records and of its own older files. It commits nothing.

pub mod compaction;
mod debezium;
mod deletes;
mod holes;
pub mod index;
pub mod intake;
pub mod layout;
mod outputs;
mod plan;
mod reading;
mod sink;
mod slots;
mod tombstones;
mod values;

use std::sync::Arc;

use alluvion_storage::Scratch;

use crate::folder::Folder;

pub use outputs::Written;

/// Where a job puts the files of one side.
#[derive(Clone)]
pub struct Workspace {
    pub folder: Folder,
    pub scratch: Arc<Scratch>,
    /// Of the commit that the files are for.
    pub version: u64,
    pub memory_bytes: usize,
}

impl Workspace {
    /// Of the rows that are gathered before they are written. Columns grow by doubling, a batch is copied
    /// when it is split into partitions, and a row group comes on top.
    fn batch_bytes(&self) -> usize {
        self.memory_bytes / 5
    }
}
