//! What a produced batch may hold, and what is stored of it.

use alluvion_harness::kafka::batch_of;
use alluvion_protocol::{
    batch::{HEADER_BYTES, write_crc},
    compression::Codec,
    records::Record,
};
use bytes::Bytes;

use super::log::{producer, record};
use crate::differential::pair::Pair;

const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const FLAGS: usize = 22;
const LAST_OFFSET_DELTA: usize = 23;
const MAX_TIMESTAMP: usize = 35;
const RECORD_COUNT: usize = 57;

/// `batch` with `bytes` written at `at`, and a CRC to match.
fn patched(batch: &[u8], at: usize, bytes: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    write_crc(&mut batch);
    batch.into()
}

fn flagged(batch: &[u8], flag: u8) -> Bytes {
    patched(batch, FLAGS, &[batch[FLAGS] | flag])
}

fn with_payload(batch: &[u8], payload: &[u8]) -> Bytes {
    let batch = [&batch[..HEADER_BYTES], payload].concat();
    patched(&batch, LENGTH, &(batch.len() as u32 - 12).to_be_bytes())
}

/// Compresses a batch whose records are in the plain.
fn compressed(batch: &[u8], codec: Codec) -> Bytes {
    let mut payload = Vec::new();
    codec.compress(&batch[HEADER_BYTES..], &mut payload).unwrap();
    flagged(&with_payload(batch, &payload), codec as u8)
}

async fn offer(pair: &mut Pair, case: &str, topic: &str, batch: Bytes) {
    pair.check(case, &pair.produce(&[(topic, 0, batch)])).await;
}

pub async fn well_formed(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    pair.create("small", 1, &[("max.message.bytes", "200")]).await;
    let timestamp = pair.earlier_ms();
    let headers = vec![(b"h".into(), None), (b"h".into(), Some(vec![])), (vec![], Some(vec![1]))];
    let records = [
        Record { timestamp, ..Default::default() },
        Record { timestamp, key: Some(vec![]), value: Some(vec![]), headers, ..Default::default() },
        record(timestamp - 5, 3000),
    ];
    for codec in Codec::ALL {
        offer(pair, &format!("{codec:?}"), "a", batch_of(&records, codec, None)).await;
    }
    let batch = pair.plain(&[0, 1]);
    offer(pair, "a leader epoch", "a", patched(&batch, LEADER_EPOCH, &7i32.to_be_bytes())).await;
    offer(pair, "an unused flag", "a", patched(&batch, FLAGS - 1, &[1])).await;
    let literal = &batch[HEADER_BYTES..][..];
    let raw = [&[literal.len() as u8, 60 << 2, literal.len() as u8 - 1], literal].concat();
    offer(pair, "raw snappy", "a", flagged(&with_payload(&batch, &raw), Codec::Snappy as u8)).await;
    pair.read_back("read back", "a", 0).await;
    for value_bytes in [127, 128] {
        let batch = batch_of(&[record(timestamp, value_bytes)], Codec::None, None);
        offer(pair, &format!("{} bytes of 200", batch.len()), "small", batch).await;
    }
    let shrunk = batch_of(&[record(timestamp, 5000)], Codec::Gzip, None);
    offer(pair, "small once compressed", "small", shrunk).await;
}

