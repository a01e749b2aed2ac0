//! Removes records from a batch. Those that stay keep their offsets, and the batch its span.

use bytes::Bytes;

use crate::{
    batch::{Batch, Summary},
    builder::BatchBuilder,
    recompress::CODEC_BITS,
    records::{MAX_PLAIN_BYTES, Record, RecordError},
};

pub enum Thinned {
    Unchanged,
    To(Bytes),
    Emptied,
}

impl Batch<'_> {
    pub fn retain(&self, mut keep: impl FnMut(&Record) -> bool) -> Result<Thinned, RecordError> {
        let mut builder = BatchBuilder::default();
        self.scan(MAX_PLAIN_BYTES, |record: Record| {
            if keep(&record) {
                builder.push_at(record.offset.0 - self.base_offset.0, &record);
            }
        })?;
        Ok(match builder.count() {
            0 => Thinned::Emptied,
            count if count == self.record_count => Thinned::Unchanged,
            _ if self.summary.has_append_time() => Thinned::To(builder.seal(self.summary)),
            _ => {
                let max_timestamp = builder.max_timestamp;
                Thinned::To(builder.seal(Summary { max_timestamp, ..self.summary }))
            }
        })
    }

    /// The header alone, which still has its producer's last sequence.
    pub fn emptied(&self) -> Bytes {
        let attributes = self.summary.attributes & !CODEC_BITS;
        BatchBuilder::default().seal(Summary { attributes, ..self.summary })
    }
}
