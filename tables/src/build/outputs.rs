//! The Parquet files that a job writes, with one open for each partition. All of it blocks.

use std::{collections::BTreeMap, io::BufWriter, sync::Arc};

use anyhow::ensure;
use arrow_array::RecordBatch;
use base64::{Engine, prelude::BASE64_STANDARD};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::LogicalType,
    file::{
        metadata::{KeyValue, RowGroupMetaData},
        statistics::Statistics,
    },
};

use super::{Workspace, layout::KAFKA};
use crate::{
    folder::{PARQUET, Staged},
    iceberg::{
        manifest::{DATA, DataFile, Statistic},
        spec::Partition,
    },
};

pub const FILE_BYTES: u64 = 128 << 20;
pub const FILE_ROWS: u64 = 32 << 20;
/// In a file's footer: the most that one of its rows takes in memory.
pub const ROW_BYTES_KEY: &str = "alluvion.row.bytes";
const MAX_OPEN: usize = 256;
const MAX_FILES: usize = 10_000;
const PIECE_BYTES: usize = 32 << 10;
/// Manifests have the statistics of the columns up to this id, and text only of this length.
const MAX_DESCRIBED_ID: i32 = 100;
const BOUND_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error(
    "one commit would have {MAX_FILES} files; choose an iceberg.partition.by with fewer values"
)]
pub struct TooManyFiles;

/// Where a row lies. Files have numbers only in this broker's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub file: u32,
    pub row: u32,
}

pub struct Written {
    pub number: u32,
    pub spec_id: i32,
    pub file: DataFile,
    pub body: Staged,
}

struct Open {
    next: Place,
    parquet: ArrowWriter<BufWriter<Staged>>,
    row_bytes: usize,
}

pub struct Outputs {
    pub workspace: Workspace,
    /// Of data or of deletes.
    content: i32,
    open: BTreeMap<Partition, Open>,
    /// Only this partition's file has a row group in memory.
    last: Partition,
    pub next_number: u32,
    closed: Vec<Written>,
}

impl Outputs {
    pub fn new(workspace: Workspace, content: i32, next_number: u32) -> Self {
        let (open, last, closed) = Default::default();
        Self { workspace, content, open, last, next_number, closed }
    }

    pub fn count(&self) -> usize {
        self.open.len() + self.closed.len()
    }

    fn begin(&mut self, batch: &RecordBatch) -> anyhow::Result<Open> {
        ensure!(self.count() < MAX_FILES, TooManyFiles);
        if self.open.len() == MAX_OPEN {
            self.close_all()?;
        }
        let properties = alluvion_columns::parquet_properties(Some(KAFKA))
            // Readers find the delete files of a data file by the bounds of its whole path.
            .set_statistics_truncate_length((self.content == DATA).then_some(BOUND_BYTES));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let body =
            Staged::new(self.workspace.folder.runtime.clone(), self.workspace.scratch.clone());
        let parquet = ArrowWriter::try_new_with_options(
            BufWriter::with_capacity(PIECE_BYTES, body),
            batch.schema(),
            options,
        )?;
        self.next_number += 1;
        Ok(Open { next: Place { file: self.next_number - 1, row: 0 }, parquet, row_bytes: 0 })
    }

    /// No row takes more than `row_bytes` in memory. Returns the place of the first.
    pub fn write(
        &mut self,
        partition: &Partition,
        batch: &RecordBatch,
        row_bytes: usize,
    ) -> anyhow::Result<Place> {
        if self.last != *partition {
            let last = std::mem::replace(&mut self.last, partition.clone());
            self.open.get_mut(&last).map(|it| it.parquet.flush()).transpose()?;
        }
        let mut open = match self.open.remove(partition) {
            Some(open) => open,
            None => self.begin(batch)?,
        };
        let first = open.next;
        open.parquet.write(batch)?;
        (open.next.row, open.row_bytes) =
            (first.row + batch.num_rows() as u32, open.row_bytes.max(row_bytes));
        if open.parquet.memory_size() >= self.workspace.memory_bytes / 3 {
            open.parquet.flush()?;
        }
        match open.parquet.bytes_written() as u64 >= FILE_BYTES
            || u64::from(open.next.row) >= FILE_ROWS
        {
            true => self.close(partition.clone(), open)?,
            false => drop(self.open.insert(partition.clone(), open)),
        }
        Ok(first)
    }