pub async fn malformed(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    pair.create("b", 1, &[]).await;
    let good = pair.plain(&[0, 1]);
    let number = |at, value: i32| patched(&good, at, &value.to_be_bytes());
    let mut bad_crc = good.to_vec();
    bad_crc[CRC] ^= 1;
    let empty =
        patched(&with_payload(&number(RECORD_COUNT, 0), &[]), LAST_OFFSET_DELTA, &[0xff; 4]);
    for (case, batch) in [
        ("no bytes", Bytes::new()),
        ("a few bytes", good.slice(..10)),
        ("part of a header", good.slice(..40)),
        ("part of a batch", good.slice(..good.len() - 1)),
        ("two batches", [&good[..], &good].concat().into()),
        ("a wrong CRC", bad_crc.into()),
        ("a base offset", patched(&good, 7, &[5])),
        ("a tiny length", number(LENGTH, 5)),
        ("a short length", number(LENGTH, 30)),
        ("a negative length", number(LENGTH, -1)),
        ("magic 0", patched(&good, MAGIC, &[0])),
        ("magic 1", patched(&good, MAGIC, &[1])),
        ("magic 3", patched(&good, MAGIC, &[3])),
        ("an unknown codec", flagged(&good, 5)),
        ("a control batch", flagged(&good, 1 << 5)),
        ("no records", empty),
        ("a count too high", number(RECORD_COUNT, 3)),
        ("a negative count", number(RECORD_COUNT, -1)),
        ("a last offset too high", number(LAST_OFFSET_DELTA, 2)),
        (
            "a transactional batch",
            flagged(&pair.batch(&[0], Codec::None, producer(7, 0, 0)), 1 << 4),
        ),
        ("not gzip", flagged(&good, Codec::Gzip as u8)),
        ("not snappy", flagged(&good, Codec::Snappy as u8)),
        ("not lz4", flagged(&good, Codec::Lz4 as u8)),
        ("not zstd", flagged(&good, Codec::Zstd as u8)),
    ] {
        offer(pair, case, "a", batch).await;
    }

    // A record: its length, attributes, timestamp and offset deltas, key, value and headers.
    let one = pair.plain(&[0]);
    let counted = |count: i32| {
        patched(&number(RECORD_COUNT, count), LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
    };
    for (case, batch) in [
        ("fewer records than counted", counted(3)),
        ("more records than counted", counted(1)),
        ("a record cut short", with_payload(&one, &[12, 0, 0, 0, 1])),
        ("a record with bytes to spare", with_payload(&one, &[14, 0, 0, 0, 1, 1, 0, 0])),
        ("a key longer than its record", with_payload(&one, &[12, 0, 0, 0, 40, 1, 0])),
        ("a negative header count", with_payload(&one, &[12, 0, 0, 0, 1, 1, 1])),
        ("a null header key", with_payload(&one, &[16, 0, 0, 0, 1, 1, 2, 1, 1])),
    ] {
        offer(pair, &format!("{case}, compressed"), "a", compressed(&batch, Codec::Gzip)).await;
        offer(pair, case, "a", batch).await;
    }
    pair.read_back("read back", "a", 0).await;
    let mixed = pair.produce(&[("a", 0, number(RECORD_COUNT, 3)), ("b", 0, good.clone())]);
    pair.check("beside a good batch", &mixed).await;
    offer(pair, "bytes after the batch", "b", [&good[..], &[0; 5]].concat().into()).await;
    offer(pair, "part of a second batch", "b", [&good[..], &good[..70]].concat().into()).await;
    pair.read_back("the good batches", "b", 0).await;
    let misplaced = with_payload(&one, &[12, 0, 0, 6, 1, 1, 0]);
    offer(pair, "a wrong offset delta, compressed", "a", compressed(&misplaced, Codec::Gzip)).await;
    offer(pair, "a wrong offset delta", "a", misplaced).await;
}

pub async fn timestamps(pair: &mut Pair) {
    const HOUR: i64 = 3_600_000;
    pair.create("a", 1, &[]).await;
    pair.create("stamped", 1, &[("message.timestamp.type", "LogAppendTime")]).await;
    pair.create("recent", 1, &[("message.timestamp.before.max.ms", "36000000")]).await;
    for codec in [Codec::None, Codec::Lz4] {
        let at = |times: &[i64]| pair.batch(times, codec, None);
        let (earlier, ordinary) = (pair.earlier_ms(), at(&[5, 9, 1]));
        let claiming = |max: i64| patched(&ordinary, MAX_TIMESTAMP, &max.to_be_bytes());
        let cases = [
            ("out of order", ordinary.clone()),
            ("none", at(&[-earlier - 1])),
            ("a maximum too low", claiming(earlier)),
            ("a maximum too high", claiming(earlier + 99)),
            ("stamped by the client", flagged(&ordinary, 1 << 3)),
            ("in the future", at(&[0, 9 * HOUR, 1, 10 * HOUR])),
            ("in the past", at(&[0, -20 * HOUR])),
        ];
        for (case, batch) in cases {
            for topic in ["a", "stamped", "recent"] {
                offer(pair, &format!("{case}, {codec:?}"), topic, batch.clone()).await;
            }
        }
    }
    for topic in ["a", "stamped", "recent"] {
        pair.read_back("read back", topic, 0).await;
    }
}

pub async fn decompressed_size(pair: &mut Pair) {
    pair.round = 12;
    let limit = ("max.decompressed.message.bytes", "1000");
    pair.create("a", 1, &[limit]).await;
    pair.create("recompressed", 1, &[limit, ("compression.type", "lz4")]).await;
    for topic in ["a", "recompressed"] {
        for codec in Codec::ALL {
            // A record takes 10 bytes beside its value and its own length.
            for sizes in [&[900, 900][..], &[989], &[990], &[991], &[5, 2000]] {
                let records: Vec<_> =
                    sizes.iter().map(|size| record(pair.earlier_ms(), *size)).collect();
                let request = pair.produce(&[(topic, 0, batch_of(&records, codec, None))]);
                pair.check(&format!("{sizes:?} in {codec:?} to {topic}"), &request).await;
            }
        }
    }
}
