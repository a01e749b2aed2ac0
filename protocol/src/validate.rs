//! Checks a produced batch as Kafka's log validator does, before anything is stored.

use bytes::{Buf, Bytes};

use crate::{
    batch::{self, Batch, BatchInfo, FRAMING_BYTES, MAGIC_AT, NO_TIMESTAMP},
    compression::Codec,
    records::{Field, Limits, Record, RecordError},
};

/// A compressed batch can hold millions of records, and each that is named adds to the reply.
const MAX_NAMED_RECORDS: usize = 1000;
/// A header can take two bytes in a batch, and forty times that once it is kept.
const MAX_KEPT_HEADERS: u64 = 10_000;
/// The shortest entry of any magic, after its offset and length.
const MIN_ENTRY_BYTES: usize = 14;

/// What a topic and a request's version allow.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub max_plain_bytes: u64,
    pub max_record_bytes: u64,
    pub allow_zstd: bool,
    pub append_time: bool,
    pub needs_keys: bool,
    pub now_ms: i64,
    pub max_before_ms: i64,
    pub max_after_ms: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    /// The bytes cannot even be divided into batches.
    #[error("{0}")]
    Unreadable(&'static str),
    #[error("{0}")]
    Corrupt(&'static str),
    /// The request does not hold what its version demands: one whole batch of magic 2.
    #[error("{0}")]
    Framing(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("the batch has {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("zstd needs version 7 of Produce or a later one")]
    Zstd,
    /// This and the next hold the places of the records at fault.
    #[error("a record's timestamp is outside what the topic allows")]
    Timestamps(Vec<i32>),
    #[error("a compacted topic takes only records with keys")]
    Keys(Vec<i32>),
    /// The place of the first record that fails the topic's `schema.validation`, and the cause.
    #[error("record {0} of the batch: {1}")]
    Schema(i32, String),
}

/// A batch that may be stored.
#[derive(Debug, Clone)]
pub struct ValidBatch {
    pub bytes: Bytes,
    pub info: BatchInfo,
}

/// Checks the records of one partition in a Produce request. The bytes are copied only if the
/// timestamp type or the max timestamp must change.
pub fn validate(bytes: &Bytes, rules: &Rules) -> Result<ValidBatch, BatchError> {
    validate_with::<()>(bytes, rules, |_| Ok(()))
}

/// As [`validate`], and in the same pass each record must satisfy `check`.
pub fn validate_with<F: Field>(
    bytes: &Bytes,
    rules: &Rules,
    mut check: impl FnMut(&Record<F>) -> Result<(), String>,
) -> Result<ValidBatch, BatchError> {
    let (batch, mut failed) = (check_header(bytes, rules)?, None);
    let max_timestamp = check_records(&batch, rules, |index, record| {
        if failed.is_none() {
            failed = check(record).err().map(|cause| BatchError::Schema(index, cause));
        }
    })?;
    failed.map_or(Ok(()), Err)?;
    let wanted = if rules.append_time { rules.now_ms } else { max_timestamp };
    let mut info = batch.info;
    if (info.has_append_time(), info.max_timestamp) == (rules.append_time, wanted) {
        return Ok(ValidBatch { bytes: bytes.slice_ref(batch.bytes), info });
    }
    let mut copy = batch.bytes.to_vec();
    batch::restamp(&mut copy, &mut info, rules.append_time, wanted);
    Ok(ValidBatch { bytes: copy.into(), info })
}

/// Splits off the entry, of any magic, that `bytes` begins with, if all of it is there.
fn next_entry<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    let Some(mut length) = bytes.get(FRAMING_BYTES - 4..FRAMING_BYTES) else { return Ok(None) };
    let length = usize::try_from(length.get_i32()).unwrap_or(0);
    if length < MIN_ENTRY_BYTES {
        Err(BatchError::Unreadable("the batch's length is impossible"))
    } else if bytes.get(MAGIC_AT).is_some_and(|magic| *magic > 2) {
        Err(BatchError::Unreadable("the batch's magic is unknown"))
    } else {
        Ok(bytes.split_off(..FRAMING_BYTES + length))
    }
}

/// As in Kafka, what follows the batch is dropped if it is less than a whole one.
fn check_header<'a>(mut rest: &'a [u8], rules: &Rules) -> Result<Batch<'a>, BatchError> {
    let invalid = |reason| Err(BatchError::Invalid(reason));
    let bytes = next_entry(&mut rest)?;
    let bytes = bytes.ok_or(BatchError::Framing("the records do not hold one whole batch"))?;
    if bytes[MAGIC_AT] != 2 {
        return Err(BatchError::Framing("only record batches of magic 2 can be produced"));
    }
    let batch =
        Batch::first(bytes).ok_or(BatchError::Corrupt("the batch's header is cut short"))?;
    let info = batch.info;
    if info.codec() == Some(Codec::Zstd) && !rules.allow_zstd {
        Err(BatchError::Zstd)
    } else if next_entry(&mut rest)?.is_some() {
        Err(BatchError::Framing("the records hold more than one batch"))
    } else if batch.base_offset.0 != 0 {
        invalid("the batch's base offset is not 0")
    } else if bytes.len() > rules.max_batch_bytes {
        Err(BatchError::TooLarge { size: bytes.len(), limit: rules.max_batch_bytes })
    } else if !batch.crc_matches() {
        Err(BatchError::Corrupt("the batch's CRC does not match"))
    } else if batch.record_count <= 0 || info.offsets != batch.record_count as u32 {
        invalid("the batch's record count does not fit its last offset delta")
    } else if info.producer.is_some_and(|producer| producer.base_sequence < 0) {
        invalid("the batch has a producer id and a negative sequence")
    } else if info.is_control() {
        invalid("clients may not write control batches")
    } else if info.is_transactional() && info.producer.is_none() {
        invalid("the batch is transactional, and has no producer id")
    } else {
        Ok(batch)
    }
}

