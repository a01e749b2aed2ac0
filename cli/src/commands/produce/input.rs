//! From lines of input to records.

use std::io::{BufRead, BufReader, Read};

use alluvion_protocol::{blob::Blob, records::Record};
use alluvion_runtime::Runtime;
use anyhow::{Context, anyhow, ensure};
use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};
use serde_json::value::RawValue;

use super::partitioner::partition_of;
use crate::{json_record::JsonRecord, schemas::Encoder};

const PIECE_BYTES: usize = 60_000;
/// The most that a record, or a header, takes beyond its keys and values.
const OVERHEAD_BYTES: usize = 32;
const MAX_LINE_BYTES: u64 = 100 << 20;

#[derive(Args)]
pub struct Input {
    /// What each line is.
    #[arg(long, short, value_enum, ignore_case = true, default_value_t)]
    input: Format,
    /// The key of every record that has none of its own.
    #[arg(long, short)]
    key: Option<String>,
    /// Each line is a key, this text, and a value.
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["key", "input"])]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header to add to every record. May be repeated.
    #[arg(long, short = 'H', value_name = "KEY=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// Write to this partition only. Otherwise a record goes to the one that its JSON names, or that
    /// Kafka's Java client picks for its key, or else to each in turn.
    #[arg(long, short)]
    pub partition: Option<u32>,
    /// Pass over the partitions that the JSON names.
    #[arg(long, requires = "input")]
    repartition: bool,
    /// Write a record for each empty line too.
    #[arg(long, conflicts_with_all = ["key_separator", "input"])]
    keep_blank_lines: bool,
    /// Each value is JSON, and is encoded by this subject's latest schema.
    #[arg(long, value_name = "SUBJECT", conflicts_with = "keep_blank_lines")]
    value_schema: Option<String>,
    /// The same for keys.
    #[arg(long, value_name = "SUBJECT")]
    key_schema: Option<String>,
    /// The values' message in a Protobuf schema [default: its first]
    #[arg(long, value_name = "NAME", requires = "value_schema")]
    value_message: Option<String>,
    /// The same for keys.
    #[arg(long, value_name = "NAME", requires = "key_schema")]
    key_message: Option<String>,
    /// For keys and for values.
    #[arg(skip)]
    encoders: [Option<Encoder>; 2],
}

#[derive(Default, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A value.
    #[default]
    Text,
    /// A record, as `consume --output json` prints it. Only "value" is required.
    Json,
}

fn header(pair: &str) -> Result<(String, String), &'static str> {
    let (key, value) = pair.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Consecutive lines: each one's record, and its partition if anything decides that.
#[derive(Default)]
pub struct Piece {
    pub records: Vec<(Record, Option<u32>)>,
    pub input_bytes: u64,
    pub bytes: usize,
}

fn size_of(record: &Record) -> usize {
    let size = |field: &Option<Vec<u8>>| field.as_ref().map_or(0, Vec::len);
    let headers =
        record.headers.iter().map(|(key, value)| key.len() + size(value) + OVERHEAD_BYTES);
    size(&record.key) + size(&record.value) + OVERHEAD_BYTES + headers.sum::<usize>()
}

/// `field` makes the bytes of the key, which is 0, and of the value.
fn from_json<T: serde::de::DeserializeOwned>(
    line: &[u8],
    now_ms: i64,
    field: impl Fn(usize, T) -> Vec<u8>,
) -> anyhow::Result<(Record, Option<u32>)> {
    let json: JsonRecord<T> = serde_json::from_slice(line).map_err(|error| {
        let reason = error.to_string().replace(" at line 1 column", ", at column");
        anyhow!(
            "{reason}; with --input json, each line is like {{\"key\": \"k\", \"value\": \"v\"}}"
        )
    })?;
    let bytes = |field: Option<Blob>| field.map(|it| it.0);
    let record = Record {
        timestamp: json.timestamp.unwrap_or(now_ms),
        key: json.key.map(|it| field(0, it)),
        value: json.value.map(|it| field(1, it)),
        headers: json.headers.into_iter().map(|it| (it.key.0, bytes(it.value))).collect(),
        ..Default::default()
    };
    Ok((record, json.partition))
}

impl Input {
    pub async fn fetch_schemas(&mut self, client: &alluvion_client::Client) -> anyhow::Result<()> {
        let named =
            [(&self.key_schema, &self.key_message), (&self.value_schema, &self.value_message)];
        for (encoder, (subject, message)) in self.encoders.iter_mut().zip(named) {
            if let Some(subject) = subject {
                *encoder = Some(Encoder::of(client, subject, message.clone()).await?);
            }
        }
        Ok(())
    }

    /// A key or a value as `consume --decode` prints it. One that has a schema stays JSON for now.
    fn of_decoded(&self, at: usize, json: &RawValue) -> Vec<u8> {
        let blob =
            serde_json::from_str::<Blob>(json.get()).ok().filter(|_| self.encoders[at].is_none());
        blob.map_or_else(|| json.get().into(), |it| it.0)
    }

