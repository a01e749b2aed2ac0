//! Record batches. What is accepted must be readable, also once it has been recompressed.

use alluvion_protocol::{
    Offset,
    batch::{Batch, HEADER_BYTES, write_crc},
    builder::BatchBuilder,
    compression::Codec,
    recompress::recompress,
    records::Record,
    validate::{Rules, validate},
};
use bytes::Bytes;

const MAX_PLAIN_BYTES: u64 = 1 << 20;

pub fn sample(codec: Codec) -> Bytes {
    let mut builder = BatchBuilder::default();
    for value in ["a value", "another, and another, and another"] {
        builder.push(&Record { value: Some(value.into()), timestamp: 1000, ..Default::default() });
    }
    builder.finish(codec, None)
}

pub fn read(bytes: &[u8]) -> Vec<Record> {
    let (batch, mut records) = (Batch::first(bytes).unwrap(), Vec::new());
    assert!(batch.crc_matches());
    batch.scan(MAX_PLAIN_BYTES, |record| records.push(record)).unwrap();
    batch.find_time(1000, Offset(0)).unwrap();
    records
}

pub fn run(mode: u8, input: &[u8]) {
    let codec = |choice: u8| Codec::ALL[usize::from(choice) % Codec::ALL.len()];
    let mut bytes = sample(codec(mode >> 2)).to_vec();
    match mode % 4 {
        0 => bytes = input.to_vec(),
        1 => crate::patch(&mut bytes, input),
        2 => drop(bytes.splice(HEADER_BYTES.., input.iter().copied())),
        _ => {
            bytes.truncate(HEADER_BYTES);
            codec(mode >> 2).compress(input, &mut bytes).unwrap();
        }
    }
    if bytes.len() >= HEADER_BYTES {
        if !mode.is_multiple_of(4) {
            let length = bytes.len() as u32 - 12;
            bytes[8..12].copy_from_slice(&length.to_be_bytes());
        }
        write_crc(&mut bytes);
    }
    let rules = Rules {
        max_batch_bytes: 1 << 20,
        max_plain_bytes: MAX_PLAIN_BYTES,
        max_record_bytes: MAX_PLAIN_BYTES,
        allow_zstd: true,
        append_time: mode & 0x80 != 0,
        needs_keys: false,
        now_ms: 1000,
        max_before_ms: i64::MAX,
        max_after_ms: i64::MAX,
    };
    let Ok(valid) = validate(&bytes.into(), &rules) else { return };
    let records = read(&valid.bytes);
    assert_eq!(records.len(), valid.info.offsets as usize);
    if let Ok(again) = recompress(valid, codec(mode >> 5), 1, &rules) {
        assert_eq!(read(&again.bytes), records);
    }
}
