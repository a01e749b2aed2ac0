//! A page of a partition's committed records, as text.

use alluvion_protocol::{
    Offset, RaftGroupId,
    batch::Batch,
    isolation::Isolation,
    records::{self, Field, Limits, RecordError},
    schema::{Framed, Side},
};
use alluvion_registry::Decoder;
use alluvion_runtime::Work;
use alluvion_storage::{Gather, Urgency};
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::Inquiry;

pub const PAGE_RECORDS: usize = 25;
const READ_BYTES: usize = 1 << 20;
/// A read stops where one object or tier gives way to the next.
const MAX_READS: usize = 8;
const SHOWN_BYTES: usize = 4 << 10;
const SHOWN_HEADERS: usize = 20;
/// A header can take two bytes in a batch, and forty times that once it is decoded.
const MAX_DECODED_HEADERS: u64 = 10_000;
const MAX_DECODED_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Place {
    Latest,
    Offset(i64),
    Time(i64),
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    start_offset: Offset,
    /// The end of the log, or the start of its first open transaction.
    end_offset: Offset,
    /// Where the page before this one begins, and this one, and the next.
    previous: Offset,
    from: Offset,
    next: Offset,
    records: Vec<Record>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    offset: Offset,
    timestamp: i64,
    key: Option<Shown>,
    value: Option<Shown>,
    headers: Vec<(Shown, Option<Shown>)>,
    header_count: usize,
}

#[derive(Serialize, Deserialize)]
struct Shown {
    text: String,
    is_hex: bool,
    is_cut: bool,
    bytes: usize,
}

/// The first bytes of a key or a value, and its whole size.
#[derive(Default)]
struct Head(Vec<u8>, usize);

impl AsRef<[u8]> for Head {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Field for Head {
    fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes.iter().take(SHOWN_BYTES - self.0.len()));
        self.1 += bytes.len();
    }
}

impl From<Head> for Shown {
    fn from(Head(head, bytes): Head) -> Self {
        let is_cut = head.len() < bytes;
        let text = match str::from_utf8(&head) {
            Err(error) if is_cut && error.error_len().is_none() => {
                str::from_utf8(&head[..error.valid_up_to()]).ok()
            }
            text => text.ok(),
        };
        let is_unprintable = |letter: char| letter.is_control() && !"\t\r\n".contains(letter);
        let text = text.filter(|text| !text.contains(is_unprintable));
        let hex = || Vec::from_iter(head.iter().map(|byte| format!("{byte:02x}"))).join(" ");
        Self { is_hex: text.is_none(), text: text.map_or_else(hex, str::to_owned), is_cut, bytes }
    }
}

impl From<Vec<u8>> for Shown {
    fn from(bytes: Vec<u8>) -> Self {
        let mut head = Head::default();
        head.push(&bytes);
        head.into()
    }
}

impl<F: Into<Shown>> From<records::Record<F>> for Record {
    fn from(record: records::Record<F>) -> Self {
        let records::Record { offset, timestamp, key, value, headers } = record;
        let (header_count, show) = (headers.len(), |field: Option<F>| field.map(Into::into));
        let headers = headers.into_iter().take(SHOWN_HEADERS);
        let headers = headers.map(|(key, value)| (key.into(), show(value))).collect();
        Self { offset, timestamp, key: show(key), value: show(value), headers, header_count }
    }
}

impl Record {
    /// A key or a value that names its schema is shown as JSON, if it can be decoded.
    pub fn decoded(record: records::Record, decoder: &Decoder) -> Self {
        let [key, value] =
            [(Side::Key, &record.key), (Side::Value, &record.value)].map(|(side, bytes)| {
                let bytes = bytes.as_ref()?;
                let json = decoder.decode(Framed::of(side, bytes, &record.headers)?).ok()?;
                Some(Shown { bytes: bytes.len(), ..json.into() })
            });
        let plain = Self::from(record);
        Self { key: key.or(plain.key), value: value.or(plain.value), ..plain }
    }
}

