//! `alluvion consume`.

use std::collections::BTreeMap;

use alluvion::{Client, Connection, check};
use alluvion_protocol::{
    batch::Batch,
    records::{MAX_PLAIN_BYTES, Record},
};
use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use futures::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        BrokerId, FetchRequest, ListOffsetsRequest,
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        metadata_response::MetadataResponseTopic,
    },
};
use serde_json::{Value, json};

use crate::{
    output::{Closed, Output, print},
    retry::Retry,
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

#[derive(Args)]
pub struct Consume {
    topic: String,
    /// Read only this partition. May be repeated.
    #[arg(long, short)]
    partition: Vec<u32>,
    /// Where to begin in each partition: start, end or an offset.
    #[arg(long, default_value = "start", value_parser = parse_offset)]
    offset: i64,
    /// Stop after this many records.
    #[arg(long, short = 'n')]
    count: Option<u64>,
    /// Wait for new records. Otherwise it stops at what was the end when it began.
    #[arg(long, short)]
    follow: bool,
}

fn parse_offset(text: &str) -> Result<i64, &'static str> {
    match text.to_lowercase().as_str() {
        "start" => Ok(EARLIEST),
        "end" => Ok(LATEST),
        number => number
            .parse()
            .ok()
            .filter(|offset| *offset >= 0)
            .ok_or("expected start, end or an offset"),
    }
}

/// A broker, and the offsets still to read in the partitions that it leads.
struct Source {
    connection: Connection,
    wanted: Vec<i32>,
}

type Ranges = BTreeMap<i32, std::ops::Range<i64>>;

impl Consume {
    pub async fn run(mut self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let count = client.topic(&self.topic, false).await?.partitions.len() as u32;
        ensure!(
            self.partition.iter().all(|partition| *partition < count),
            "{} has partitions 0 to {}",
            self.topic,
            count - 1
        );
        if self.partition.is_empty() {
            self.partition = (0..count).collect();
        }
        let (mut ranges, mut retry) = (Ranges::new(), Retry::default());
        loop {
            let before = ranges.clone();
            let Err(error) = self.read(&mut client, &mut ranges, output).await else {
                return Ok(());
            };
            if error.is::<Closed>() {
                return Err(error);
            }
            if ranges != before {
                retry = Retry::default();
            }
            retry.after(error).await?;
        }
    }

    /// Reads until it is done, or until leaders must be looked up again.
    async fn read(
        &mut self,
        client: &mut Client,
        ranges: &mut Ranges,
        output: Output,
    ) -> anyhow::Result<()> {
        let topic = client.topic(&self.topic, false).await?;
        let mut by_leader = BTreeMap::<i32, Vec<i32>>::new();
        for partition in topic
            .partitions
            .iter()
            .filter(|one| self.partition.contains(&(one.partition_index as u32)))
        {
            by_leader.entry(partition.leader_id.0).or_default().push(partition.partition_index);
        }
        let mut sources = Vec::new();
        for (leader, wanted) in by_leader {
            let mut source = Source { connection: client.to(leader).await?, wanted };
            let (starts, ends) = (
                source.offsets(&topic, self.offset.min(LATEST)).await?,
                source.offsets(&topic, LATEST).await?,
            );
            for ((partition, start), end) in source.wanted.iter().zip(starts).zip(ends) {
                let start = if self.offset >= 0 { self.offset } else { start };
                ranges.entry(*partition).or_insert(start..if self.follow { i64::MAX } else { end });
            }
            sources.push(source);
        }
        loop {
            sources
                .iter_mut()
                .for_each(|source| source.wanted.retain(|partition| !ranges[partition].is_empty()));
            sources.retain(|source| !source.wanted.is_empty());
            if sources.is_empty() || self.count == Some(0) {
                return Ok(());
            }
            for fetched in
                join_all(sources.iter_mut().map(|source| source.fetch(&topic, ranges))).await
            {
                for data in fetched? {
                    let range = ranges
                        .get_mut(&data.partition_index)
                        .context("the broker sent another partition")?;
                    self.print_records(&data, range, output)?;
                }
            }
        }
    }

