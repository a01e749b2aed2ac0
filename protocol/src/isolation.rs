//! Leaves out of fetched batches what a consumer must not show: markers, and aborted records.

use std::collections::BTreeSet;

use crate::{
    Offset, ProducerId,
    batch::Batch,
    records::{MAX_PLAIN_BYTES, RecordError},
    transaction::is_abort,
};

#[derive(Default)]
pub struct Isolation {
    /// The aborted transactions that have not begun yet, by their first offset.
    ahead: BTreeSet<(Offset, ProducerId)>,
    aborting: BTreeSet<ProducerId>,
}

impl Isolation {
    /// Takes the first offset and the producer of each aborted transaction.
    pub fn new(aborted: impl IntoIterator<Item = (Offset, ProducerId)>) -> Self {
        Self { ahead: aborted.into_iter().collect(), aborting: BTreeSet::new() }
    }

    /// Whether the batch's records are an application's to read. It must see all batches, in order.
    pub fn shows(&mut self, batch: &Batch<'_>) -> Result<bool, RecordError> {
        let Some(producer) = batch.info.producer.filter(|_| batch.info.is_transactional()) else {
            return Ok(true);
        };
        while let Some((_, id)) =
            self.ahead.first().filter(|(first, _)| *first < batch.end_offset())
        {
            self.aborting.insert(*id);
            self.ahead.pop_first();
        }
        if batch.info.is_control() {
            batch.scan(MAX_PLAIN_BYTES, |record| {
                if is_abort(&record) {
                    self.aborting.remove(&producer.id);
                }
            })?;
        }
        Ok(!batch.info.is_control() && !self.aborting.contains(&producer.id))
    }
}