impl Page {
    fn is_full(&self) -> bool {
        self.records.len() == PAGE_RECORDS
    }

    fn take(
        &mut self,
        bytes: &[u8],
        mut isolation: Isolation,
        decoder: &Decoder,
    ) -> Result<(), RecordError> {
        for batch in Batch::all(bytes) {
            if isolation.shows(&batch)? {
                self.take_batch(&batch, decoder)?;
            }
            if self.is_full() {
                break;
            }
            self.next = self.next.max(batch.end_offset());
        }
        Ok(())
    }

    fn take_batch(&mut self, batch: &Batch<'_>, decoder: &Decoder) -> Result<(), RecordError> {
        let mut with_schemas = std::collections::BTreeMap::new();
        let limits = Limits { kept_headers: MAX_DECODED_HEADERS, ..Limits::DEFAULT };
        let scanned = batch.scan_within::<Head>(limits, |record, _| {
            if record.offset < self.next || self.is_full() {
                return;
            }
            self.next = record.offset + 1;
            let timestamp = batch.timestamp_of(&record);
            let names_one = |side, it: &Option<Head>| {
                it.as_ref().is_some_and(|it| Framed::of(side, &it.0, &record.headers).is_some())
            };
            if names_one(Side::Key, &record.key) || names_one(Side::Value, &record.value) {
                with_schemas.insert(record.offset, self.records.len());
            }
            self.records.push(records::Record { timestamp, ..record }.into());
        });
        if scanned.map(|_| with_schemas.is_empty())? {
            return Ok(());
        }
        // Only those are read whole. One that is too large for that comes with no key and no value.
        let scanned = batch.scan_within(
            Limits { kept_record_bytes: MAX_DECODED_BYTES, ..limits },
            |record: records::Record, _| {
                if let Some(at) = with_schemas
                    .get(&record.offset)
                    .filter(|_| record.key.is_some() || record.value.is_some())
                {
                    self.records[*at] = Record {
                        timestamp: self.records[*at].timestamp,
                        ..Record::decoded(record, decoder)
                    };
                }
            },
        );
        scanned.map(drop)
    }
}

impl Inquiry {
    pub(super) async fn read(&self, at: RaftGroupId, place: Place) -> Result<Page, String> {
        let read = async {
            let partition = self.partitions.get(at).context("the partition has moved")?;
            ensure!(!partition.is_internal(), "the topic is internal");
            let (reader, bounds) = (&partition.reader, partition.bounds());
            let from = match place {
                Place::Latest => Offset(bounds.stable.0 - PAGE_RECORDS as i64),
                Place::Offset(offset) => Offset(offset),
                Place::Time(ms) => reader.find_time(ms).await?.map_or(bounds.stable, |it| it.0),
            };
            let (start_offset, end_offset) = (bounds.start, bounds.stable);
            let from = from.min(end_offset).max(start_offset);
            let previous = Offset(from.0 - PAGE_RECORDS as i64).max(start_offset);
            let mut page =
                Page { start_offset, end_offset, previous, from, next: from, records: Vec::new() };

            for _ in 0..MAX_READS {
                if page.is_full() || page.next >= end_offset {
                    break;
                }
                let memory = self.replies.reserve(READ_BYTES).await;
                let mut gather = Gather::new(page.next, READ_BYTES, true);
                let aborted = reader.read_committed(&mut gather, Urgency::Needed).await?;
                let isolation = Isolation::new(aborted.iter().map(|it| (it.first, it.producer)));
                let decoder = self.registry.decoder();
                let decode = move || {
                    let _memory = memory;
                    page.take(&gather.records.to_vec(), isolation, &decoder).map(|()| page)
                };
                page = self.runtime.blocking_as(Work::Request, decode).await?;
                if !page.is_full() {
                    page.next = page.next.max(gather.next);
                }
            }
            Ok(page)
        };
        read.await.map_err(|error: anyhow::Error| error.to_string())
    }
}
