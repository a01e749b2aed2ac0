//! `alluvion search`. A broker does the searching, a page at a time.

use std::time::Duration;

use alluvion_client::{Client, Connection};
use alluvion_protocol::plural::counted;

use alluvion_protocol::{
    admin::Request,
    search::{Explanation, Found, Hit, Listing, Predicate, Query, SyntaxError},
};

use anyhow::ensure;

use clap::{Args, error::ErrorKind, value_parser};
use serde_json::{Value, json};

use crate::{
    json_record::{JsonRecord, raw},
    output::{Output, note, print, table},
    schemas::Decoder,
    units,
};

const USAGE: &str = "alluvion search [OPTIONS] <TOPIC>\n       alluvion search files <TOPIC>";

#[derive(Args)]
#[command(override_usage = USAGE)]
pub struct Search {
    /// A topic with search.enable=true. After `files`, bring its Parquet fragments up to date and
    /// list them instead.
    #[arg(required = true, num_args = 1..=2, value_name = "TOPIC")]
    words: Vec<String>,
    /// FIELD=TEXT; or ^= for a prefix, ~= for "contains", !=, or <, <=, >, >= for numbers and times. A field is key,
    /// value, header.NAME, or value.a.b in a value that is JSON or names its schema. May be repeated, and all must hold.
    #[arg(long = "where", short = 'w', value_name = "PREDICATE", value_parser = parse_predicate)]
    predicates: Vec<String>,
    /// From this time on: an age such as 2h, 2026-03-17T09:00:00Z, or milliseconds since the epoch.
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    since: Option<i64>,
    /// Before this time.
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    until: Option<i64>,
    /// Stop after this many records. The newest come first.
    #[arg(long, short = 'n', value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Print keys and values as JSON, decoded by the schemas that they name.
    #[arg(long)]
    decode: bool,
    /// Print only how many records match.
    #[arg(long)]
    count: bool,
    /// Search, and print what was pruned and read instead of the records.
    #[arg(long)]
    explain: bool,
    /// How long the broker may take for each page of records, up to 60s.
    #[arg(long, default_value = "30s", value_parser = units::timeout)]
    timeout: Duration,
}

fn parse_predicate(text: &str) -> Result<String, SyntaxError> {
    text.parse::<Predicate>().map(|_| text.to_owned())
}

impl Search {
    pub async fn run(self, client: Client, output: Output) -> anyhow::Result<()> {
        let [first, topic] = &self.words[..] else {
            return self.search(&client, output).await;
        };
        let misuse = |message| clap::Error::raw(ErrorKind::ArgumentConflict, message);
        ensure!(first == "files", misuse("give one topic, and each predicate with --where\n"));
        let is_bare = self.predicates.is_empty() && self.limit.is_none();
        ensure!(
            is_bare && self.since.or(self.until).is_none() && !self.count && !self.explain,
            misuse(
                "`search files` lists all of a topic's fragments, and takes no option of a search\n"
            )
        );
        files(client.any().await?, topic, output).await
    }

    async fn search(mut self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (mut broker, mut decoder, mut undecoded) =
            (client.any().await?, self.decode.then(Decoder::default), 0);
        let mut query = Query {
            topic: self.words.remove(0),
            predicates: self.predicates,
            since_ms: self.since,
            until_ms: self.until,
            counts: self.count,
            timeout_ms: Some(self.timeout.as_millis() as u64),
            ..Query::default()
        };
        let (mut count, mut all) = (0, None::<Explanation>);
        loop {
            query.limit = self.limit.map(|limit| limit - count);
            let Found { hits, count: more, next, explanation: page, undecoded: met } =
                broker.admin(&Request::Search(query.clone())).await?;
            count = self.limit.unwrap_or(u64::MAX).min(count + more);
            // A page also meets the records of those after it.
            undecoded = met.max(undecoded);
            match &mut all {
                None => all = Some(page),
                Some(all) => {
                    all.gets.add(page.gets.count, page.gets.bytes);
                    all.tail.add(page.tail.count, page.tail.bytes);
                }
            }
            if !self.explain {
                print_hits(hits, (client, &query.topic), decoder.as_mut(), output).await?;
            }
            query.before = next;
            if next.is_none() || Some(count) == self.limit {
                break;
            }
        }
        let parsed = query.predicates.iter().filter_map(|it| it.parse::<Predicate>().ok());
        for doubt in parsed.filter_map(|it| it.doubt()).filter(|_| count == 0) {
            note(&format!("hint: {}\n", doubt.replace(char::is_control, "?")));
        }
        if undecoded > 0 {
            note(&format!(
                "warning: at least {} could not be matched, since a value that is no JSON object needs a schema to decode it\n",
                counted(undecoded, "record")
            ));
        }
        match all.filter(|_| self.explain) {
            Some(all) => explain(&all, count, output),
            None if self.count => output.show(&json!({ "count": count }), || format!("{count}\n")),
            None => Ok(()),
        }
    }
}

async fn print_hits(
    hits: Vec<Hit>,
    (client, topic): (&Client, &str),
    mut decoder: Option<&mut Decoder>,
    output: Output,
) -> anyhow::Result<()> {
    let mut lines = Vec::new();
    for hit in hits {
        let mut decoded = None;
        while let Some(decoder) = decoder.as_mut().filter(|_| decoded.is_none()) {
            match decoder.decode(&hit.record(), output == Output::Json) {
                Ok(both) => decoded = Some(both),
                Err(name) => decoder.learn(client, topic, name).await?,
            }
        }
        match (output, decoded) {
            (Output::Table, None) => lines.extend(hit.value.into_iter().flat_map(|value| value.0)),
            (Output::Table, Some([_, value])) => lines.extend(value),
            (Output::Json, None) => serde_json::to_writer(&mut lines, &hit)?,
            (Output::Json, Some([key, value])) => {
                let (partition, offset, timestamp) =
                    (Some(hit.partition as u32), Some(hit.offset.0), Some(hit.timestamp));
                let record = JsonRecord {
                    topic: None,
                    partition,
                    offset,
                    timestamp,
                    key: raw(key),
                    value: raw(value),
                    headers: hit.headers,
                };
                serde_json::to_writer(&mut lines, &record)?
            }
        }
        lines.push(b'\n');
    }
    print(lines)
}

fn explain(all: &Explanation, matches: u64, output: Output) -> anyhow::Result<()> {
    let mut value = serde_json::to_value(all)?;
    value["matches"] = matches.into();
    let rows = [
        ("fragments", all.fragments),
        ("  pruned by time", all.pruned_by_time),
        ("  pruned by key range", all.pruned_by_key_range),
        ("  pruned by automata", all.pruned_by_automata),
        ("  opened", all.opened),
        ("row groups pruned in those", all.pruned_row_groups),
        ("GETs of fragments", all.gets),
        ("unindexed records read", all.tail),
    ];
    let rows = rows.map(|(what, it)| json!({ "what": what, "count": it.count, "bytes": it.bytes }));
    output.show(&value, || {
        table(&Value::from_iter(rows), &["what", "count", "bytes"])
            + &format!("{matches} matches\n")
    })
}

async fn files(mut broker: Connection, topic: &str, output: Output) -> anyhow::Result<()> {
    let listing: Listing = broker.admin(&Request::SearchFiles(topic.to_owned())).await?;
    // A broker of an earlier release lists its files as they are.
    listing.check()?;
    output.show(&serde_json::to_value(&listing)?, || {
        listing.files.iter().map(|file| file.location.clone() + "\n").collect()
    })
}
