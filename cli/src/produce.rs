//! `alluvion produce`: an idempotent producer of lines.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::PathBuf,
};

use alluvion::{Client, check};
use alluvion_protocol::{
    ProducerId, batch::Producer, builder::BatchBuilder, compression::Codec, records::Record,
};
use alluvion_runtime::Runtime;
use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::{Args, builder::TypedValueParser};
use futures::future::join_all;
use kafka_protocol::messages::{
    InitProducerIdRequest, ProduceRequest,
    metadata_response::MetadataResponseTopic,
    produce_request::{PartitionProduceData, TopicProduceData},
};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{output::Output, retry::Retry};

/// Under Kafka's default `max.message.bytes`.
const BATCH_BYTES: usize = 1_000_000;
/// What a partition remembers of a producer, and so the most that may be unacknowledged there.
const BATCHES_PER_PARTITION: usize = 5;
const BATCHES_PER_WAVE: usize = 32;
const MAX_LINE_BYTES: u64 = 100 << 20;
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

#[derive(Args)]
pub struct Produce {
    topic: String,
    /// [default: standard input]
    file: Option<PathBuf>,
    /// Write to this partition only. Otherwise batches of lines go to each in turn.
    #[arg(long, short)]
    partition: Option<u32>,
    /// Write a record for each empty line too.
    #[arg(long)]
    keep_blank_lines: bool,
    #[arg(long, short = 'z', default_value = "none", ignore_case = true)]
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(CODECS).map(codec))]
    compression: Codec,
}

fn codec(name: String) -> Codec {
    let mut named = CODECS.into_iter().zip(Codec::ALL);
    named
        .find(|(known, _)| known.eq_ignore_ascii_case(&name))
        .map_or(Codec::None, |(_, codec)| codec)
}

/// Sends batches of lines, each as soon as it is full or the input has nothing more for now.
fn read_batches(
    input: Box<dyn Read + Send>,
    keep_blank: bool,
    batches: &mpsc::Sender<anyhow::Result<BatchBuilder>>,
) -> anyhow::Result<()> {
    let (mut input, mut batch, clock) =
        (BufReader::with_capacity(4 << 20, input), BatchBuilder::default(), Runtime::system());
    let send = |batch: &mut BatchBuilder| {
        batch.count() == 0 || batches.blocking_send(Ok(std::mem::take(batch))).is_ok()
    };
    for number in 1u64.. {
        let mut line = Vec::new();
        let size = input
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .context("cannot read the input")?;
        ensure!(
            size as u64 != MAX_LINE_BYTES,
            "line {number} is longer than {MAX_LINE_BYTES} bytes"
        );
        if number == 1 {
            ensure!(
                !matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
                "the input is UTF-16; save it as UTF-8"
            );
            line.drain(..if line.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
        }
        line.pop_if(|last| *last == b'\n');
        line.pop_if(|last| *last == b'\r');
        if batch.size() + line.len() > BATCH_BYTES && !send(&mut batch) {
            break;
        }
        if size > 0 && (keep_blank || !line.is_empty()) {
            batch.push(&Record {
                timestamp: clock.now_ms(),
                value: Some(line),
                ..Default::default()
            });
        }
        if input.buffer().is_empty() && (!send(&mut batch) || size == 0) {
            break;
        }
    }
    Ok(())
}

/// For each partition, its unacknowledged batches and how many records each has.
type Wave = BTreeMap<i32, VecDeque<(Bytes, i32)>>;

impl Produce {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let input: Box<dyn Read + Send> =
            match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
                Some(path) => Box::new(
                    File::open(path).with_context(|| format!("cannot open {}", path.display()))?,
                ),
                None => Box::new(io::stdin()),
            };
        let mut topic = client.topic(&self.topic, true).await?;
        let count = topic.partitions.len() as u32;
        ensure!(
            self.partition.is_none_or(|partition| partition < count),
            "{} has partitions 0 to {}",
            self.topic,
            count - 1
        );
        let partitions = self.partition.map_or(0..count, |partition| partition..partition + 1);
        let producer =
            client.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).await?;
        check(producer.error_code, None).context("cannot get a producer id")?;

        let wave_size = BATCHES_PER_WAVE.min(BATCHES_PER_PARTITION * partitions.len());
        let (sender, mut receiver) = mpsc::channel(wave_size);
        std::thread::spawn(move || {
            read_batches(input, self.keep_blank_lines, &sender)
                .map_err(|error| sender.blocking_send(Err(error)).is_ok())
        });
        let (mut turns, mut sequences) = (partitions.cycle(), BTreeMap::<i32, i32>::new());
        let (mut batches, mut written) = (Vec::new(), 0u64);
        while receiver.recv_many(&mut batches, wave_size).await > 0 {
            let (mut wave, mut result) = (Wave::new(), Ok(()));
            for (batch, partition) in batches.drain(..).zip(&mut turns) {
                let Ok(batch) = batch.map_err(|error| result = Err(error)) else { break };
                let (sequence, count) =
                    (sequences.entry(partition as i32).or_default(), batch.count());
                let producer = Producer {
                    id: ProducerId(producer.producer_id.0),
                    epoch: 0,
                    base_sequence: *sequence,
                };
                *sequence = sequence.wrapping_add(count) & i32::MAX;
                wave.entry(partition as i32)
                    .or_default()
                    .push_back((batch.finish(self.compression, Some(producer)), count));
            }
            let records =
                |wave: &Wave| wave.values().flatten().map(|(_, count)| *count as u64).sum::<u64>();
            written += records(&wave);
            let delivered = deliver(&mut client, &mut topic, &mut wave).await;
            written -= records(&wave);
            delivered.and(result).with_context(|| format!("stopped after {written} records"))?;
        }
        output.show(&json!({ "topic": self.topic, "records": written }), || {
            format!("wrote {written} records to {}\n", self.topic)
        })
    }
}

