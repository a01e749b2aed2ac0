//! Writes sorted rows as a fragment, and gathers what the metastore keeps of it. All of it blocks.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use alluvion_metadata::metastore::fragments::{Footer, Fragment, Share};
use alluvion_protocol::{Offset, envelope::checksum, search::Layout};
use alluvion_storage::l1::L1Id;
use arrow_array::RecordBatch;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    file::{metadata::KeyValue, properties::WriterProperties},
};

use super::{Builder, Checksums, Columns, FORMAT, METADATA_KEY, Places, bytes_of};
use crate::{Result, automaton::Values, row_key};

const AUTOMATON_BYTES: usize = 4096;

pub struct Writer {
    layout: Arc<Layout>,
    parquet: ArrowWriter<Vec<u8>>,
    checksums: Checksums,
    /// What has been written and not yet taken for upload.
    pub output: Vec<u8>,
    size: u64,
    max_group_bytes: usize,
    group_bytes: usize,
    pub rows: u64,
    plain_bytes: u64,
    times: (i64, i64),
    row_keys: Option<(Bytes, Bytes)>,
    values: Vec<Values>,
    offsets: BTreeMap<i32, Range<Offset>>,
}

fn properties() -> WriterProperties {
    alluvion_columns::parquet_properties(None)
        .set_column_dictionary_enabled("value".into(), false)
        .build()
}

impl Writer {
    /// A row group takes no more than `max_group_bytes` in memory, unless one write does.
    pub fn new(file: L1Id, layout: Arc<Layout>, max_group_bytes: usize) -> Result<Self> {
        let schema = Builder::new(layout.clone()).finish()?.schema();
        let options =
            ArrowWriterOptions::new().with_properties(properties()).with_skip_arrow_metadata(true);
        Ok(Self {
            parquet: ArrowWriter::try_new_with_options(Vec::new(), schema, options)?,
            checksums: Checksums { file, chunks: Vec::new() },
            output: Vec::new(),
            size: 0,
            max_group_bytes,
            group_bytes: 0,
            rows: 0,
            plain_bytes: 0,
            times: (i64::MAX, i64::MIN),
            row_keys: None,
            values: layout.sort.iter().map(|_| Values::default()).collect(),
            offsets: BTreeMap::new(),
            layout,
        })
    }

    /// There must be at least one row, and all must follow those before.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (columns, places, rows) = (Columns::of(batch), Places::of(batch), batch.num_rows());
        let bytes = (0..rows).map(|row| columns.weight(row)).sum::<usize>();
        if self.group_bytes > 0 && self.group_bytes + bytes > self.max_group_bytes {
            self.end_group()?;
        }
        self.parquet.write(batch)?;
        self.group_bytes += bytes;
        (self.rows, self.plain_bytes) = (self.rows + rows as u64, self.plain_bytes + bytes as u64);
        for place in (0..rows).map(|row| places.get(row)) {
            let own = place.offset..place.offset + 1;
            let span = self.offsets.entry(place.partition).or_insert(own.clone());
            *span = span.start.min(own.start)..span.end.max(own.end);
            self.times = (self.times.0.min(place.timestamp), self.times.1.max(place.timestamp));
        }
        let sort: Vec<_> = self.layout.sort.iter().map(|it| bytes_of(batch, it)).collect();
        for (column, values) in sort.iter().zip(&mut self.values) {
            let mut last = None;
            let changes = column.iter().flatten().filter(|it| last.replace(*it) != Some(*it));
            changes.for_each(|value| values.add(value));
        }
        let key_of = |row| {
            let mut key = Vec::new();
            sort.iter().for_each(|it| row_key::push_value(&mut key, Columns::value(it, row)));
            row_key::push_place(&mut key, places.get(row));
            Bytes::from(key)
        };
        let least = self.row_keys.take().map_or_else(|| key_of(0), |(least, _)| least);
        self.row_keys = Some((least, key_of(rows - 1)));
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        self.parquet.flush()?;
        let (start, written) = (self.size, self.take_written()?);
        let group = self.parquet.flushed_row_groups().last().expect("it has had rows");
        let checksums = group.columns().iter().map(|chunk| {
            let (position, size) = chunk.byte_range();
            checksum(&written[(position - start) as usize..][..size as usize])
        });
        self.checksums.chunks.push(checksums.collect());
        self.group_bytes = 0;
        Ok(())
    }

    fn take_written(&mut self) -> Result<Vec<u8>> {
        self.parquet.sync()?;
        let written = std::mem::take(self.parquet.inner_mut());
        self.output.extend_from_slice(&written);
        self.size += written.len() as u64;
        Ok(written)
    }

    /// Returns the rest of the output. The caller has to fill in the level and the times of writing.
    pub fn finish(mut self, generations: &BTreeMap<i32, u64>) -> Result<(Fragment, Vec<u8>)> {
        self.end_group()?;
        let sealed = BASE64_STANDARD.encode(FORMAT.seal(&self.checksums));
        self.parquet.append_key_value_metadata(KeyValue::new(METADATA_KEY.to_owned(), sealed));
        self.parquet.finish()?;
        let footer = Footer { position: self.size, checksum: checksum(&self.take_written()?) };
        let share = |(partition, offsets)| Share {
            partition,
            offsets,
            generation: generations[&partition],
        };
        let fragment = Fragment {
            file: self.checksums.file,
            size: self.size,
            footer,
            rows: self.rows,
            plain_bytes: self.plain_bytes,
            times: self.times,
            row_keys: self.row_keys.unwrap_or_default(),
            automata: self.values.iter().map(|it| it.expression(AUTOMATON_BYTES)).collect(),
            shares: self.offsets.into_iter().map(share).collect(),
            ..Fragment::default()
        };
        Ok((fragment, self.output))
    }
}