/// Returns the greatest timestamp.
fn check_records<F: Field>(
    batch: &Batch<'_>,
    rules: &Rules,
    mut visit: impl FnMut(i32, &Record<F>),
) -> Result<i64, BatchError> {
    let earliest = rules.now_ms.saturating_sub(rules.max_before_ms);
    let allowed = earliest..=rules.now_ms.saturating_add(rules.max_after_ms);
    let (mut index, mut max_timestamp) = (0, NO_TIMESTAMP);
    let (mut consecutive, mut untimely, mut at_fault) = (true, false, Vec::new());
    let Rules { max_plain_bytes, max_record_bytes, .. } = *rules;
    let limits = Limits {
        max_plain_bytes,
        max_record_bytes,
        kept_headers: MAX_KEPT_HEADERS,
        ..Limits::DEFAULT
    };
    batch.scan_within(limits, |record, _| {
        visit(index, &record);
        let timestamp = record.timestamp;
        let bad_time = if rules.append_time || timestamp == NO_TIMESTAMP {
            batch.info.has_append_time()
        } else {
            !allowed.contains(&timestamp)
        };
        consecutive &= record.offset.0 == i64::from(index);
        let lacks_key = rules.needs_keys && record.key.is_none();
        untimely |= bad_time && !lacks_key;
        if (bad_time || lacks_key) && at_fault.len() < MAX_NAMED_RECORDS {
            at_fault.push(index);
        }
        max_timestamp = max_timestamp.max(timestamp);
        index += 1;
    })?;
    if !consecutive {
        Err(BatchError::Invalid("the offset deltas are not consecutive"))
    } else if untimely {
        Err(BatchError::Timestamps(at_fault))
    } else if !at_fault.is_empty() {
        Err(BatchError::Keys(at_fault))
    } else {
        Ok(max_timestamp)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{
        LeaderEpoch, Offset,
        batch::HEADER_BYTES,
        builder::BatchBuilder,
        records::{MAX_PLAIN_BYTES, Record},
    };

    const RULES: Rules = Rules {
        max_record_bytes: u64::MAX,
        max_batch_bytes: 1 << 20,
        max_plain_bytes: MAX_PLAIN_BYTES,
        allow_zstd: true,
        append_time: false,
        needs_keys: false,
        now_ms: 5000,
        max_before_ms: i64::MAX,
        max_after_ms: 1000,
    };

    fn random_records(random: &mut StdRng) -> Vec<Record> {
        let field = |random: &mut StdRng| {
            let bytes = vec![random.random(); random.random_range(0..300)];
            random.random_bool(0.8).then_some(bytes)
        };
        let record = |offset| Record {
            offset: Offset(offset),
            timestamp: random.random_range(0..6000),
            key: field(random),
            value: field(random),
            headers: (0..offset % 3).map(|_| (b"same".to_vec(), field(random))).collect(),
        };
        (0..12).map(record).collect()
    }

    fn build(records: &[Record], codec: Codec) -> Bytes {
        let mut builder = BatchBuilder::default();
        records.iter().for_each(|record| builder.push(record));
        builder.finish(codec, None)
    }

    /// `batch` with another payload, and a length and CRC to match.
    fn with_payload(batch: &[u8], payload: &[u8]) -> Bytes {
        let mut bytes = [&batch[..HEADER_BYTES], payload].concat();
        let prefix = batch::prefix(Offset(0), bytes.len() as u32, LeaderEpoch(0));
        bytes[..prefix.len()].copy_from_slice(&prefix);
        batch::write_crc(&mut bytes);
        bytes.into()
    }

    #[test]
    fn records_survive_every_codec_without_a_copy() {
        for seed in 0..100 {
            let records = random_records(&mut StdRng::seed_from_u64(seed));
            let bytes = build(&records, Codec::ALL[seed as usize % 5]);
            assert_eq!(validate(&bytes, &RULES).unwrap().bytes.as_ptr(), bytes.as_ptr());
            let mut read = Vec::new();
            Batch::first(&bytes).unwrap().scan(MAX_PLAIN_BYTES, |one| read.push(one)).unwrap();
            assert_eq!(read, records);
        }
    }

    #[test]
    fn a_mutated_batch_is_refused_or_stays_readable() {
        let mut refused = 0;
        for seed in 0..3000 {
            let mut random = StdRng::seed_from_u64(seed);
            let codec = Codec::ALL[seed as usize % 5];
            let mut bytes = build(&random_records(&mut random), codec).to_vec();
            let at = random.random_range(0..bytes.len().min(200));
            bytes[at] = random.random();
            batch::write_crc(&mut bytes);
            let Ok(valid) = validate(&bytes.into(), &RULES) else {
                refused += 1;
                continue;
            };
            let batch = Batch::first(&valid.bytes).unwrap();
            assert!(batch.crc_matches());
            assert_eq!(batch.info, valid.info);
            let latest = batch.info.max_timestamp;
            assert!(
                batch.find_time(latest, Offset(0)).unwrap().is_some() || latest == NO_TIMESTAMP
            );
        }
        assert!(refused > 1000);
    }

    #[test]
    fn append_time_replaces_every_timestamp() {
        let bytes = build(&[Record { timestamp: i64::MAX, ..Default::default() }], Codec::Gzip);
        assert!(matches!(validate(&bytes, &RULES), Err(BatchError::Timestamps(at)) if at == [0]));
        let valid = validate(&bytes, &Rules { append_time: true, ..RULES }).unwrap();
        let batch = Batch::first(&valid.bytes).unwrap();
        assert!(batch.crc_matches());
        assert_eq!(batch.find_time(0, Offset(0)).unwrap(), Some((Offset(0), 5000)));
    }

    #[test]
    fn raw_snappy_is_accepted_and_its_claimed_size_is_checked() {
        let records = random_records(&mut StdRng::seed_from_u64(1));
        let (plain, framed) = (build(&records, Codec::None), build(&records, Codec::Snappy));
        let raw = snap::raw::Encoder::new().compress_vec(&plain[HEADER_BYTES..]).unwrap();
        assert!(validate(&with_payload(&framed, &raw), &RULES).is_ok());
        let liar = with_payload(&framed, b"\xff\xff\xff\xff\x0f\0");
        let error = validate(&liar, &RULES).unwrap_err();
        assert!(error.to_string().contains("impossible size"), "{error}");
    }

    #[test]
    fn decompression_stops_at_its_limit() {
        let bomb = [Record { value: Some(vec![0; 1 << 20]), ..Default::default() }];
        let result = validate(&build(&bomb, Codec::Zstd), &Rules { max_plain_bytes: 999, ..RULES });
        assert!(matches!(result, Err(BatchError::Record(RecordError::TooLarge(999)))));
    }
}
