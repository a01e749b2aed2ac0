//! What the console says while its cluster is in trouble.

use alluvion_harness::{
    Cluster, Minio,
    load::Load,
    proxy::{PASS, Proxy, Treatment},
};
use serde_json::json;

use super::Walk;

#[tokio::test]
#[ignore = "needs Chromium and MinIO; make compat runs it"]
async fn it_says_what_it_does_not_know() {
    let minio = Minio::start().await;
    let proxy = Proxy::start(&minio.port).await;
    let settings = ["reconciler.interval.ms=5s", "offsets.topic.num.partitions=3"];
    let mut cluster = Cluster::new(3, &settings).in_zones().on_s3(&proxy.port, "console");
    cluster.start().await;
    let broker = &cluster.brokers[0];
    broker.cli("topic create orders --partitions 6").await;
    broker.cli("topic create clicks --config storage.mode=replicated").await;
    broker.cli("group reset-offsets billing --topic orders --to start --yes").await;
    // Their records need not arrive, so they do not wait for them when they end.
    let loads = [("orders", 6), ("clicks", 1)].map(|(topic, partitions)| {
        let settings = [("client.id", topic), ("linger.ms", "200"), ("message.timeout.ms", "2000")];
        Load::with_settings(&cluster.bootstrap(), topic, partitions, 600, &settings)
    });

    let mut walk = Walk::begin(broker, "outages", json!({}));
    walk.until("restart broker 2").await;
    cluster.brokers[2].kill();
    cluster.brokers[2].start().await;
    walk.until("make the store refuse writes").await;
    proxy.set_rule(|request| if request.method == "PUT" { Treatment::SlowDown } else { PASS });
    walk.until("mend the store").await;
    proxy.set_rule(|_| PASS);
    drop(loads);
    walk.until("pause this broker").await;
    cluster.brokers[0].signal("STOP");
    walk.until("let it go on").await;
    cluster.brokers[0].signal("CONT");
    walk.until("stop the other brokers").await;
    cluster.brokers[1..].iter_mut().for_each(|broker| broker.kill());
    walk.until("stop this broker").await;
    cluster.brokers[0].kill();
    walk.finish().await;
}
