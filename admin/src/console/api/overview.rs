//! The front page: health, brokers, charts, and what the store costs.

use std::collections::BTreeMap;

use alluvion_protocol::NodeId;
use serde_json::{Value, json};

use super::{Answer, Visitor, attention, respond};
use crate::{
    history::{SAMPLE_EVERY, Sample},
    inquiry::Question,
};

/// The list prices of S3 Standard, in dollars.
const PER_PUT: f64 = 0.005 / 1000.0;
const PER_GET: f64 = 0.0004 / 1000.0;
const PER_GIB_MONTH: f64 = 0.023;
const SECONDS_A_MONTH: f64 = 30.0 * 86_400.0;

/// Each broker's samples, newest first. One that has not answered has none.
type Histories = BTreeMap<NodeId, Vec<Sample>>;

/// If each broker went on for a month as it has in its samples.
fn cost(histories: &Histories, table_bytes: u64) -> Value {
    let mean = |rate: fn(&Sample) -> f64| {
        let each = histories
            .values()
            .flat_map(|all| all.iter().map(move |it| rate(it) / all.len() as f64));
        each.fold(0.0, |sum, part| sum + part)
    };
    let (puts, gets) = (mean(|it| it.puts), mean(|it| it.gets));
    let newest = histories.values().filter_map(|history| history.first());
    let bytes = table_bytes + newest.map(|it| it.l1_bytes + it.unreconciled_bytes).sum::<u64>();
    let dollars = [
        puts * SECONDS_A_MONTH * PER_PUT,
        gets * SECONDS_A_MONTH * PER_GET,
        bytes as f64 / f64::from(1 << 30) * PER_GIB_MONTH,
    ];
    // Each is rounded to a cent first, so that the total is the sum of what is shown.
    let dollars = dollars.map(|it| (it * 100.0).round() / 100.0);
    json!({
        "puts_per_second": puts,
        "put_dollars": dollars[0],
        "gets_per_second": gets,
        "get_dollars": dollars[1],
        "stored_bytes": bytes,
        "storage_dollars": dollars[2],
        "total_dollars": dollars.iter().sum::<f64>(),
    })
}

/// The cluster's samples, newest first. Each names the brokers whose share it lacks.
fn chart(histories: &Histories) -> Value {
    let points = (0..histories.values().map(Vec::len).max().unwrap_or(0)).map(|step| {
        let (mut sum, mut lacks) = (Sample::default(), Vec::new());
        for (node, history) in histories {
            match history.get(step) {
                Some(sample) => sum.add(sample.clone()),
                None => lacks.push(node),
            }
        }
        json!({
            "lacks": lacks,
            "produced": sum.produced_bytes,
            "fetched": sum.fetched_bytes,
            "p50": sum.ack_seconds(0.5),
            "p99": sum.ack_seconds(0.99),
            "backlog": sum.unreconciled_bytes,
            "puts": sum.puts,
            "gets": sum.gets,
        })
    });
    json!({ "step_seconds": SAMPLE_EVERY.as_secs(), "points": points.collect::<Value>() })
}

pub async fn overview(visitor: Visitor) -> Answer {
    visitor.demand_cluster()?;
    let (backend, vitals) = (&visitor.backend, &visitor.backend.state.vitals);
    let (mut histories, producers, troubles) = tokio::join!(
        biased;
        backend.inquiry.ask_all(Question::History),
        backend.inquiry.ask_all(Question::Producers),
        vitals.troubles(&backend.health, &backend.runtime),
    );
    let (status, cluster) = (vitals.status(&backend.status), backend.controller.image());
    status.brokers.iter().for_each(|it| _ = histories.entry(it.node_id).or_default());

    // The figures are whole if every broker has a part in them, or if those that do lead all partitions.
    let newest = Vec::from_iter(histories.values().filter_map(|it| it.first()));
    let partitions = cluster.placements.len() - cluster.shards.len() - cluster.offsets.len();
    let lacks_one_that_is_up =
        status.brokers.iter().any(|it| it.live && histories[&it.node_id].is_empty());
    let is_whole = backend.is_in_touch()
        && status.leaderless == 0
        && !lacks_one_that_is_up
        && (newest.len() == histories.len()
            || newest.iter().map(|it| it.partitions).sum::<usize>() == partitions);

    let table_bytes = alluvion_tables::status(&cluster).iter().map(|it| it.bytes).sum();
    let is_known = troubles.is_some() && backend.is_in_touch();
    let producers = Vec::from_iter(producers.into_values().flatten());
    let items = attention::items(&status, troubles.unwrap_or_default(), &producers);
    let health = match items.iter().any(|it| it.is_fault) {
        true => "degraded",
        false if is_known => "healthy",
        false => "unknown",
    };
    respond(json!({
        "health": health,
        "attention": items,
        "cluster": *status,
        "cost": is_whole.then(|| cost(&histories, table_bytes)),
        "chart": chart(&histories),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histories(puts: &[&[f64]]) -> Histories {
        let putting = |puts: &f64| {
            let mut sample = Sample::default();
            sample.puts = *puts;
            sample
        };
        (0..).map(NodeId).zip(puts.iter().map(|it| it.iter().map(putting).collect())).collect()
    }

    #[test]
    fn four_puts_a_second_cost_52_dollars_a_month() {
        let cost = cost(&histories(&[&[1.0, 5.0], &[1.0], &[]]), 0);
        assert_eq!([&cost["put_dollars"], &cost["total_dollars"]], [51.84, 51.84]);
    }

    #[test]
    fn the_time_before_a_restart_names_the_broker_that_it_lacks() {
        let points = &chart(&histories(&[&[1.0, 1.0], &[2.0]]))["points"];
        assert_eq!([&points[0]["lacks"], &points[1]["lacks"]], [&json!([]), &json!([1])]);
    }
}
