//! Indexing: reads as much of the backlog from L1 as memory holds, and sorts it into a fragment for
//! each time bucket.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use alluvion_metadata::metastore::{
    Query,
    fragments::{Edit, Stretch},
};
use alluvion_protocol::{Offset, PartitionId, records::Record, search::Layout};
use alluvion_storage::{Gather, Urgency, l1::Extent};
use futures::future::join_all;

use super::{
    job::FragmentJob,
    merge::{Merge, Rows},
};
use crate::{Result, committed, fragment::Builder};

const READ_BYTES: usize = 1 << 20;
const EXTENTS_PER_READ: usize = 8;
/// Slow partitions have a small extent each, and waiting for one GET after another would not keep up.
const FETCHES_AT_ONCE: usize = 16;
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
    fn take(&mut self, partition: i32, record: &Record) -> bool {
        let bucket = self.layout.bucket_of(record.timestamp);
        self.is_full |= self.builder.bytes >= self.max_bytes
            || self.rows_left == 0
            || (self.buckets.len() == MAX_BUCKETS && !self.buckets.contains(&bucket));
        if !self.is_full {
            self.buckets.insert(bucket);
            self.builder.push(partition, record, &self.decoder);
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
        decoder: worker.registry.decoder(),
        buckets: BTreeSet::new(),
        // Columns grow by doubling, and the rows' keys come on top.
        max_bytes: worker.budget.key_map_bytes / 3,
        rows_left: MAX_FULL_FRAGMENTS * fragment_rows,
        is_full: false,
        layout: layout.clone(),
    };
    for (at, (index, offsets)) in backlog.iter().enumerate() {
        if at % FETCHES_AT_ONCE == 0 {
            join_all(backlog[at..].iter().take(FETCHES_AT_ONCE).map(|it| prefetch(job, it))).await;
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

/// None if retention has taken the first meanwhile.
async fn extents(
    job: &FragmentJob<'_>,
    index: i32,
    offsets: &Range<Offset>,
) -> Result<Vec<Extent>> {
    let partition = PartitionId { topic: job.basis.topic, index };
    let query = |to| Query::Extents(partition, offsets.start, to);
    let (_, mut extents) = job.worker.jobs.metastore.of(partition).query(query).await?;
    extents.truncate(EXTENTS_PER_READ);
    let is_there = extents.first().is_some_and(|first| first.base_offset <= offsets.start);
    extents.retain(|extent| is_there && extent.base_offset < offsets.end);
    Ok(extents)
}

/// Brings a small first extent into the cache. An error is met again by the read.
async fn prefetch(job: &FragmentJob<'_>, (index, offsets): &(i32, Range<Offset>)) {
    let extents = extents(job, *index, offsets).await.unwrap_or_default();
    if let Some(first) = extents.first().filter(|it| it.size <= READ_BYTES as u64) {
        let mut nothing = Gather::new(offsets.start, 0, false);
        let _ = job.worker.objects.read_l1(&[*first], &mut nothing, Urgency::Optional).await;
    }
}

/// Returns how far it came.
async fn read(
    job: &FragmentJob<'_>,
    index: i32,
    mut offsets: Range<Offset>,
    mut intake: Intake,
) -> Result<(Intake, Offset)> {
    while !offsets.is_empty() && !intake.is_full {
        let extents = extents(job, index, &offsets).await?;
        let Some(&Extent { partition, .. }) = extents.first() else { break };
        let mut gather = Gather::new(offsets.start, READ_BYTES, true);
        gather.before = offsets.end;
        job.worker.objects.read_l1(&extents, &mut gather, Urgency::Needed).await?;
        let end = gather.next.min(offsets.end);
        let gathered = offsets.start..end;
        let aborted = job.worker.jobs.metastore.aborted_in(partition, gathered.clone()).await?;
        let take = move || {
            let batches = gather.records.to_vec();
            let end = committed::scan(&batches, &aborted, gathered, |it| intake.take(index, &it))?;
            Result::<_>::Ok((intake, end))
        };
        (intake, offsets.start) = job.worker.runtime.blocking(take).await?;
    }
    Ok((intake, offsets.start))
}
