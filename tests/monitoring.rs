//! Metrics, and the alerts and the dashboard that read them.

use std::fs;

use alluvion_harness::{Broker, FAST, eventually, repository, tool};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::compat::program::{run, source};

const LAG: &str = "alluvion_group_lag_records";
const GROUP: &str = "a \"quoted\"\n\\ name";

/// One whose records have been through every stage, and that has a group 2 behind.
async fn busy_broker() -> Broker {
    let broker = Broker::started(&[FAST, &["offsets.topic.num.partitions=1"]].concat()).await;
    broker.try_cli(&["produce", "t"], b"1\n2\n3\n").await;
    broker.reconciled().await;
    broker.try_cli(&["consume", "t", "--group", GROUP, "--count", "1"], b"").await;
    let labels = [r#"group="a \"quoted\"\n\\ name""#, r#"topic="t""#];
    eventually("the lag is reported", async || broker.metric(LAG, &labels).await == 2.0).await;
    broker
}

#[tokio::test]
async fn every_metric_is_described_and_a_groups_lag_goes_with_it() {
    let broker = busy_broker().await;
    let page = broker.http("/metrics").await.1;
    for line in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = line.split_once(' ').unwrap();
        assert!(page.contains(&format!("# HELP {name} ")), "{name} is not in the catalog");
        assert_eq!(name.ends_with("_total"), kind == "counter", "{name}");
    }
    for stage in ["produce", "store_request", "commit", "wal_sync", "read", "reconciler_round"] {
        assert!(page.contains(&format!("\nalluvion_{stage}_seconds_count")), "{stage}");
    }
    broker.try_cli(&["group", "delete", GROUP, "--yes"], b"").await;
    eventually("its series has gone", async || !broker.http("/metrics").await.1.contains("quoted"))
        .await;
}

#[tokio::test]
#[ignore = "needs promtool; make compat runs it"]
async fn prometheus_accepts_the_metrics_the_alerts_and_the_dashboards_queries() {
    let (broker, promtool) = (busy_broker().await, || Command::new(tool("promtool/promtool")));
    let file = broker.folder.path().join("checked");
    fs::write(&file, broker.http("/metrics").await.1).unwrap();
    run(promtool().args(["check", "metrics"]).stdin(fs::File::open(&file).unwrap())).await;
    run(promtool().args(["test", "rules"]).arg(source("prometheus/alerts.yml"))).await;

    let dashboard = fs::read_to_string(repository("config/monitoring/dashboard.json")).unwrap();
    let dashboard: Value =
        serde_json::from_str(&dashboard.replace("$__rate_interval", "1m")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let rules =
        (0..).zip(targets).map(|(n, it)| json!({ "record": format!("q{n}"), "expr": it["expr"] }));
    let rules = json!({ "groups": [{ "name": "dashboard", "rules": rules.collect::<Value>() }] });
    fs::write(&file, rules.to_string()).unwrap();
    assert!(run(promtool().args(["check", "rules"]).arg(&file)).await.contains("SUCCESS"));
}

#[test]
fn the_docs_explain_every_alert() {
    let read = |path| fs::read_to_string(repository(path)).unwrap();
    let (alerts, page) = (read("config/monitoring/alerts.yml"), read("docs/monitoring.md"));
    let names = Vec::from_iter(alerts.lines().filter_map(|line| line.split_once("- alert: ")));
    assert_eq!(names.len(), page.matches("| `Alluvion").count());
    names.iter().for_each(|(_, name)| assert!(page.contains(&format!("| `{name}` |")), "{name}"));
}
