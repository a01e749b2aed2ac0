//! L0 objects: one window's batches, grouped by partition, then sections that describe them
//! without Raft, then a trailer.

use std::{collections::BTreeMap, fmt};

use alluvion_protocol::{
    BootId, ClusterEpoch, Incarnation, LeaderEpoch, NodeId, Offset, PartitionId, Stamp, TopicId,
    batch::BatchInfo,
    envelope::{self, Format, FormatError, checksum},
    transaction::Marker,
};
use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Bucket, StoreError};

const FORMAT: Format = Format { magic: *b"ALV0", version: 1 };

/// One run of one broker.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct WriterId {
    pub node: NodeId,
    pub boot: BootId,
}

/// Displays as the object's key.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct L0Id {
    pub incarnation: Incarnation,
    pub epoch: ClusterEpoch,
    pub writer: WriterId,
    /// Counts the writer's objects.
    pub sequence: u64,
}

impl fmt::Display for L0Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { incarnation, epoch, writer: WriterId { node, boot }, sequence } = self;
        write!(formatter, "{}/{node}-{:016x}-{sequence:012}", folder(*incarnation, *epoch), boot.0)
    }
}

/// The folder of an epoch's objects.
pub fn folder(incarnation: Incarnation, epoch: ClusterEpoch) -> String {
    format!("l0/{incarnation}/{epoch:012}")
}

/// The incarnation and epoch in an L0 key.
pub fn parse_key(key: &str) -> Option<(Incarnation, ClusterEpoch)> {
    let mut parts = key.strip_prefix("l0/")?.split('/');
    Some((Incarnation(parts.next()?.parse().ok()?), ClusterEpoch(parts.next()?.parse().ok()?)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct L0Object {
    pub id: L0Id,
    pub size: u32,
}

/// One partition's batches, back to back from `position`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub position: u32,
    pub batches: Vec<BatchInfo>,
    /// Whether batches before these may have gone inline, and so be in no object.
    pub follows_inline: bool,
}

/// What it takes to create a topic again if no checkpoint has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicDescriptor {
    pub id: TopicId,
    pub name: String,
    pub partitions: i32,
    /// `None` follows the cluster's default.
    pub replication_factor: Option<i16>,
    pub configs: BTreeMap<String, String>,
}

/// What became of an earlier object of the same writer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// For each batch of the span at `position`: its offset, or `None` if it was not appended.
    Decided { sequence: u64, position: u32, offsets: Vec<Option<Offset>> },
    /// The span was proposed and no answer came.
    Unknown { sequence: u64, position: u32 },
    /// The upload failed, so nothing in it was appended, even if it has landed since.
    Abandoned { sequence: u64 },
    /// A transaction that the writer coordinates has its marker at this offset, after so many batches.
    Marked { partition: PartitionId, offset: Offset, marker: Marker, batches: u32 },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sections {
    pub id: L0Id,
    pub written_at_ms: i64,
    pub spans: Vec<Span>,
    pub topics: Vec<TopicDescriptor>,
    /// The controller's entry that the writer had reached when it took `topics`.
    pub topics_version: u64,
    pub outcomes: Vec<Outcome>,
    /// How far the writer's disk and its peers' had come. Empty before cluster version 2.
    pub stamps: Vec<Stamp>,
    /// The spans that are copies of inline batches, by position, each with its first offset. Their batches
    /// have been appended already, one after the other. Empty before cluster version 2.
    pub copies: BTreeMap<u32, Offset>,
    /// The other spans that may follow inline batches, by position, each with the offset that its partition
    /// had reached when the window closed. Empty before cluster version 2.
    pub not_before: BTreeMap<u32, Offset>,
}

mod tag {
    pub const WRITER: u16 = 1;
    pub const SPANS: u16 = 2;
    pub const TOPICS: u16 = 3;
    pub const OUTCOMES: u16 = 4;
    pub const STAMPS: u16 = 5;
    pub const COPIES: u16 = 6;
    pub const NOT_BEFORE: u16 = 7;
}

/// The envelope's body. A reader skips tags that it does not know.
#[derive(Serialize, Deserialize)]
struct Footer {
    batches_checksum: u32,
    sections: BTreeMap<u16, Bytes>,
}

impl Sections {
    /// Lays out an object from its batches, which must be in the order of `self.spans`.
    pub fn build<'a>(&self, batches: impl Iterator<Item = &'a [u8]>) -> Bytes {
        let mut sections = BTreeMap::from([
            (tag::WRITER, envelope::encode(&(self.id, self.written_at_ms))),
            (tag::SPANS, envelope::encode(&self.spans)),
            (tag::TOPICS, envelope::encode(&(self.topics_version, &self.topics))),
            (tag::OUTCOMES, envelope::encode(&self.outcomes)),
        ]);
        if !self.stamps.is_empty() {
            sections.insert(tag::STAMPS, envelope::encode(&self.stamps));
        }
        for (tag, offsets) in [(tag::COPIES, &self.copies), (tag::NOT_BEFORE, &self.not_before)] {
            sections.extend((!offsets.is_empty()).then(|| (tag, envelope::encode(offsets))));
        }
        let sizes =
            self.spans.iter().flat_map(|span| &span.batches).map(|batch| batch.size as usize);
        let size: usize = sizes.chain(sections.values().map(Bytes::len)).sum();
        let mut object = Vec::with_capacity(size + 64);
        batches.for_each(|batch| object.extend_from_slice(batch));
        let footer = FORMAT.seal(&Footer { batches_checksum: checksum(&object), sections });
        object.extend_from_slice(&footer);
        object.put_u32(footer.len() as u32);
        object.into()
    }

    /// Checks every byte of an object, and reads its sections.
    pub fn open(object: &[u8]) -> Result<Self, FormatError> {
        Self::of(&Footer::open(object)?)
    }

    /// Fetches only the sections of an object, and so does not check its batches.
    pub async fn read(bucket: &Bucket, key: &str, size: u64) -> Result<Self, StoreError> {
        let end = bucket.get_footer(key, size).await?;
        let sections = Footer::split(&end).and_then(|(_, footer)| Self::of(&footer));
        sections.map_err(|reason| StoreError::damaged(key, reason))
    }

    fn of(footer: &Footer) -> Result<Self, FormatError> {
        let (id, written_at_ms) = envelope::decode(footer.section(tag::WRITER)?)?;
        let (topics_version, topics) = envelope::decode(footer.section(tag::TOPICS)?)?;
        Ok(Self {
            id,
            written_at_ms,
            spans: envelope::decode(footer.section(tag::SPANS)?)?,
            topics,
            topics_version,
            outcomes: envelope::decode(footer.section(tag::OUTCOMES)?)?,
            stamps: footer.optional(tag::STAMPS)?,
            copies: footer.optional(tag::COPIES)?,
            not_before: footer.optional(tag::NOT_BEFORE)?,
        })
    }
}

