//! Reads a fragment by its footer. Parquet's decoder sees only bytes that have passed a checksum.

use std::{
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use alluvion_protocol::envelope::{FormatError, checksum};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, StoreError, Streamed};
use arrow_array::RecordBatch;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, Bytes, buf::Reader};
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder},
    },
    errors::ParquetError,
    file::{
        FOOTER_SIZE,
        metadata::{ParquetMetaDataReader, RowGroupMetaData},
        reader::{ChunkReader, Length},
    },
};

use super::{Checksums, FORMAT, METADATA_KEY};
use crate::{Result, inventory::Source};

pub struct Opened {
    pub source: Source,
    metadata: ArrowReaderMetadata,
    checksums: Checksums,
}

/// Some of a file's bytes, from a position on.
struct Window(u64, Bytes);

impl Length for Window {
    fn len(&self) -> u64 {
        self.0 + self.1.len() as u64
    }
}

impl ChunkReader for Window {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let within = start.checked_sub(self.0);
        self.1.get_bytes(within.ok_or(ParquetError::EOF("before the range".to_owned()))?, length)
    }
}

impl Opened {
    /// Reads the footer, with one GET.
    pub async fn open(bucket: &Arc<Bucket>, runtime: &Runtime, source: Source) -> Result<Self> {
        let footer = Self::get(bucket, &source, source.footer.position..source.size).await?;
        runtime.blocking(move || Self::of_footer(source, &footer)).await
    }

    pub async fn get(bucket: &Arc<Bucket>, source: &Source, range: Range<u64>) -> Result<Bytes> {
        let size = (range.end - range.start) as usize;
        Ok(Streamed::new(&**bucket, source.file.to_string(), range).read(size).await?)
    }

    pub fn of_footer(source: Source, footer: &[u8]) -> Result<Self> {
        let damaged = |reason| StoreError::damaged(source.file, reason);
        if checksum(footer) != source.footer.checksum {
            return Err(damaged(FormatError::Checksum).into());
        }
        let thrift = &footer[..footer.len().saturating_sub(FOOTER_SIZE)];
        let metadata = ParquetMetaDataReader::decode_metadata(thrift)?;
        let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let sealed = pairs.find(|pair| pair.key == METADATA_KEY).and_then(|it| it.value.as_ref());
        let sealed = sealed.and_then(|text| BASE64_STANDARD.decode(text).ok());
        let checksums: Checksums = FORMAT.open(&sealed.unwrap_or_default()).map_err(damaged)?;
        if checksums.file != source.file {
            return Err(damaged(FormatError::Malformed).into());
        }
        let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), Default::default())?;
        Ok(Self { source, metadata, checksums })
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub fn all_leaves(&self) -> RangeInclusive<usize> {
        0..=self.metadata.parquet_schema().num_columns() - 1
    }

    /// Where some columns of a row group lie.
    pub fn range(&self, group: usize, leaves: RangeInclusive<usize>) -> Range<u64> {
        let chunk = |leaf: usize| self.groups()[group].column(leaf).byte_range();
        let ((start, _), (last, size)) = (chunk(*leaves.start()), chunk(*leaves.end()));
        start..last + size
    }

    /// About what they take while they are decoded.
    pub fn memory_for(&self, group: usize, leaves: RangeInclusive<usize>) -> usize {
        let chunks = self.groups()[group].columns()[leaves].iter().map(|chunk| {
            let decoded = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            chunk.compressed_size() + chunk.uncompressed_size() + decoded + 8 * chunk.num_values()
        });
        chunks.sum::<i64>() as usize
    }

    /// `bytes` are those of [`Self::range`].
    pub fn check(&self, group: usize, leaves: RangeInclusive<usize>, bytes: &[u8]) -> Result<()> {
        let start = self.range(group, leaves.clone()).start;
        for leaf in leaves {
            let chunk = self.range(group, leaf..=leaf);
            let chunk = bytes.get((chunk.start - start) as usize..(chunk.end - start) as usize);
            if chunk.map(checksum) != Some(self.checksums.chunks[group][leaf]) {
                return Err(StoreError::damaged(self.source.file, FormatError::Checksum).into());
            }
        }
        Ok(())
    }

    /// Blocks.
    pub fn decode(
        &self,
        group: usize,
        leaves: RangeInclusive<usize>,
        bytes: Bytes,
    ) -> Result<RecordBatch> {
        self.check(group, leaves.clone(), &bytes)?;
        let window = Window(self.range(group, leaves.clone()).start, bytes);
        let mut batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(window, self.metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves))
                .with_batch_size(self.groups()[group].num_rows() as usize)
                .build()?;
        Ok(batches
            .next()
            .ok_or(StoreError::damaged(self.source.file, FormatError::Malformed))??)
    }
}

/// All the row groups of a fragment, one at a time, with one GET.
pub struct Sequence {
    pub opened: Arc<Opened>,
    body: Streamed,
    groups: Range<usize>,
}

impl Sequence {
    pub async fn open(bucket: &Arc<Bucket>, runtime: &Runtime, source: Source) -> Result<Self> {
        let opened = Arc::new(Opened::open(bucket, runtime, source).await?);
        let Source { file, footer, .. } = opened.source;
        let start = opened.range(0, opened.all_leaves()).start;
        let body = Streamed::new(bucket.clone(), file.to_string(), start..footer.position);
        Ok(Self { groups: 0..opened.groups().len(), opened, body })
    }

    /// A row group's number and its bytes, which have not been checked.
    pub async fn next(&mut self) -> Result<Option<(usize, Bytes)>> {
        let Some(group) = self.groups.next() else { return Ok(None) };
        let range = self.opened.range(group, self.opened.all_leaves());
        Ok(Some((group, self.body.read((range.end - range.start) as usize).await?)))
    }
}
