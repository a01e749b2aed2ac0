//! A page of a search's results, shown as the record browser shows records, and the number of all its matches.

use alluvion_protocol::{
    Offset,
    search::{Place, Predicate, Query},
};
use alluvion_runtime::Work;
use alluvion_search::SearchError;
use alluvion_security::acl::{Kind, Operation};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{
    Answer, Refusal, Visitor,
    asked::{Asked, malformed},
    respond,
};
use crate::inquiry::records::{PAGE_RECORDS, shown::Record};

/// The admin port closes a connection soon after this.
const TIMEOUT_MS: u64 = 8000;

fn refusal(error: SearchError) -> Refusal {
    let status = match error {
        SearchError::UnknownTopic => StatusCode::NOT_FOUND,
        SearchError::NotEnabled | SearchError::Invalid(_) => StatusCode::BAD_REQUEST,
        // Asking again would cost as much, and end as this did.
        SearchError::TimedOut(_) => StatusCode::UNPROCESSABLE_ENTITY,
        SearchError::Failed(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, error.to_string())
}

/// A place is text in a link, since JavaScript would round its numbers.
fn write_place(place: Place) -> String {
    format!("{}_{}_{}", place.timestamp, place.partition, place.offset)
}

fn read_place(text: &str) -> Option<Place> {
    let [timestamp, partition, offset] = Vec::from_iter(text.split('_'))[..] else { return None };
    let (timestamp, partition) = (timestamp.parse().ok()?, partition.parse().ok()?);
    Some(Place { timestamp, partition, offset: Offset(offset.parse().ok()?) })
}

/// A line that is no predicate, but would be one of a value's member, is told so.
fn parse(line: &str) -> Result<Predicate, Refusal> {
    line.parse().map_err(|error| {
        let member = format!("value.{line}");
        let is_bare = !["key", "value", "header"].iter().any(|it| line.trim().starts_with(it));
        let hint =
            member.parse::<Predicate>().ok().filter(|_| is_bare && line == line.trim_start());
        let hint = hint.map(|_| format!("\nFor a member of a JSON value, write {member:.200}"));
        (StatusCode::BAD_REQUEST, format!("{error}{}", hint.unwrap_or_default()))
    })
}

/// For all the matches. Also returns what the predicates' author may not have meant.
fn query(visitor: &Visitor, asked: &Asked) -> Result<(Query, Vec<String>), Refusal> {
    visitor.demand(Operation::Read, Kind::Topic, asked.name())?;
    let lines = asked.text("predicates").unwrap_or("").lines().filter(|it| !it.trim().is_empty());
    let parsed = lines.clone().map(parse).collect::<Result<Vec<_>, _>>()?;
    let query = Query {
        topic: asked.name().to_owned(),
        predicates: lines.map(str::to_owned).collect(),
        since_ms: asked.number("since")?,
        until_ms: asked.number("until")?,
        timeout_ms: Some(TIMEOUT_MS),
        ..Default::default()
    };
    Ok((query, parsed.iter().filter_map(Predicate::doubt).collect()))
}

pub async fn count(visitor: Visitor, asked: Asked) -> Answer {
    let query = Query { counts: true, ..query(&visitor, &asked)?.0 };
    respond(json!(visitor.backend.searcher.search(&query).await.map_err(refusal)?.0.count))
}

pub async fn page(visitor: Visitor, asked: Asked) -> Answer {
    let (query, doubts) = query(&visitor, &asked)?;
    let place = |text| {
        read_place(text).ok_or_else(|| malformed("before", text, "one that the console made"))
    };
    let before = asked.text("before").map(place).transpose()?;
    let query = Query { before, limit: Some(PAGE_RECORDS as u64), ..query };
    let (found, _memory) = visitor.backend.searcher.search(&query).await.map_err(refusal)?;
    let newest = found.hits.first().map(|hit| hit.place());
    let registry = &visitor.backend.registry;
    let topic = registry.controller.image().topic(&query.topic).map(|it| it.descriptor.id);
    let (decoder, hits) = (registry.decoder_of(topic.unwrap_or_default()), found.hits);
    let show = move || {
        let each = hits.iter().map(|hit| {
            let (whole, mut shown) = (hit.record(), Record::from(hit.record()));
            shown.decode(&whole, &decoder);
            (hit.partition, shown)
        });
        Vec::from_iter(each)
    };
    let shown = visitor.backend.runtime.blocking_as(Work::Request, show).await.into_iter();
    let rows = shown.map(|(partition, it)| it.row(partition, |id| visitor.sees_schema(id)));
    respond(json!({
        "records": rows.collect::<Value>(),
        "doubts": doubts,
        "undecoded": found.undecoded,
        // As `before`, these give this page again, and the next.
        "here": newest.map(|it| write_place(Place { offset: it.offset + 1, ..it })),
        "next": found.next.map(write_place),
        "explanation": found.explanation,
    }))
}
