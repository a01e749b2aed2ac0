//! `alluvion table`.

use alluvion_client::Client;
use alluvion_protocol::{
    admin,
    table::{Listing, Request, Status},
};
use anyhow::Context;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    offsets::{EARLIEST, STABLE, offsets_at},
    output::{Output, lines, table},
};

const COLUMNS: [&str; 8] = ["table", "mode", "state", "rows", "files", "bytes", "lag", "rejected"];

#[derive(Subcommand)]
pub enum Command {
    /// List the tables, with their rows, files, lag and problems.
    List,
    /// Show a table, and the lines that connect DuckDB, Spark, Trino and PyIceberg to it.
    Describe {
        /// The table's name, which is its topic's.
        name: String,
    },
    /// Delete a table and its rejects. If its topic has iceberg.enable, it is built again from what that holds.
    Delete {
        /// The table's name, which is its topic's.
        name: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

/// The offsets that a `read_committed` consumer could read, and the table has yet to take.
async fn lag(client: &mut Client, status: &Status) -> anyhow::Result<i64> {
    let topic = client.topic(&status.table, false).await?;
    let starts = offsets_at(client, &topic, |_| true, EARLIEST).await?;
    let ends = offsets_at(client, &topic, |_| true, STABLE).await?;
    let start = |index| starts.get(index).copied().unwrap_or(0);
    Ok(ends.iter().map(|(index, end)| status.lag_in(*index, start(index)..*end)).sum())
}

async fn row(client: &mut Client, status: &Status) -> Value {
    let mut row = json!(status);
    row["lag"] = json!(if status.state == "kept" { None } else { lag(client, status).await.ok() });
    row
}

fn problems(tables: &[Status]) -> String {
    tables.iter().map(|it| lines(&format!("problem of {}", it.table), &it.problems)).collect()
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let mut connection = client.any().await?;
        let name = match self {
            Self::List => None,
            Self::Describe { name } => Some(name),
            Self::Delete { name, confirm } => {
                confirm.ask(&format!(
                    "delete table {name:?}, with rows that its topic may no longer have"
                ))?;
                connection
                    .admin::<()>(&admin::Request::Table(Request::Delete(name.clone())))
                    .await?;
                return output
                    .show(&json!({ "table": name }), || format!("deleted table {name}\n"));
            }
        };
        let listing: Listing = connection.admin(&admin::Request::Table(Request::List)).await?;
        let Some(name) = name else {
            let mut rows = Vec::new();
            for status in &listing.tables {
                rows.push(row(&mut client, status).await);
            }
            let rows = Value::from(rows);
            return output.show(&rows, || table(&rows, &COLUMNS) + &problems(&listing.tables));
        };
        // A topic that is created again waits under the name of the old table, which is the one that queries get.
        let named = |name: &str| {
            listing.tables.iter().filter(|it| it.table == name).max_by_key(|it| it.folder.is_some())
        };
        let rejects = || named(name.strip_suffix("_rejected")?).filter(|it| it.rejected > 0);
        let status = named(&name).or_else(rejects);
        let status = status.with_context(|| {
            format!("there is no table {name:?}; a topic gets one with iceberg.enable=true")
        })?;
        let (mut row, mut address) = (row(&mut client, status).await, listing.admin.clone());
        if address.host.parse().is_ok_and(|it: std::net::IpAddr| it.is_unspecified()) {
            address.host =
                client.brokers.values().next().map_or("localhost", |it| &it.host).to_owned();
        }
        let url = listing.catalog_url(address);
        let connections = listing.connections(&url, &name);
        let location = status.folder.as_ref().map(|it| format!("{}/{it}", listing.store));
        (row["catalog"], row["location"]) = (url.clone().into(), json!(location));
        row["connect"] = connections
            .iter()
            .map(|(engine, text)| (engine.to_lowercase(), text.clone()))
            .collect();
        output.show(&row, || {
            let mut notes = vec![format!("the catalog is {url}")];
            notes.extend(location.map(|it| {
                format!("the files are in {it}, which an engine reads with its own credentials")
            }));
            notes.extend(
                (status.rejected > 0).then(|| format!("the table {}_rejected has each reject's bytes and cause", status.table)));
notes.extend((status.missed > 0).then(|| {
let missed = alluvion_protocol::plural::counted(status.missed, "offset");
format!("the topic deleted {missed} before the table took them; `alluvion table delete` builds it again from what is left")
}));
            notes.extend(
                listing
                    .has_logins
                    .then(|| "TOKEN is an OAuth token, or else USER:PASSWORD in base64".to_owned()),
            );
            let connections = connections
                .map(|(engine, text)| format!("\n{engine}:\n  {}\n", text.replace('\n', "\n  ")));
            [
                table(&json!([row]), &COLUMNS),
                lines("problem", &status.problems),
                lines("note", &notes),
                connections.concat(),
            ]
            .concat()
        })
    }
}
