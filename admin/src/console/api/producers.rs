//! The connections that are producing: which are held back or inline, what that costs, and what to set.

use std::cmp::Reverse;

use alluvion_protocol::admin::{ProducerStatus, advice};
use serde_json::{Value, json};

use super::{Answer, Visitor, asked::Asked, respond};
use crate::inquiry::Question;

fn row(producer: &ProducerStatus) -> Value {
    let mut row = json!(producer);
    (row["path"], row["advice"]) = (json!(producer.path()), json!(advice::of(producer)));
    row["held_because"] = json!(producer.held_by.map(|obstacle| obstacle.to_string()));
    row
}

pub async fn list(visitor: Visitor, asked: Asked) -> Answer {
    visitor.demand_cluster()?;
    let (backend, passes) = (&visitor.backend, asked.filter());
    let answers = backend.inquiry.ask_all(Question::Producers).await;
    let mut silent = Vec::from_iter(backend.controller.image().members.keys().copied());
    silent.retain(|node| !answers.contains_key(node));
    let mut all = Vec::from_iter(answers.into_values().flatten());
    let count = |path| all.iter().filter(|it| it.path() == path).count();
    let inline = all.iter().filter(|it| it.path() == "inline").filter_map(advice::of);
    let totals = json!({
        "connections": all.len(),
        "held": count("held"),
        "inline": count("inline"),
        "monthly_dollars": inline.fold(0.0, |sum, it| sum + it.monthly_dollars),
    });
    all.retain(|it| {
        passes(&it.client_id) || passes(&it.user) || it.topics.iter().any(|it| passes(it))
    });
    // Rows that changed places with every change of rate could not be read.
    all.sort_by_cached_key(|it| {
        let order_of_rate = Reverse(it.bytes_per_second.checked_ilog10());
        (it.path() != "held", it.path() != "inline", order_of_rate, it.client_id.clone(), it.broker)
    });
    let page = asked.page("from", &all)?.of_length(all.len());
    let rows = page.with(page.rows.iter().copied().map(row));
    respond(json!({ "totals": totals, "silent": silent, "producers": rows }))
}
