//! One partition's L1: its extents must follow each other, and every block pass its checksum.

use std::{io, ops::Range};

use alluvion_metadata::{
    metastore::{AbortedPage, Loss, Query, Tip},
    partition::Aborted,
};
use alluvion_partition::Partition;
use alluvion_protocol::{
    LeaderEpoch, Offset, PartitionId,
    admin::Severity,
    builder,
    transaction::{Decision, Holder, Marker},
};
use alluvion_storage::l1::{Extent, FileBuilder};
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Check, PART_TIME};
use crate::{
    Error,
    rewrite::{self, Filter, Rewrite, push_built},
    spool::Spool,
};

const EXTENTS_AT_ONCE: usize = 8;

/// Keeps every block that can be read. Abort markers are written anew: without its marker, an abort
/// would hide all its producer's later records from consumers.
struct Salvage(Vec<Aborted>);

impl Filter for Salvage {
    const THINS: bool = true;

    fn lost(&mut self, offsets: Range<Offset>, builder: &mut FileBuilder) -> io::Result<()> {
        for aborted in self.0.iter().filter(|aborted| offsets.contains(&aborted.last)) {
            let producer = Holder { id: aborted.producer, epoch: 0 };
            let marker = Marker {
                producer,
                decision: Decision::default().next(false),
                coordinator_epoch: 0,
            };
            push_built(builder, (aborted.last, LeaderEpoch(-1)), &marker.batch(-1));
        }
        if builder.end_offset() < Some(offsets.end) {
            push_built(builder, (Offset(offsets.end.0 - 1), LeaderEpoch(-1)), &builder::gap(1));
        }
        Ok(())
    }
}

impl Check<'_> {
    async fn ask<T: DeserializeOwned>(
        &self,
        partition: PartitionId,
        query: Query,
    ) -> Result<T, Error> {
        let shard = self.services.controller.read().shard_group(partition);
        Ok(self.services.ask_metastore(shard, &query).await?)
    }

    /// Returns where to go on.
    pub(super) async fn extents(
        &mut self,
        partition: &Partition,
        mut from: Offset,
    ) -> Result<Option<Offset>, Error> {
        let (id, began, services) = (partition.id, Instant::now(), self.services);
        if from.0 == 0 {
            for Loss { offsets, object, .. } in self.ask::<Vec<Loss>>(id, Query::Losses(id)).await?
            {
                self.note(
                    Severity::Note,
                    format!("{}: were lost with {object}", self.place(id, &offsets)),
                );
            }
        }
        // The log is looked at first: whatever has left it is in the metastore.
        let reconciled = partition.log().reconciled_offset;
        while began.elapsed() < PART_TIME {
            let (tip, extents): (Tip, Vec<Extent>) = self.ask(id, Query::Extents(id, from)).await?;
            from = from.max(tip.trimmed_offset);
            let end = tip.next_offset.max(reconciled);
            if extents.is_empty() {
                if from < end && services.controller.read().topics.contains_key(&id.topic) {
                    self.note(
                        Severity::Problem,
                        format!("{}: no extent has them", self.place(id, &(from..end))),
                    );
                }
                return Ok(None);
            }
            let mut scrubs = stream::iter(extents)
                .map(|it| async move { (it, services.bucket.scrub(&it).await) })
                .buffered(EXTENTS_AT_ONCE)
                .enumerate();
            while let Some((at, (extent, scrubbed))) = scrubs.next().await {
                if extent.base_offset > from {
                    self.note(
                        Severity::Problem,
                        format!(
                            "{}: no extent has them",
                            self.place(id, &(from..extent.base_offset))
                        ),
                    );
                } else if extent.base_offset < from
                    && at > 0
                    && extent.base_offset > tip.trimmed_offset
                {
                    self.note(
                        Severity::Problem,
                        format!(
                            "{}: two extents have them",
                            self.place(id, &(extent.base_offset..from))
                        ),
                    );
                }
                match scrubbed {
                    Err(error) if error.is_loss() => self.examine(partition, extent).await?,
                    result => result?,
                }
                (from, self.verified.bytes) =
                    (extent.end_offset, self.verified.bytes + extent.size);
                if began.elapsed() >= PART_TIME {
                    break;
                }
            }
        }
        Ok(Some(from))
    }

    /// Finds out just which offsets of an extent are lost.
    async fn examine(&mut self, partition: &Partition, extent: Extent) -> Result<(), Error> {
        let (id, services) = (partition.id, self.services);
        let spool = Spool::load(services, vec![extent]).await?;
        let (spool, loss) = services
            .runtime
            .blocking(move || spool.loss(&extent).map(|loss| (spool, loss)))
            .await?;
        // It may only have been replaced since it was looked up.
        let (_, now): (Tip, Vec<Extent>) =
            self.ask(id, Query::Extents(id, extent.base_offset)).await?;
        let Some((error, lost)) = loss.filter(|_| now.first() == Some(&extent)) else {
            return Ok(());
        };
        if lost.is_empty() {
            let severity = if self.accepts_loss { Severity::Repaired } else { Severity::Problem };
            let place = self.place(id, &(extent.base_offset..extent.end_offset));
            self.note(
                severity,
                format!("{place}: {error}, but only in an index, so a repair loses nothing"),
            );
        }
        for offsets in lost {
            self.lose(id, offsets, (extent.file.to_string(), error.to_string())).await?;
        }
        if !self.accepts_loss {
            return Ok(());
        }
        let (mut aborted, mut next) = (Vec::new(), Some(extent.base_offset));
        while let Some(from) = next.filter(|from| *from < extent.end_offset) {
            let page: AbortedPage =
                self.ask(id, Query::Aborted(id, from, extent.end_offset)).await?;
            aborted.extend(page.aborted);
            next = page.next;
        }
        let rewrite = Rewrite { inputs: vec![extent], merges: extent.merges };
        rewrite::run(services, spool, &[rewrite], Salvage(aborted)).await?;
        let tips: Vec<Tip> = self.ask(id, Query::Tips(vec![id])).await?;
        partition.clear_loss();
        Ok(services.report_rewrite(id, tips[0]).await?)
    }
}
