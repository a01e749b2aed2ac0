//! Kafka's message formats 0 and 1, which only a mirror meets. They become batches with the same records.

use std::io::Read;

use bytes::{Buf, Bytes};
use twox_hash::XxHash32;

use crate::{
    LeaderEpoch, Offset,
    batch::{
        self, APPEND_TIME, Batch, BatchInfo, FRAMING_BYTES, MAGIC_AT, NO_TIMESTAMP, PREFIX_BYTES,
    },
    builder::BatchBuilder,
    compression::Codec,
    records::{MAX_PLAIN_BYTES, Record},
};

/// Messages that were not compressed are gathered into batches of about this size.
const BATCH_BYTES: usize = 64 << 10;

/// The place of the checksum in the header of an LZ4 frame. A flag says whether the content's size precedes it.
fn lz4_checksum_at(frame: &[u8]) -> Option<usize> {
    Some(if frame.get(4)? & 0x08 == 0 { 6 } else { 14 })
}

struct Message {
    magic: u8,
    attributes: i16,
    record: Record,
}

/// Takes a batch or a message from the front of `bytes`, if all of it is there.
fn next_entry<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = usize::try_from(bytes.get(8..)?.try_get_i32().ok()?).ok()?;
    bytes.split_off(..FRAMING_BYTES + size)
}

fn field(bytes: &mut &[u8]) -> Option<Option<Vec<u8>>> {
    let Ok(size) = usize::try_from(bytes.try_get_i32().ok()?) else { return Some(None) };
    Some(Some(bytes.split_off(..size)?.to_vec()))
}

fn parse(mut entry: &[u8]) -> Option<Message> {
    let (offset, _, crc) =
        (entry.try_get_i64().ok()?, entry.try_get_i32(), entry.try_get_u32().ok()?);
    let mut sum = flate2::Crc::new();
    sum.update(entry);
    let magic =
        entry.try_get_u8().ok().filter(|magic| *magic < 2 && sum.sum() == crc && offset >= 0)?;
    let attributes = entry.try_get_u8().ok()?.into();
    let timestamp = if magic == 1 { entry.try_get_i64().ok()? } else { NO_TIMESTAMP };
    let (key, value) = (field(&mut entry)?, field(&mut entry)?);
    let record = Record { offset: Offset(offset), timestamp, key, value, headers: Vec::new() };
    Some(Message { magic, attributes, record })
}

/// The records of a compressed message, with their own offsets.
fn unwrap(
    codec: Codec,
    Message { magic, record: wrapper, .. }: &mut Message,
) -> Option<Vec<Record>> {
    let (mut packed, mut plain) = (wrapper.value.take()?, Vec::new());
    if (codec, *magic) == (Codec::Lz4, 0) {
        // Format 0 took the frame's magic number into that checksum, which no other reader accepts.
        let at = lz4_checksum_at(&packed)?;
        *packed.get_mut(at)? = (XxHash32::oneshot(0, packed.get(4..at)?) >> 8) as u8;
    }
    codec.decompress(&packed).ok()?.take(MAX_PLAIN_BYTES).read_to_end(&mut plain).ok()?;
    let (mut rest, mut records) = (&plain[..], Vec::new());
    while !rest.is_empty() {
        records.push(parse(next_entry(&mut rest)?)?.record);
    }
    // In format 1 they count from the first, and the wrapper has the offset of the last.
    let base = if *magic == 1 { wrapper.offset.0 - records.last()?.offset.0 } else { 0 };
    for record in &mut records {
        record.offset.0 = record.offset.0.checked_add(base)?;
    }
    Some(records)
}

/// `append_time` is the one timestamp of all the records, if the broker set that.
fn build(records: &[Record], codec: Codec, append_time: Option<i64>) -> Option<Bytes> {
    let (mut builder, base) = (BatchBuilder::default(), records.first()?.offset);
    let delta = |record: &Record| i32::try_from(record.offset.0 - base.0).ok();
    records.is_sorted_by(|a, b| a.offset < b.offset).then_some(())?;
    for record in records {
        builder.push_at(delta(record)?, record);
    }
    let mut bytes = Vec::from(builder.seal(BatchInfo {
        attributes: codec as i16 | append_time.map_or(0, |_| APPEND_TIME),
        offsets: delta(records.last()?)? as u32 + 1,
        max_timestamp: append_time.or(records.iter().map(|it| it.timestamp).max())?,
        ..Default::default()
    }));
    let prefix = batch::prefix(base, bytes.len() as u32, LeaderEpoch(-1));
    bytes[..PREFIX_BYTES].copy_from_slice(&prefix);
    Some(bytes.into())
}

