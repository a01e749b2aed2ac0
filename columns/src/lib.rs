//! The one way from records to columns, which search and tables share: reading what is committed in L1,
//! gathering it in Arrow's arrays, and the settings that Parquet is written with.

mod column;
pub mod committed;
mod json;
mod l1;

use parquet::{
    basic::{Compression, Encoding},
    file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder},
    schema::types::ColumnPath,
};

pub use column::Column;
pub use json::Binding;
pub use l1::L1Reader;

/// `parent` is the struct, if any, that has the records' offsets and timestamps. The caller ends row groups.
pub fn parquet_properties(parent: Option<&str>) -> WriterPropertiesBuilder {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(None);
    for name in ["offset", "timestamp"] {
        let column = ColumnPath::new(parent.into_iter().chain([name]).map(String::from).collect());
        properties = properties
            .set_column_dictionary_enabled(column.clone(), false)
            .set_column_encoding(column, Encoding::DELTA_BINARY_PACKED);
    }
    properties
}
