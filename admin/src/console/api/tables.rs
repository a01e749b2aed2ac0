//! Iceberg tables. One goes by the ACLs of its topic's name.

use std::sync::Arc;

use alluvion_protocol::table::{Listing, Status};
use alluvion_security::acl::{Kind, Operation::Describe};
use axum::{
    extract::State,
    http::{HeaderMap, header::HOST},
};
use serde_json::{Value, json};

use super::{Answer, Console, Visitor, asked::Asked, missing, partitions_of, respond};

/// Each with its lag: the offsets that a `read_committed` consumer could read, and the table has yet to take.
async fn rows(visitor: &Visitor, tables: &[Status]) -> Vec<Value> {
    let cluster = visitor.backend.controller.image();
    let topic_of =
        |status: &Status| cluster.topic(&status.table).filter(|_| status.state != "kept");
    let topics = tables.iter().filter_map(topic_of).map(|it| it.descriptor.id).collect();
    let readable = visitor.backend.inquiry.readable(topics).await;
    let rows = tables.iter().map(|status| {
        let lag = topic_of(status).and_then(|topic| {
            let lags = partitions_of(topic)
                .map(|id| readable.get(&id).map(|it| status.lag_in(id.index, it.start..it.end)));
            lags.sum::<Option<i64>>()
        });
        let mut row = json!(Status { offsets: Vec::new(), ..status.clone() });
        row["lag"] = json!(lag);
        row
    });
    rows.collect()
}

pub async fn list(visitor: Visitor, asked: Asked) -> Answer {
    let (mut all, passes) =
        (alluvion_tables::status(&visitor.backend.controller.image()), asked.filter());
    all.retain(|it| passes(&it.table) && visitor.may(Describe, Kind::Topic, &it.table));
    let count = all.len();
    let page = asked.page("from", all)?.of_length(count);
    respond(json!(page.with(rows(&visitor, &page.rows).await)))
}

/// The host and port that the page was opened by, if they can stand in a command as they are.
fn own_address(headers: &HeaderMap) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ".-_:[]".contains(letter);
    let host = headers.get(HOST)?.to_str().ok()?;
    host.chars().all(is_plain).then(|| host.to_owned())
}

pub async fn one(
    State(console): State<Arc<Console>>,
    visitor: Visitor,
    asked: Asked,
    headers: HeaderMap,
) -> Answer {
    let name = asked.name();
    visitor.demand(Describe, Kind::Topic, name)?;
    let mut tables = alluvion_tables::status(&visitor.backend.controller.image());
    tables.retain(|it| it.table == name);
    // A topic that is created again waits under the name of the old table, which is the one that queries get.
    tables.sort_by_key(|it| it.folder.is_some());
    let row = rows(&visitor, &tables).await.pop().ok_or_else(|| missing("table"))?;
    let listing = Listing {
        admin: console.settings.admin_listen.clone(),
        has_tls: console.settings.admin_tls,
        has_logins: !console.listeners.iter().any(|it| it.admits_anonymous()),
        store: visitor.backend.catalog.store_url.to_string(),
        tables,
    };
    let url = listing.catalog_url(own_address(&headers).unwrap_or(listing.admin.to_string()));
    respond(json!({
        "table": row,
        "store": listing.store,
        "has_logins": listing.has_logins,
        "connections": listing.connections(&url, name),
        "catalog": url,
    }))
}