/// Makes batches of what a fetch from offset `from` has brought, and leaves out a last one that is cut
/// short. Those that are batches already are not copied. `None` if a checksum or a size is wrong.
pub fn into_batches(fetched: &Bytes, from: Offset) -> Option<Vec<Bytes>> {
    let (mut rest, mut batches) = (&fetched[..], Vec::new());
    let (mut loose, mut loose_bytes) = (Vec::<Record>::new(), 0);
    loop {
        let entry = next_entry(&mut rest);
        let message = match entry {
            Some(entry) if *entry.get(MAGIC_AT)? < 2 => Some(parse(entry)?),
            _ => None,
        };
        let is_near =
            |it: &Record| loose.first().is_none_or(|first| it.offset.0 - first.offset.0 < 1 << 30);
        let joins = message.as_ref().is_some_and(|it| it.attributes == 0 && is_near(&it.record));
        if !loose.is_empty() && (!joins || loose_bytes >= BATCH_BYTES) {
            batches.push(build(&std::mem::take(&mut loose), Codec::None, None)?);
            loose_bytes = 0;
        }
        let Some(entry) = entry else { return Some(batches) };
        match message {
            None => {
                let is_sound = |it: &Batch<'_>| {
                    entry[MAGIC_AT] == 2
                        && it.crc_matches()
                        && it.info.offsets > 0
                        && (0..i64::MAX / 2).contains(&it.base_offset.0)
                };
                if Batch::first(entry).filter(is_sound)?.end_offset() > from {
                    batches.push(fetched.slice_ref(entry));
                }
            }
            Some(message) if message.record.offset < from => {}
            Some(message) if message.record.offset.0 >= i64::MAX / 2 => return None,
            Some(message) if message.attributes == 0 => {
                loose_bytes += entry.len();
                loose.push(message.record);
            }
            Some(mut message) => {
                let append_time =
                    (message.attributes & APPEND_TIME != 0).then_some(message.record.timestamp);
                let codec = Codec::from_id(message.attributes & 7)?;
                let mut records = match codec {
                    Codec::None => vec![message.record],
                    _ => unwrap(codec, &mut message)?,
                };
                records.retain(|record| record.offset >= from);
                batches.push(build(&records, codec, append_time)?);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn message(magic: u8, attributes: u8, offset: i64, value: &[u8]) -> Vec<u8> {
        let mut body = vec![magic, attributes];
        (magic == 1).then(|| body.put_i64(1000 + offset));
        body.put_i32(-1);
        body.put_i32(value.len() as i32);
        body.extend(value);
        let mut sum = flate2::Crc::new();
        sum.update(&body);
        [
            &offset.to_be_bytes()[..],
            &(body.len() as u32 + 4).to_be_bytes(),
            &sum.sum().to_be_bytes(),
            &body,
        ]
        .concat()
    }

    #[test]
    fn any_mix_of_old_messages_keeps_its_offsets_and_a_damaged_one_is_refused() {
        for mut random in (0..200).map(StdRng::seed_from_u64) {
            let (mut log, mut offsets) = (Vec::new(), vec![random.random_range(0..99)]);
            log.extend(message(0, 0, offsets[0], &offsets[0].to_be_bytes()));
            for _ in 0..random.random_range(0..9) {
                let (magic, codec) =
                    (random.random_range(0..2), Codec::ALL[random.random_range(0..4)]);
                let (first, mut inner) = (offsets[offsets.len() - 1] + 1, Vec::new());
                for _ in 0..random.random_range(1..4) {
                    let offset: i64 = offsets[offsets.len() - 1] + random.random_range(1..4);
                    let is_relative = magic == 1 && codec != Codec::None;
                    inner.extend(message(
                        magic,
                        0,
                        offset - if is_relative { first } else { 0 },
                        &offset.to_be_bytes(),
                    ));
                    offsets.push(offset);
                }
                let mut packed = Vec::new();
                codec.compress(&inner, &mut packed).unwrap();
                if (codec, magic) == (Codec::Lz4, 0) {
                    let at = lz4_checksum_at(&packed).unwrap();
                    packed[at] ^= 0x55;
                }
                let wrapper = message(magic, codec as u8, offsets[offsets.len() - 1], &packed);
                log.extend(if codec == Codec::None { inner } else { wrapper });
            }
            let (from, mut read) = (offsets[random.random_range(0..offsets.len())], Vec::new());
            let fetched = [&log[..], &log[..20]].concat().into();
            for bytes in into_batches(&fetched, Offset(from)).unwrap() {
                let batch = Batch::first(&bytes).filter(Batch::crc_matches).unwrap();
                let scanned = batch.scan(MAX_PLAIN_BYTES, |record: Record| {
                    assert_eq!(record.value.unwrap(), record.offset.0.to_be_bytes());
                    read.push(record.offset.0);
                });
                assert_eq!(
                    (scanned.is_ok(), read.last()),
                    (true, Some(&(batch.end_offset().0 - 1)))
                );
            }
            offsets.retain(|offset| *offset >= from);
            assert_eq!(read, offsets);
            *log.last_mut().unwrap() ^= 1;
            assert_eq!(into_batches(&log.into(), Offset(0)), None);
        }
    }
}