    fn print_records(
        &mut self,
        data: &PartitionData,
        range: &mut std::ops::Range<i64>,
        output: Output,
    ) -> anyhow::Result<()> {
        let place = format!(
            "cannot read {}-{} at offset {}",
            self.topic, data.partition_index, range.start
        );
        let damaged = data.error_code == ResponseError::CorruptMessage.code();
        let hint =
            if damaged { "; `alluvion storage status` names the damaged object" } else { "" };
        check(data.error_code, None).with_context(|| format!("{place}{hint}"))?;
        for batch in Batch::all(data.records.as_deref().unwrap_or_default()) {
            let mut lines = Vec::new();
            batch
                .crc_matches()
                .then_some(())
                .ok_or(ResponseError::CorruptMessage)
                .with_context(|| place.clone())?;
            batch.scan(MAX_PLAIN_BYTES, |record: Record| {
                if !range.contains(&record.offset.0) || self.count == Some(0) {
                    return;
                }
                self.count = self.count.map(|left| left - 1);
                match output {
                    Output::Table => lines.extend(record.value.unwrap_or_default()),
                    Output::Json => lines.extend(
                        self.to_json(data.partition_index, &batch, &record)
                            .to_string()
                            .into_bytes(),
                    ),
                }
                lines.push(b'\n');
            })?;
            print(lines)?;
            range.start = range.start.max(batch.end_offset().0);
        }
        Ok(())
    }

    fn to_json(&self, partition: i32, batch: &Batch<'_>, record: &Record) -> Value {
        let field =
            |bytes: Option<&Vec<u8>>| match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
                None => Value::Null,
                Some((_, Ok(text))) => text.into(),
                Some((bytes, Err(_))) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
            };
        let headers = record
            .headers
            .iter()
            .map(|(key, value)| json!({ "key": field(Some(key)), "value": field(value.as_ref()) }));
        json!({
            "topic": self.topic,
            "partition": partition,
            "offset": record.offset,
            "timestamp": batch.timestamp_of(record),
            "key": field(record.key.as_ref()),
            "value": field(record.value.as_ref()),
            "headers": headers.collect::<Value>(),
        })
    }
}

impl Source {
    async fn offsets(
        &mut self,
        topic: &MetadataResponseTopic,
        timestamp: i64,
    ) -> anyhow::Result<Vec<i64>> {
        let partitions = self.wanted.iter().map(|index| {
            ListOffsetsPartition::default().with_partition_index(*index).with_timestamp(timestamp)
        });
        let topic = ListOffsetsTopic::default()
            .with_name(topic.name.clone().unwrap_or_default())
            .with_partitions(partitions.collect());
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        let answers = self
            .connection
            .call(7, &request)
            .await?
            .topics
            .into_iter()
            .flat_map(|topic| topic.partitions);
        answers.map(|answer| check(answer.error_code, None).map(|()| answer.offset)).collect()
    }

    async fn fetch(
        &mut self,
        topic: &MetadataResponseTopic,
        ranges: &Ranges,
    ) -> anyhow::Result<Vec<PartitionData>> {
        // Only the first partition may exceed its share, so each gets a turn at being first.
        self.wanted.rotate_left(1);
        let partitions = self.wanted.iter().map(|index| {
            FetchPartition::default()
                .with_partition(*index)
                .with_fetch_offset(ranges[index].start)
                .with_partition_max_bytes(4 << 20)
        });
        let topic = FetchTopic::default()
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(200)
            .with_min_bytes(1)
            .with_max_bytes(32 << 20)
            .with_topics(vec![topic]);
        let response = self.connection.call(13, &request).await?;
        Ok(response.responses.into_iter().flat_map(|topic| topic.partitions).collect())
    }
}
