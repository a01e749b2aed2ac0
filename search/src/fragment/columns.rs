//! Records as Arrow's columns. The narrow ones come first, so that one short range of a row group
//! has all that most predicates need.

use std::{ops::RangeInclusive, sync::Arc};

use alluvion_protocol::{
    Offset,
    records::Record,
    search::{Field, Layout, Place},
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, RecordBatch,
    TimestampMillisecondArray, cast::AsArray,
};
use arrow_schema::{DataType, Field as Column};

use crate::{
    Result,
    fields::{Document, Fields},
};

/// What a row, and a header, takes in memory besides its bytes.
const ROW_BYTES: usize = 64;
const HEADER_BYTES: usize = 8;
/// What sorting adds to a row's columns.
const SORT_BYTES: usize = 32;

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
    rows: alluvion_columns::Column,
    /// About what the rows take.
    pub bytes: usize,
}

impl Builder {
    pub fn new(layout: Arc<Layout>) -> Self {
        let binary = |name, has_nulls| Column::new(name, DataType::Binary, has_nulls);
        let header =
            Column::new_struct("element", vec![binary("key", false), binary("value", true)], false);
        let fields = layout.columns.iter().map(|field| {
            let is_text = matches!(field, Field::Json(_) | Field::Member(_) | Field::Undecoded);
            Column::new(
                field.to_string(),
                if is_text { DataType::Utf8 } else { DataType::Binary },
                true,
            )
        });
        let time = DataType::Timestamp(arrow_schema::TimeUnit::Millisecond, Some("UTC".into()));
        let fixed = [
            Column::new("partition", DataType::Int32, false),
            Column::new("offset", DataType::Int64, false),
            Column::new("timestamp", time, false),
            binary("key", true),
            Column::new_list("headers", header, false),
            binary("value", true),
        ];
        let rows = alluvion_columns::Column::new(&DataType::Struct(fields.chain(fixed).collect()));
        Self { layout, rows, bytes: 0 }
    }

    pub fn push(&mut self, partition: i32, record: &Record, document: &Document) {
        let mut fields = Fields::of(record, document);
        let [own @ .., partitions, offsets, timestamps, keys, headers, values] =
            self.rows.children()
        else {
            unreachable!("every layout has these columns")
        };
        for (column, field) in own.iter_mut().zip(&self.layout.columns) {
            column.push_bytes(fields.get(field).as_deref());
        }
        partitions.push_integer(Some(partition.into()));
        offsets.push_integer(Some(record.offset.0));
        timestamps.push_integer(Some(record.timestamp));
        keys.push_bytes(record.key.as_deref());
        headers.push_headers(&record.headers);
        values.push_bytes(record.value.as_deref());
        self.rows.end_row(true);
        self.bytes = self.rows.bytes() + SORT_BYTES * self.rows.rows();
    }

    pub fn finish(mut self) -> Result<RecordBatch> {
        Ok(self.rows.finish()?.as_struct().into())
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
