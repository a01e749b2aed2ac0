//! `alluvion quota`.

use alluvion_client::{Client, check};
use alluvion_config::parse_size;
use alluvion_security::quota::{CLIENT_ID, Traffic, USER};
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

/// The name that stands for the default, which gives each user or client id a quota of its own.
const EACH: &str = "*";

#[derive(Subcommand)]
pub enum Command {
    /// Limit the bytes a second that clients may produce to each broker, or fetch from it.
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
    },
    /// List the quotas.
    List,
    /// Delete both quotas of a user, a client id or a pair of them.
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
}

async fn alter(client: &Client, entity: Entity, ops: Vec<OpData>) -> anyhow::Result<()> {
    let parts = [(USER, entity.user), (CLIENT_ID, entity.client_id)].into_iter().filter_map(
        |(kind, name)| {
            let name = Some(name?).filter(|name| name != EACH);
            let part = EntityData::default().with_entity_type(kind.into());
            Some(part.with_entity_name(name.map(Into::into)))
        },
    );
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
            Self::Set { entity, produce, fetch } => {
                let rates = Traffic::ALL.into_iter().zip([produce, fetch]);
                let ops =
                    rates.filter_map(|(traffic, rate)| Some(op(traffic).with_value(rate? as f64)));
                alter(&client, entity, ops.collect()).await?
            }
            Self::Delete { entity, confirm } => {
                confirm.ask("delete both quotas")?;
                alter(&client, entity, Traffic::ALL.map(|it| op(it).with_remove(true)).into())
                    .await?
            }
            Self::List => {}
        }
        let response = client.call(1, &DescribeClientQuotasRequest::default()).await?;
        check(response.error_code, response.error_message.as_ref())?;
        let rows = response.entries.iter().flatten().map(|entry| {
            let [user, client_id] = [USER, CLIENT_ID].map(|kind| {
                let part = entry.entity.iter().find(|part| part.entity_type.as_str() == kind);
                part.map(|part| part.entity_name.as_deref().unwrap_or(EACH))
            });
            let rate = |key| entry.values.iter().find(|rate| rate.key.as_str() == key);
            let [produce, fetch] = Traffic::ALL.map(|it| Some(rate(it.key())?.value as u64));
            json!({ "user": user, "client_id": client_id, "produce": produce, "fetch": fetch })
        });
        let rows: Value = rows.collect();
        output.show(&rows, || table(&rows, &["user", "client_id", "produce", "fetch"]))
    }
}
