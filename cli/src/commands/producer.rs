//! `alluvion producer`.

use alluvion_client::Client;
use alluvion_protocol::admin::{ProducerStatus, Request, advice};
use clap::Subcommand;
use serde_json::{Value, json};

use crate::output::{Output, table};

#[derive(Subcommand)]
pub enum Command {
    /// Show the busiest producers of the last 10 s, a row for each connection. Those that are held back, or
    /// that pay for going inline, come with the settings that would help.
    List {
        /// How many to show, besides all that are held back.
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
}

const COLUMNS: [&str; 9] = [
    "client_id",
    "user",
    "broker",
    "topics",
    "bytes_per_second",
    "request_bytes",
    "in_flight",
    "ack_ms",
    "path",
];

fn row(producer: &ProducerStatus) -> anyhow::Result<Value> {
    let (mut row, advice) = (serde_json::to_value(producer)?, advice::of(producer));
    row["ack_ms"] = json!((producer.ack_ms * 10.0).round() / 10.0);
    row["path"] = json!(producer.path());
    row["advice"] = serde_json::to_value(advice)?;
    Ok(row)
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let (Self::List { limit }, mut producers) = (self, Vec::<ProducerStatus>::new());
        client.metadata(Some(&[]), false).await?;
        for node in client.brokers.keys() {
            producers.extend(client.to(*node).await?.admin::<Vec<_>>(&Request::Producers).await?);
        }
        producers.sort_by_key(|producer| std::cmp::Reverse(producer.bytes_per_second));
        let shown =
            producers.iter().enumerate().filter(|(at, it)| *at < limit || it.held_by.is_some());
        let shown = Vec::from_iter(shown.map(|(_, producer)| producer));
        let rows = shown.iter().copied().map(row).collect::<anyhow::Result<Value>>()?;
        output.show(&rows, || {
            let notes = shown.iter().filter_map(|it| Some(advice::of(it)?.text(it)));
            table(&rows, &COLUMNS) + &notes.collect::<String>()
        })
    }
}
