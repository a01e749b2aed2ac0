//! Prints what a fetch has brought.

use alluvion_client::check;
use alluvion_protocol::{
    Offset, ProducerId,
    batch::Batch,
    blob::{Blob, Header},
    isolation::Isolation,
    records::{MAX_PLAIN_BYTES, Record},
};
use anyhow::Context;
use kafka_protocol::{ResponseError, messages::fetch_response::PartitionData};

use super::Consume;
use crate::{
    json_record::JsonRecord,
    output::{Output, print},
};

impl Consume {
    fn place(&self, partition: i32, offset: i64) -> String {
        format!("cannot read {}-{partition} at offset {offset}", self.topic)
    }

    pub(super) fn print_fetched(
        &mut self,
        data: &PartitionData,
        range: &mut std::ops::Range<i64>,
        output: Output,
    ) -> anyhow::Result<()> {
        let place = self.place(data.partition_index, range.start);
        let damaged = data.error_code == ResponseError::CorruptMessage.code();
        let hint =
            if damaged { "; `alluvion storage status` names the damaged object" } else { "" };
        check(data.error_code, None).with_context(|| format!("{place}{hint}"))?;
        let aborted = data.aborted_transactions.iter().flatten();
        let isolation = Isolation::new(
            aborted.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))),
        );
        let batches = Batch::all(data.records.as_deref().unwrap_or_default());
        self.print_batches(data.partition_index, batches, isolation, range, output)
    }

    /// Prints the records in `range`, and moves its start past them.
    pub(super) fn print_batches<'a>(
        &mut self,
        partition: i32,
        batches: impl Iterator<Item = Batch<'a>>,
        mut isolation: Isolation,
        range: &mut std::ops::Range<i64>,
        output: Output,
    ) -> anyhow::Result<()> {
        for batch in batches {
            // A group must not commit past what is left unprinted.
            let (mut lines, mut next) = (Vec::new(), batch.end_offset().0);
            let intact = batch.crc_matches().then_some(()).ok_or(ResponseError::CorruptMessage);
            intact.with_context(|| self.place(partition, range.start))?;
            let shows = isolation.shows(&batch)?;
            batch.scan(MAX_PLAIN_BYTES, |record: Record| {
                if !shows || !range.contains(&record.offset.0) {
                    return;
                }
                if self.count == Some(0) {
                    return next = next.min(record.offset.0);
                }
                self.count = self.count.map(|left| left - 1);
                match (output, &self.key_separator) {
                    (Output::Json, _) => {
                        let json = self.to_json(partition, &batch, record);
                        serde_json::to_writer(&mut lines, &json).expect("a record can be JSON");
                    }
                    (Output::Table, None) => lines.extend(record.value.unwrap_or_default()),
                    (Output::Table, Some(separator)) => {
                        lines.extend(record.key.unwrap_or_default());
                        lines.extend(separator.bytes().chain(record.value.unwrap_or_default()));
                    }
                }
                lines.push(b'\n');
            })?;
            print(lines)?;
            range.start = range.start.max(next.min(range.end));
            if self.count == Some(0) {
                break;
            }
        }
        Ok(())
    }

    fn to_json(&self, partition: i32, batch: &Batch<'_>, record: Record) -> JsonRecord {
        JsonRecord {
            topic: Some(self.topic.clone()),
            partition: Some(partition as u32),
            offset: Some(record.offset.0),
            timestamp: Some(batch.timestamp_of(&record)),
            key: record.key.map(Blob),
            value: record.value.map(Blob),
            headers: record.headers.into_iter().map(Header::of).collect(),
        }
    }
}
