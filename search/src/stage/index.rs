//! Indexing: reads as much of the backlog from L1 as memory holds, and sorts it into a fragment for
//! each time bucket.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use alluvion_columns::{L1Reader, committed::KEPT};
use alluvion_metadata::metastore::fragments::{Edit, Stretch};
use alluvion_protocol::{
    Offset, PartitionId,
    records::Record,
    search::{Field, Layout},
};
use futures::future::join_all;

use super::{
    job::FragmentJob,
    merge::{Merge, Rows},
};
use crate::{Document, Result, fragment::Builder};

/// These two bound the PUTs of one job, and the size of its edit.
const MAX_BUCKETS: usize = 32;
const MAX_FULL_FRAGMENTS: u64 = 16;

struct Intake {
    layout: Arc<Layout>,
    builder: Builder,
    decoder: alluvion_registry::Decoder,
    buckets: BTreeSet<i64>,
    max_bytes: usize,
    rows_left: u64,
    is_full: bool,
}

impl Intake {
    fn take(&mut self, partition: i32, record: &Record, is_whole: bool) -> bool {
        let bucket = self.layout.bucket_of(record.timestamp);
        self.is_full |= self.builder.bytes >= self.max_bytes
            || self.rows_left == 0
            || (self.buckets.len() == MAX_BUCKETS && !self.buckets.contains(&bucket));
        if !self.is_full {
            self.buckets.insert(bucket);
            let document = if !is_whole {
                Document::Large
            } else if self.layout.columns.iter().any(Field::is_member) {
                Document::of(record, &self.decoder)
            } else {
                Document::Plain
            };
            self.builder.push(partition, record, &document);
            self.rows_left -= 1;
        }
        !self.is_full
    }
}

pub async fn run(
    job: &mut FragmentJob<'_>,
    backlog: &[(i32, Range<Offset>)],
    fragment_rows: u64,
) -> Result<Edit> {
    let (worker, layout, mut covered) = (job.worker, job.basis.layout.clone(), Vec::new());
    let mut intake = Intake {
        builder: Builder::new(layout.clone()),
        decoder: worker.registry.decoder_of(job.basis.topic),
        buckets: BTreeSet::new(),
        // Columns grow by doubling, and the rows' keys come on top.
        max_bytes: worker.budget.key_map_bytes / 3,
        rows_left: MAX_FULL_FRAGMENTS * fragment_rows,
        is_full: false,
        layout: layout.clone(),
    };
    for (at, (index, offsets)) in backlog.iter().enumerate() {
        if at % L1Reader::PREFETCHES == 0 {
            join_all(backlog[at..].iter().take(L1Reader::PREFETCHES).map(|it| prefetch(job, it)))
                .await;
        }
        let end;
        (intake, end) = read(job, *index, offsets.clone(), intake).await?;
        let stretch =
            Stretch { offsets: offsets.start..end, generation: job.basis.generations[index] };
        covered.extend((offsets.start < end).then_some((*index, stretch)));
        if intake.is_full {
            break;
        }
    }
    let sort = move || Result::<_>::Ok(Rows::of(intake.builder.finish()?, &layout).sorted(&layout));
    let now_ms = worker.clock.now_ms();
    for bucket in worker.runtime.blocking(sort).await? {
        let merge = Merge::of_rows(&worker.jobs, job.basis.layout.clone(), bucket);
        job.write(merge, 0, now_ms, fragment_rows).await?;
    }
    Ok(Edit { covered, ..Edit::default() })
}

/// An error is met again by the read.
async fn prefetch(job: &FragmentJob<'_>, (index, offsets): &(i32, Range<Offset>)) {
    let (l1, partition) = (&job.worker.l1, PartitionId { topic: job.basis.topic, index: *index });
    if let Ok([first, ..]) = l1.extents(partition, offsets).await.as_deref() {
        l1.prefetch(*first, offsets.start).await
    }
}

/// Returns how far it came.
async fn read(
    job: &FragmentJob<'_>,
    index: i32,
    mut offsets: Range<Offset>,
    mut intake: Intake,
) -> Result<(Intake, Offset)> {
    let (l1, partition) = (&job.worker.l1, PartitionId { topic: job.basis.topic, index });
    while !offsets.is_empty() && !intake.is_full {
        let extents = l1.extents(partition, &offsets).await?;
        if extents.is_empty() {
            break;
        }
        let stretch = l1.read(&extents, offsets.clone()).await?;
        let take = move || {
            let end =
                stretch.scan(KEPT, |record, cut| intake.take(index, &record, cut.is_none()))?;
            Result::<_>::Ok((intake, end))
        };
        (intake, offsets.start) = job.worker.runtime.blocking(take).await?;
    }
    Ok((intake, offsets.start))
}
