//! The records that a `read_committed` consumer would get from some batches.

use std::ops::Range;

use alluvion_metadata::partition::Aborted;
use alluvion_protocol::{
    Offset,
    batch::Batch,
    isolation::Isolation,
    records::{Limits, Record, RecordError},
};

/// How much of a record goes into columns. A few compressed bytes can expand to far more than a broker may hold.
pub const KEPT: Limits =
    Limits { kept_record_bytes: 8 << 20, kept_headers: 10_000, ..Limits::DEFAULT };

/// No batch is begun after this much, so that a deadline is soon seen.
const MAX_PLAIN_BYTES: u64 = 32 << 20;

/// A stretch of one partition.
pub struct Stretch {
    /// They may reach beyond the offsets at either end.
    pub batches: Vec<u8>,
    pub aborted: Vec<Aborted>,
    pub offsets: Range<Offset>,
}

impl Stretch {
    /// Offers each record to `take`, until it declines one. A record that is more than is `kept` comes with
    /// its batch. Returns how far it came. Blocks.
    pub fn scan(
        &self,
        kept: Limits,
        mut take: impl FnMut(Record, Option<&Batch<'_>>) -> bool,
    ) -> Result<Offset, RecordError> {
        let mut isolation = Isolation::new(self.aborted.iter().map(|it| (it.first, it.producer)));
        let (start, mut end, mut plain_bytes) = (self.offsets.start, self.offsets.end, 0);
        for batch in Batch::all(&self.batches) {
            if plain_bytes >= MAX_PLAIN_BYTES && batch.base_offset > start {
                return Ok(end.min(batch.base_offset));
            }
            if batch.base_offset < end && isolation.shows(&batch)? {
                // The batch is in memory already.
                let kept_record_bytes = kept.kept_record_bytes.max(batch.info.size.into());
                let limits = Limits { kept_record_bytes, ..kept };
                plain_bytes += batch.scan_within(limits, |record, is_whole| {
                    let (offset, timestamp) = (record.offset, batch.timestamp_of(&record));
                    let (record, cut_from) =
                        (Record { timestamp, ..record }, (!is_whole).then_some(&batch));
                    if (start..end).contains(&offset) && !take(record, cut_from) {
                        end = offset;
                    }
                })?;
            }
        }
        Ok(end)
    }
}
