//! Prints what a fetch has brought.

use std::ops::Range;

use alluvion_client::{Client, check};
use alluvion_protocol::{
    Offset, ProducerId,
    batch::Batch,
    blob::{Blob, Header},
    isolation::Isolation,
    records::{MAX_PLAIN_BYTES, Record},
    schema::Name,
};
use anyhow::Context;
use kafka_protocol::{ResponseError, messages::fetch_response::PartitionData};
use serde::Serialize;

use super::Consume;
use crate::{
    json_record::{JsonRecord, raw},
    output::{Output, print},
};

impl Consume {
    fn place(&self, partition: i32, offset: i64) -> String {
        format!("cannot read {}-{partition} at offset {offset}", self.topic)
    }

    pub(super) async fn print_fetched(
        &mut self,
        client: &Client,
        data: &PartitionData,
        range: &mut Range<i64>,
        output: Output,
    ) -> anyhow::Result<()> {
        let place = self.place(data.partition_index, range.start);
        let damaged = data.error_code == ResponseError::CorruptMessage.code();
        let hint =
            if damaged { "; `alluvion storage status` names the damaged object" } else { "" };
        check(data.error_code, None).with_context(|| format!("{place}{hint}"))?;
        let aborted = data.aborted_transactions.iter().flatten();
        let aborted = Vec::from_iter(
            aborted.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))),
        );
        let records = data.records.as_deref().unwrap_or_default();
        self.print_all(client, data.partition_index, records, &aborted, range, output).await
    }

    /// Prints the records in `range`, and moves its start past them.
    pub(super) async fn print_all(
        &mut self,
        client: &Client,
        partition: i32,
        records: &[u8],
        aborted: &[(Offset, ProducerId)],
        range: &mut Range<i64>,
        output: Output,
    ) -> anyhow::Result<()> {
        let mut isolation = Isolation::new(aborted.iter().copied());
        for batch in Batch::all(records) {
            if self.count == Some(0) || range.is_empty() {
                break;
            }
            let is_wanted = batch.end_offset().0 > range.start;
            let intact = (!is_wanted || batch.crc_matches())
                .then_some(())
                .ok_or(ResponseError::CorruptMessage);
            intact.with_context(|| self.place(partition, range.start))?;
            if isolation.shows(&batch)? && is_wanted {
                while let Some(name) = self.print_batch(partition, &batch, range, output)? {
                    self.decoder.learn(client, &self.topic, name).await?;
                }
            } else {
                range.start = range.start.max(batch.end_offset().0.min(range.end));
            }
        }
        Ok(())
    }

    /// It stops before a record whose schema it does not know yet, and returns that.
    fn print_batch(
        &mut self,
        partition: i32,
        batch: &Batch<'_>,
        range: &mut Range<i64>,
        output: Output,
    ) -> anyhow::Result<Option<Name>> {
        // A group must not commit past what is left unprinted.
        let (mut lines, mut next, mut unknown) = (Vec::new(), batch.end_offset().0, None);
        batch.scan(MAX_PLAIN_BYTES, |record: Record| {
            let (offset, timestamp) = (record.offset.0, batch.timestamp_of(&record));
            if !range.contains(&offset) {
                return;
            }
            if self.count != Some(0) && unknown.is_none() {
                match self.write(partition, Record { timestamp, ..record }, output, &mut lines) {
                    Ok(()) => return self.count = self.count.map(|left| left - 1),
                    Err(name) => unknown = Some(name),
                }
            }
            next = next.min(offset);
        })?;
        print(lines)?;
        range.start = range.start.max(next.min(range.end));
        Ok(unknown)
    }

    fn write(
        &mut self,
        partition: i32,
        mut record: Record,
        output: Output,
        lines: &mut Vec<u8>,
    ) -> Result<(), Name> {
        if self.decode {
            let wants_key = output == Output::Json || self.key_separator.is_some();
            [record.key, record.value] = self.decoder.decode(&record, wants_key)?.map(Some);
        }
        match (output, &self.key_separator) {
            (Output::Json, _) if self.decode => self.write_json(partition, record, raw, lines),
            (Output::Json, _) => self.write_json(partition, record, |it| Some(Blob(it)), lines),
            (Output::Table, None) => lines.extend(record.value.unwrap_or_default()),
            (Output::Table, Some(separator)) => {
                lines.extend(record.key.unwrap_or_default());
                lines.extend(separator.bytes().chain(record.value.unwrap_or_default()));
            }
        }
        lines.push(b'\n');
        Ok(())
    }

    fn write_json<T: Serialize>(
        &self,
        partition: i32,
        record: Record,
        field: impl Fn(Vec<u8>) -> Option<T>,
        lines: &mut Vec<u8>,
    ) {
        let json = JsonRecord {
            topic: Some(self.topic.clone()),
            partition: Some(partition as u32),
            offset: Some(record.offset.0),
            timestamp: Some(record.timestamp),
            key: record.key.and_then(&field),
            value: record.value.and_then(&field),
            headers: record.headers.into_iter().map(Header::of).collect(),
        };
        serde_json::to_writer(lines, &json).expect("a record can be JSON");
    }
}
