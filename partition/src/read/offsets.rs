//! Reads a partition of the offsets topic. Its batches are made on the way, and have no leader epoch.

use alluvion_coordinator::Store;
use alluvion_protocol::{
    LeaderEpoch, Offset,
    batch::{self, Batch, PREFIX_BYTES},
    builder::BatchBuilder,
    compression::Codec,
};
use alluvion_storage::Gather;

const NO_EPOCH: LeaderEpoch = LeaderEpoch(-1);
const BATCH_BYTES: usize = 16 << 10;

pub(super) fn read(store: &Store, gather: &mut Gather) {
    loop {
        let (mut builder, mut base) = (BatchBuilder::default(), None);
        store.read_journal(gather.next, |record| {
            let follows =
                *base.get_or_insert(record.offset) + builder.count() as u32 == record.offset;
            follows.then(|| builder.push(&record)).is_some() && builder.size() < BATCH_BYTES
        });
        let bytes = builder.finish(Codec::None, None);
        let Some((base, Batch { info, .. })) = base.zip(Batch::first(&bytes)) else { return };
        if !gather.fits(0, base, &info) {
            return gather.skip_to(base);
        }
        gather.records.copy(&batch::prefix(base, info.size, NO_EPOCH));
        gather.records.copy(&bytes[PREFIX_BYTES..]);
        gather.next = base + info.offsets;
    }
}

/// The first record at or after `timestamp`, or with `None` the first with the greatest.
pub(super) fn find_time(
    store: &Store,
    timestamp: Option<i64>,
) -> Option<(Offset, i64, LeaderEpoch)> {
    let mut found: Option<(Offset, i64, _)> = None;
    store.read_journal(Offset(0), |record| {
        if record.timestamp >= timestamp.or(found.map(|(_, latest, _)| latest + 1)).unwrap_or(0) {
            found = Some((record.offset, record.timestamp, NO_EPOCH));
        }
        timestamp.is_none() || found.is_none()
    });
    found
}
