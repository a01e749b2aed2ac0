//! A k-way merge that holds one row group of each input, and leaves out the rows that do not count.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    sync::Arc,
};

use alluvion_maintenance::Jobs;
use alluvion_protocol::search::Layout;
use alluvion_runtime::Runtime;
use alluvion_storage::Bucket;
use arrow_array::RecordBatch;
use arrow_select::interleave::interleave_record_batch;
use futures::future::try_join_all;

use crate::{
    Result,
    fragment::{Columns, Places, Sequence, bytes_of},
    inventory::Source,
    row_key,
};

/// Whole rows, with their keys.
pub struct Rows {
    batch: RecordBatch,
    columns: Columns,
    places: Places,
    keys: Vec<u8>,
    key_bounds: Vec<usize>,
}

/// Some of those rows, in order, that have yet to be taken.
pub struct Cursor {
    rows: Arc<Rows>,
    left: VecDeque<usize>,
}

/// Fragments with disjoint keys, in order, which therefore count as one input.
#[derive(Default)]
struct Run {
    waiting: VecDeque<Source>,
    reading: Option<Sequence>,
    cursor: Option<Cursor>,
}

pub struct Merge {
    runtime: Runtime,
    bucket: Arc<Bucket>,
    layout: Arc<Layout>,
    runs: Vec<Run>,
}

impl Rows {
    /// This and the rest block.
    pub fn of(batch: RecordBatch, layout: &Layout) -> Self {
        let (columns, places) = (Columns::of(&batch), Places::of(&batch));
        let sort: Vec<_> = layout.sort.iter().map(|field| bytes_of(&batch, field)).collect();
        let (mut keys, mut key_bounds) = (Vec::new(), vec![0]);
        for row in 0..batch.num_rows() {
            sort.iter().for_each(|it| row_key::push_value(&mut keys, Columns::value(it, row)));
            row_key::push_place(&mut keys, places.get(row));
            key_bounds.push(keys.len());
        }
        Self { batch, columns, places, keys, key_bounds }
    }

    fn key(&self, row: usize) -> &[u8] {
        &self.keys[self.key_bounds[row]..self.key_bounds[row + 1]]
    }

    /// A cursor for each time bucket.
    pub fn sorted(self, layout: &Layout) -> Vec<Cursor> {
        let rows = Arc::new(self);
        let bucket = |row| layout.bucket_of(rows.places.get(row).timestamp);
        let order = (0..rows.batch.num_rows()).map(|row| (bucket(row), rows.key(row), row));
        let mut order: Vec<_> = order.collect();
        order.sort_unstable();
        let cursor = |same: &[(_, _, usize)]| Cursor {
            rows: rows.clone(),
            left: same.iter().map(|(.., row)| *row).collect(),
        };
        order.chunk_by(|a, b| a.0 == b.0).map(cursor).collect()
    }
}

impl Run {
    /// Leaves it with a cursor that has rows, or at its end with none.
    async fn fill(
        &mut self,
        runtime: &Runtime,
        bucket: &Arc<Bucket>,
        layout: &Arc<Layout>,
    ) -> Result<()> {
        while self.cursor.as_ref().is_none_or(|cursor| cursor.left.is_empty()) {
            self.cursor = None;
            let Some(reading) = &mut self.reading else {
                let Some(source) = self.waiting.pop_front() else { break };
                let opened = Sequence::open(bucket, runtime, source).await?;
                self.reading = Some(opened);
                continue;
            };
            let Some((group, bytes)) = reading.next().await? else {
                self.reading = None;
                continue;
            };
            let (opened, layout) = (reading.opened.clone(), layout.clone());
            let decode = move || {
                let rows = Rows::of(opened.decode(group, opened.all_leaves(), bytes)?, &layout);
                let left = (0..rows.batch.num_rows()).filter(|row| {
                    let place = rows.places.get(*row);
                    opened.source.counts(place.partition, place.offset)
                });
                Result::<_>::Ok(Cursor { left: left.collect(), rows: Arc::new(rows) })
            };
            self.cursor = Some(runtime.blocking(decode).await?);
        }
        Ok(())
    }
}

impl Merge {
    pub fn of_runs(jobs: &Jobs, layout: Arc<Layout>, runs: Vec<Vec<Source>>) -> Self {
        let runs =
            runs.into_iter().map(|it| Run { waiting: it.into(), ..Run::default() }).collect();
        Self { runtime: jobs.runtime.clone(), bucket: jobs.bucket.clone(), layout, runs }
    }

    pub fn of_rows(jobs: &Jobs, layout: Arc<Layout>, cursor: Cursor) -> Self {
        let runs = vec![Run { cursor: Some(cursor), ..Run::default() }];
        Self { runtime: jobs.runtime.clone(), bucket: jobs.bucket.clone(), layout, runs }
    }

    /// The next rows: no more than `max_rows`, and within `max_bytes` unless there is only one.
    pub async fn next(&mut self, max_rows: u64, max_bytes: usize) -> Result<Option<RecordBatch>> {
        let Self { runtime, bucket, layout, runs } = self;
        try_join_all(runs.iter_mut().map(|run| run.fill(runtime, bucket, layout))).await?;
        self.runs.retain(|run| run.cursor.is_some());
        if self.runs.is_empty() || max_rows == 0 {
            return Ok(None);
        }
        let mut cursors: Vec<_> = self.runs.iter_mut().filter_map(|it| it.cursor.take()).collect();
        let take = move || (take(&mut cursors, max_rows as usize, max_bytes), cursors);
        let (batch, cursors) = self.runtime.blocking(take).await;
        self.runs.iter_mut().zip(cursors).for_each(|(run, cursor)| run.cursor = Some(cursor));
        batch.map(Some)
    }
}

/// It stops when a cursor runs out, since that input's next row is not known yet.
fn take(cursors: &mut [Cursor], max_rows: usize, max_bytes: usize) -> Result<RecordBatch> {
    let inputs: Vec<_> = cursors.iter().map(|cursor| cursor.rows.clone()).collect();
    let head = |input: usize, row: usize| Reverse((inputs[input].key(row), input, row));
    let heads = cursors.iter().enumerate().map(|(input, cursor)| head(input, cursor.left[0]));
    let (mut heads, mut taken, mut bytes) = (BinaryHeap::from_iter(heads), Vec::new(), 0);
    while let Some(mut least) = heads.peek_mut().filter(|_| taken.len() < max_rows) {
        let Reverse((_, input, row)) = *least;
        bytes += inputs[input].columns.weight(row);
        if bytes > max_bytes && !taken.is_empty() {
            break;
        }
        taken.push((input, row));
        cursors[input].left.pop_front();
        match cursors[input].left.front() {
            Some(next) => *least = head(input, *next),
            None => break,
        }
    }
    let batches: Vec<_> = inputs.iter().map(|rows| &rows.batch).collect();
    Ok(interleave_record_batch(&batches, &taken)?)
}
