//! Scanning a fragment. Of each row group that may match it reads the predicates' columns first,
//! and the records only if some do.

use std::{cmp::Reverse, ops::RangeInclusive, sync::Arc};

use alluvion_protocol::search::{Hit, Layout, Place};
use alluvion_runtime::Reservation;
use arrow_array::RecordBatch;

use super::{
    Search, each,
    filter::{Filter, times_of},
};
use crate::{
    Result,
    fragment::{Columns, Leaves, Opened, Places, bytes_of},
    inventory::Source,
};

const GROUPS_AT_ONCE: usize = 8;
/// A row group this small costs less to read whole than with a second GET.
const WHOLE_BYTES: u64 = 64 << 10;

/// Rows by their number in a row group.
type Selection = Vec<(usize, Place)>;

/// The rows that count and satisfy the filter. Unless every predicate has a column, the batch must
/// have the records' contents.
fn select(batch: &RecordBatch, layout: &Layout, filter: &Filter, source: &Source) -> Selection {
    let (places, mut rows) = (Places::of(batch), Vec::from_iter(0..batch.num_rows()));
    let mut needs_records = false;
    for predicate in &filter.predicates {
        if Leaves(layout).of(&predicate.field).is_some() {
            let column = bytes_of(batch, &predicate.field);
            rows.retain(|row| predicate.holds_for(Columns::value(&column, *row)));
        } else {
            needs_records = true;
        }
    }
    let records = needs_records.then(|| Columns::of(batch));
    let placed = rows.into_iter().map(|row| (row, places.get(row)));
    let selected = placed.filter(|&(row, place)| {
        filter.admits(place)
            && source.counts(place.partition, place.offset)
            && records.as_ref().is_none_or(|it| filter.holds_for(&it.record(row, place)))
    });
    selected.collect()
}

fn hits(batch: &RecordBatch, rows: Selection) -> Vec<Hit> {
    let records = Columns::of(batch);
    let hit = |(row, place): (_, Place)| Hit::new(place.partition, records.record(row, place));
    rows.into_iter().map(hit).collect()
}

impl Search<'_> {
    pub(super) async fn scan_fragment(&self, layout: Arc<Layout>, source: Source) -> Result<()> {
        let searcher = self.searcher;
        {
            let mut page = self.page.lock();
            if !page.wants_time(source.times.1) {
                page.explanation.pruned_by_time.add(1, source.size);
                return Ok(());
            }
            page.explanation.opened.add(1, source.size);
            page.explanation.gets.add(1, source.size - source.footer.position);
        }
        let opened = Arc::new(Opened::open(&searcher.bucket, &searcher.runtime, source).await?);
        let mut groups = Vec::from_iter(0..opened.groups().len());
        groups.sort_by_key(|group| Reverse(times_of(&layout, &opened.groups()[*group]).1));
        each(groups, GROUPS_AT_ONCE, |group| self.scan_group(&layout, &opened, group)).await
    }

    /// The columns to read first, or `None` if the row group is ruled out.
    fn first_leaves(
        &self,
        layout: &Layout,
        opened: &Opened,
        group: usize,
    ) -> Option<RangeInclusive<usize>> {
        let (filter, leaves, metadata) = (&self.filter, Leaves(layout), &opened.groups()[group]);
        let (mut page, whole) = (self.page.lock(), opened.range(group, opened.all_leaves()));
        if !filter.meets_group(layout, metadata) || !page.wants_time(times_of(layout, metadata).1) {
            page.explanation.pruned_row_groups.add(1, whole.end - whole.start);
            return None;
        }
        let (mut first, mut last) = (leaves.partition(), leaves.timestamp());
        let end = *leaves.contents().end();
        for leaf in filter.predicates.iter().map(|it| leaves.of(&it.field).unwrap_or(end)) {
            (first, last) = (first.min(leaf), last.max(leaf));
        }
        let is_small = !filter.counts && whole.end - whole.start <= WHOLE_BYTES;
        Some(first..=if is_small { end } else { last })
    }

    async fn scan_group(
        &self,
        layout: &Arc<Layout>,
        opened: &Arc<Opened>,
        group: usize,
    ) -> Result<()> {
        let Some(leaves) = self.first_leaves(layout, opened, group) else { return Ok(()) };
        let contents = Leaves(layout).contents();
        let takes_hits = leaves.end() == contents.end() && !self.filter.counts;
        let (filter, layout, floor) = (self.filter.clone(), layout.clone(), self.page.lock().floor);
        let first = move |batch: RecordBatch, source: &Source| {
            let mut rows = select(&batch, &layout, &filter, source);
            rows.retain(|(_, place)| Some(*place) > floor);
            if takes_hits { (hits(&batch, rows), Vec::new()) } else { (Vec::new(), rows) }
        };
        let ((found, mut rows), memory) = self.read(opened, group, leaves, first).await?;
        {
            let mut page = self.page.lock();
            found.into_iter().for_each(|hit| page.add(hit));
            page.counted += if self.filter.counts { rows.len() as u64 } else { 0 };
            rows.retain(|(_, place)| !self.filter.counts && Some(*place) > page.floor);
        }
        // Nobody may wait for this pool with some of it in hand.
        drop(memory);
        if !rows.is_empty() {
            let second = move |batch: RecordBatch, _: &Source| hits(&batch, rows);
            let (found, _memory) = self.read(opened, group, contents, second).await?;
            let mut page = self.page.lock();
            found.into_iter().for_each(|hit| page.add(hit));
        }
        Ok(())
    }

    async fn read<T: Send + 'static>(
        &self,
        opened: &Arc<Opened>,
        group: usize,
        leaves: RangeInclusive<usize>,
        look: impl FnOnce(RecordBatch, &Source) -> T + Send + 'static,
    ) -> Result<(T, Reservation)> {
        let (searcher, opened, range) =
            (self.searcher, opened.clone(), opened.range(group, leaves.clone()));
        let memory = searcher
            .reserve(&searcher.shares().scans, opened.memory_for(group, leaves.clone()))
            .await;
        self.page.lock().explanation.gets.add(1, range.end - range.start);
        let bytes = Opened::get(&searcher.bucket, &opened.source, range).await?;
        let decode =
            move || Ok((look(opened.decode(group, leaves, bytes)?, &opened.source), memory));
        searcher.runtime.blocking(decode).await
    }
}
