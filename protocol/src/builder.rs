//! Writes record batches, as a producer does.

use bytes::{BufMut, Bytes};

use crate::{
    LeaderEpoch, Offset,
    batch::{self, BatchInfo, HEADER_BYTES, NO_TIMESTAMP, PREFIX_BYTES, Producer},
    compression::Codec,
    records::Record,
};

#[derive(Default)]
pub struct BatchBuilder {
    plain: Vec<u8>,
    count: i32,
    pub(crate) base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    /// Adds a record at the next offset, whatever offset it names.
    pub fn push(&mut self, record: &Record) {
        self.push_at(self.count, record);
    }

    /// `delta` is the record's distance from the batch's base offset.
    pub(crate) fn push_at(&mut self, delta: i32, record: &Record) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (record.timestamp, NO_TIMESTAMP);
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        let mut body = vec![0];
        put_varint(&mut body, record.timestamp.wrapping_sub(self.base_timestamp));
        put_varint(&mut body, delta.into());
        put_field(&mut body, record.key.as_deref());
        put_field(&mut body, record.value.as_deref());
        put_varint(&mut body, record.headers.len() as i64);
        for (name, value) in &record.headers {
            put_field(&mut body, Some(name));
            put_field(&mut body, value.as_deref());
        }
        put_field(&mut self.plain, Some(&body));
        self.count += 1;
    }

    pub(crate) fn push_encoded(&mut self, record: &[u8]) {
        self.plain.extend_from_slice(record);
        self.count += 1;
    }

    pub fn count(&self) -> i32 {
        self.count
    }

    /// The batch's size if it were finished now, uncompressed.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.plain.len()
    }

    pub fn finish(self, codec: Codec, producer: Option<Producer>) -> Bytes {
        self.finish_with(0, codec, producer)
    }

    /// `flags` are the attributes other than the codec.
    pub fn finish_with(self, flags: i16, codec: Codec, producer: Option<Producer>) -> Bytes {
        let (attributes, offsets) = (flags | codec as i16, self.count as u32);
        let max_timestamp = self.max_timestamp;
        self.seal(BatchInfo { attributes, offsets, max_timestamp, producer, ..Default::default() })
    }

    /// Takes all of the header from `info` but the size.
    pub(crate) fn seal(self, info: BatchInfo) -> Bytes {
        let (mut out, producer) = (vec![0; PREFIX_BYTES], info.producer);
        out.put_i8(2);
        out.put_u32(0);
        out.put_i16(info.attributes);
        out.put_u32(info.offsets.wrapping_sub(1));
        out.put_i64(self.base_timestamp);
        out.put_i64(info.max_timestamp);
        out.put_i64(producer.map_or(-1, |producer| producer.id.0));
        out.put_i16(producer.map_or(-1, |producer| producer.epoch));
        out.put_i32(producer.map_or(-1, |producer| producer.base_sequence));
        out.put_i32(self.count);
        let codec = info.codec().unwrap_or(Codec::None);
        codec.compress(&self.plain, &mut out).expect("compressing into memory cannot fail");
        let prefix = batch::prefix(Offset(0), out.len() as u32, LeaderEpoch(-1));
        out[..PREFIX_BYTES].copy_from_slice(&prefix);
        batch::write_crc(&mut out);
        out.into()
    }
}

/// A batch with no records that spans `offsets`, 2³¹ at most. It takes a consumer past them.
pub fn gap(offsets: u32) -> Bytes {
    let (max_timestamp, producer, transaction) = (NO_TIMESTAMP, None, None);
    let info = BatchInfo { offsets, max_timestamp, producer, transaction, ..Default::default() };
    BatchBuilder { base_timestamp: NO_TIMESTAMP, ..Default::default() }.seal(info)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |field| field.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    put_unsigned_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub(crate) fn put_unsigned_varint(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}
