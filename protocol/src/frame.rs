//! Kafka frames: decoding within a bound, and encoding without copying records.

use std::{collections::BTreeSet, ops::Range, str::Utf8Error};

use anyhow::Context;
use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::protocol::{
    Decodable, Encodable,
    buf::{ByteBuf, NotEnoughBytesError},
};

use crate::{builder::put_unsigned_varint, chunks::Chunks};

/// The most fields in one request. A fetch of 100,000 partitions has 700,000.
pub const MAX_FIELDS: usize = 1_000_000;

/// Each string that is not UTF-8 has its message decoded once more. This bounds the fields of all those tries.
const MAX_TRIED_FIELDS: usize = 2 * MAX_FIELDS;

/// Decodes a message that a client sent. A one-byte field can decode to a hundred bytes, so the
/// number of fields is bounded as well as the frame.
pub fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> anyhow::Result<T> {
    decode_within(bytes, version, MAX_FIELDS).map(|(message, _)| message)
}

/// Decodes within a lower limit than [`decode`], and also returns how many fields there were.
pub fn decode_within<T: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    max_fields: usize,
) -> anyhow::Result<(T, usize)> {
    let limit = max_fields.min(MAX_FIELDS);
    let (mut not_utf8, mut tried_fields) = (BTreeSet::new(), 0);
    loop {
        let mut rest = bytes.clone();
        let mut metered =
            Metered { bytes: &mut rest, fields_left: limit, not_utf8: &not_utf8, last_place: 0 };
        let message = T::decode(&mut metered, version);
        let (fields, place) = (limit - metered.fields_left, metered.last_place);
        tried_fields += fields;
        // Only its failure tells a string from a field of bytes.
        if message.as_ref().is_err_and(|error| error.is::<Utf8Error>())
            && tried_fields < MAX_TRIED_FIELDS
            && not_utf8.insert(place)
        {
            continue;
        }
        *bytes = rest;
        let message =
            message.with_context(|| format!("it is malformed, or has more than {limit} fields"))?;
        return Ok((message, fields));
    }
}

/// Understates what remains, which is how the decoder bounds an array before it allocates one.
struct Metered<'a> {
    bytes: &'a mut Bytes,
    fields_left: usize,
    /// The places of the strings that get U+FFFD for their bad bytes, as in Kafka. A place is the number of
    /// bytes from there to the end.
    not_utf8: &'a BTreeSet<usize>,
    /// The place of the last string, or field of bytes.
    last_place: usize,
}

impl Buf for Metered<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.fields_left)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Metered<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.last_place = self.bytes.len();
        let field = ByteBuf::try_get_bytes(self.bytes, size)?;
        let is_text = self.not_utf8.contains(&self.last_place);
        let text = is_text.then(|| String::from_utf8_lossy(&field).into_owned());
        // A longer one could not be sent back in every version.
        Ok(text.filter(|text| text.len() <= i16::MAX as usize).map_or(field, Bytes::from))
    }
}

/// Encodes a header and a body, behind their size.
pub fn encode(
    header: &impl Encodable,
    header_version: i16,
    body: &impl Encodable,
    version: i16,
) -> anyhow::Result<BytesMut> {
    let mut frame = BytesMut::zeroed(4);
    header.encode(&mut frame, header_version)?;
    body.encode(&mut frame, version)?;
    let size = u32::try_from(frame.len() - 4)?;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    Ok(frame)
}

/// Puts records into a frame without copying them, which the encoder would do.
///
/// `empty` and `null` are one frame encoded twice, with each field that gets records empty and
/// then null. They differ exactly in the lengths of those fields.
pub fn splice(empty: &[u8], null: &[u8], compact: bool, records: Vec<Chunks>) -> Chunks {
    let mut body = Chunks::default();
    let mut at = 4;
    for records in records {
        let same = empty[at..].iter().zip(&null[at..]).take_while(|(a, b)| a == b).count();
        body.copy(&empty[at..at + same]);
        let mut length = Vec::new();
        if compact {
            put_unsigned_varint(&mut length, records.len() as u64 + 1);
        } else {
            length.extend((records.len() as u32).to_be_bytes());
        }
        body.copy(&length);
        body.append(records);
        at += same + if compact { 1 } else { 4 };
    }
    body.copy(&empty[at..]);
    let mut frame = Chunks::default();
    frame.copy(&(body.len() as u32).to_be_bytes());
    frame.append(body);
    frame
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::MetadataRequest;

    use super::*;

    #[test]
    fn strings_that_are_not_utf8_are_mended_and_bytes_are_not() {
        let body = b"\0\x04caf\xe9\0\0\0\x01\0\x02\xff\x80\0\0\0\x01\0\x01m\0\0\0\x01\xff";
        let mut body = Bytes::from_static(body);
        let request: kafka_protocol::messages::SyncGroupRequest = decode(&mut body, 0).unwrap();
        assert_eq!(
            [request.group_id.as_str(), &request.member_id],
            ["caf\u{fffd}", "\u{fffd}\u{fffd}"]
        );
        assert_eq!((&request.assignments[0].assignment[..], body.len()), (&b"\xff"[..], 0));
    }

    #[test]
    fn an_array_of_too_many_elements_is_refused() {
        let topics = |count: usize| {
            let body = [&(count as u32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
            decode::<MetadataRequest>(&mut body.into(), 1)
        };
        assert_eq!(topics(10_000).unwrap().topics.unwrap().len(), 10_000);
        assert!(topics(MAX_FIELDS + 1).is_err());
    }
}
