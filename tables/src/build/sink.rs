//! Gathers the new rows of one side, and writes them to a file for each partition. All of it blocks.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_columns::Column;
use alluvion_protocol::{records::Record, table::Partitioning};
use arrow_array::{ArrayRef, RecordBatch, UInt32Array, cast::AsArray};
use arrow_schema::DataType;
use arrow_select::take::take_record_batch;

use super::{
    Workspace, Written,
    index::{Index, NOWHERE},
    outputs::{Outputs, Place, arrow_schema},
    slots::Slot,
};
use crate::iceberg::{
    manifest::DATA,
    metadata::Metadata,
    spec::{self, Partition},
    types::{self, Field},
};

/// The start of the year 10000, which not every reader can show.
const MAX_TIMESTAMP_MS: i64 = 253_402_300_800_000;

pub struct Sink {
    pub metadata: Metadata,
    committed_schema: i32,
    partitioning: Partitioning,
    /// A struct of all columns but `kafka`. A row begins here, and ends with [`Self::end_row`].
    pub values: Column,
    kafka: Column,
    /// Of all the rows that are waiting, and of the largest.
    bytes: usize,
    row_bytes: usize,
    pub index: Option<Index>,
    /// For a table with upserts, the records that are waiting. A place is that among the waiting rows.
    changes: Vec<Slot>,
    pub outputs: Outputs,
}

pub fn empty_values(fields: &[Field]) -> Column {
    Column::new(&DataType::Struct(types::to_arrow(fields)))
}

/// The columns of the values, and `kafka`.
fn empty_columns(metadata: &Metadata) -> (Column, Column) {
    let fields = &metadata.schema().fields;
    let (values, kafka) = fields.split_at(fields.len() - 1);
    (empty_values(values), Column::new(types::to_arrow(kafka)[0].data_type()))
}

fn micros_of(record: &Record) -> Option<i64> {
    (0..MAX_TIMESTAMP_MS).contains(&record.timestamp).then(|| record.timestamp * 1000)
}

impl Sink {
    pub fn new(
        metadata: Metadata,
        partitioning: Partitioning,
        index: Option<Index>,
        workspace: Workspace,
    ) -> Self {
        let ((values, kafka), committed_schema) =
            (empty_columns(&metadata), metadata.schema().schema_id);
        let outputs = Outputs::new(workspace, DATA, index.as_ref().map_or(0, |it| it.next_number));
        let (bytes, row_bytes, changes) = Default::default();
        Self {
            metadata,
            committed_schema,
            partitioning,
            values,
            kafka,
            bytes,
            row_bytes,
            index,
            changes,
            outputs,
        }
    }

    /// All but `kafka`.
    pub fn value_fields(&self) -> &[Field] {
        self.metadata.schema().fields.split_last().map_or(&[], |(_, values)| values)
    }

    /// Later rows have these instead of [`Self::value_fields`].
    pub fn evolve(&mut self, mut fields: Vec<Field>, last_id: i32) -> anyhow::Result<()> {
        if fields != self.value_fields() {
            self.flush().and_then(|()| self.outputs.close_all())?;
            fields.extend(self.metadata.schema().fields.last().cloned());
            self.metadata.set_columns(fields, self.committed_schema);
            self.metadata.last_column_id = last_id;
            (self.values, self.kafka) = empty_columns(&self.metadata);
        }
        Ok(())
    }

    pub fn end_row(&mut self, partition: i32, record: &Record) -> anyhow::Result<()> {
        let [partitions, offsets, timestamps, keys, headers] = self.kafka.children() else {
            unreachable!("`kafka` has these fields")
        };
        let place = Place { file: 0, row: offsets.rows() as u32 };
        partitions.push_integer(Some(partition.into()));
        offsets.push_integer(Some(record.offset.0));
        timestamps.push_integer(micros_of(record));
        keys.push_bytes(record.key.as_deref());
        headers.push_headers(&record.headers);
        self.kafka.end_row(true);
        let before = std::mem::replace(&mut self.bytes, self.values.bytes() + self.kafka.bytes());
        self.row_bytes = self.row_bytes.max(self.bytes - before);
        self.note(partition, record, place)
    }