impl Footer {
    /// Splits an object into its batches and its footer.
    fn split(object: &[u8]) -> Result<(&[u8], Self), FormatError> {
        let (batches, footer) = envelope::split_footer(object)?;
        Ok((batches, FORMAT.open(footer)?))
    }

    fn open(object: &[u8]) -> Result<Self, FormatError> {
        let (batches, footer) = Self::split(object)?;
        (footer.batches_checksum == checksum(batches))
            .then_some(footer)
            .ok_or(FormatError::Checksum)
    }

    fn optional<T: DeserializeOwned + Default>(&self, tag: u16) -> Result<T, FormatError> {
        self.sections
            .get(&tag)
            .map_or_else(|| Ok(T::default()), |section| envelope::decode(section))
    }

    fn section(&self, tag: u16) -> Result<&Bytes, FormatError> {
        self.sections.get(&tag).ok_or(FormatError::Malformed)
    }
}

impl L0Object {
    /// Checks that `bytes` are this object, whole.
    pub fn verify(&self, bytes: &[u8]) -> Result<(), FormatError> {
        let (id, _): (L0Id, i64) = envelope::decode(Footer::open(bytes)?.section(tag::WRITER)?)?;
        let same = id == self.id && bytes.len() == self.size as usize;
        same.then_some(()).ok_or(FormatError::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_describes_itself_and_no_flipped_byte_passes() {
        let writer = WriterId { node: NodeId(3), boot: BootId(0xab) };
        let id = L0Id { incarnation: Incarnation(1), epoch: ClusterEpoch(7), writer, sequence: 2 };
        let info = BatchInfo { size: 70, offsets: 1, max_timestamp: 5, ..BatchInfo::default() };
        let partition = PartitionId { topic: TopicId::default(), index: 4 };
        let sections = Sections {
            stamps: vec![Stamp { node: NodeId(1), disk: alluvion_protocol::DiskId(2), writes: 3 }],
            id,
            written_at_ms: 99,
            spans: vec![Span {
                partition,
                leader_epoch: LeaderEpoch(0),
                position: 0,
                batches: vec![info],
                follows_inline: false,
            }],
            topics: Vec::new(),
            topics_version: 3,
            copies: [(0, Offset(7))].into(),
            not_before: [(70, Offset(9))].into(),
            outcomes: vec![Outcome::Abandoned { sequence: 1 }],
        };
        let bytes = sections.build([&[9; 70][..]].into_iter());
        assert_eq!(Sections::open(&bytes), Ok(sections));
        assert_eq!(id.to_string(), "l0/1/000000000007/3-00000000000000ab-000000000002");
        assert_eq!(parse_key(&id.to_string()), Some((id.incarnation, id.epoch)));

        let object = L0Object { id, size: bytes.len() as u32 };
        assert_eq!(object.verify(&bytes), Ok(()));
        assert!(L0Object { id: L0Id { sequence: 3, ..id }, ..object }.verify(&bytes).is_err());
        for at in 0..bytes.len() {
            let mut damaged = bytes.to_vec();
            damaged[at] ^= 0x10;
            assert!(object.verify(&damaged).is_err(), "byte {at}");
        }
    }
}
