//! One partition's L1: its extents must follow each other, and every block pass its checksum.

use std::{io, ops::Range};

use alluvion_maintenance::{
    Error,
    rewrite::{Filter, Rewrite, push_built},
};
use alluvion_metadata::{
    metastore::{Loss, Query},
    partition::Aborted,
};
use alluvion_partition::Partition;
use alluvion_protocol::{
    LeaderEpoch, Offset,
    admin::Severity,
    builder,
    transaction::{Decision, Marker, ProducerIdAndEpoch},
};
use alluvion_storage::l1::{Extent, FileBuilder};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{Check, PART_TIME};

const EXTENTS_AT_ONCE: usize = 8;

/// Keeps every block that can be read. Abort markers are written anew: without its marker, an abort
/// would hide all its producer's later records from consumers.
struct KeepReadable(Vec<Aborted>);

impl Filter for KeepReadable {
    const DROPS_RECORDS: bool = true;

    fn lost(&mut self, offsets: Range<Offset>, builder: &mut FileBuilder) -> io::Result<()> {
        for aborted in self.0.iter().filter(|aborted| offsets.contains(&aborted.last)) {
            let producer = ProducerIdAndEpoch { id: aborted.producer, epoch: 0 };
            let decision = Decision::default().next(false);
            let marker = Marker { producer, decision, coordinator_epoch: 0 };
            push_built(builder, aborted.last, LeaderEpoch(-1), &marker.batch(-1));
        }
        if builder.end_offset() < Some(offsets.end) {
            push_built(builder, Offset(offsets.end.0 - 1), LeaderEpoch(-1), &builder::gap(1));
        }
        Ok(())
    }
}

impl Check<'_> {
    /// Returns where to go on.
    pub(super) async fn extents(
        &mut self,
        partition: &Partition,
        mut from: Offset,
    ) -> Result<Option<Offset>, Error> {
        let (id, began, verifier) = (partition.id, Instant::now(), self.verifier);
        let shard = verifier.metastore.of(id);
        if verifier
            .controller
            .image()
            .mirrored(id.topic)
            .is_some_and(|it| it.stage == alluvion_config::Stage::Borrowed)
        {
            return Ok(None);
        }
        if from.0 == 0 {
            for Loss { offsets, object, .. } in shard.query(|to| Query::Losses(id, to)).await? {
                let text = format!("{}: were lost with {object}", self.place(id, &offsets));
                self.note(Severity::Note, text);
            }
        }
        // The log is looked at first: whatever has left it is in the metastore.
        let reconciled = partition.log().reconciled_offset;
        while began.elapsed() < PART_TIME {
            let (l1, extents) = shard.query(|to| Query::Extents(id, from, to)).await?;
            from = from.max(l1.trimmed_offset);
            let end = l1.next_offset.max(reconciled);
            if extents.is_empty() {
                if from < end && verifier.controller.image().topics.contains_key(&id.topic) {
                    self.problem(id, from..end, "no extent has them");
                }
                return Ok(None);
            }
            let mut scrubs = stream::iter(extents)
                .map(|it| async move { (it, verifier.bucket.scrub(&it).await) })
                .buffered(EXTENTS_AT_ONCE)
                .enumerate();
            while let Some((at, (extent, scrubbed))) = scrubs.next().await {
                if extent.base_offset > from {
                    self.problem(id, from..extent.base_offset, "no extent has them");
                } else if extent.base_offset < from
                    && at > 0
                    && extent.base_offset > l1.trimmed_offset
                {
                    self.problem(id, extent.base_offset..from, "two extents have them");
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
        let (id, verifier) = (partition.id, self.verifier);
        let (shard, inputs) =
            (verifier.metastore.of(id), verifier.rewriter.load(vec![extent]).await?);
        let (inputs, loss) = verifier
            .runtime
            .blocking(move || inputs.loss(&extent).map(|loss| (inputs, loss)))
            .await?;
        // It may only have been replaced since it was looked up.
        let (_, now) = shard.query(|to| Query::Extents(id, extent.base_offset, to)).await?;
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
            self.lose(id, offsets, extent.file.to_string(), error.to_string()).await?;
        }
        if !self.accepts_loss {
            return Ok(());
        }
        let (mut aborted, mut next) = (Vec::new(), Some(extent.base_offset));
        while let Some(from) = next.filter(|from| *from < extent.end_offset) {
            let page = shard.query(|to| Query::Aborted(id, from, extent.end_offset, to)).await?;
            aborted.extend(page.aborted);
            next = page.next;
        }
        let rewrite = Rewrite { inputs: vec![extent], merges: extent.merges };
        verifier.rewriter.run(inputs, &[rewrite], KeepReadable(aborted)).await?;
        let l1 = verifier.metastore.l1_state(id).await?;
        partition.clear_loss();
        Ok(verifier.metastore.report_rewrite(id, l1).await?)
    }
}
