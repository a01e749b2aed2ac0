//! Mirrors, and how far each has come.

use alluvion_protocol::mirror::{Status, is_bucket};
use serde_json::{Value, json};

use super::{Answer, Visitor, asked::Asked, command, missing, respond};

fn summary(mut status: Status) -> Value {
    let topics = std::mem::take(&mut status.topics);
    let mut row = json!(status);
    row["topic_count"] = json!(topics.len());
    // While a partition has not been seen, the sum would be too low.
    row["offsets"] =
        json!(status.lag.map(|_| topics.iter().filter_map(|it| it.offsets).sum::<i64>()));
    row
}

pub async fn list(visitor: Visitor) -> Answer {
    visitor.demand_cluster()?;
    let all = visitor.backend.mirrors.statuses(None).await;
    respond(all.into_iter().map(summary).collect())
}

pub async fn one(visitor: Visitor, asked: Asked) -> Answer {
    visitor.demand_cluster()?;
    let (name, passes) = (asked.name(), asked.filter());
    let mut found = visitor.backend.mirrors.statuses(Some(name)).await;
    let status = found.pop().ok_or_else(|| missing("mirror"))?;
    let topics = json!(asked.page("from", status.topics.iter().filter(|it| passes(&it.topic)))?);
    let next = match status.state.as_str() {
        "paused" => Some("mirror resume"),
        "copying" => Some("mirror status --wait"),
        "caught up" if !is_bucket(&status.from) => Some("mirror promote"),
        _ => None,
    };
    let command = next.map(|words| command::about(words, name));
    respond(json!({ "mirror": summary(status), "topics": topics, "command": command }))
}
