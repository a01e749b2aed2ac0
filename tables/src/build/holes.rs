//! Counts what a mirror's source has deleted before it was copied.

use alluvion_columns::committed::Stretch;
use alluvion_protocol::{
    Offset,
    batch::Batch,
    records::MAX_PLAIN_BYTES,
    transaction::{IN_DOUBT, coordinator_epoch},
};

/// An abort that the mirror has put in the place of a deleted offset is not the source's.
fn is_of_source(batch: &Batch<'_>) -> bool {
    let mut is_in_doubt = false;
    if batch.info.is_control() {
        let _ = batch
            .scan(MAX_PLAIN_BYTES, |it| is_in_doubt = coordinator_epoch(&it) == Some(IN_DOUBT));
    }
    !batch.info.is_empty() && !is_in_doubt
}

/// How many of its offsets before `end` have no record. Those before a partition's first are older than the table.
pub fn holes_in(stretch: &Stretch, end: Offset) -> i64 {
    let filled = || Batch::all(&stretch.batches).filter(is_of_source);
    let start = match stretch.offsets.start {
        Offset(0) => filled().next().map_or(end, |it| it.base_offset.min(end)),
        start => start,
    };
    let within =
        filled().map(|it| (it.end_offset().min(end).0 - it.base_offset.max(start).0).max(0));
    end.0 - start.0 - within.sum::<i64>()
}
