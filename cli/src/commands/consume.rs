//! `alluvion consume`.

mod print;
mod share;

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use alluvion_client::{Client, Connection};
use anyhow::Context;
use clap::{Args, ValueEnum};
use futures::future::join_all;
use kafka_protocol::messages::{
    FetchRequest,
    fetch_request::{FetchPartition, FetchTopic},
    fetch_response::PartitionData,
    metadata_response::MetadataResponseTopic,
};
use tokio::time::sleep;

use crate::{
    member::Member,
    offsets::{EARLIEST, LATEST, Offsets, STABLE, check_partitions, offsets_at, parse_offset},
    output::{Closed, Output},
    retry::Retry,
    signals::stopped,
    units,
};

const IDLE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Consume {
    /// The topic to read.
    topic: String,
    /// Read only this partition. May be repeated.
    #[arg(long, short)]
    partition: Vec<u32>,
    /// Where to begin in each partition: start, end or an offset.
    #[arg(long, default_value = "start", value_parser = parse_offset)]
    offset: i64,
    /// Begin at this time instead: 2h (ago), 2026-05-01T09:00:00Z, or Unix milliseconds.
    #[arg(long, value_name = "TIME", value_parser = units::time, conflicts_with = "offset")]
    since: Option<i64>,
    /// Print each record's key and this text before its value. JSON always has keys and headers.
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,
    /// Print keys and values as JSON, decoded by the schemas that they name.
    #[arg(long)]
    decode: bool,
    #[arg(skip)]
    decoder: crate::schemas::Decoder,
    /// Stop after this many records.
    #[arg(long, short = 'n')]
    count: Option<u64>,
    /// Wait for new records. Otherwise it stops at what was the end when it began.
    #[arg(long, short)]
    follow: bool,
    /// Read as a member of this group: share the partitions with its other members, begin at its
    /// offsets where it has any, and commit what has been printed.
    #[arg(long, short, conflicts_with = "partition")]
    group: Option<String>,
    /// Read as a member of this share group, which is a queue: take records that no other member
    /// has, and accept each once it has been printed. A new group begins at --offset or --since.
    #[arg(long, value_name = "GROUP", conflicts_with_all = ["partition", "group", "isolation"])]
    share_group: Option<String>,
    /// Which records of transactions to print.
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    isolation: Level,
}

#[derive(Default, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Level {
    /// All, whether or not they are committed.
    #[value(alias = "read_uncommitted")]
    ReadUncommitted = 0,
    /// Only committed ones. It stops at the first open transaction.
    #[default]
    #[value(alias = "read_committed")]
    ReadCommitted = 1,
}

/// A broker, and the offsets still to read in the partitions that it leads.
struct Source {
    connection: Connection,
    wanted: Vec<i32>,
}

type Ranges = BTreeMap<i32, std::ops::Range<i64>>;

fn positions(ranges: &Ranges) -> Offsets {
    ranges.iter().map(|(partition, range)| (*partition, range.start)).collect()
}

impl Consume {
    pub async fn run(mut self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let topic = client.topic(&self.topic, false).await?;
        let (count, mut ranges) = (topic.partitions.len() as u32, Ranges::new());
        check_partitions(&self.topic, &self.partition, count)?;
        if self.partition.is_empty() {
            self.partition = (0..count).collect();
        }
        if let Some(group) = self.share_group.clone() {
            return self.share(&mut client, group, topic, output).await;
        }
        let Some(group) = self.group.clone() else {
            return self.read_all(&mut client, &mut ranges, None, output).await;
        };
        let (mut member, stopped) = (Member::new(group, topic), stopped()?);
        let read = tokio::select! {
            biased;
            () = stopped => Ok(()),
            read = self.read_all(&mut client, &mut ranges, Some(&mut member), output) => read,
        };
        member.disconnect();
        let committed = member.commit(&mut client, positions(&ranges)).await;
        // If this fails, the end of its session does the same.
        let _ = member.leave(&mut client).await;
        read.and(committed)
    }

