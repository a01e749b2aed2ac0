//! Records as Arrow's columns. The narrow ones come first, so that one short range of a row group
//! has all that most predicates need.

use std::{ops::RangeInclusive, sync::Arc};

use alluvion_protocol::{
    Offset,
    records::Record,
    search::{Field, Layout, Place},
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMillisecondArray,
    builder::{
        BinaryBuilder, Int32Builder, Int64Builder, ListBuilder, StructBuilder,
        TimestampMillisecondBuilder,
    },
    cast::AsArray,
};
use arrow_schema::{DataType, Field as Column};

use crate::{
    Result,
    fields::{Document, Fields},
};

/// What a row, and a header, takes in memory besides its bytes.
const ROW_BYTES: usize = 64;
const HEADER_BYTES: usize = 8;

/// Parquet's numbers for the columns, which count a header's key and value as two.
#[derive(Clone, Copy)]
pub struct Leaves<'a>(pub &'a Layout);

impl Leaves<'_> {
    pub fn partition(self) -> usize {
        self.0.columns.len()
    }

    pub fn timestamp(self) -> usize {
        self.partition() + 2
    }

    /// The key, the headers and the value.
    pub fn contents(self) -> RangeInclusive<usize> {
        self.timestamp() + 1..=self.timestamp() + 4
    }

    /// `None` if it has no column.
    pub fn of(self, field: &Field) -> Option<usize> {
        match field {
            Field::Key => Some(*self.contents().start()),
            Field::Value => Some(*self.contents().end()),
            _ => self.0.columns.iter().position(|column| column == field),
        }
    }
}

pub struct Builder {
    layout: Arc<Layout>,
    fields: Vec<BinaryBuilder>,
    partitions: Int32Builder,
    offsets: Int64Builder,
    timestamps: TimestampMillisecondBuilder,
    keys: BinaryBuilder,
    headers: ListBuilder<StructBuilder>,
    values: BinaryBuilder,
    /// About what the rows take.
    pub bytes: usize,
}

impl Builder {
    pub fn new(layout: Arc<Layout>) -> Self {
        let header = vec![
            Column::new("key", DataType::Binary, false),
            Column::new("value", DataType::Binary, true),
        ];
        let element = Column::new_struct("element", header.clone(), false);
        Self {
            fields: layout.columns.iter().map(|_| BinaryBuilder::new()).collect(),
            partitions: Int32Builder::new(),
            offsets: Int64Builder::new(),
            timestamps: TimestampMillisecondBuilder::new().with_timezone("UTC"),
            keys: BinaryBuilder::new(),
            headers: ListBuilder::new(StructBuilder::from_fields(header, 0)).with_field(element),
            values: BinaryBuilder::new(),
            bytes: 0,
            layout,
        }
    }

    pub fn push(&mut self, partition: i32, record: &Record, decoder: &alluvion_registry::Decoder) {
        let decodes = self.layout.sort.last() == Some(&Field::Undecoded);
        let document = if decodes { Document::of(record, decoder) } else { Document::Plain };
        let (mut fields, mut bytes) = (Fields::of(record, &document), ROW_BYTES);
        let mut append = |column: &mut BinaryBuilder, value: Option<&[u8]>| {
            bytes += size_of::<i32>() + value.map_or(0, <[u8]>::len);
            column.append_option(value);
        };
        for (column, field) in self.fields.iter_mut().zip(&self.layout.columns) {
            append(column, fields.get(field).as_deref());
        }
        append(&mut self.keys, record.key.as_deref());
        append(&mut self.values, record.value.as_deref());
        let headers = self.headers.values();
        for (key, value) in &record.headers {
            for (at, part) in [Some(&key[..]), value.as_deref()].into_iter().enumerate() {
                append(headers.field_builder(at).expect("a header is two binaries"), part);
            }
            headers.append(true);
        }
        self.headers.append(true);
        self.partitions.append_value(partition);
        self.offsets.append_value(record.offset.0);
        self.timestamps.append_value(record.timestamp);
        self.bytes += bytes;
    }

