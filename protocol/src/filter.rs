//! Removes records from a batch. Those that stay are copied as they are, and the batch keeps its span.

use std::{borrow::Cow, io::Read};

use bytes::Bytes;

use crate::{
    batch::{Batch, BatchInfo, NO_TIMESTAMP},
    builder::BatchBuilder,
    compression::Codec,
    recompress::CODEC_BITS,
    records::{Brief, RecordError, briefs},
};

pub enum Filtered {
    Unchanged,
    To(Bytes),
    Emptied,
}

impl<'a> Batch<'a> {
    fn plain(&self, max_bytes: u64) -> Result<Cow<'a, [u8]>, RecordError> {
        let Some(codec) = self.info.codec().filter(|codec| *codec != Codec::None) else {
            return Ok(self.payload().into());
        };
        let mut plain = Vec::new();
        if codec.decompress(self.payload())?.take(max_bytes + 1).read_to_end(&mut plain)? as u64
            > max_bytes
        {
            return Err(RecordError::TooLarge(max_bytes));
        }
        Ok(plain.into())
    }

    /// Visits no record if the batch decompresses to more than `max_bytes`.
    pub fn skim(&self, max_bytes: u64, visit: impl FnMut(Brief<'_>)) -> Result<(), RecordError> {
        briefs(self, &self.plain(max_bytes)?, visit)
    }

    pub fn retain(
        &self,
        max_bytes: u64,
        mut keep: impl FnMut(&Brief<'_>) -> bool,
    ) -> Result<Filtered, RecordError> {
        let (mut builder, mut latest) = (BatchBuilder::default(), NO_TIMESTAMP);
        builder.base_timestamp = self.base_timestamp;
        self.skim(max_bytes, |record| {
            if keep(&record) {
                builder.push_encoded(record.encoded);
                latest = latest.max(record.timestamp);
            }
        })?;
        let max_timestamp =
            if self.info.has_append_time() { self.info.max_timestamp } else { latest };
        Ok(match builder.count() {
            0 => Filtered::Emptied,
            count if count == self.record_count => Filtered::Unchanged,
            _ => Filtered::To(builder.seal(BatchInfo { max_timestamp, ..self.info })),
        })
    }

    /// The header alone, which still has its producer's last sequence.
    pub fn emptied(&self) -> Bytes {
        let attributes = self.info.attributes & !CODEC_BITS;
        BatchBuilder::default().seal(BatchInfo { attributes, ..self.info })
    }
}
