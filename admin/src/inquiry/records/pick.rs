//! Keeps the first or the last few committed records of the batches that it is offered.

use std::{collections::VecDeque, ops::Range};

use alluvion_protocol::{
    Offset,
    batch::Batch,
    isolation::Isolation,
    records::{self, Limits, RecordError},
};
use alluvion_registry::Decoder;

use super::shown::{Head, Record, names_schema};

/// A header can take two bytes in a batch, and forty times that once it is decoded.
const HEADS: Limits = Limits { kept_headers: 10_000, ..Limits::DEFAULT };
/// A larger record is not decoded by its schema.
const WHOLE: Limits = Limits { kept_record_bytes: 1 << 20, ..HEADS };

#[derive(PartialEq)]
pub enum End {
    First,
    Last,
}

pub struct Pick {
    /// The offsets that are still to be offered.
    pub unseen: Range<i64>,
    /// How many committed records there were in the others.
    pub seen: usize,
    pub kept: VecDeque<Record>,
    end: End,
    limit: usize,
}

impl Pick {
    pub fn new(offsets: Range<i64>, end: End, limit: usize) -> Self {
        Self { unseen: offsets, seen: 0, kept: VecDeque::new(), end, limit }
    }

    fn is_full(&self) -> bool {
        self.end == End::First && self.seen == self.limit
    }

    pub fn is_done(&self) -> bool {
        self.unseen.is_empty() || self.is_full()
    }

    /// `bytes` has all the batches up to the offset `next`. It blocks.
    pub fn offer(
        &mut self,
        bytes: &[u8],
        next: Offset,
        mut isolation: Isolation,
        decoder: &Decoder,
    ) -> Result<(), RecordError> {
        for batch in Batch::all(bytes) {
            if !self.is_done() && isolation.shows(&batch)? {
                self.take(&batch, decoder)?;
            }
        }
        if !self.is_full() {
            self.unseen.start = next.0.min(self.unseen.end);
        }
        Ok(())
    }

    fn take(&mut self, batch: &Batch<'_>, decoder: &Decoder) -> Result<(), RecordError> {
        let mut with_schemas = false;
        batch.scan_within::<Head>(HEADS, |record, _| {
            if !self.unseen.contains(&record.offset.0) || self.is_full() {
                return;
            }
            (self.unseen.start, self.seen) = (record.offset.0 + 1, self.seen + 1);
            with_schemas |= names_schema(&record);
            if self.kept.len() == self.limit {
                self.kept.pop_front();
            }
            let timestamp = batch.timestamp_of(&record);
            self.kept.push_back(records::Record { timestamp, ..record }.into());
        })?;
        if with_schemas {
            batch.scan_within(WHOLE, |whole: records::Record, _| {
                if let Ok(at) = self.kept.binary_search_by_key(&whole.offset, |it| it.offset) {
                    self.kept[at].decode(&whole, decoder);
                }
            })?;
        }
        Ok(())
    }
}
