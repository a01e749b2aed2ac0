//! The records inside a batch, read as a stream.

use std::io::{self, BufRead};

use crate::{Offset, batch::Batch, compression::Codec};

/// The most that one batch may decompress to.
pub const MAX_PLAIN_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the batch cannot be decompressed: {0}")]
    Compression(#[from] io::Error),
    #[error("the batch decompresses to more than {0} bytes")]
    TooLarge(u64),
}

/// How much a scan decompresses, and how much of a record it keeps.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A compressed batch is refused if it, or one of its records, decompresses to more.
    pub max_plain_bytes: u64,
    pub max_record_bytes: u64,
    /// A larger record comes with only its offset and timestamp.
    pub kept_record_bytes: u64,
    /// A record with more headers comes with none.
    pub kept_headers: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        max_plain_bytes: MAX_PLAIN_BYTES,
        max_record_bytes: u64::MAX,
        kept_record_bytes: u64::MAX,
        kept_headers: u64::MAX,
    };
}

const CUT_SHORT: RecordError = RecordError::Malformed("a record is cut short");

/// A record whose keys and values are held as `F`.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Record<F = Vec<u8>> {
    pub offset: Offset,
    /// The timestamp that the producer set; see [`Batch::timestamp_of`].
    pub timestamp: i64,
    pub key: Option<F>,
    pub value: Option<F>,
    pub headers: Vec<(F, Option<F>)>,
}

/// What is kept of a key or a value: its bytes, or with `()` nothing.
pub trait Field: Default {
    fn push(&mut self, bytes: &[u8]);
}

impl Field for () {
    fn push(&mut self, _: &[u8]) {}
}

impl Field for Vec<u8> {
    fn push(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Batch<'_> {
    /// Hands each record to `visit`, and checks that together they fill the batch exactly.
    pub fn scan<F: Field>(
        &self,
        max_plain_bytes: u64,
        mut visit: impl FnMut(Record<F>),
    ) -> Result<(), RecordError> {
        self.scan_within(Limits { max_plain_bytes, ..Limits::DEFAULT }, |it, _| visit(it)).map(drop)
    }

    /// As [`Self::scan`], and it says whether all of a record was kept. Returns the size of the records,
    /// decompressed.
    pub fn scan_within<F: Field>(
        &self,
        limits: Limits,
        visit: impl FnMut(Record<F>, bool),
    ) -> Result<u64, RecordError> {
        let unbounded = Limits { max_plain_bytes: u64::MAX, max_record_bytes: u64::MAX, ..limits };
        match self.info.codec() {
            None => Err(RecordError::Malformed("the compression codec is unknown")),
            Some(Codec::None) => Reader::new(self.payload()).scan(self, unbounded, visit),
            Some(codec) => Reader::new(codec.decompress(self.payload())?).scan(self, limits, visit),
        }
    }

    /// A record's timestamp as consumers see it.
    pub fn timestamp_of<F>(&self, record: &Record<F>) -> i64 {
        if self.info.has_append_time() { self.info.max_timestamp } else { record.timestamp }
    }

    /// The offset and timestamp of the first record at or after both `timestamp` and `from`.
    pub fn find_time(
        &self,
        timestamp: i64,
        from: Offset,
    ) -> Result<Option<(Offset, i64)>, RecordError> {
        let mut found = None;
        self.scan::<()>(MAX_PLAIN_BYTES, |record| {
            if found.is_none() && record.offset >= from && self.timestamp_of(&record) >= timestamp {
                found = Some((record.offset, self.timestamp_of(&record)));
            }
        })?;
        Ok(found)
    }
}

/// The parts of a record that compaction looks at.
pub struct Brief<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub has_value: bool,
    pub encoded: &'a [u8],
}