    /// The line's record, and its partition if anything decides that.
    fn parse(
        &self,
        line: Vec<u8>,
        partitions: u32,
        now_ms: i64,
    ) -> anyhow::Result<(Record, Option<u32>)> {
        let blank = || Record { timestamp: now_ms, ..Default::default() };
        let plain = |key, value| Record { key, value: Some(value), ..blank() };
        let (mut record, named) = match (self.input, &self.key_separator) {
            (Format::Json, _) if self.encoders.iter().any(Option::is_some) => {
                from_json(&line, now_ms, |at, it: Box<RawValue>| self.of_decoded(at, &it))?
            }
            (Format::Json, _) => from_json(&line, now_ms, |_, it: Blob| it.0)?,
            (Format::Text, None) => (plain(None, line), None),
            (Format::Text, Some(separator)) => {
                let at = line.windows(separator.len()).position(|it| it == separator.as_bytes());
                let at = at.with_context(|| format!("it has no {separator:?} after its key"))?;
                (plain(Some(line[..at].to_vec()), line[at + separator.len()..].to_vec()), None)
            }
        };
        record.key = record.key.or_else(|| self.key.clone().map(Into::into));
        for ((name, field), encoder) in
            [("key", &mut record.key), ("value", &mut record.value)].into_iter().zip(&self.encoders)
        {
            if let Some((json, encoder)) =
                field.take_if(|_| encoder.is_some()).zip(encoder.as_ref())
            {
                // As for Confluent's serializers, a null is no record of the schema.
                let encoded = (json.trim_ascii() != b"null").then(|| encoder.encode(&json));
                *field = encoded
                    .transpose()
                    .with_context(|| format!("its {name} does not fit the schema"))?;
            }
        }
        let added =
            self.header.iter().cloned().map(|(key, value)| (key.into(), Some(value.into())));
        record.headers.extend(added);
        let partition = self.partition.or(named.filter(|_| !self.repartition));
        ensure!(
            partition.is_none_or(|partition| partition < partitions),
            "its partition is not among the topic's 0 to {}; add partitions, or use --repartition",
            partitions - 1
        );
        let by_key = || record.key.as_deref().map(|key| partition_of(key, partitions));
        let partition = partition.or_else(by_key);
        Ok((record, partition))
    }

    /// Hands over each piece as soon as it is full or the source has no more lines for now, until
    /// `send` returns false. All lines before a bad one are handed over.
    pub fn read(
        &self,
        source: Box<dyn Read + Send>,
        partitions: u32,
        send: impl Fn(Piece) -> bool,
    ) -> anyhow::Result<()> {
        let (mut source, clock) = (BufReader::with_capacity(4 << 20, source), Runtime::system());
        let flush = |piece: &mut Piece| piece.records.is_empty() || send(std::mem::take(piece));
        let mut piece = Piece::default();
        // Elsewhere, spaces are a value.
        let is_structured = self.input == Format::Json
            || self.key_separator.is_some()
            || self.value_schema.is_some();
        for number in 1u64.. {
            let parsed = read_line(&mut source, number == 1).and_then(|(line, size)| {
                let is_blank = if is_structured { line.trim_ascii() } else { &line }.is_empty();
                let is_record = size > 0 && (self.keep_blank_lines || !is_blank);
                Ok((
                    is_record.then(|| self.parse(line, partitions, clock.now_ms())).transpose()?,
                    size,
                ))
            });
            let (parsed, size) = parsed
                .inspect_err(|_| _ = flush(&mut piece))
                .with_context(|| format!("line {number}"))?;
            if let Some((record, partition)) = parsed {
                if piece.bytes + size_of(&record) > PIECE_BYTES && !flush(&mut piece) {
                    break;
                }
                piece.bytes += size_of(&record);
                piece.records.push((record, partition));
            }
            piece.input_bytes += size;
            if !source.buffer().contains(&b'\n') && (!flush(&mut piece) || size == 0) {
                break;
            }
        }
        Ok(())
    }
}

/// A line without its end, and how many bytes were read for it.
fn read_line(source: &mut impl BufRead, is_first: bool) -> anyhow::Result<(Vec<u8>, u64)> {
    let mut line = Vec::new();
    let read = source.take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
    let size = read.context("cannot read the input")? as u64;
    ensure!(size != MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
    if is_first {
        ensure!(
            !matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "the input is UTF-16; save it as UTF-8"
        );
        line.drain(..if line.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
    }
    let is_only = line.pop_if(|last| *last == b'\n').is_none() && is_first;
    line.pop_if(|last| *last == b'\r');
    ensure!(
        !(is_only && line.contains(&b'\r')),
        "the input's lines end in a bare carriage return; save it with LF or CRLF"
    );
    Ok((line, size))
}
