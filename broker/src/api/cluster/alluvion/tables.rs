//! `alluvion table`. A table goes by the ACLs of its topic's name.

use alluvion_metadata::controller::{
    Command,
    tables::{Change, Side},
};
use alluvion_protocol::table::{Listing, Request};
use anyhow::Context as _;
use serde_json::{Value, to_value};

use crate::api::prelude::*;

pub(super) async fn answer(context: &Context, request: Request) -> anyhow::Result<Value> {
    let (broker, cluster) = (&context.broker, context.broker.catalog.image().await);
    let Request::Delete(name) = request else {
        let mut tables = alluvion_tables::status(&cluster);
        tables.retain(|it| context.may(Operation::Describe, (Kind::Topic, &it.table)));
        let (settings, listeners) = (&broker.settings, broker.settings.listeners()?);
        let listing = Listing {
            admin: settings.admin_listen.clone(),
            has_tls: settings.admin_tls,
            has_logins: !listeners.iter().any(|it| it.admits_anonymous()),
            store: broker.catalog.store_url.to_string(),
            tables,
        };
        return Ok(to_value(listing)?);
    };
    let demanded = context.demand(Operation::Delete, (Kind::Topic, &name));
    demanded
        .with_context(|| format!("this needs an ACL that allows delete on topic {name:.256}"))?;
    let (table, _) = cluster
        .tables
        .named(&name)
        .filter(|(_, side)| *side == Side::Rows)
        .with_context(|| format!("no topic's table is named {name:.256?}"))?;
    anyhow::ensure!(
        !cluster.config(table.topic).is_some_and(|it| it.is_protected),
        "its topic has deletion.protection"
    );
    broker.controller.change(&Command::Table(Change::Delete(table.id))).await?;
    context.audit(&format!("deleted table {name}"));
    broker.spread_and_store().await;
    Ok(Value::Null)
}
