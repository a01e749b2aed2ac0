//! The front page: brokers, charts, and what the store costs.

use alluvion_security::acl::{CLUSTER, Kind, Operation};
use serde_json::{Value, json};

use super::{Answer, respond, visitor::Visitor};
use crate::{
    history::{SAMPLE_EVERY, Sample},
    inquiry::Question,
};

/// The list prices of S3 Standard, in dollars.
const PER_PUT: f64 = 0.005 / 1000.0;
const PER_GET: f64 = 0.0004 / 1000.0;
const PER_GIB_MONTH: f64 = 0.023;
const SECONDS_A_MONTH: f64 = 30.0 * 86_400.0;

/// If each broker went on for a month as it has in its samples.
fn cost(histories: &[Vec<Sample>]) -> Value {
    let mean = |rate: fn(&Sample) -> f64| -> f64 {
        let means =
            histories.iter().map(|it| it.iter().map(rate).sum::<f64>() / it.len().max(1) as f64);
        means.sum()
    };
    let (puts, gets) = (mean(|it| it.puts), mean(|it| it.gets));
    let newest = histories.iter().filter_map(|history| history.first());
    let bytes: u64 = newest.map(|it| it.l1_bytes + it.unreconciled_bytes).sum();
    json!({
        "puts_per_second": puts,
        "put_dollars": puts * SECONDS_A_MONTH * PER_PUT,
        "gets_per_second": gets,
        "get_dollars": gets * SECONDS_A_MONTH * PER_GET,
        "stored_bytes": bytes,
        "storage_dollars": bytes as f64 / f64::from(1 << 30) * PER_GIB_MONTH,
    })
}

/// The cluster's samples, newest first.
fn chart(histories: Vec<Vec<Sample>>) -> Value {
    let mut sums = vec![Sample::default(); histories.iter().map(Vec::len).max().unwrap_or(0)];
    for history in histories {
        sums.iter_mut().zip(history).for_each(|(sum, sample)| sum.add(sample));
    }
    let points = sums.iter().map(|sum| {
        json!({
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

pub(super) async fn overview(visitor: Visitor) -> Answer {
    visitor.demand(Operation::Describe, Kind::Cluster, CLUSTER)?;
    let answers = visitor.backend.inquiry.ask_all(Question::History).await;
    let (charted, histories): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    respond(json!({
        "cluster": visitor.backend.status.cluster(),
        "charted": charted,
        "cost": cost(&histories),
        "chart": chart(histories),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_puts_a_second_cost_52_dollars_a_month() {
        let putting = |puts| {
            let mut sample = Sample::default();
            sample.puts = puts;
            sample
        };
        let cost = cost(&[vec![putting(1.0), putting(5.0)], vec![putting(1.0)], Vec::new()]);
        assert_eq!(cost["put_dollars"].as_f64().map(f64::round), Some(52.0));
    }
}
