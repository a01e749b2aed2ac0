//! The aborted transactions among the records that a consumer is given.

use std::ops::Range;

use alluvion_metadata::{metastore::Query, partition::Aborted};
use alluvion_protocol::Offset;
use alluvion_storage::{Gather, Urgency};

use super::Reader;
use crate::ReadError;

impl Reader {
    /// From now on, reads leave out all that compaction had removed by this generation.
    pub fn reach_generation(&self, generation: u64) {
        if self.replica.machine.extents.lock().generation < generation {
            self.replica.machine.state.lock().recent.clear();
            self.replica.machine.extents.lock().reach(generation);
        }
    }

    /// As [`Self::read`], up to the last stable offset. Returns the aborted transactions that have
    /// records among those gathered.
    pub async fn read_committed(
        &self,
        gather: &mut Gather,
        urgency: Urgency,
    ) -> Result<Vec<Aborted>, ReadError> {
        let (from, generation) = (gather.next, self.replica.machine.extents.lock().generation);
        gather.before = gather.before.min(self.replica.bounds().stable);
        let has_aborts = self.replica.log().last_abort >= Some(from);
        // A run that has left the log may have been compacted, and its abort forgotten.
        self.read_from(!has_aborts, gather, urgency).await?;
        if !has_aborts || gather.records.is_empty() {
            return Ok(Vec::new());
        }
        let aborted = self.aborted(from..gather.next, generation).await?;
        if aborted.is_none() {
            (gather.records, gather.next) = (Default::default(), from);
        }
        Ok(aborted.unwrap_or_default())
    }

    /// `None` if the metastore may have forgotten some since the records were looked up.
    async fn aborted(
        &self,
        offsets: Range<Offset>,
        generation: u64,
    ) -> Result<Option<Vec<Aborted>>, ReadError> {
        // The log is looked at first: whatever has left it is in the metastore.
        let (reconciled, in_log) = {
            let log = self.replica.log();
            let first = log.aborted.partition_point(|aborted| aborted.last < offsets.start);
            let overlapping = log.aborted.range(first..).filter(|it| it.first < offsets.end);
            (log.reconciled_offset, overlapping.copied().collect::<Vec<_>>())
        };
        let (mut all, mut next) = (Vec::new(), Some(offsets.start));
        while let Some(from) = next.filter(|from| *from < reconciled) {
            let page = self.look_up(|id, to| Query::Aborted(id, from, offsets.end, to)).await?;
            self.replica.machine.extents.lock().reach(page.l1.generation);
            if page.l1.generation != generation {
                return Ok(None);
            }
            if page.l1.trimmed_offset > offsets.start || page.l1.next_offset < reconciled {
                return Err(ReadError::NoExtent(offsets.start));
            }
            all.extend(page.aborted.into_iter().filter(|aborted| aborted.last < reconciled));
            next = page.next;
        }
        all.extend(in_log);
        Ok(Some(all))
    }
}
