//! Scanning what no fragment has. Only a partition's leader knows its newest records, so it reads
//! them, as for a `read_committed` consumer, and sends the matches a few at a time.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use alluvion_partition::Partition;
use alluvion_protocol::{
    GroupId, Offset, PartitionId,
    records::Record,
    search::{Hit, Place, Tally},
};
use alluvion_replication::CallError;
use alluvion_storage::{Gather, Urgency};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Search, Searcher, errands::Errand, filter::Filter};
use crate::{Error, Result, committed, versions};

const READ_BYTES: usize = 1 << 20;
/// An errand ends once it has found this much, or worked this long.
const REPLY_BYTES: usize = 256 << 10;
const ERRAND_TIME: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tail {
    pub ranges: VecDeque<Range<Offset>>,
    /// The partition's when they were worked out.
    pub generation: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TailScan {
    tail: Tail,
    filter: Filter,
    /// The page has no room for this, or for any below it.
    floor: Option<Place>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scanned {
    hits: Vec<Hit>,
    hit_bytes: usize,
    counted: u64,
    read: Tally,
    /// It ends at the first errand's last stable offset, so a search does not chase producers.
    left: VecDeque<Range<Offset>>,
}

impl Scanned {
    /// Returns false if it has no room.
    fn take(&mut self, scan: &TailScan, partition: i32, record: Record) -> bool {
        if self.hit_bytes >= REPLY_BYTES {
            return false;
        }
        self.read.count += 1;
        let place = Place { timestamp: record.timestamp, partition, offset: record.offset };
        if Some(place) > scan.floor && scan.filter.admits(place) && scan.filter.holds_for(&record) {
            if scan.filter.counts {
                self.counted += 1;
            } else {
                let hit = Hit::new(partition, record);
                self.hit_bytes += hit.bytes();
                self.hits.push(hit);
            }
        }
        true
    }

    /// What a scan with this stricter filter would have given.
    fn narrowed(mut self, filter: &Filter) -> Self {
        self.hits.retain(|hit| filter.holds_for(&hit.record()));
        if filter.counts {
            self.counted += std::mem::take(&mut self.hits).len() as u64;
        }
        self
    }
}

impl Search<'_> {
    pub(super) async fn scan_tail(&self, partition: PartitionId, mut tail: Tail) -> Result<()> {
        let group = self.searcher.services.controller.read().partition_group(partition);
        let group = group.ok_or_else(|| Error::Remote("the topic has just changed".to_owned()))?;
        let (services, mut filter) = (&self.searcher.services, Filter::clone(&self.filter));
        // What the leader might judge wrongly is judged here, of all that passes the rest.
        let is_trusted = versions::all_find_dotted_names(&services.controller.read());
        let is_split = !is_trusted && filter.predicates.iter().any(|it| it.field.is_dotted());
        if is_split {
            filter.predicates.retain(|it| !it.field.is_dotted());
            filter.counts = false;
        }
        while !tail.ranges.is_empty() {
            let (filter, floor) = (filter.clone(), self.page.lock().floor);
            let errand = Errand::Scan(TailScan { tail: tail.clone(), filter, floor });
            let mut scanned: Scanned = self.searcher.send(group, &errand).await?;
            if is_split {
                let whole = self.filter.clone();
                scanned = services.runtime.blocking(move || scanned.narrowed(&whole)).await;
            }
            let Scanned { hits, counted, read, left, .. } = scanned;
            let mut page = self.page.lock();
            hits.into_iter().for_each(|hit| page.add(hit));
            page.counted += counted;
            page.explanation.tail.add(read.count, read.bytes);
            tail.ranges = left;
        }
        Ok(())
    }
}

impl Searcher {
    pub(super) async fn scan_log(&self, group: GroupId, scan: TailScan) -> Result<Scanned> {
        let partition = self.replicas.partition(group).ok_or(CallError::NoLeader)?;
        partition.confirm().await?;
        partition.reach_generation(scan.tail.generation);
        let (stable, began) = (partition.bounds().stable, Instant::now());
        let left = scan.tail.ranges.iter().map(|range| range.start..range.end.min(stable));
        let mut scanned = Scanned { left: left.collect(), ..Scanned::default() };
        let scan = Arc::new(scan);
        while scanned.hit_bytes < REPLY_BYTES
            && began.elapsed() < ERRAND_TIME
            && let Some(range) = scanned.left.pop_front()
        {
            let range = range.start.max(partition.bounds().start)..range.end;
            if !range.is_empty() {
                let next;
                (scanned, next) = self.scan_some(&partition, &scan, range.clone(), scanned).await?;
                scanned.left.push_front(next..range.end);
            }
        }
        Ok(scanned)
    }

    /// Returns how far it came.
    async fn scan_some(
        &self,
        partition: &Partition,
        scan: &Arc<TailScan>,
        range: Range<Offset>,
        mut scanned: Scanned,
    ) -> Result<(Scanned, Offset)> {
        let memory = self.reserve(&self.scans, 2 * READ_BYTES + REPLY_BYTES).await;
        let mut gather = Gather::new(range.start, READ_BYTES, true);
        let aborted = match partition.read_committed(&mut gather, Urgency::Needed).await {
            Ok(aborted) if gather.next > range.start => aborted,
            Err(error) if partition.bounds().start <= range.start => return Err(error.into()),
            // Retention or compaction has come between.
            _ => {
                sleep(RETRY_AFTER).await;
                return Ok((scanned, range.start));
            }
        };
        let (scan, index) = (scan.clone(), partition.id.index);
        let look = move || {
            let (_memory, batches) = (memory, gather.records.to_vec());
            scanned.read.bytes += batches.len() as u64;
            let offsets = range.start..gather.next.min(range.end);
            let next =
                committed::scan(&batches, &aborted, offsets, |it| scanned.take(&scan, index, it))?;
            Ok((scanned, next))
        };
        self.services.runtime.blocking(look).await
    }
}