    /// Deletes the row of the record's key.
    pub fn delete(&mut self, partition: i32, record: &Record) -> anyhow::Result<()> {
        self.note(partition, record, NOWHERE)
    }

    /// `None` for a table that only appends.
    pub fn slot(&self, partition: i32, record: &Record, place: Place) -> Option<Slot> {
        let has_header = |name: &[u8]| record.headers.iter().any(|(it, _)| it == name);
        let (index, key) = self.index.as_ref().zip(record.key.as_deref())?;
        Some(index.slot(key, has_header, partition, micros_of(record), place))
    }

    fn note(&mut self, partition: i32, record: &Record, place: Place) -> anyhow::Result<()> {
        self.changes.extend(self.slot(partition, record, place));
        let is_full =
            self.bytes + size_of_val(&self.changes[..]) >= self.outputs.workspace.batch_bytes();
        if is_full { self.flush() } else { Ok(()) }
    }

    /// The rows that belong to each partition, of those that are `kept`.
    fn split(
        &self,
        batch: &RecordBatch,
        kept: impl Iterator<Item = u32>,
    ) -> Vec<(Partition, Vec<u32>)> {
        let (spec, leaves) = (self.metadata.spec(), types::leaves(&self.metadata.schema().fields));
        let sources = Vec::from_iter(spec.fields.iter().map(|field| {
            let (.., places) =
                leaves.iter().find(|it| it.0 == field.source_id).expect("no column is dropped");
            let inner = |parent: ArrayRef, at: &usize| parent.as_struct().column(*at).clone();
            (field.transform, places[1..].iter().fold(batch.column(places[0]).clone(), inner))
        }));
        let (mut groups, mut cells) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for row in kept {
            cells.clear();
            cells.extend(
                sources
                    .iter()
                    .map(|(transform, column)| spec::cell_of(*transform, column, row as usize)),
            );
            match groups.get_mut(&cells) {
                Some(rows) => rows.push(row),
                None => drop(groups.insert(cells.clone(), vec![row])),
            }
        }
        let partition = |cells: Vec<_>| Partition {
            spec_id: spec.spec_id,
            cells: spec.fields.iter().map(|it| it.name.clone()).zip(cells).collect(),
        };
        groups.into_iter().map(|(cells, rows)| (partition(cells), rows)).collect()
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        let count = self.kafka.rows();
        if count == 0 && self.changes.is_empty() {
            return Ok(());
        }
        self.metadata.partition_by(&self.partitioning);
        let mut columns = self.values.finish()?.as_struct().columns().to_vec();
        columns.push(Arc::new(self.kafka.finish()?));
        let batch = RecordBatch::try_new(arrow_schema(&self.metadata.schema().fields), columns)?;
        let changes = std::mem::take(&mut self.changes);
        let mut winners =
            self.index.as_mut().map(|it| it.settle(changes)).transpose()?.unwrap_or_default();
        let (mut is_kept, mut places) = (vec![self.index.is_none(); count], vec![NOWHERE; count]);
        winners
            .iter()
            .filter(|it| it.place != NOWHERE)
            .for_each(|it| is_kept[it.place.row as usize] = true);
        for (partition, rows) in
            self.split(&batch, (0..count as u32).filter(|it| is_kept[*it as usize]))
        {
            let rows = UInt32Array::from(rows);
            let part =
                if rows.len() == count { batch.clone() } else { take_record_batch(&batch, &rows)? };
            let first = self.outputs.write(&partition, &part, self.row_bytes)?;
            (first.row..)
                .zip(rows.values())
                .for_each(|(row, from)| places[*from as usize] = Place { row, ..first });
        }
        winners
            .iter_mut()
            .filter(|it| it.place != NOWHERE)
            .for_each(|it| it.place = places[it.place.row as usize]);
        self.index.as_mut().map(|it| it.put(&winners, &self.outputs.workspace)).transpose()?;
        (self.bytes, self.row_bytes) = (0, 0);
        Ok(())
    }

    /// The data files and the delete files.
    pub fn finish(&mut self) -> anyhow::Result<Vec<Written>> {
        let mut written = self.flush().and_then(|()| self.outputs.finish())?;
        if let Some(index) = &mut self.index {
            written.extend(index.finish(&written, &self.outputs.workspace)?);
        }
        Ok(written)
    }
}
