//! A partition leader's part in a search: it reads what no fragment has, as for a `read_committed`
//! consumer, and sends the matches a few at a time.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use alluvion_partition::Partition;
use alluvion_protocol::{
    Offset, RaftGroupId,
    records::{Limits, Record},
    search::{Hit, Place, Tally},
};
use alluvion_replication::CallError;
use alluvion_runtime::Work;
use alluvion_storage::{Gather, Urgency};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{
    filter::{Filter, Verdict},
    page::Unjudged,
};
use crate::{Result, Searcher};
use alluvion_columns::committed::{KEPT, Stretch};

const READ_BYTES: usize = 1 << 20;
/// A call ends once it has found this much, or worked this long.
const REPLY_BYTES: usize = 256 << 10;
const CALL_TIME: Duration = Duration::from_secs(1);
/// What a header takes in memory, besides its bytes.
const HEADER_BYTES: u64 = 128;
const RETRY_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tail {
    pub ranges: VecDeque<Range<Offset>>,
    /// The partition's when they were worked out.
    pub generation: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TailScan {
    pub tail: Tail,
    pub filter: Filter,
    /// The page has no room for this, or for any below it.
    pub floor: Option<Place>,
}

/// What a scan does with a record that is too large for a fragment.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Large {
    /// Takes its contents for null, since a broker of cluster version 1 cannot be told of it.
    Empty,
    Report,
    /// Judges it like any other, unless it is larger than a request may be.
    Read,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scanned {
    pub hits: Vec<Hit>,
    hit_bytes: usize,
    pub counted: u64,
    #[serde(skip)]
    pub unjudged: Unjudged,
    pub read: Tally,
    /// It ends at the first call's last stable offset, so a search does not chase producers.
    pub left: VecDeque<Range<Offset>>,
}

impl Scanned {
    /// Returns false if it has no room.
    fn take(
        &mut self,
        scan: &TailScan,
        partition: i32,
        record: Record,
        is_whole: bool,
        judge: impl Fn(&Record) -> Verdict,
    ) -> bool {
        if self.hit_bytes >= REPLY_BYTES {
            return false;
        }
        self.read.count += 1;
        let place = Place { timestamp: record.timestamp, partition, offset: record.offset };
        let is_wanted = Some(place) > scan.floor && scan.filter.admits(place);
        self.unjudged.large.extend((is_wanted && !is_whole).then_some(place));
        let verdict = (is_wanted && is_whole).then(|| judge(&record));
        self.unjudged.undecoded += u64::from(verdict == Some(Verdict::Undecoded));
        if verdict == Some(Verdict::Match) {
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
    pub fn narrowed(mut self, filter: &Filter) -> Self {
        let (sieve, decoder) = (filter.sieve(), Default::default());
        self.hits.retain(|hit| filter.judge(&hit.record(), &sieve, &decoder) == Verdict::Match);
        if filter.counts {
            self.counted += std::mem::take(&mut self.hits).len() as u64;
        }
        self
    }
}

impl Searcher {
    pub(super) async fn scan_log(
        &self,
        group: RaftGroupId,
        scan: TailScan,
        large: Large,
    ) -> Result<Scanned> {
        let partition = self.partitions.get(group).ok_or(CallError::NoLeader)?;
        partition.confirm().await?;
        partition.reader.reach_generation(scan.tail.generation);
        let (stable, began) = (partition.bounds().stable, Instant::now());
        let left = scan.tail.ranges.iter().map(|range| range.start..range.end.min(stable));
        let mut scanned = Scanned { left: left.collect(), ..Scanned::default() };
        let scan = Arc::new(scan);
        while scanned.hit_bytes < REPLY_BYTES
            && began.elapsed() < CALL_TIME
            && let Some(range) = scanned.left.pop_front()
        {
            let range = range.start.max(partition.bounds().start)..range.end;
            if !range.is_empty() {
                let next;
                (scanned, next) =
                    self.scan_some(&partition, &scan, large, range.clone(), scanned).await?;
                scanned.left.push_front(next..range.end);
            }
        }
        Ok(scanned)
    }

    /// As much of a record as a client could have sent uncompressed.
    fn largest(&self) -> Limits {
        let kept_record_bytes =
            KEPT.kept_record_bytes.max(self.budget.requests.capacity_bytes() as u64 / 2);
        Limits { kept_record_bytes, kept_headers: kept_record_bytes / HEADER_BYTES, ..KEPT }
    }

    /// Returns how far it came.
    async fn scan_some(
        &self,
        partition: &Partition,
        scan: &Arc<TailScan>,
        large: Large,
        range: Range<Offset>,
        mut scanned: Scanned,
    ) -> Result<(Scanned, Offset)> {
        let (kept, bytes) = match large {
            // It takes the whole pool, so a broker reads one at a time.
            Large::Read => (self.largest(), usize::MAX),
            _ => (KEPT, 2 * READ_BYTES + REPLY_BYTES),
        };
        let memory = self.reserve(&self.shares().scans, bytes).await;
        let mut gather = Gather::new(range.start, READ_BYTES, true);
        let aborted = match partition.reader.read_committed(&mut gather, Urgency::Needed).await {
            Ok(aborted) if gather.next > range.start => aborted,
            Err(error) if partition.bounds().start <= range.start => return Err(error.into()),
            // Retention or compaction has come between.
            _ => {
                sleep(RETRY_AFTER).await;
                return Ok((scanned, range.start));
            }
        };
        let (scan, index) = (scan.clone(), partition.id.index);
        let decoder = self.registry.decoder_of(partition.id.topic);
        let look = move || {
            let (_memory, batches) = (memory, gather.records.to_vec());
            scanned.read.bytes += batches.len() as u64;
            let offsets = range.start..gather.next.min(range.end);
            let sieve = scan.filter.sieve();
            let next = Stretch { batches, aborted, offsets }.scan(kept, |record, cut| {
                let is_whole = cut.is_none() || large == Large::Empty;
                scanned.take(&scan, index, record, is_whole, |it| {
                    scan.filter.judge(it, &sieve, &decoder)
                })
            })?;
            Ok((scanned, next))
        };
        self.runtime.blocking_as(Work::Request, look).await
    }
}
