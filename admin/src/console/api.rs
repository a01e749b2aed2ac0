//! What the console's pages ask for. Each answer needs the rights that Kafka asks for its like. A figure that is not
//! known in full is null, and never a smaller number.

mod asked;
mod attention;
mod command;
mod groups;
mod mirrors;
mod overview;
mod producers;
mod records;
mod schemas;
mod search;
mod tables;
mod topics;

use std::sync::Arc;

use alluvion_metadata::controller::Topic;
use alluvion_protocol::PartitionId;
use axum::{
    Extension, Router,
    extract::State,
    http::{HeaderName, StatusCode, header::CONTENT_TYPE, request::Parts},
    routing::get,
};
use serde_json::{Value, json};

use super::{
    Console, Refusal, Remote,
    visitor::{Visitor, Ways},
};

pub(super) fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/ways", get(ways))
        .route("/user", get(user))
        .route("/overview", get(overview::overview))
        .route("/topics", get(topics::list))
        .route("/topic", get(topics::one))
        .route("/records", get(records::page))
        .route("/search", get(search::page))
        .route("/matches", get(search::count))
        .route("/groups", get(groups::list))
        .route("/group", get(groups::one))
        .route("/producers", get(producers::list))
        .route("/schemas", get(schemas::list))
        .route("/schema", get(schemas::one))
        .route("/tables", get(tables::list))
        .route("/table", get(tables::one))
        .route("/mirrors", get(mirrors::list))
        .route("/mirror", get(mirrors::one))
}

type Answer = Result<([(HeaderName, &'static str); 1], String), Refusal>;

fn respond(value: Value) -> Answer {
    Ok(([(CONTENT_TYPE, "application/json")], value.to_string()))
}

fn missing(what: &str) -> Refusal {
    (StatusCode::NOT_FOUND, format!("There is no such {what}."))
}

fn unavailable(reason: impl std::fmt::Display) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("That cannot be shown now: {reason}."))
}

fn topic_named(visitor: &Visitor, name: &str) -> Result<Topic, Refusal> {
    let cluster = visitor.backend.controller.image();
    cluster.topic(name).filter(|it| !it.is_internal()).cloned().ok_or_else(|| missing("topic"))
}

fn partitions_of(topic: &Topic) -> impl Iterator<Item = PartitionId> + Clone {
    (0..topic.groups.len() as i32).map(|index| PartitionId { topic: topic.descriptor.id, index })
}

async fn ways(State(console): State<Arc<Console>>, Extension(remote): Extension<Remote>) -> Answer {
    respond(json!(Ways::of(&console.settings, &console.listeners, &remote)))
}

/// Pages also ask this to learn that the broker is there, so it does not wait for a turn.
async fn user(State(console): State<Arc<Console>>, parts: Parts) -> Answer {
    let visitor = Visitor::admit(&parts, &console).await?;
    respond(json!({ "name": visitor.user, "sees_cluster": visitor.sees_cluster() }))
}
