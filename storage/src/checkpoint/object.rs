//! One checkpoint, and its stored form.

use alluvion_protocol::{
    ClusterId, Incarnation,
    envelope::{self, Format, List},
};
use bytes::Bytes;
use serde::Deserialize;

use super::Series;
use crate::{Bucket, Created, StoreError};

const FORMAT: Format = Format { magic: *b"ALVC", version: 1 };
/// The base is stored as a first record, which deletes the key that is these bytes and then the base. No
/// series has such a key, so 0.1.0 reads past it.
const BASE_TAG: [u8; 2] = [1, 255];
/// Enough for every field before the records, and for the base.
const HEAD_BYTES: u64 = 128;

/// A key without a value has been deleted.
type Record = (Bytes, Option<Bytes>);

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Checkpoint {
    pub cluster: ClusterId,
    /// Its writer's. In an earlier incarnation's series, it is a fence and holds nothing.
    pub incarnation: Incarnation,
    pub series: Series,
    pub number: u64,
    /// The last Raft entry that it reflects.
    pub index: u64,
    /// If false, `records` are the changes since the checkpoint before.
    pub full: bool,
    /// For changes, the `index` of the checkpoint before. 0.1.0 does not write it.
    #[serde(skip)]
    pub base: Option<u64>,
    pub records: Vec<Record>,
}

fn base_in((key, value): &Record) -> Option<u64> {
    envelope::decode(key.strip_prefix(&BASE_TAG).filter(|_| value.is_none())?).ok()
}

impl Checkpoint {
    pub fn open(key: &str, bytes: &[u8]) -> Result<Self, StoreError> {
        let mut opened: Self = FORMAT.open(bytes).map_err(|it| StoreError::damaged(key, it))?;
        opened.base = opened.records.first().and_then(base_in);
        opened.records.drain(..usize::from(opened.base.is_some()));
        Ok(opened)
    }

    /// Reads all but the records of an object of this `size`. Its checksum is not checked.
    pub(super) async fn get_head(
        bucket: &Bucket,
        key: &str,
        size: u64,
    ) -> Result<Self, StoreError> {
        let start = bucket.get_range(key, 0..size.min(HEAD_BYTES)).await?;
        let ((cluster, incarnation, series, number, index, full, count), rest) =
            FORMAT.open_start(&start).map_err(|it| StoreError::damaged(key, it))?;
        let first = envelope::decode_start(rest).ok().filter(|_| 0usize < count);
        let (base, records) = (first.and_then(|(first, _)| base_in(&first)), Vec::new());
        Ok(Self { cluster, incarnation, series, number, index, full, base, records })
    }

    pub fn fence(
        cluster: ClusterId,
        incarnation: Incarnation,
        series: Series,
        number: u64,
    ) -> Self {
        let records = Vec::new();
        Self { cluster, incarnation, series, number, index: 0, full: false, base: None, records }
    }

    /// Its stored form, with `records` in the place of its own.
    pub fn seal_with(&self, mut records: List) -> Bytes {
        let Self { cluster, incarnation, series, number, index, full, base, .. } = *self;
        if let Some(base) = base {
            records.push_front(&(envelope::encode(&(BASE_TAG, base)), None::<Bytes>));
        }
        FORMAT.seal_list(&(cluster, incarnation, series, number, index, full), records)
    }

    /// Writes this into the series of `of`. Returns whichever checkpoint has its number afterwards.
    pub async fn create(self, bucket: &Bucket, of: Incarnation) -> Result<Self, StoreError> {
        let sealed = self.seal_with(self.records.iter().collect());
        Ok(self.create_sealed(bucket, of, sealed).await?.0)
    }

    /// As [`Self::create`], given the stored form. Also returns that checkpoint's size.
    pub async fn create_sealed(
        self,
        bucket: &Bucket,
        of: Incarnation,
        sealed: Bytes,
    ) -> Result<(Self, u64), StoreError> {
        let (key, size) = (self.series.key(of, self.number), sealed.len() as u64);
        match bucket.create(&key, sealed).await? {
            Created::New => Ok((self, size)),
            Created::Existing(bytes) => Ok((Self::open(&key, &bytes)?, bytes.len() as u64)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_knows_of_no_base_sees_one_more_deletion() {
        let blank = Checkpoint::fence(ClusterId::default(), Incarnation(1), Series::Controller, 2);
        let record = (Bytes::from("key"), Some(Bytes::from("value")));
        let written = Checkpoint { base: Some(300), records: vec![record.clone()], ..blank };
        let sealed = written.seal_with(written.records.iter().collect());
        assert_eq!(Checkpoint::open("", &sealed).unwrap(), written);

        let plain: Checkpoint = FORMAT.open(&sealed).unwrap();
        assert_eq!(plain.records, [(Bytes::from_static(&[1, 255, 172, 2]), None), record]);
    }
}
