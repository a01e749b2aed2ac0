//! Manifests, which list a snapshot's files, and the list of those. Bytes are in base64 here.

use std::collections::BTreeMap;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    avro::{self, field, optional, record},
    metadata::Metadata,
    spec::{self, Cell, Spec},
    types::{self, Primitive},
};

pub use avro::read;

pub const DATA: i32 = 0;
pub const DELETES: i32 = 1;

pub const EXISTING: i32 = 0;
pub const ADDED: i32 = 1;
pub const REMOVED: i32 = 2;

/// Something about the column whose id is the `key`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Statistic<T> {
    pub key: i32,
    pub value: T,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct DataFile {
    /// [`DATA`] or [`DELETES`].
    pub content: i32,
    pub file_path: String,
    pub file_format: String,
    pub partition: BTreeMap<String, Cell>,
    pub record_count: u64,
    pub file_size_in_bytes: u64,
    pub value_counts: Vec<Statistic<u64>>,
    pub null_value_counts: Vec<Statistic<u64>>,
    pub lower_bounds: Vec<Statistic<String>>,
    pub upper_bounds: Vec<Statistic<String>>,
    pub split_offsets: Vec<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub status: i32,
    pub snapshot_id: u64,
    pub sequence_number: u64,
    pub file_sequence_number: u64,
    pub data_file: DataFile,
}

/// The values that one partition field has in a manifest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Span {
    contains_null: bool,
    lower_bound: Option<String>,
    upper_bound: Option<String>,
}

/// A manifest as its list has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed {
    pub manifest_path: String,
    pub manifest_length: u64,
    pub partition_spec_id: i32,
    pub content: i32,
    sequence_number: u64,
    min_sequence_number: u64,
    added_snapshot_id: u64,
    added_files_count: usize,
    existing_files_count: usize,
    deleted_files_count: usize,
    added_rows_count: u64,
    existing_rows_count: u64,
    deleted_rows_count: u64,
    partitions: Vec<Span>,
}

fn avro_type(of: Primitive) -> Value {
    match of {
        Primitive::Date => json!({ "type": "int", "logicalType": "date" }),
        Primitive::Timestamp | Primitive::Timestamptz => {
            json!({ "type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": of == Primitive::Timestamptz })
        }
        _ => String::from(of).into(),
    }
}

fn entry_schema(spec: &Spec, results: &[Primitive]) -> Value {
    let by_column = |id, name, key: i32, of| {
        let pair = record(
            &format!("k{key}_v{}", key + 1),
            [field(key, "key", "int"), field(key + 1, "value", of)],
        );
        optional(id, name, json!({ "type": "array", "logicalType": "map", "items": pair }))
    };
    let cells = spec
        .fields
        .iter()
        .zip(results)
        .map(|(it, of)| optional(it.field_id, &it.name, avro_type(*of)));
    let file = [
        field(134, "content", "int"),
        field(100, "file_path", "string"),
        field(101, "file_format", "string"),
        field(102, "partition", record("r102", Vec::from_iter(cells))),
        field(103, "record_count", "long"),
        field(104, "file_size_in_bytes", "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
        optional(
            132,
            "split_offsets",
            json!({ "type": "array", "items": "long", "element-id": 133 }),
        ),
    ];
    let entry = [
        field(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        field(2, "data_file", record("r2", file)),
    ];
    record("manifest_entry", entry)
}

fn span<'a>(cells: impl Iterator<Item = &'a Cell> + Clone, of: Primitive) -> Span {
    let bound = |cell: &Cell| match cell {
        Cell::Null => None,
        Cell::Boolean(it) => Some(BASE64_STANDARD.encode([u8::from(*it)])),
        Cell::Integer(it) if matches!(of, Primitive::Int | Primitive::Date) => {
            Some(BASE64_STANDARD.encode((*it as i32).to_le_bytes()))
        }
        Cell::Integer(it) => Some(BASE64_STANDARD.encode(it.to_le_bytes())),
        Cell::Text(it) => Some(BASE64_STANDARD.encode(it)),
    };
    let known = cells.clone().filter(|it| **it != Cell::Null);
    Span {
        contains_null: cells.min() == Some(&Cell::Null),
        lower_bound: known.clone().min().and_then(bound),
        upper_bound: known.max().and_then(bound),
    }
}

/// A manifest of the snapshot `id`. The entries have one spec and one content. The caller sets the path.
pub fn write(
    table: &Metadata,
    id: u64,
    spec_id: i32,
    entries: &[Entry],
) -> anyhow::Result<(Listed, Vec<u8>)> {
    let spec = table
        .partition_specs
        .iter()
        .find(|it| it.spec_id == spec_id)
        .context("a spec is unknown")?;
    let (schema, content) = (table.schema(), entries[0].data_file.content);
    let leaves = types::leaves(&schema.fields);
    let results = spec.fields.iter().map(|field| {
        spec::result_of(field.transform, leaves.iter().find(|it| it.0 == field.source_id)?.1)
    });
    let results = results.collect::<Option<Vec<_>>>().context("a partition field has no column")?;
    let notes = [
        ("schema", serde_json::to_string(schema)?),
        ("schema-id", schema.schema_id.to_string()),
        ("partition-spec", serde_json::to_string(&spec.fields)?),
        ("partition-spec-id", spec_id.to_string()),
        ("format-version", "2".to_owned()),
        ("content", ["data", "deletes"][content as usize].to_owned()),
    ];
    let bytes = avro::write(&entry_schema(spec, &results), &notes, entries)?;
    let having = |status| entries.iter().filter(move |it| it.status == status);
    let rows = |status| having(status).map(|it| it.data_file.record_count).sum();
    let spans =
        spec.fields.iter().zip(results).map(|(field, of)| {
            span(entries.iter().map(|it| &it.data_file.partition[&field.name]), of)
        });
    let listed = Listed {
        manifest_path: String::new(),
        manifest_length: bytes.len() as u64,
        partition_spec_id: spec_id,
        content,
        sequence_number: id,
        min_sequence_number: having(EXISTING).map(|it| it.sequence_number).min().unwrap_or(id),
        added_snapshot_id: id,
        added_files_count: having(ADDED).count(),
        existing_files_count: having(EXISTING).count(),
        deleted_files_count: having(REMOVED).count(),
        added_rows_count: rows(ADDED),
        existing_rows_count: rows(EXISTING),
        deleted_rows_count: rows(REMOVED),
        partitions: spans.collect(),
    };
    Ok((listed, bytes))
}

pub fn write_list(id: u64, manifests: &[Listed]) -> anyhow::Result<Vec<u8>> {
    let span = [
        field(509, "contains_null", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let fields = [
        field(500, "manifest_path", "string"),
        field(501, "manifest_length", "long"),
        field(502, "partition_spec_id", "int"),
        field(517, "content", "int"),
        field(515, "sequence_number", "long"),
        field(516, "min_sequence_number", "long"),
        field(503, "added_snapshot_id", "long"),
        field(504, "added_files_count", "int"),
        field(505, "existing_files_count", "int"),
        field(506, "deleted_files_count", "int"),
        field(512, "added_rows_count", "long"),
        field(513, "existing_rows_count", "long"),
        field(514, "deleted_rows_count", "long"),
        optional(
            507,
            "partitions",
            json!({ "type": "array", "items": record("r508", span), "element-id": 508 }),
        ),
    ];
    let notes = [
        ("snapshot-id", id.to_string()),
        ("sequence-number", id.to_string()),
        ("format-version", "2".to_owned()),
    ];
    avro::write(&record("manifest_file", fields), &notes, manifests)
}
