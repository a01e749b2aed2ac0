//! The console in Chromium. Screenshots are left in `target/tmp/console`.

use std::{path::Path, process::Stdio, time::Duration};

use alluvion_harness::{Broker, Cluster, binary, tool};
use serde_json::json;
use tokio::{process::Command, time::sleep};

use crate::compat::program::{run, source};

/// `walk.js` looks for it.
const MARKUP: &str = "<script>window.hit = 1</script><img src=x onerror='window.hit = 1'>";

/// Runs one of the scenes of `walk.js`.
pub async fn walk(broker: &Broker, scene: &[&str]) {
    let mut node = Command::new("node");
    node.arg(source("browser/walk.js")).arg(format!("http://{}", broker.admin_port)).args(scene);
    node.env("NODE_PATH", tool("browser/node_modules"))
        .env("CHROMIUM", tool("browser/bin/chromium"));
    node.env("SCREENSHOTS", Path::new(env!("CARGO_TARGET_TMPDIR")).join("console"));
    assert_eq!(run(&mut node).await, "walked\n");
}

async fn load(broker: &Broker) {
    for round in 0u64..3000 {
        let orders = (round * 200..round * 200 + 200).map(|order| {
            format!(
                "customer-{}={}\n",
                order % 97,
                json!({ "order": order, "cents": order * 37 % 9000 })
            )
        });
        let orders = orders.collect::<String>();
        let sent =
            broker.try_cli(&["produce", "orders", "--key-separator", "="], orders.as_bytes()).await;
        assert!(sent.status.success(), "{sent:?}");
        sleep(Duration::from_millis(200)).await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium; make compat runs it"]
async fn a_browser_walks_it_under_load_and_markup_stays_text() {
    let cluster = Cluster::new(3, &["reconciler.interval.ms=5s", "offsets.topic.num.partitions=3"]);
    let mut cluster = cluster.in_zones();
    cluster.start().await;
    let broker = &cluster.brokers[0];
    broker.cli("topic create orders --partitions 6 --config retention.ms=7d").await;
    broker
        .cli("topic create comments --config storage.mode=replicated --config search.enable=true")
        .await;
    let headers = json!([{ "key": MARKUP, "value": MARKUP }]);
    let comments = format!(
        "{}{}\n{}\n",
        "{\"value\": \"filler\"}\n".repeat(30),
        json!({ "key": MARKUP, "value": MARKUP, "headers": headers }),
        json!({ "key": { "base64": "/wA=" }, "value": null }),
    );
    broker.try_cli(&["produce", "comments", "--input", "json"], comments.as_bytes()).await;
    broker.try_cli(&["consume", "comments", "--group", MARKUP, "--count", "20"], b"").await;
    let mut consumer = Command::new(binary());
    consumer.args(["consume", "orders", "--follow", "--group", "billing", "-b", &broker.address()]);
    let _consumer = consumer.stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    tokio::select! {
        () = walk(&cluster.brokers[1], &["tour", MARKUP]) => {}
        () = load(broker) => panic!("the walk outlasted the load"),
    }
}
