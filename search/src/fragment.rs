//! A fragment: a Parquet file of sorted rows. Parquet's writer has no checksums, so ours are in
//! its footer, whose own is in the metastore.

mod columns;
mod reader;
mod writer;

use alluvion_protocol::envelope::Format;
use alluvion_storage::l1::L1Id;
use serde::{Deserialize, Serialize};

pub use columns::{Builder, Columns, Leaves, Places, bytes_of};
pub use reader::{Opened, Sequence};
pub use writer::Writer;

const FORMAT: Format = Format { magic: *b"ALVF", version: 1 };
/// Its value in the footer's metadata is a [`Checksums`], in base64.
const METADATA_KEY: &str = "alluvion";

#[cfg(test)]
mod tests;

#[derive(Serialize, Deserialize)]
struct Checksums {
    file: L1Id,
    /// The checksum of each column's chunk in each row group.
    chunks: Vec<Vec<u32>>,
}
