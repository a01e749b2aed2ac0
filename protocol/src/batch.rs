//! A view of Kafka's record batch (magic 2) that leaves the bytes as they are.

use std::ops::Range;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::{
    LeaderEpoch, Offset, ProducerId, TransactionNumber, compression::Codec, envelope::checksum,
};

pub const HEADER_BYTES: usize = 61;
/// The base offset, length and leader epoch, which lie outside the CRC.
pub const PREFIX_BYTES: usize = 16;
/// The base offset and length, which the length does not count.
pub(crate) const FRAMING_BYTES: usize = 12;
pub(crate) const MAGIC_AT: usize = 16;
const CRC: Range<usize> = 17..21;
const ATTRIBUTES: Range<usize> = 21..23;
const MAX_TIMESTAMP: Range<usize> = 35..43;

pub(crate) const APPEND_TIME: i16 = 1 << 3;
pub const TRANSACTIONAL: i16 = 1 << 4;
pub(crate) const CONTROL: i16 = 1 << 5;

pub const NO_TIMESTAMP: i64 = -1;

/// The idempotent producer of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
    pub base_sequence: i32,
}

/// The header fields that replicas need to place a batch without seeing its bytes.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchInfo {
    pub size: u32,
    pub attributes: i16,
    /// How many offsets the batch spans.
    pub offsets: u32,
    pub max_timestamp: i64,
    pub producer: Option<Producer>,
    /// Not in the header: the broker learns it from the transaction's coordinator.
    pub transaction: Option<TransactionNumber>,
}

impl BatchInfo {
    pub fn codec(&self) -> Option<Codec> {
        Codec::from_id(self.attributes & 7)
    }

    /// Whether the batch is only a header. Compaction, a repair and a restore leave such batches.
    pub fn is_empty(&self) -> bool {
        self.size as usize == HEADER_BYTES
    }

    pub fn has_append_time(&self) -> bool {
        self.attributes & APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub bytes: &'a [u8],
    pub base_offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub base_timestamp: i64,
    pub record_count: i32,
    pub info: BatchInfo,
}

impl<'a> Batch<'a> {
    /// Reads the header of the batch that `bytes` begins with, if all of that batch is there.
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let mut header = bytes.get(..HEADER_BYTES)?;
        let base_offset = Offset(header.get_i64());
        let size = usize::try_from(header.get_i32()).ok()? + FRAMING_BYTES;
        let bytes = bytes.get(..size).filter(|_| size >= HEADER_BYTES)?;
        let leader_epoch = LeaderEpoch(header.get_i32());
        header.advance(CRC.end - MAGIC_AT);
        let attributes = header.get_i16();
        let offsets = u32::try_from(i64::from(header.get_i32()) + 1).unwrap_or(0);
        let base_timestamp = header.get_i64();
        let max_timestamp = header.get_i64();
        let producer = Producer {
            id: ProducerId(header.get_i64()),
            epoch: header.get_i16(),
            base_sequence: header.get_i32(),
        };
        let producer = (producer.id.0 >= 0).then_some(producer);
        let size = size as u32;
        let info =
            BatchInfo { size, attributes, offsets, max_timestamp, producer, transaction: None };
        let record_count = header.get_i32();
        Some(Self { bytes, base_offset, leader_epoch, base_timestamp, record_count, info })
    }

    /// The whole batches that `bytes` begins with.
    pub fn all(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut rest = bytes;
        std::iter::from_fn(move || {
            let batch = Self::first(rest)?;
            rest = &rest[batch.bytes.len()..];
            Some(batch)
        })
    }

    pub fn end_offset(&self) -> Offset {
        self.base_offset + self.info.offsets
    }

    /// The CRC in the header. It stays the same from L0 to L1.
    pub fn crc(&self) -> u32 {
        (&self.bytes[CRC]).get_u32()
    }

    pub fn crc_matches(&self) -> bool {
        self.bytes[CRC] == checksum(&self.bytes[CRC.end..]).to_be_bytes()
    }

    /// The records, still compressed.
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }
}

/// The first bytes of a batch of `size` bytes, once it has a place in the log.
pub fn prefix(base_offset: Offset, size: u32, leader_epoch: LeaderEpoch) -> [u8; PREFIX_BYTES] {
    let mut prefix = [0; PREFIX_BYTES];
    prefix[..8].copy_from_slice(&base_offset.0.to_be_bytes());
    prefix[8..12].copy_from_slice(&(size - FRAMING_BYTES as u32).to_be_bytes());
    prefix[12..].copy_from_slice(&leader_epoch.0.to_be_bytes());
    prefix
}

/// Sets a batch's timestamp type and max timestamp, and redoes its CRC.
pub(crate) fn restamp(bytes: &mut [u8], info: &mut BatchInfo, append_time: bool, max: i64) {
    info.attributes &= !APPEND_TIME;
    info.attributes |= if append_time { APPEND_TIME } else { 0 };
    info.max_timestamp = max;
    bytes[ATTRIBUTES].copy_from_slice(&info.attributes.to_be_bytes());
    bytes[MAX_TIMESTAMP].copy_from_slice(&max.to_be_bytes());
    write_crc(bytes);
}

/// Makes a batch's CRC match its contents.
pub fn write_crc(bytes: &mut [u8]) {
    let crc = checksum(&bytes[CRC.end..]);
    bytes[CRC].copy_from_slice(&crc.to_be_bytes());
}
