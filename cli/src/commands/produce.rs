//! `alluvion produce`: an idempotent producer of lines.

mod input;
mod partitioner;
mod rounds;
mod wave;

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::PathBuf,
};

use alluvion_client::{Client, check};
use alluvion_protocol::plural::counted;
use alluvion_protocol::{ProducerId, compression::Codec};
use anyhow::Context;
use clap::{Args, builder::TypedValueParser};
use kafka_protocol::messages::InitProducerIdRequest;
use serde_json::json;

use crate::{offsets::check_partitions, output::Output, progress::Progress};
use input::Input;
use rounds::Rounds;
use wave::Wave;

const ROUNDS_PER_WAVE: usize = 32;
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

#[derive(Args)]
pub struct Produce {
    /// The topic to write to.
    topic: String,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
    /// The codec of the batches.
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

fn stopped(written: u64) -> String {
    format!("stopped after {}", counted(written, "record"))
}

impl Produce {
    /// The input, and its size if that is known.
    fn open(&self) -> anyhow::Result<(Box<dyn Read + Send>, Option<u64>)> {
        let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok((Box::new(io::stdin()), None));
        };
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let size = Some(file.metadata()?.len()).filter(|size| *size > 0);
        Ok((Box::new(file), size))
    }

    pub async fn run(mut self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let (source, size) = self.open()?;
        self.input.fetch_schemas(&client).await?;
        let mut topic = client.topic(&self.topic, true).await?;
        let count = topic.partitions.len() as u32;
        check_partitions(&self.topic, self.input.partition.as_slice(), count)?;
        let producer =
            client.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).await?;
        check(producer.error_code, None).context("cannot get a producer id")?;
        let id = ProducerId(producer.producer_id.0);
        let (sender, mut rounds) = Rounds::new(id, self.compression, count);
        let reader = std::thread::spawn(move || {
            self.input.read(source, count, |piece| sender.blocking_send(piece).is_ok())
        });
        let (progress, mut written, mut read_bytes) = (Progress::default(), 0, 0);
        let mut next = rounds.next().await;
        while next.is_some() {
            let mut wave = Wave::default();
            for _ in 0..ROUNDS_PER_WAVE {
                let Some((bytes, round)) = next.take_if(|(_, it)| wave.has_room_for(it)) else {
                    break;
                };
                wave.push(round);
                (read_bytes, next) = (read_bytes + bytes, rounds.ready());
            }
            written += wave.records();
            let delivered = wave.deliver(&mut client, &mut topic).await;
            written -= wave.records();
            delivered.with_context(|| match count {
                1 => stopped(written),
                _ => stopped(written) + ", the first ones of each partition",
            })?;
            match size {
                Some(size) => progress.bytes(read_bytes, size),
                // Otherwise it would be drawn over what a person is typing.
                None if !io::stdin().is_terminal() => progress.say(&counted(written, "record")),
                None => {}
            }
            if next.is_none() {
                next = rounds.next().await;
            }
        }
        drop(progress);
        let read = reader.join().expect("the reader does not panic");
        read.with_context(|| stopped(written))?;
        output.show(&json!({ "topic": self.topic, "records": written }), || {
            format!("wrote {} to {}\n", counted(written, "record"), self.topic)
        })
    }
}
