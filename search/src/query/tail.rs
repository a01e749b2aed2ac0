//! Scanning what no fragment has. Only a partition's leader knows its newest records, so it is asked.

use alluvion_protocol::PartitionId;

use super::{
    Search,
    filter::Filter,
    log_scan::{Scanned, Tail, TailScan},
    rpc::Request,
};
use crate::{Error, Result, versions};

impl Search<'_> {
    pub(super) async fn scan_tail(&self, partition: PartitionId, mut tail: Tail) -> Result<()> {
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
            let (undecoded, mut scanned) = match is_upgraded {
                true => {
                    searcher.send(group, |returns| Request::ScanAndCount(scan, returns)).await?
                }
                false => (0, searcher.send(group, |returns| Request::Scan(scan, returns)).await?),
            };
            if is_split {
                let whole = self.filter.clone();
                scanned = searcher.runtime.blocking(move || scanned.narrowed(&whole)).await;
            }
            let Scanned { hits, counted, read, left, .. } = scanned;
            let mut page = self.page.lock();
            hits.into_iter().for_each(|hit| page.add(hit));
            page.counted += counted;
            page.undecoded += undecoded;
            page.explanation.tail.add(read.count, read.bytes);
            tail.ranges = left;
        }
        Ok(())
    }
}
