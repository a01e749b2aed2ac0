//! The records that a `read_committed` consumer would get from some batches.

use alluvion_protocol::records::Limits;
use std::ops::Range;

use alluvion_metadata::partition::Aborted;
use alluvion_protocol::{Offset, batch::Batch, isolation::Isolation, records::Record};

use crate::Result;

/// A few compressed bytes can expand to far more than a search may hold. A record of more bytes
/// than this is taken to be all null, and one of more headers to have none.
const LIMITS: Limits =
    Limits { kept_record_bytes: 8 << 20, kept_headers: 10_000, ..Limits::DEFAULT };

/// No batch is begun after this much, so that a deadline is soon seen.
const MAX_PLAIN_BYTES: u64 = 32 << 20;

/// Offers those within `offsets` to `take`, until it declines one. Returns how far it came. Blocks.
pub fn scan(
    batches: &[u8],
    aborted: &[Aborted],
    offsets: Range<Offset>,
    mut take: impl FnMut(Record) -> bool,
) -> Result<Offset> {
    let mut isolation = Isolation::new(aborted.iter().map(|it| (it.first, it.producer)));
    let (mut end, mut plain_bytes) = (offsets.end, 0);
    for batch in Batch::all(batches) {
        if plain_bytes >= MAX_PLAIN_BYTES && batch.base_offset > offsets.start {
            return Ok(end.min(batch.base_offset));
        }
        if batch.base_offset < end && isolation.shows(&batch)? {
            plain_bytes += batch.scan_within(LIMITS, |record| {
                let (offset, timestamp) = (record.offset, batch.timestamp_of(&record));
                if (offsets.start..end).contains(&offset) && !take(Record { timestamp, ..record }) {
                    end = offset;
                }
            })?;
        }
    }
    Ok(end)
}