async fn deliver(
    client: &mut Client,
    topic: &mut MetadataResponseTopic,
    wave: &mut Wave,
) -> anyhow::Result<()> {
    let mut retry = Retry::default();
    loop {
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        for (partition, batches) in wave.iter_mut().filter(|(_, batches)| !batches.is_empty()) {
            let leader = topic
                .partitions
                .get(*partition as usize)
                .map_or(-1, |partition| partition.leader_id.0);
            by_leader.entry(leader).or_default().push((*partition, batches));
        }
        let sends = by_leader
            .into_iter()
            .map(|(leader, partitions)| send(client, topic, leader, partitions));
        let Some(error) = join_all(sends).await.into_iter().find_map(Result::err) else {
            return Ok(());
        };
        retry.after(error).await?;
        if let Ok(fresh) = client.topic(&topic.name.clone().unwrap_or_default(), false).await {
            *topic = fresh;
        }
    }
}

/// Sends all batches without waiting, then takes those that are acknowledged out of the wave.
async fn send(
    client: &Client,
    topic: &MetadataResponseTopic,
    leader: i32,
    partitions: Vec<(i32, &mut VecDeque<(Bytes, i32)>)>,
) -> anyhow::Result<()> {
    let mut connection = client.to(leader).await?;
    for (partition, batches) in &partitions {
        for (batch, _) in batches.iter() {
            let data = PartitionProduceData::default()
                .with_index(*partition)
                .with_records(Some(batch.clone()));
            let data = TopicProduceData::default()
                .with_topic_id(topic.topic_id)
                .with_partition_data(vec![data]);
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(30_000)
                .with_topic_data(vec![data]);
            connection.send(13, &request).await?;
        }
    }
    for (_, batches) in partitions {
        while !batches.is_empty() {
            let response = connection.receive::<ProduceRequest>(13).await?;
            let mut answers =
                response.responses.iter().flat_map(|topic| &topic.partition_responses);
            let answer = answers.next().context("the broker left the partition out")?;
            check(answer.error_code, answer.error_message.as_ref())?;
            batches.pop_front();
        }
    }
    Ok(())
}
