//! Reads a page of one partition's committed records, forwards or backwards.

mod pick;
pub(crate) mod shown;
mod windows;

use std::{collections::VecDeque, ops::Range, time::Duration};

use alluvion_partition::Partition;
use alluvion_protocol::{Offset, RaftGroupId, isolation::Isolation};
use alluvion_runtime::Work;
use alluvion_storage::{Gather, Urgency};
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Inquiry;
use pick::{End, Pick};
use shown::Record;
use windows::Windows;

pub const PAGE_RECORDS: usize = 25;
/// The one beyond the page tells whether there is another page.
const WANTED: usize = PAGE_RECORDS + 1;
const READ_BYTES: usize = 1 << 20;
/// A long run of aborted records is given up after this, and the next page goes on from there.
const SEARCH_FOR: Duration = Duration::from_secs(4);
/// A window that has this many records before its end is too wide to read through.
const CROWDED_RECORDS: usize = 4 * WANTED;
/// A read brings nothing if compaction has just rewritten its records.
const MAX_EMPTY_READS: u32 = 8;

#[derive(Clone, Serialize, Deserialize)]
pub enum Reading {
    /// The first records among these offsets.
    Within(Range<i64>),
    /// The first records from this time on.
    Since(i64),
    /// The last records before this offset.
    Before(i64),
}

/// Offsets of a partition, and all the committed records that they have.
#[derive(Serialize, Deserialize)]
pub struct Stretch {
    pub offsets: Range<i64>,
    pub records: VecDeque<Record>,
    /// Whether the time ran out before there was a page of them.
    pub is_cut_short: bool,
}

/// One reading of a partition.
struct Reader<'a> {
    inquiry: &'a Inquiry,
    partition: &'a Partition,
    deadline: Instant,
}

impl Inquiry {
    pub(super) async fn read(&self, at: RaftGroupId, reading: Reading) -> anyhow::Result<Stretch> {
        let partition = self.partitions.get(at).context("the partition has moved")?;
        ensure!(!partition.is_internal(), "the topic is internal");
        let (bounds, deadline) = (partition.bounds(), Instant::now() + SEARCH_FOR);
        let reader = Reader { inquiry: self, partition: &partition, deadline };
        let held = |offset: i64| offset.min(bounds.stable.0).max(bounds.start.0);
        match reading {
            Reading::Within(it) => reader.first(held(it.start)..held(it.end.max(it.start))).await,
            Reading::Since(ms) => {
                let found = partition.reader.find_time(ms).await?;
                reader.first(held(found.map_or(i64::MAX, |it| it.0.0))..held(i64::MAX)).await
            }
            Reading::Before(end) => reader.last(bounds.start.0..held(end)).await,
        }
    }
}

impl Reader<'_> {
    fn is_late(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Offers `pick` the next batches of the offsets that it has yet to see.
    async fn read_on(&self, mut pick: Pick) -> anyhow::Result<Pick> {
        let Inquiry { runtime, replies, registry, .. } = self.inquiry;
        for _ in 0..MAX_EMPTY_READS {
            let memory = replies.reserve(READ_BYTES).await;
            let mut gather = Gather::new(Offset(pick.unseen.start), READ_BYTES, true);
            gather.before = Offset(pick.unseen.end);
            let aborted =
                self.partition.reader.read_committed(&mut gather, Urgency::Needed).await?;
            if gather.next.0 <= pick.unseen.start {
                continue;
            }
            let isolation = Isolation::new(aborted.iter().map(|it| (it.first, it.producer)));
            let decoder = registry.decoder_of(self.partition.id.topic);
            let decode = move || {
                let _memory = memory;
                pick.offer(&gather.records.to_vec(), gather.next, isolation, &decoder)
                    .map(|()| pick)
            };
            return Ok(runtime.blocking_as(Work::Request, decode).await?);
        }
        anyhow::bail!("offset {} cannot be read now", pick.unseen.start)
    }

    async fn first(&self, offsets: Range<i64>) -> anyhow::Result<Stretch> {
        let (mut pick, mut is_cut_short) = (Pick::new(offsets.clone(), End::First, WANTED), false);
        while !pick.is_done() && !is_cut_short {
            pick = self.read_on(pick).await?;
            is_cut_short = !pick.is_done() && self.is_late();
        }
        Ok(Stretch { offsets: offsets.start..pick.unseen.start, records: pick.kept, is_cut_short })
    }

    /// The log can only be read forwards, so it reads window after window, each before the last.
    async fn last(&self, offsets: Range<i64>) -> anyhow::Result<Stretch> {
        let (mut windows, mut records) = (Windows::new(offsets.clone()), VecDeque::new());
        // The first window is read whatever the time, so that paging always goes on.
        let gives_up = |windows: &Windows| windows.reached() < offsets.end && self.is_late();
        while !gives_up(&windows)
            && let Some(window) = windows.next(WANTED - records.len())
        {
            let mut pick = Pick::new(window.clone(), End::Last, WANTED - records.len());
            while !pick.is_done() && pick.seen < CROWDED_RECORDS && !gives_up(&windows) {
                pick = self.read_on(pick).await?;
            }
            if !pick.is_done() {
                windows.was_crowded_before(pick.unseen.start);
                continue;
            }
            let has_dropped = pick.seen > pick.kept.len();
            let oldest = pick.kept.front().filter(|_| has_dropped);
            windows.has_read_from(oldest.map_or(window.start, |it| it.offset.0));
            pick.kept.append(&mut records);
            records = pick.kept;
        }
        let is_cut_short = records.len() < WANTED && windows.reached() > offsets.start;
        Ok(Stretch { offsets: windows.reached()..offsets.end, records, is_cut_short })
    }
}
