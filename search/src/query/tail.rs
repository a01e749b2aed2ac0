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
        let is_trusted = versions::all_find_dotted_names(&searcher.controller.image());
        let is_split = !is_trusted && filter.predicates.iter().any(|it| it.field.is_dotted());
        if is_split {
            filter.predicates.retain(|it| !it.field.is_dotted());
            filter.counts = false;
        }
        while !tail.ranges.is_empty() {
            let (filter, floor) = (filter.clone(), self.page.lock().floor);
            let scan = TailScan { tail: tail.clone(), filter, floor };
            let mut scanned = searcher.send(group, |returns| Request::Scan(scan, returns)).await?;
            if is_split {
                let whole = self.filter.clone();
                scanned = searcher.runtime.blocking(move || scanned.narrowed(&whole)).await;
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