    pub fn finish(mut self) -> Result<RecordBatch> {
        let mut columns = Vec::<(String, ArrayRef, bool)>::new();
        for (column, field) in self.fields.iter_mut().zip(&self.layout.columns) {
            let column: ArrayRef = match field {
                Field::Json(_) | Field::Member(_) | Field::Undecoded => {
                    Arc::new(StringArray::try_from_binary(column.finish())?)
                }
                _ => Arc::new(column.finish()),
            };
            columns.push((field.to_string(), column, true));
        }
        let fixed: [(_, ArrayRef, _); 6] = [
            ("partition", Arc::new(self.partitions.finish()), false),
            ("offset", Arc::new(self.offsets.finish()), false),
            ("timestamp", Arc::new(self.timestamps.finish()), false),
            ("key", Arc::new(self.keys.finish()), true),
            ("headers", Arc::new(self.headers.finish()), false),
            ("value", Arc::new(self.values.finish()), true),
        ];
        columns.extend(fixed.map(|(name, column, has_nulls)| (name.to_owned(), column, has_nulls)));
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}

/// A batch must have the columns that it is asked for. Its checksums say that we wrote it.
pub fn bytes_of(batch: &RecordBatch, field: &Field) -> BinaryArray {
    as_bytes(&batch[field.to_string().as_str()])
}

fn as_bytes(column: &ArrayRef) -> BinaryArray {
    match column.as_string_opt::<i32>() {
        Some(text) => text.clone().into(),
        None => column.as_binary().clone(),
    }
}

pub struct Places {
    partitions: Int32Array,
    offsets: Int64Array,
    timestamps: TimestampMillisecondArray,
}

impl Places {
    pub fn of(batch: &RecordBatch) -> Self {
        Self {
            partitions: batch["partition"].as_primitive().clone(),
            offsets: batch["offset"].as_primitive().clone(),
            timestamps: batch["timestamp"].as_primitive().clone(),
        }
    }

    pub fn get(&self, row: usize) -> Place {
        Place {
            timestamp: self.timestamps.value(row),
            partition: self.partitions.value(row),
            offset: Offset(self.offsets.value(row)),
        }
    }
}

/// The records' contents in a batch.
pub struct Columns {
    /// All of bytes or text, of which the key and the value are the last.
    flat: Vec<BinaryArray>,
    headers: ListArray,
    header_parts: [BinaryArray; 2],
}

impl Columns {
    pub fn of(batch: &RecordBatch) -> Self {
        let is_flat = |it: &&ArrayRef| matches!(it.data_type(), DataType::Binary | DataType::Utf8);
        let headers: ListArray = batch["headers"].as_list().clone();
        let header_parts = [0, 1].map(|at| as_bytes(headers.values().as_struct().column(at)));
        let flat = batch.columns().iter().filter(is_flat).map(as_bytes).collect();
        Self { flat, headers, header_parts }
    }

    pub fn value(column: &BinaryArray, row: usize) -> Option<&[u8]> {
        column.is_valid(row).then(|| column.value(row))
    }

    /// False only if no row has it.
    pub fn may_have_header(&self, name: &[u8]) -> bool {
        memchr::memmem::find(self.header_parts[0].value_data(), name).is_some()
    }

    fn headers_of(&self, row: usize) -> std::ops::Range<usize> {
        let starts = self.headers.value_offsets();
        starts[row] as usize..starts[row + 1] as usize
    }

    pub fn record(&self, row: usize, Place { offset, timestamp, .. }: Place) -> Record {
        let copy = |column, at| Self::value(column, at).map(<[u8]>::to_vec);
        let ([keys, values], [.., key, value]) = (&self.header_parts, &self.flat[..]) else {
            unreachable!("the key and the value lie on either side of the headers")
        };
        let headers = self.headers_of(row).map(|at| (keys.value(at).to_vec(), copy(values, at)));
        let (key, value) = (copy(key, row), copy(value, row));
        Record { offset, timestamp, key, value, headers: headers.collect() }
    }

    /// What a row takes in memory.
    pub fn weight(&self, row: usize) -> usize {
        let headers = self.headers_of(row);
        let span = |column: &BinaryArray, start: usize, end: usize| {
            (column.value_offsets()[end] - column.value_offsets()[start]) as usize
        };
        let flat = self.flat.iter().map(|it| size_of::<i32>() + span(it, row, row + 1));
        let nested = self.header_parts.iter().map(|it| span(it, headers.start, headers.end));
        ROW_BYTES + HEADER_BYTES * headers.len() + flat.chain(nested).sum::<usize>()
    }
}
