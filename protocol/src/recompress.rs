//! Rewrites a batch in the codec that its topic asks for. The records themselves are not touched.

use std::io::Read;

use crate::{
    LeaderEpoch, Offset,
    batch::{self, BatchInfo, HEADER_BYTES, PREFIX_BYTES},
    compression::Codec,
    records::RecordError,
    validate::{BatchError, Rules, ValidBatch},
};

pub(crate) const CODEC_BITS: i16 = 7;
const ATTRIBUTES_AT: usize = 21;

pub fn recompress(
    valid: ValidBatch,
    codec: Codec,
    level: i32,
    rules: &Rules,
) -> Result<ValidBatch, BatchError> {
    let Some(old) = valid.info.codec().filter(|old| *old != codec) else { return Ok(valid) };
    let (header, payload) = valid.bytes.split_at(HEADER_BYTES);
    let (mut plain, mut bytes) = (Vec::new(), header.to_vec());
    let mut rewrite = || {
        let size =
            old.decompress(payload)?.take(rules.max_plain_bytes + 1).read_to_end(&mut plain)?;
        if size as u64 > rules.max_plain_bytes {
            return Err(RecordError::TooLarge(rules.max_plain_bytes));
        }
        Ok(codec.compress_at(level, &plain, &mut bytes)?)
    };
    rewrite()?;
    if bytes.len() > rules.max_batch_bytes {
        return Err(BatchError::TooLarge { size: bytes.len(), limit: rules.max_batch_bytes });
    }
    let attributes = valid.info.attributes & !CODEC_BITS | codec as i16;
    let info = BatchInfo { size: bytes.len() as u32, attributes, ..valid.info };
    bytes[..PREFIX_BYTES].copy_from_slice(&batch::prefix(Offset(0), info.size, LeaderEpoch(-1)));
    bytes[ATTRIBUTES_AT..][..2].copy_from_slice(&attributes.to_be_bytes());
    batch::write_crc(&mut bytes);
    Ok(ValidBatch { bytes: bytes.into(), info })
}
