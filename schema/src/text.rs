//! What the three formats share: the limits on a decoded record, and small pieces of their encodings.

use anyhow::{Context, bail};

/// Of a decoded record, and of a walk through two schemas.
pub const MAX_DEPTH: usize = 100;
pub const MAX_FAULTS: usize = 20;
/// Of a type's full name, which is copied for each use.
pub const MAX_NAME_BYTES: usize = 400;
/// The work that one comparison of two schemas, or the encoding of one record, may take.
pub const MAX_STEPS: usize = 2_000_000;

pub const TOO_DEEP: &str = "it is nested more than 100 deep";
pub const TOO_LARGE: &str = "it would expand too much";

/// The most JSON that so many bytes may become. A few bytes can stand for billions of empty values.
pub fn max_json_bytes(encoded_bytes: usize) -> usize {
    ((256 << 10) + 128 * encoded_bytes).min(32 << 20)
}

/// Appends valid JSON without the spaces between its tokens. Its members stay in order, and its numbers exact.
pub fn compact(json: &[u8], out: &mut Vec<u8>) {
    let (mut in_string, mut is_escaped) = (false, false);
    out.extend(json.iter().filter(|byte| {
        in_string ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    }));
}

/// Takes a zigzag varint, as Avro and Protobuf's message indexes have them.
pub fn take_long(bytes: &mut &[u8]) -> anyhow::Result<i64> {
    let mut value = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first().context("it is cut short")?;
        value |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    bail!("a number has more than ten bytes")
}

pub fn put_long(out: &mut Vec<u8>, value: i64) {
    prost::encoding::encode_varint(((value << 1) ^ (value >> 63)) as u64, out);
}
