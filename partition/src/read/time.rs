//! Finding a record by its timestamp.

use alluvion_metadata::metastore::Query;
use alluvion_protocol::{LeaderEpoch, Offset, batch::Batch, envelope::FormatError};
use alluvion_runtime::Work;
use alluvion_storage::{StoreError, Urgency};

use super::{ReadError, Reader, offsets};

impl Reader {
    /// The first record at or after `timestamp`: its offset, timestamp and leader epoch.
    pub async fn find_time(
        &self,
        timestamp: i64,
    ) -> Result<Option<(Offset, i64, LeaderEpoch)>, ReadError> {
        if let Some(store) = self.replica.machine.offsets.get() {
            return Ok(offsets::find_time(store, Some(timestamp)));
        }
        let mut result = self.find_time_once(timestamp).await;
        if self.may_have_moved(&result).await? {
            result = self.find_time_once(timestamp).await;
        }
        self.reported(result)
    }

    async fn find_time_once(
        &self,
        timestamp: i64,
    ) -> Result<Option<(Offset, i64, LeaderEpoch)>, ReadError> {
        let reader = self.l1_objects()?;
        // L0 is looked at first: whatever leaves it from now on is in the metastore by then.
        let (start, reconciled, in_l0) = {
            let log = self.replica.log();
            if timestamp > log.max_timestamp {
                return Ok(None);
            }
            let batches =
                log.runs.iter().flat_map(|run| run.batches.iter().map(move |batch| (run, *batch)));
            let late_enough = batches.filter(|(.., batch)| {
                batch.info.max_timestamp >= timestamp && batch.end_offset() > log.start_offset
            });
            // The first may owe its timestamp to a record that has been deleted.
            let found = late_enough.take(2).map(|(run, batch)| (run.clone(), batch));
            (log.start_offset, log.reconciled_offset, found.collect::<Vec<_>>())
        };
        let mut from = start;
        while from < reconciled
            && let Some(extent) =
                self.look_up(|id, to| Query::Time(id, timestamp, from, to)).await?
        {
            if let Some(found) = reader.find_time(&extent, timestamp, from).await? {
                return Ok(Some(found));
            }
            from = extent.end_offset;
        }
        for (run, placed) in in_l0 {
            let bytes = self.bytes_of(&run, Urgency::Needed).await?;
            // In L0, every batch's offsets count from 0.
            let from = Offset(start.0 - placed.base_offset.0);
            let search =
                move || Batch::first(&bytes?[placed.range()])?.find_time(timestamp, from).ok();
            let found = self.runtime.blocking_as(Work::Request, search).await;
            let key = || run.object().map(|object| object.id.to_string()).unwrap_or_default();
            if let Some((delta, timestamp)) =
                found.ok_or_else(|| StoreError::damaged(key(), FormatError::Malformed))?
            {
                let offset = placed.base_offset + delta.0 as u32;
                return Ok(Some((offset, timestamp, run.leader_epoch)));
            }
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp.
    pub async fn find_latest(&self) -> Result<Option<(Offset, i64, LeaderEpoch)>, ReadError> {
        if let Some(store) = self.replica.machine.offsets.get() {
            return Ok(offsets::find_time(store, None));
        }
        let (mut low, mut high, mut best) = (0, self.replica.log().max_timestamp, None);
        // The first guess is right unless that record has been deleted.
        let mut guess = high;
        while low <= high {
            match self.find_time(guess).await? {
                found @ Some((_, timestamp, _)) if timestamp >= high => return Ok(found),
                found @ Some((_, timestamp, _)) => (low, best) = (timestamp + 1, found),
                None => high = guess - 1,
            }
            guess = low.midpoint(high).max(low);
        }
        Ok(best)
    }
}