    /// Later rows may have other columns.
    pub fn close_all(&mut self) -> anyhow::Result<()> {
        std::mem::take(&mut self.open)
            .into_iter()
            .try_for_each(|(partition, open)| self.close(partition, open))
    }

    pub fn finish(&mut self) -> anyhow::Result<Vec<Written>> {
        self.close_all().map(|()| std::mem::take(&mut self.closed))
    }

    fn close(
        &mut self,
        partition: Partition,
        Open { next, mut parquet, row_bytes }: Open,
    ) -> anyhow::Result<()> {
        parquet.append_key_value_metadata(KeyValue::new(
            ROW_BYTES_KEY.to_owned(),
            row_bytes.to_string(),
        ));
        parquet.flush()?;
        let mut file = describe(parquet.flushed_row_groups(), self.content);
        let body = parquet.into_inner()?.into_inner().map_err(|error| error.into_error())?;
        let Workspace { folder, version, .. } = &self.workspace;
        file.file_path = folder.url_of(&folder.new_name(*version, body.checksum(), PARQUET));
        (file.partition, file.record_count, file.file_size_in_bytes) =
            (partition.cells, next.row.into(), body.size);
        self.closed.push(Written { number: next.file, spec_id: partition.spec_id, file, body });
        Ok(())
    }
}

/// A least or a greatest value: what it is ordered by, and its bytes as Iceberg wants them.
type Bound = (i64, Vec<u8>);

/// Floats have none, since NaN lies outside them.
fn bounds(statistics: &Statistics) -> Option<[Bound; 2]> {
    let bytes = [statistics.min_bytes_opt()?, statistics.max_bytes_opt()?].map(<[u8]>::to_vec);
    let numbers: [i64; 2] = match statistics {
        Statistics::Int32(it) => [(*it.min_opt()?).into(), (*it.max_opt()?).into()],
        Statistics::Int64(it) => [*it.min_opt()?, *it.max_opt()?],
        Statistics::Boolean(_) | Statistics::ByteArray(_) => [0; 2],
        _ => return None,
    };
    let [least, greatest] = bytes;
    Some([(numbers[0], least), (numbers[1], greatest)])
}

/// With the statistics that let readers skip a file. There is at least one group.
fn describe(groups: &[RowGroupMetaData], content: i32) -> DataFile {
    let split_offsets = groups.iter().map(|it| it.column(0).byte_range().0).collect();
    let mut file = DataFile {
        content,
        file_format: "PARQUET".to_owned(),
        split_offsets,
        ..DataFile::default()
    };
    for (at, column) in groups[0].schema_descr().columns().iter().enumerate() {
        let key = column.self_type().get_basic_info().id();
        let all = groups.iter().map(|it| Some((it.num_rows() as u64, it.column(at).statistics()?)));
        let Some(all) = all.collect::<Option<Vec<_>>>() else { continue };
        let Some(nulls) = all.iter().map(|(_, it)| it.null_count_opt()).sum() else { continue };
        if column.max_rep_level() > 0 || (content == DATA && key > MAX_DESCRIBED_ID) {
            continue;
        }
        file.value_counts.push(Statistic { key, value: all.iter().map(|(rows, _)| rows).sum() });
        file.null_value_counts.push(Statistic { key, value: nulls });
        let with_values = all.iter().filter(|(rows, it)| it.null_count_opt() != Some(*rows));
        let all =
            with_values.map(|(_, it)| bounds(it)).collect::<Option<Vec<_>>>().unwrap_or_default();
        // Parquet has a decimal in other bytes than Iceberg, and does not shorten bytes that cannot be rounded up.
        if let Some(((_, least), (_, greatest))) =
            all.iter().map(|it| &it[0]).min().zip(all.iter().map(|it| &it[1]).max())
            && !matches!(column.logical_type_ref(), Some(LogicalType::Decimal { .. }))
            && (content != DATA || least.len().max(greatest.len()) <= BOUND_BYTES)
        {
            file.lower_bounds.push(Statistic { key, value: BASE64_STANDARD.encode(least) });
            file.upper_bounds.push(Statistic { key, value: BASE64_STANDARD.encode(greatest) });
        }
    }
    file
}

/// Of these columns.
pub fn arrow_schema(fields: &[crate::iceberg::types::Field]) -> arrow_schema::SchemaRef {
    Arc::new(arrow_schema::Schema::new(crate::iceberg::types::to_arrow(fields)))
}
