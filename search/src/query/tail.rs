//! Scanning what no fragment has. Only a partition's leader knows its newest records, so it is asked.

use std::collections::{BTreeMap, VecDeque};

use alluvion_protocol::{PartitionId, search::Place};

use super::{
    Search,
    filter::Filter,
    log_scan::{Large, Scanned, Tail, TailScan},
    rpc::Request,
};
use crate::{Error, Result, versions};

impl Search<'_> {
    /// Reads from the log the records that were too large for the other scans. `generations` are by partition.
    pub(super) async fn scan_large(&self, generations: &BTreeMap<i32, u64>) -> Result<()> {
        let next = || self.page.lock().next_large();
        while let Some(Place { partition, offset, .. }) = next() {
            let generation = generations.get(&partition).copied().unwrap_or_default();
            let tail = Tail { ranges: VecDeque::from_iter(Some(offset..offset + 1)), generation };
            self.scan_tail(partition, tail, Large::Read).await?;
        }
        Ok(())
    }

    pub(super) async fn scan_tail(&self, index: i32, mut tail: Tail, large: Large) -> Result<()> {
        let partition = PartitionId { topic: self.topic.id, index };
        let group = self.searcher.controller.image().partition_group(partition);
        let group = group.ok_or_else(|| Error::Remote("the topic has just changed".to_owned()))?;
        let (searcher, mut filter) = (self.searcher, Filter::clone(&self.filter));
        // What the leader might judge wrongly is judged here, of all that passes the rest.
        let is_upgraded = versions::is_upgraded(&searcher.controller.image());
        let is_trusted = |it: &alluvion_protocol::search::Predicate| {
            is_upgraded || (it.prunes() && !it.field.is_dotted())
        };
        let is_split = !filter.predicates.iter().all(is_trusted);
        if is_split {
            filter.predicates.retain(is_trusted);
            filter.counts = false;
        }
        while !tail.ranges.is_empty() {
            let (filter, floor) = (filter.clone(), self.page.lock().floor);
            let scan = TailScan { tail: tail.clone(), filter, floor };
            let (unjudged, mut scanned) = match is_upgraded {
                true => searcher.send(group, |to| Request::ScanAndTell(scan, large, to)).await?,
                false => {
                    (Default::default(), searcher.send(group, |to| Request::Scan(scan, to)).await?)
                }
            };
            if let Some(place) = unjudged.large.first().filter(|_| large == Large::Read) {
                return Err(Error::TooLarge(*place));
            }
            if is_split {
                let whole = self.filter.clone();
                scanned = searcher.runtime.blocking(move || scanned.narrowed(&whole)).await;
            }
            let Scanned { hits, counted, read, left, .. } = scanned;
            let mut page = self.page.lock();
            hits.into_iter().for_each(|hit| page.add(hit));
            page.counted += counted;
            page.add_unjudged(unjudged);
            page.explanation.tail.add(read.count, read.bytes);
            tail.ranges = left;
        }
        Ok(())
    }
}
