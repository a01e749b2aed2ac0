//! Scanning a fragment. Of each row group that may match it reads the predicates' columns first,
//! and the records only if some do. If a predicate needs the records, neighbouring row groups share a GET.

use std::{cmp::Reverse, ops::RangeInclusive, sync::Arc};

use alluvion_protocol::{
    schema::Side,
    search::{Field, Hit, Layout, Place},
};
use alluvion_registry::Decoder;
use alluvion_runtime::Reservation;
use alluvion_runtime::Work;
use alluvion_storage::Streamed;
use arrow_array::{Array, RecordBatch};
use bytes::Bytes;

use super::{
    Search, each,
    filter::{Filter, Verdict, has_undecoded, times_of},
    page::Unjudged,
};
use crate::{
    Result,
    fields::{LARGE, looks_like_an_object},
    fragment::{Columns, Leaves, Opened, Places, bytes_of},
    inventory::Source,
};

const GROUPS_AT_ONCE: usize = 8;
const RUNS_AT_ONCE: usize = 2;
/// A row group this small costs less to read whole than with a second GET.
const WHOLE_BYTES: u64 = 64 << 10;

/// Rows by their number in a row group.
type Selection = Vec<(usize, Place)>;

/// The rows that count and satisfy the filter, and those that cannot be judged here. The batch must have the
/// records' contents, unless every predicate has a column that speaks for all rows.
fn select(
    batch: &RecordBatch,
    layout: &Layout,
    filter: &Filter,
    source: &Source,
    decoder: &Decoder,
) -> (Selection, Unjudged) {
    let (places, mut rows) = (Places::of(batch), Vec::from_iter(0..batch.num_rows()));
    let counts =
        |place: &Place| filter.admits(*place) && source.counts(place.partition, place.offset);
    let flags = Leaves(layout).of(&Field::Undecoded).map(|_| bytes_of(batch, &Field::Undecoded));
    let (flags, mut unjudged) =
        (flags.filter(|it| it.null_count() < it.len()), Unjudged::default());
    if let Some(flags) = &flags {
        let large = rows.extract_if(.., |row| Columns::value(flags, *row) == Some(LARGE));
        unjudged.large.extend(large.map(|row| places.get(row)).filter(counts));
    }
    // Their schemas may have been imported since.
    let flags = flags.filter(|_| filter.decodes());
    let was_undecoded = |row: usize| flags.as_ref().is_some_and(|it| it.is_valid(row));
    let (mut needs_records, sieve) = (false, filter.sieve());
    for predicate in &filter.predicates {
        if Leaves(layout).of(&predicate.field).is_some() {
            let (column, is_member) =
                (bytes_of(batch, &predicate.field), predicate.field.is_member());
            rows.retain(|row| {
                predicate.holds_for(Columns::value(&column, *row))
                    || (is_member && was_undecoded(*row))
            });
        } else {
            needs_records = true;
        }
    }
    let records =
        (needs_records || rows.iter().any(|row| was_undecoded(*row))).then(|| Columns::of(batch));
    if records.as_ref().is_some_and(|it| !it.may_have_header(Side::Value.header())) {
        let values = bytes_of(batch, &Field::Value);
        rows.retain(|row| {
            Columns::value(&values, *row)
                .is_none_or(|it| !looks_like_an_object(it) || sieve.passes(Some(it)))
        });
    }
    let mut selected = Selection::new();
    for (row, place) in rows.into_iter().map(|row| (row, places.get(row))) {
        let verdict = match &records {
            _ if !counts(&place) => Verdict::Miss,
            Some(records) if needs_records || was_undecoded(row) => {
                filter.judge(&records.record(row, place), &sieve, decoder)
            }
            _ => Verdict::Match,
        };
        selected.extend((verdict == Verdict::Match).then_some((row, place)));
        unjudged.undecoded += u64::from(verdict == Verdict::Undecoded);
    }
    (selected, unjudged)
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
        let (layout, opened) = (&layout, &opened);
        let scan = |group| self.scan_group(layout, opened, group, None);
        // The newest few may fill the page, and the others are then mostly ruled out by their times.
        let mut rest = groups.split_off(GROUPS_AT_ONCE.min(groups.len()));
        each(groups, GROUPS_AT_ONCE, scan).await?;
        let value = *Leaves(layout).contents().end();
        let mut leaves = self.filter.predicates.iter().map(|it| Leaves(layout).of(&it.field));
        if self.page.lock().floor.is_some() || leaves.all(|leaf| leaf.is_some_and(|it| it != value))
        {
            return each(rest, GROUPS_AT_ONCE, scan).await;
        }
        rest.retain(|group| self.first_leaves(layout, opened, *group).is_some());
        rest.sort_unstable();
        let runs = rest.chunk_by(|a, b| a + 1 == *b).map(<[_]>::to_vec).collect();
        each(runs, RUNS_AT_ONCE, |run| self.scan_run(layout, opened, run)).await
    }

    /// Scans consecutive row groups, with one GET.
    async fn scan_run(
        &self,
        layout: &Arc<Layout>,
        opened: &Arc<Opened>,
        run: Vec<usize>,
    ) -> Result<()> {
        let whole = |group: usize| opened.range(group, opened.all_leaves());
        let range = whole(run[0]).start..whole(run[run.len() - 1]).end;
        self.page.lock().explanation.gets.add(1, range.end - range.start);
        let mut body = Streamed::new(&*self.searcher.bucket, opened.source.file.to_string(), range);
        for group in run {
            let bytes = body.read((whole(group).end - whole(group).start) as usize).await?;
            self.scan_group(layout, opened, group, Some(bytes)).await?;
        }
        Ok(())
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
        let mut first = leaves.of(&Field::Undecoded).unwrap_or(leaves.partition());
        let mut last = leaves.timestamp();
        let end = *leaves.contents().end();
        for leaf in filter.predicates.iter().map(|it| leaves.of(&it.field).unwrap_or(end)) {
            (first, last) = (first.min(leaf), last.max(leaf));
        }
        let is_small = !filter.counts && whole.end - whole.start <= WHOLE_BYTES;
        let needs_records = filter.decodes() && has_undecoded(layout, metadata);
        Some(first..=if is_small || needs_records { end } else { last })
    }

    /// `fetched` has the whole row group, if that has been read already.
    async fn scan_group(
        &self,
        layout: &Arc<Layout>,
        opened: &Arc<Opened>,
        group: usize,
        fetched: Option<Bytes>,
    ) -> Result<()> {
        let Some(leaves) = self.first_leaves(layout, opened, group) else { return Ok(()) };
        let contents = Leaves(layout).contents();
        let takes_hits = leaves.end() == contents.end() && !self.filter.counts;
        let (filter, layout, floor) = (self.filter.clone(), layout.clone(), self.page.lock().floor);
        let decoder = self.searcher.registry.decoder_of(self.topic.id);
        let first = move |batch: RecordBatch, source: &Source| {
            let (mut rows, unjudged) = select(&batch, &layout, &filter, source, &decoder);
            rows.retain(|(_, place)| Some(*place) > floor);
            if takes_hits {
                (hits(&batch, rows), Vec::new(), unjudged)
            } else {
                (Vec::new(), rows, unjudged)
            }
        };
        let ((found, mut rows, unjudged), memory) =
            self.read(opened, group, leaves, &fetched, first).await?;
        {
            let mut page = self.page.lock();
            found.into_iter().for_each(|hit| page.add(hit));
            page.add_unjudged(unjudged);
            page.counted += if self.filter.counts { rows.len() as u64 } else { 0 };
            rows.retain(|(_, place)| !self.filter.counts && Some(*place) > page.floor);
        }
        // Nobody may wait for this pool with some of it in hand.
        drop(memory);
        if !rows.is_empty() {
            let second = move |batch: RecordBatch, _: &Source| hits(&batch, rows);
            let (found, _memory) = self.read(opened, group, contents, &fetched, second).await?;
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
        fetched: &Option<Bytes>,
        look: impl FnOnce(RecordBatch, &Source) -> T + Send + 'static,
    ) -> Result<(T, Reservation)> {
        let (searcher, opened, range) =
            (self.searcher, opened.clone(), opened.range(group, leaves.clone()));
        let memory = searcher
            .reserve(&searcher.shares().scans, opened.memory_for(group, leaves.clone()))
            .await;
        let bytes = match fetched {
            Some(whole) => {
                let start = opened.range(group, opened.all_leaves()).start;
                whole.slice((range.start - start) as usize..(range.end - start) as usize)
            }
            None => {
                self.page.lock().explanation.gets.add(1, range.end - range.start);
                Opened::get(&searcher.bucket, &opened.source, range).await?
            }
        };
        let decode =
            move || Ok((look(opened.decode(group, leaves, bytes)?, &opened.source), memory));
        searcher.runtime.blocking_as(Work::Request, decode).await
    }
}
