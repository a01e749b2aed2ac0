//! How a transaction ends: its coordinator's decision, and the marker that a partition gets.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    ProducerId, TransactionNumber,
    batch::{CONTROL, Producer, TRANSACTIONAL},
    builder::BatchBuilder,
    compression::Codec,
    records::Record,
};

/// The producer that holds a transactional id, or claims to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerIdAndEpoch {
    pub id: ProducerId,
    pub epoch: i16,
}

/// The end of a producer's transaction. It also vouches for the unbroken run of commits before it,
/// so that a restore needs only the newest that it can find.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Decision {
    pub number: TransactionNumber,
    pub last_aborted: TransactionNumber,
}

impl Decision {
    pub fn next_number(self) -> TransactionNumber {
        TransactionNumber(self.number.0 + 1)
    }

    pub fn next(self, commits: bool) -> Self {
        let number = self.next_number();
        Self { number, last_aborted: if commits { self.last_aborted } else { number } }
    }

    /// The decision of a transaction of which nothing else is known.
    pub fn only(number: TransactionNumber, commits: bool) -> Self {
        Self { number, last_aborted: TransactionNumber(number.0 - u64::from(commits)) }
    }

    pub fn commits(self) -> bool {
        self.last_aborted != self.number
    }

    /// Whether transaction `number` committed, if this tells.
    pub fn says_of(self, number: TransactionNumber) -> Option<bool> {
        (self.last_aborted..=self.number).contains(&number).then_some(number != self.last_aborted)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: ProducerIdAndEpoch,
    pub decision: Decision,
    pub coordinator_epoch: i32,
}

impl Marker {
    /// Kafka's control batch.
    pub fn batch(&self, timestamp: i64) -> Bytes {
        let mut builder = BatchBuilder::default();
        builder.push(&Record {
            key: Some(vec![0, 0, 0, self.decision.commits().into()]),
            value: Some([&[0, 0], &self.coordinator_epoch.to_be_bytes()[..]].concat()),
            timestamp,
            ..Default::default()
        });
        let ProducerIdAndEpoch { id, epoch } = self.producer;
        let producer = Producer { id, epoch, base_sequence: -1 };
        builder.finish_with(TRANSACTIONAL | CONTROL, Codec::None, Some(producer))
    }
}

/// The coordinator's epoch in the abort that a mirror writes where its source no longer has a transaction's end.
pub const IN_DOUBT: i32 = i32::MIN;

/// Of a marker.
pub fn coordinator_epoch(record: &Record) -> Option<i32> {
    Some(i32::from_be_bytes(*record.value.as_ref()?.get(2..)?.first_chunk()?))
}

/// Whether a control record's key is that of an abort marker.
pub fn is_abort(record: &Record) -> bool {
    matches!(record.key.as_deref(), Some([_, _, 0, 0, ..]))
}
