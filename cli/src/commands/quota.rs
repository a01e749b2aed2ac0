//! `alluvion quota`.

use alluvion_client::{Client, check};
use alluvion_config::parse_size;
use alluvion_security::quota::{CLIENT_ID, IP, Traffic, USER};
use clap::{ArgGroup, Args, Subcommand};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest,
    alter_client_quotas_request::{EntityData, EntryData, OpData},
};
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    output::{Output, table},
};

/// The name that stands for the default, which gives each user, client id or address a quota of its own.
const EACH: &str = "*";
/// The parts of an entity, and then the rates in the order of [`Traffic::ALL`].
const COLUMNS: [&str; 8] =
    ["user", "client_id", "ip", "produce", "fetch", "request_time", "partitions", "connections"];

#[derive(Subcommand)]
pub enum Command {
    /// Limit what clients may ask of each broker in a second.
    #[command(group(ArgGroup::new("rate").required(true).multiple(true)))]
    Set {
        #[command(flatten)]
        entity: Entity,
        /// Bytes a second, or KiB, MiB, GiB.
        #[arg(long, group = "rate", value_name = "RATE", value_parser = parse_size)]
        produce: Option<u64>,
        /// Bytes a second, or KiB, MiB, GiB.
        #[arg(long, group = "rate", value_name = "RATE", value_parser = parse_size)]
        fetch: Option<u64>,
        /// The time that their requests may take, in percent of one thread.
        #[arg(long, group = "rate", value_name = "PERCENT")]
        request_time: Option<f64>,
        /// Partitions that they may create or delete in a second.
        #[arg(long, group = "rate", value_name = "RATE")]
        partitions: Option<f64>,
        /// New connections in a second. It is the only quota of an address.
        #[arg(long, group = "rate", value_name = "RATE", requires = "ip")]
        connections: Option<u32>,
    },
    /// List the quotas.
    List,
    /// Delete all quotas of a user, a client id, a pair of them or an address.
    Delete {
        #[command(flatten)]
        entity: Entity,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Entity {
    /// A user, or * for each user that has no quota of its own.
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A client id, or * for each that has no quota of its own.
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// An IP address, or * for each that has no quota of its own.
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["user", "client_id"])]
    ip: Option<String>,
}

async fn alter(client: &Client, entity: Entity, ops: Vec<OpData>) -> anyhow::Result<()> {
    let parts = [(USER, entity.user), (CLIENT_ID, entity.client_id), (IP, entity.ip)]
        .into_iter()
        .filter_map(|(kind, name)| {
            let name = Some(name?).filter(|name| name != EACH);
            let part = EntityData::default().with_entity_type(kind.into());
            Some(part.with_entity_name(name.map(Into::into)))
        });
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops);
    let response =
        client.call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry])).await?;
    response
        .entries
        .iter()
        .try_for_each(|entry| check(entry.error_code, entry.error_message.as_ref()))
}

impl Command {
    /// Each ends by showing the quotas as they now are.
    pub async fn run(self, client: Client, output: Output) -> anyhow::Result<()> {
        let op = |traffic: Traffic| OpData::default().with_key(traffic.key().into());
        match self {
            Self::Set { entity, produce, fetch, request_time, partitions, connections } => {
                let [produce, fetch] = [produce, fetch].map(|bytes| Some(bytes? as f64));
                let rates = [produce, fetch, request_time, partitions, connections.map(f64::from)];
                let rates = Traffic::ALL.into_iter().zip(rates);
                let ops = rates.filter_map(|(traffic, rate)| Some(op(traffic).with_value(rate?)));
                alter(&client, entity, ops.collect()).await?
            }
            Self::Delete { entity, confirm } => {
                confirm.ask("delete these quotas")?;
                let applies = |it: &Traffic| (*it == Traffic::Connections) == entity.ip.is_some();
                let ops = Traffic::ALL.into_iter().filter(applies);
                let ops = ops.map(|it| op(it).with_remove(true)).collect();
                alter(&client, entity, ops).await?
            }
            Self::List => {}
        }
        let response = client.call(1, &DescribeClientQuotasRequest::default()).await?;
        check(response.error_code, response.error_message.as_ref())?;
        let rows = response.entries.iter().flatten().map(|entry| {
            let names = [USER, CLIENT_ID, IP].map(|kind| {
                let part = entry.entity.iter().find(|part| part.entity_type.as_str() == kind);
                json!(part.map(|part| part.entity_name.as_deref().unwrap_or(EACH)))
            });
            let rates = Traffic::ALL.map(|traffic| {
                match entry.values.iter().find(|rate| rate.key.as_str() == traffic.key()) {
                    Some(rate) if rate.value.fract() == 0.0 => json!(rate.value as u64),
                    rate => json!(rate.map(|rate| rate.value)),
                }
            });
            Value::from_iter(COLUMNS.into_iter().zip(names.into_iter().chain(rates)))
        });
        let rows: Value = rows.collect();
        output.show(&rows, || table(&rows, &COLUMNS))
    }
}
