//! Reads a table's own data files back. All of it blocks.

use std::sync::Arc;

use anyhow::Context;
use arrow_array::{
    Array, ArrayRef, RecordBatch, StructArray,
    cast::AsArray,
    make_array, new_null_array,
    types::{Float32Type, Float64Type, Int32Type, Int64Type},
};
use arrow_schema::{DataType, SchemaRef};
use parquet::arrow::{
    ProjectionMask,
    arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder},
};

use super::outputs::ROW_BYTES_KEY;
use crate::folder::Downloaded;

const MAX_BATCH_ROWS: usize = 1 << 17;

/// Reads these columns, or else all, in batches that take `batch_bytes` at most. Also returns the most that a
/// row takes.
pub fn open(
    file: Downloaded,
    columns: Option<&[&str]>,
    least_row_bytes: usize,
    batch_bytes: usize,
) -> anyhow::Result<(ParquetRecordBatchReader, usize)> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let mut notes = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let row_bytes =
        notes.find(|it| it.key == ROW_BYTES_KEY).and_then(|it| it.value.as_ref()?.parse().ok());
    let row_bytes =
        least_row_bytes.max(row_bytes.context("a file does not say how large its rows are")?);
    let mask = columns.map_or(ProjectionMask::all(), |it| {
        ProjectionMask::columns(builder.parquet_schema(), it.iter().copied())
    });
    let rows = (batch_bytes / row_bytes).clamp(1, MAX_BATCH_ROWS);
    Ok((builder.with_projection(mask).with_batch_size(rows).build()?, row_bytes))
}

/// Gives rows the columns that have been added and widened since they were written.
pub fn conform(batch: RecordBatch, schema: &SchemaRef) -> anyhow::Result<RecordBatch> {
    let rows: ArrayRef = Arc::new(StructArray::from(batch));
    Ok(conform_array(&rows, &DataType::Struct(schema.fields().clone()))?.as_struct().into())
}

fn conform_array(array: &ArrayRef, to: &DataType) -> anyhow::Result<ArrayRef> {
    let children = match (array.data_type(), to) {
        (from, to) if from == to => return Ok(array.clone()),
        (DataType::Int32, DataType::Int64) => {
            return Ok(Arc::new(
                array.as_primitive::<Int32Type>().unary::<_, Int64Type>(i64::from),
            ));
        }
        (DataType::Float32, DataType::Float64) => {
            return Ok(Arc::new(
                array.as_primitive::<Float32Type>().unary::<_, Float64Type>(f64::from),
            ));
        }
        (DataType::Decimal128(..), DataType::Decimal128(..)) => Vec::new(),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let all =
                fields.iter().map(|field| match array.as_struct().column_by_name(field.name()) {
                    Some(column) => conform_array(column, field.data_type()),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                });
            all.collect::<Result<_, _>>()?
        }
        (DataType::List(_), DataType::List(item)) | (DataType::Map(..), DataType::Map(item, _)) => {
            vec![conform_array(
                &make_array(array.to_data().child_data()[0].clone()),
                item.data_type(),
            )?]
        }
        (from, to) => anyhow::bail!("a file has a column of {from}, where the table has {to}"),
    };
    let children = children.iter().map(|it| it.to_data()).collect();
    Ok(make_array(
        array.to_data().into_builder().data_type(to.clone()).child_data(children).build()?,
    ))
}
