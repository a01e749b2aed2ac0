//! The wrapping of every stored value: a magic, a version, a postcard body and a checksum.
//!
//! Postcard writes fields by position and variants by index. So a stored type may gain variants at
//! its end, and any other change needs a new version.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it is cut short")]
    Truncated,
    #[error("its magic number is wrong")]
    Magic,
    #[error("its checksum does not match")]
    Checksum,
    #[error("it has format version {0}, which only a newer release reads")]
    Version(u16),
    #[error("its contents are malformed")]
    Malformed,
}

impl From<FormatError> for std::io::Error {
    fn from(error: FormatError) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, format!("a stored value is damaged: {error}"))
    }
}

/// CRC-32C, the checksum of Kafka's batches and of all our formats.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// A buffer that leaves room behind a long run of bytes. Otherwise the few fields that follow such a run
/// would have all of it copied again.
struct Roomy(Vec<u8>);

impl postcard::ser_flavors::Flavor for Roomy {
    type Output = Vec<u8>;

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.reserve(bytes.len() + bytes.len() / 32);
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<Vec<u8>> {
        Ok(self.0)
    }
}

fn encode_after(start: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::serialize_with_flavor(value, Roomy(start)).expect("our types always serialise")
}

/// Bare postcard, for values inside something that already has an envelope.
pub fn encode(value: &impl Serialize) -> Bytes {
    encode_after(Vec::new(), value).into()
}

/// A sequence that is encoded as it is built, so that its items are never all in memory.
#[derive(Default)]
pub struct List {
    count: usize,
    items: Vec<u8>,
}

impl List {
    pub fn push(&mut self, item: &impl Serialize) {
        self.items = encode_after(std::mem::take(&mut self.items), item);
        self.count += 1;
    }

    pub fn push_front(&mut self, item: &impl Serialize) {
        self.items.splice(..0, encode(item));
        self.count += 1;
    }

    /// The same bytes as those of `(head, items)`, with the items in a `Vec`.
    pub fn after(mut self, head: &impl Serialize) -> Vec<u8> {
        self.items.splice(..0, encode(&(head, self.count)));
        self.items
    }
}

impl<T: Serialize> FromIterator<T> for List {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::default();
        items.into_iter().for_each(|item| list.push(&item));
        list
    }
}

/// The value that `bytes` begin with, and what follows it.
pub fn decode_start<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), FormatError> {
    postcard::take_from_bytes(bytes).map_err(|_| FormatError::Malformed)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    match decode_start(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(FormatError::Malformed),
    }
}

fn with_checksum(mut bytes: Vec<u8>) -> Bytes {
    bytes.extend(checksum(&bytes).to_be_bytes());
    bytes.into()
}

#[derive(Clone, Copy)]
pub struct Format {
    pub magic: [u8; 4],
    pub version: u16,
}

impl Format {
    pub fn seal(self, value: &impl Serialize) -> Bytes {
        with_checksum(encode_after(Vec::new(), &(self.head(), value)))
    }

    /// Seals a value whose fields are those of `head`, and then `list`.
    pub fn seal_list(self, head: &impl Serialize, list: List) -> Bytes {
        with_checksum(list.after(&(self.head(), head)))
    }

    fn head(self) -> ([u8; 4], [u8; 2]) {
        (self.magic, self.version.to_be_bytes())
    }

    /// The first fields of a value of which only the `start` has been read, and what follows them.
    pub fn open_start<T: DeserializeOwned>(self, start: &[u8]) -> Result<(T, &[u8]), FormatError> {
        let (head, body) = decode_start(start)?;
        if self.head() != head {
            return Err(FormatError::Malformed);
        }
        decode_start(body)
    }

    pub fn open<T: DeserializeOwned>(self, sealed: &[u8]) -> Result<T, FormatError> {
        let (covered, stored) = sealed.split_last_chunk().ok_or(FormatError::Truncated)?;
        let (magic, rest) = covered.split_first_chunk().ok_or(FormatError::Truncated)?;
        let (version, body) = rest.split_first_chunk().ok_or(FormatError::Truncated)?;
        if *magic != self.magic {
            return Err(FormatError::Magic);
        }
        if checksum(covered) != u32::from_be_bytes(*stored) {
            return Err(FormatError::Checksum);
        }
        match u16::from_be_bytes(*version) {
            version if version == self.version => decode(body),
            version => Err(FormatError::Version(version)),
        }
    }
}

/// Splits an object that ends in a footer, and then in the footer's size, into its body and that footer.
pub fn split_footer(object: &[u8]) -> Result<(&[u8], &[u8]), FormatError> {
    let (rest, size) = object.split_last_chunk().ok_or(FormatError::Truncated)?;
    let start = rest.len().checked_sub(u32::from_be_bytes(*size) as usize);
    Ok(rest.split_at(start.ok_or(FormatError::Malformed)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { magic: *b"TEST", version: 1 };

    #[test]
    fn any_flipped_bit_or_lost_tail_is_an_error() {
        let value = (7u64, "seven".to_owned());
        let sealed = FORMAT.seal(&value);
        assert_eq!(FORMAT.open(&sealed), Ok(value));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(FORMAT.open::<(u64, String)>(&damaged).is_err());
            assert!(FORMAT.open::<(u64, String)>(&sealed[..bit / 8]).is_err());
        }
    }

    #[test]
    fn a_list_is_stored_as_a_vec_is() {
        let items = Vec::from_iter((0..300u32).map(|number| (number, number.to_string())));
        assert_eq!(FORMAT.seal_list(&7u8, items.iter().collect()), FORMAT.seal(&(7u8, &items)));
    }

    #[test]
    fn a_newer_version_is_named() {
        let sealed = Format { version: 2, ..FORMAT }.seal(&1u8);
        assert_eq!(FORMAT.open::<u8>(&sealed), Err(FormatError::Version(2)));
    }
}
