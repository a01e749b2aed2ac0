//! A page of a search's results, shown as the record browser shows records.

use alluvion_search::SearchError;
use alluvion_security::acl::{Kind, Operation};
use axum::{extract::Query, http::StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Refusal, respond, visitor::Visitor};
use crate::inquiry::records::{PAGE_RECORDS, Record};

/// The admin port closes a connection soon after this.
const TIMEOUT_MS: u64 = 8000;

#[derive(Deserialize)]
pub(super) struct Wanted {
    name: String,
    /// One on each line.
    #[serde(default)]
    predicates: String,
    since: Option<i64>,
    until: Option<i64>,
    /// The `next` of the page before. It is text, since JavaScript would round its numbers.
    before: Option<String>,
}

fn refusal(error: SearchError) -> Refusal {
    let status = match error {
        SearchError::UnknownTopic => StatusCode::NOT_FOUND,
        SearchError::NotEnabled | SearchError::Invalid(_) => StatusCode::BAD_REQUEST,
        SearchError::TimedOut(_) | SearchError::Failed(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, error.to_string())
}

pub(super) async fn search(visitor: Visitor, Query(wanted): Query<Wanted>) -> Answer {
    visitor.demand(Operation::Read, Kind::Topic, &wanted.name)?;
    let before = wanted.before.as_deref().map(serde_json::from_str).transpose();
    let predicates = wanted.predicates.lines().filter(|line| !line.trim().is_empty());
    let query = alluvion_protocol::search::Query {
        topic: wanted.name,
        predicates: predicates.map(str::to_owned).collect(),
        since_ms: wanted.since,
        until_ms: wanted.until,
        before: before.map_err(|_| (StatusCode::BAD_REQUEST, "There is no such page.".into()))?,
        limit: Some(PAGE_RECORDS as u64),
        timeout_ms: Some(TIMEOUT_MS),
        ..Default::default()
    };
    let (found, _memory) = visitor.backend.searcher.search(&query).await.map_err(refusal)?;
    let (registry, hits) = (&visitor.backend.registry, found.hits);
    let decoder = registry.decoder();
    let show = move || {
        Vec::from_iter(hits.iter().map(|hit| json!({ "partition": hit.partition, "entry": Record::decoded(hit.record(), &decoder) })))
    };
    respond(json!({
        "hits": registry.runtime.blocking_as(alluvion_runtime::Work::Request, show).await,
        "undecoded": found.undecoded,
        "next": found.next.map(|place| json!(place).to_string()),
        "explanation": found.explanation,
    }))
}
