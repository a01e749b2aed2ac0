//! The metastore's keys. Their bytes sort as lookups need, and are a stored format.

use alluvion_protocol::{Offset, PartitionId, TopicId};
use alluvion_storage::l1::{Extent, L1Id};
use bytes::Buf;

/// The tags of what checkpoints hold. The rest is bookkeeping of this cluster's Raft group.
pub(super) const RECORD_TAGS: std::ops::Range<u8> = b'a'..b'z' + 1;
/// Followed by a record's key: the index of its last change, until a checkpoint has that.
pub(super) const CHANGED_TAG: u8 = b'C';

pub(super) const L1_STATE_TAG: u8 = b'p';
pub(super) const UNSETTLED_TAG: u8 = b'u';

#[derive(Debug, Clone, Copy)]
pub(super) enum Key {
    /// An `Aborted` transaction, by the offset of its marker.
    Aborted(PartitionId, Offset),
    /// What is `ResumeState` for a partition.
    ResumeState(PartitionId),
    /// A topic that has been dropped.
    Dropped(TopicId),
    /// An `Extent`, by its last offset.
    Extent(PartitionId, Offset),
    /// A live file's id and state, by its number.
    File(u64),
    /// A searchable topic's `Catalog`.
    Catalog(TopicId),
    /// A live `Fragment`, by its file's number.
    Fragment(TopicId, u64),
    /// A partition's `Coverage` by fragments.
    Coverage(PartitionId),
    /// How far a partition has been `Cleaned`.
    Cleaned(PartitionId),
    /// A `Loss`, by its first offset.
    Loss(PartitionId, Offset),
    /// The number of the next file.
    NextFile,
    /// A file that is kept, though nothing accounts for it.
    Kept(L1Id),
    /// A partition's `L1State`.
    L1State(PartitionId),
    /// The number of the next file when a mirrored partition was sealed.
    Sealed(PartitionId),
    /// The base offset of an extent whose max timestamp beats all before it, by that timestamp.
    Time(PartitionId, i64),
    /// A registered or dead file's id and state, by its number.
    Unsettled(u64),
}

fn ordered(number: i64) -> [u8; 8] {
    (number as u64 ^ 1 << 63).to_be_bytes()
}

impl Key {
    pub fn of(extent: &Extent) -> Self {
        Self::Extent(extent.partition, Offset(extent.end_offset.0 - 1))
    }

    pub fn partition_in(mut key: &[u8]) -> Option<PartitionId> {
        key.try_get_u8().ok()?;
        Some(PartitionId {
            topic: TopicId::fixed(key.try_get_u128().ok()?),
            index: key.try_get_i32().ok()?,
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let of = |tag: u8, partition: PartitionId, rest: &[u8]| {
            [&[tag][..], partition.topic.0.as_bytes(), &partition.index.to_be_bytes(), rest]
                .concat()
        };
        match self {
            Self::Aborted(partition, last) => of(b'a', partition, &ordered(last.0)),
            Self::ResumeState(partition) => of(b'c', partition, &[]),
            Self::Dropped(topic) => [b"d", &topic.0.as_bytes()[..]].concat(),
            Self::Extent(partition, last) => of(b'e', partition, &ordered(last.0)),
            Self::File(number) => [b"f", &number.to_be_bytes()[..]].concat(),
            Self::Catalog(topic) => [b"g", &topic.0.as_bytes()[..]].concat(),
            Self::Fragment(topic, number) => {
                [b"h", &topic.0.as_bytes()[..], &number.to_be_bytes()].concat()
            }
            Self::Coverage(partition) => of(b'i', partition, &[]),
            Self::Cleaned(partition) => of(b'k', partition, &[]),
            Self::Loss(partition, first) => of(b'l', partition, &ordered(first.0)),
            Self::NextFile => vec![b'n'],
            Self::Kept(file) => {
                [b"o", &file.incarnation.0.to_be_bytes()[..], &file.number.to_be_bytes()].concat()
            }
            Self::L1State(partition) => of(L1_STATE_TAG, partition, &[]),
            Self::Sealed(partition) => of(b's', partition, &[]),
            Self::Time(partition, timestamp) => of(b't', partition, &ordered(timestamp)),
            Self::Unsettled(number) => [&[UNSETTLED_TAG], &number.to_be_bytes()[..]].concat(),
        }
    }
}