/// `plain` is the batch's payload, decompressed.
pub(crate) fn briefs(
    batch: &Batch<'_>,
    mut plain: &[u8],
    mut visit: impl FnMut(Brief<'_>),
) -> Result<(), RecordError> {
    for _ in 0..batch.record_count {
        let mut reader = Reader { source: plain, left: u64::MAX };
        reader.left = reader.length()?.ok_or(CUT_SHORT)?;
        let size = plain.len() - reader.source.len() + reader.left as usize;
        let encoded = plain.split_off(..size).ok_or(CUT_SHORT)?;
        let (offset, timestamp) = reader.place(batch)?;
        let key =
            reader.length()?.map(|size| reader.source.split_off(..size as usize).ok_or(CUT_SHORT));
        let (key, has_value) = (key.transpose()?, reader.length()?.is_some());
        visit(Brief { offset, timestamp, key, has_value, encoded });
    }
    Ok(())
}

struct Reader<R> {
    source: R,
    /// Bytes of the current record that are still unread.
    left: u64,
}

impl<R: BufRead> Reader<R> {
    fn new(source: R) -> Self {
        Self { source, left: 0 }
    }

    fn scan<F: Field>(
        mut self,
        batch: &Batch<'_>,
        Limits { max_plain_bytes, max_record_bytes, kept_record_bytes, kept_headers }: Limits,
        mut visit: impl FnMut(Record<F>, bool),
    ) -> Result<u64, RecordError> {
        let mut plain_bytes = 0;
        for _ in 0..batch.record_count {
            self.left = u64::MAX;
            self.left = self.length()?.ok_or(CUT_SHORT)?;
            if self.left > max_record_bytes {
                return Err(RecordError::Malformed(
                    "a record exceeds max.decompressed.message.bytes",
                ));
            }
            plain_bytes += self.left;
            if plain_bytes > max_plain_bytes {
                return Err(RecordError::TooLarge(max_plain_bytes));
            }
            if self.left <= kept_record_bytes {
                let (record, is_whole) = self.record(batch, kept_headers)?;
                visit(record, is_whole)
            } else {
                let (Record::<()> { offset, timestamp, .. }, _) = self.record(batch, 0)?;
                visit(Record { offset, timestamp, ..Record::default() }, false)
            }
        }
        match self.source.fill_buf()? {
            [] => Ok(plain_bytes),
            _ => Err(RecordError::Malformed("the batch holds more than its record count")),
        }
    }

    /// The offset and the timestamp, with which a record begins.
    fn place(&mut self, batch: &Batch<'_>) -> Result<(Offset, i64), RecordError> {
        let _attributes = self.byte()?;
        let timestamp = batch.base_timestamp.wrapping_add(self.varint(10)?);
        Ok((Offset(batch.base_offset.0.wrapping_add(self.varint(5)?)), timestamp))
    }

    /// Also returns whether its headers were kept.
    fn record<F: Field>(
        &mut self,
        batch: &Batch<'_>,
        kept_headers: u64,
    ) -> Result<(Record<F>, bool), RecordError> {
        let (offset, timestamp) = self.place(batch)?;
        let (key, value) = (self.field()?, self.field()?);
        let mut headers = Vec::new();
        let count = self.length()?.ok_or(RecordError::Malformed("a header count is negative"))?;
        for _ in 0..count {
            let name = self.field()?.ok_or(RecordError::Malformed("a header has a null key"))?;
            headers.extend(Some((name, self.field()?)).filter(|_| count <= kept_headers));
        }
        if self.left != 0 {
            return Err(RecordError::Malformed("a record is longer than its fields"));
        }
        Ok((Record { offset, timestamp, key, value, headers }, count <= kept_headers))
    }

    fn byte(&mut self) -> Result<u8, RecordError> {
        let (Some(left), Some(&byte)) = (self.left.checked_sub(1), self.source.fill_buf()?.first())
        else {
            return Err(CUT_SHORT);
        };
        self.left = left;
        self.source.consume(1);
        Ok(byte)
    }

    fn varint(&mut self, max_bytes: u32) -> Result<i64, RecordError> {
        let mut zigzag = 0u64;
        for index in 0..max_bytes {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(RecordError::Malformed("a varint is too long"))
    }

    /// `None` stands for null.
    fn length(&mut self) -> Result<Option<u64>, RecordError> {
        match self.varint(5)? {
            -1 => Ok(None),
            length @ 0..=0x7fff_ffff => Ok(Some(length as u64)),
            _ => Err(RecordError::Malformed("a length is out of range")),
        }
    }

    fn field<F: Field>(&mut self) -> Result<Option<F>, RecordError> {
        let Some(mut wanted) = self.length()? else { return Ok(None) };
        if wanted > self.left {
            return Err(CUT_SHORT);
        }
        self.left -= wanted;
        let mut field = F::default();
        while wanted > 0 {
            let buffered = self.source.fill_buf()?;
            let taken = buffered.len().min(wanted as usize);
            if taken == 0 {
                return Err(CUT_SHORT);
            }
            field.push(&buffered[..taken]);
            self.source.consume(taken);
            wanted -= taken as u64;
        }
        Ok(Some(field))
    }
}