    async fn read_all(
        &mut self,
        client: &mut Client,
        ranges: &mut Ranges,
        mut member: Option<&mut Member>,
        output: Output,
    ) -> anyhow::Result<()> {
        let mut retry = Retry::default();
        loop {
            let before = ranges.clone();
            let error = match self.read(client, ranges, member.as_deref_mut(), output).await {
                Ok(ControlFlow::Break(())) => return Ok(()),
                Ok(ControlFlow::Continue(())) => continue,
                Err(error) if error.is::<Closed>() => return Err(error),
                Err(error) => error,
            };
            if *ranges != before {
                retry = Retry::default();
            }
            member.iter_mut().for_each(|member| member.disconnect());
            retry.after(error).await?;
        }
    }

    /// Finds where to begin and end in the partitions that have no range yet.
    async fn add_ranges(
        &self,
        client: &Client,
        topic: &MetadataResponseTopic,
        committed: Offsets,
        ranges: &mut Ranges,
    ) -> anyhow::Result<()> {
        let is_new =
            |index| self.partition.contains(&(index as u32)) && !ranges.contains_key(&index);
        let starts = offsets_at(client, topic, is_new, EARLIEST).await?;
        let end = if self.isolation == Level::ReadCommitted { STABLE } else { LATEST };
        let ends = offsets_at(client, topic, is_new, end).await?;
        let timed = match self.since {
            Some(time) => offsets_at(client, topic, is_new, time).await?,
            None => Offsets::new(),
        };
        for ((partition, start), end) in starts.into_iter().zip(ends.into_values()) {
            // No record since then gives -1, which is also what the end is asked for by.
            let offset = timed.get(&partition).copied().unwrap_or(self.offset);
            let start = match (committed.get(&partition), offset) {
                (Some(committed), _) => start.max(*committed),
                (None, EARLIEST) => start,
                (None, LATEST) => end,
                (None, offset) => offset,
            };
            ranges.insert(partition, start..if self.follow { i64::MAX } else { end });
        }
        Ok(())
    }

    /// Reads until it is done, or until its partitions or their leaders change.
    async fn read(
        &mut self,
        client: &mut Client,
        ranges: &mut Ranges,
        mut member: Option<&mut Member>,
        output: Output,
    ) -> anyhow::Result<ControlFlow<()>> {
        let (topic, mut committed) = (client.topic(&self.topic, false).await?, Offsets::new());
        if let Some(member) = &mut member {
            self.partition = member.partitions.iter().map(|index| *index as u32).collect();
            committed = member.committed(client).await?;
        }
        self.add_ranges(client, &topic, committed, ranges).await?;
        let mut by_leader = BTreeMap::<i32, Vec<i32>>::new();
        for partition in
            topic.partitions.iter().filter(|it| ranges.contains_key(&it.partition_index))
        {
            by_leader.entry(partition.leader_id.0).or_default().push(partition.partition_index);
        }
        let mut sources = Vec::new();
        for (leader, wanted) in by_leader {
            sources.push(Source { connection: client.to(leader).await?, wanted });
        }
        loop {
            if let Some(member) = &mut member
                && member.check_in(client, positions(ranges)).await?
            {
                ranges.retain(|partition, _| member.partitions.contains(partition));
                return Ok(ControlFlow::Continue(()));
            }
            sources
                .iter_mut()
                .for_each(|source| source.wanted.retain(|partition| !ranges[partition].is_empty()));
            sources.retain(|source| !source.wanted.is_empty());
            if sources.is_empty()
                && self.count != Some(0)
                && let Some(member) = &mut member
                && (self.follow || !member.has_its_share(client).await?)
            {
                sleep(IDLE_PAUSE).await;
                continue;
            }
            if sources.is_empty() || self.count == Some(0) {
                return Ok(ControlFlow::Break(()));
            }
            for fetched in join_all(
                sources.iter_mut().map(|source| source.fetch(&topic, ranges, self.isolation)),
            )
            .await
            {
                for data in fetched? {
                    let range = ranges
                        .get_mut(&data.partition_index)
                        .context("the broker sent another partition")?;
                    self.print_fetched(client, &data, range, output).await?;
                }
            }
        }
    }
}

impl Source {
    async fn fetch(
        &mut self,
        topic: &MetadataResponseTopic,
        ranges: &Ranges,
        isolation: Level,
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
            .with_isolation_level(isolation as i8)
            .with_max_wait_ms(200)
            .with_min_bytes(1)
            .with_max_bytes(32 << 20)
            .with_topics(vec![topic]);
        let response = self.connection.call(13, &request).await?;
        Ok(response.responses.into_iter().flat_map(|topic| topic.partitions).collect())
    }
}
