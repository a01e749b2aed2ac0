//! Reads an Iceberg table by the specification, with none of the broker's code for it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use arrow_array::{Array, StructArray, cast::AsArray, types::*};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

/// A struct leaves its nulls out. Bytes are text, times are numbers, and a decimal is its digits.
fn json_of(array: &dyn Array, row: usize) -> Value {
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Boolean => json!(array.as_boolean().value(row)),
        DataType::Int32 => json!(array.as_primitive::<Int32Type>().value(row)),
        DataType::Date32 => json!(array.as_primitive::<Date32Type>().value(row)),
        DataType::Int64 => json!(array.as_primitive::<Int64Type>().value(row)),
        DataType::Timestamp(..) => {
            json!(array.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        DataType::Float32 => json!(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => json!(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(..) => {
            json!(array.as_primitive::<Decimal128Type>().value_as_string(row))
        }
        DataType::Utf8 => json!(array.as_string::<i32>().value(row)),
        DataType::Binary => json!(String::from_utf8_lossy(array.as_binary::<i32>().value(row))),
        DataType::List(_) => items_of(&array.as_list::<i32>().value(row)).into(),
        DataType::Map(..) => {
            let entries = items_of(&array.as_map().value(row)).into_iter();
            entries
                .map(|it| (it["key"].as_str().unwrap().to_owned(), it["value"].clone()))
                .collect()
        }
        _ => {
            let fields =
                array.as_struct().column_names().into_iter().zip(array.as_struct().columns());
            fields
                .map(|(name, it)| (name, json_of(it, row)))
                .filter(|(_, it)| !it.is_null())
                .collect()
        }
    }
}

fn items_of(array: &dyn Array) -> Vec<Value> {
    (0..array.len()).map(|row| json_of(array, row)).collect()
}

pub struct Table<F> {
    pub metadata: Value,
    /// Takes a URL.
    pub get: F,
}

impl<F: Fn(&str) -> Option<Bytes>> Table<F> {
    fn file(&self, url: &Value) -> anyhow::Result<Bytes> {
        (self.get)(url.as_str().unwrap()).with_context(|| format!("{url} is missing"))
    }

    fn avro(&self, url: &Value) -> anyhow::Result<Vec<Value>> {
        apache_avro::Reader::new(&self.file(url)?[..])?
            .map(|record| Ok(record?.try_into()?))
            .collect()
    }

    fn parquet(&self, file: &Value) -> anyhow::Result<Vec<Value>> {
        let (bytes, mut rows) = (self.file(&file["file_path"])?, Vec::new());
        ensure!(file["file_size_in_bytes"] == bytes.len(), "{file} has another size");
        for batch in ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()? {
            rows.extend(items_of(&StructArray::from(batch?)));
        }
        ensure!(file["record_count"] == rows.len(), "{file} has other rows");
        Ok(rows)
    }

    pub fn snapshots(&self) -> &[Value] {
        self.metadata["snapshots"].as_array().unwrap()
    }

    pub fn current(&self) -> Option<&Value> {
        self.snapshots().iter().find(|it| it["snapshot-id"] == self.metadata["current-snapshot-id"])
    }

    /// The entries of a snapshot's files, and the URLs of its manifests and their list.
    pub fn entries(&self, snapshot: &Value) -> anyhow::Result<(Vec<Value>, Vec<Value>)> {
        let (mut entries, mut urls) = (Vec::new(), vec![snapshot["manifest-list"].clone()]);
        for manifest in self.avro(&snapshot["manifest-list"])? {
            let all = self.avro(&manifest["manifest_path"])?;
            entries.extend(all.into_iter().filter(|it| it["status"] != 2).map(|mut it| {
                it["spec"] = manifest["partition_spec_id"].clone();
                it
            }));
            urls.push(manifest["manifest_path"].clone());
        }
        Ok((entries, urls))
    }

    /// In the order of partitions and offsets.
    pub fn rows_of(&self, snapshot: &Value) -> anyhow::Result<Vec<Value>> {
        let (data, deletes): (Vec<_>, Vec<_>) =
            self.entries(snapshot)?.0.into_iter().partition(|it| it["data_file"]["content"] == 0);
        let by_path = BTreeMap::from_iter(
            data.iter().map(|it| (it["data_file"]["file_path"].to_string(), it)),
        );
        ensure!(by_path.len() == data.len(), "a file is listed twice");
        let mut deleted = BTreeSet::new();
        for entry in deletes {
            for row in self.parquet(&entry["data_file"])? {
                let (path, partition) = (row["file_path"].to_string(), |it: &Value| {
                    json!([it["spec"], it["data_file"]["partition"]])
                });
                let applies = |it: &&Value| {
                    it["sequence_number"].as_u64() <= entry["sequence_number"].as_u64()
                        && partition(it) == partition(&entry)
                };
                deleted.extend(
                    by_path
                        .get(&path)
                        .is_some_and(applies)
                        .then(|| (path, row["pos"].as_u64().unwrap())),
                );
            }
        }
        let mut rows = Vec::new();
        for (path, entry) in by_path {
            let all = (0..).zip(self.parquet(&entry["data_file"])?);
            rows.extend(
                all.filter(|(at, _)| !deleted.contains(&(path.clone(), *at))).map(|(_, row)| row),
            );
        }
        rows.sort_by_key(place_of);
        Ok(rows)
    }

    pub fn rows(&self) -> anyhow::Result<Vec<Value>> {
        self.current().map_or(Ok(Vec::new()), |it| self.rows_of(it))
    }

    /// The names of the current columns, each with its type if that is a primitive one.
    pub fn columns(&self) -> String {
        let mut schemas = self.metadata["schemas"].as_array().unwrap().iter();
        let current =
            schemas.find(|it| it["schema-id"] == self.metadata["current-schema-id"]).unwrap();
        let column = |it: &Value| {
            format!(
                "{}:{}",
                it["name"],
                Some(&it["type"]["type"]).filter(|it| !it.is_null()).unwrap_or(&it["type"])
            )
        };
        Vec::from_iter(current["fields"].as_array().unwrap().iter().map(column))
            .join(" ")
            .replace('"', "")
    }
}

pub fn place_of(row: &Value) -> (i32, i64) {
    (row["kafka"]["partition"].as_i64().unwrap() as i32, row["kafka"]["offset"].as_i64().unwrap())
}

pub fn without_kafka(mut rows: Vec<Value>) -> Vec<Value> {
    rows.iter_mut().for_each(|row| drop(row.as_object_mut().unwrap().remove("kafka")));
    rows
}
