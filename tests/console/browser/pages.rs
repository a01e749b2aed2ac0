//! Each page of the console, and how it handles.

use std::{fs, time::Duration};

use alluvion_harness::{Broker, Cluster, FAST, PATIENCE, eventually, load::client_config};
use kafka_protocol::messages::streams_group_heartbeat_request::Topology;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::json;
use tokio::time::sleep;

use super::Walk;
use crate::console::{
    groups::owner_with_one_partition_uncommitted, records::awkward_topics, write,
};

/// Whatever a user can name or write has this in it.
const MARKUP: &str = "<script>window.hit = 1</script><img src=x onerror='window.hit = 1'>";

async fn register(broker: &Broker, subject: &str, fields: &str) {
    let path = broker.folder.path().join("order.avsc");
    let schema = format!(r#"{{"type":"record","name":"Order","fields":[{fields}]}}"#);
    fs::write(&path, schema).unwrap();
    let output =
        broker.try_cli(&["schema", "register", subject, path.to_str().unwrap()], b"").await;
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
#[ignore = "needs Chromium; make compat runs it"]
async fn records_are_browsed_and_searched() {
    let broker = awkward_topics().await;
    broker.cli("topic create logs --config search.enable=true").await;
    let requests =
        (0..60).map(|n| json!({ "value": json!({ "service": "api", "n": n }).to_string() }));
    let odd = [
        json!({ "key": "2671", "value": "\u{1b}[31mERROR\u{1b}[0m the disk is full" }),
        json!({ "key": MARKUP, "value": MARKUP, "headers": [{ "key": MARKUP, "value": MARKUP }] }),
        json!({ "key": { "base64": "/wA=" }, "value": null }),
    ];
    write(&broker, "logs", requests.chain(odd)).await;
    register(&broker, "logs-value", r#"{"name":"customer","type":"string"}"#).await;
    broker
        .try_cli(&["produce", "logs", "--value-schema", "logs-value"], br#"{"customer":"ann"}"#)
        .await;

    let mut walk = Walk::begin(&broker, "records", json!({ "markup": MARKUP }));
    walk.until("write to partition 1").await;
    write(&broker, "sparse", [json!({ "partition": 1, "value": "just now" })]).await;
    walk.finish().await;
}

/// Keeps a member in the streams group `counter`.
async fn run_streams(broker: &Broker) {
    let topology = amend!(Topology::default(), {
        subtopologies: [{ subtopology_id: "0", source_topics: ["orders"], state_changelog_topics: [{ name: "counter-changelog" }] }]
    });
    let mut connection = broker.connect().await;
    let mut request = message!(StreamsGroupHeartbeatRequest {
        group_id: "counter",
        member_id: "counter-1",
        process_id: "process",
        rebalance_timeout_ms: 600_000,
        topology: Some(topology),
        active_tasks: [],
        standby_tasks: [],
        warmup_tasks: [],
    });
    loop {
        let answer = connection.call(0, &request).await.unwrap();
        if answer.error_code == 0 {
            request = message!(StreamsGroupHeartbeatRequest {
                group_id: "counter",
                member_id: "counter-1",
                member_epoch: answer.member_epoch
            });
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Waits for each record's acknowledgement, so that L0 holds it back.
async fn produce_one_by_one(broker: &Broker) {
    let settings = [("client.id", MARKUP), ("linger.ms", "0"), ("enable.idempotence", "true")];
    let producer: FutureProducer = client_config(&broker.address(), &settings).create().unwrap();
    loop {
        producer
            .send(FutureRecord::<(), _>::to("clicks").payload("click"), PATIENCE)
            .await
            .unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Chromium; make compat runs it"]
async fn the_whole_product_is_shown_and_a_refresh_disturbs_nothing() {
    let settings = [
        "offsets.topic.num.partitions=1",
        "group.initial.rebalance.delay.ms=0",
        "group.streams.initial.rebalance.delay.ms=0",
        "log.retention.ms=3d",
    ];
    let mut cluster = Cluster::new(1, &[FAST, &settings].concat()).in_default_mode();
    let ((), mut source) = tokio::join!(cluster.start(), Broker::started(&["l0.window.ms=1"]));
    let broker = &cluster.brokers[0];
    let _owner = owner_with_one_partition_uncommitted(broker).await;
    broker.cli("topic alter orders --config retention.bytes=1GiB").await;
    broker.cli("group reset-offsets workers --share --topic orders --to start --yes").await;
    broker.try_cli(&["consume", "orders", "--group", MARKUP, "--count", "1"], b"").await;

    let (customer, note) = (
        r#"{"name":"customer","type":"string"}"#,
        r#"{"name":"note","type":"string","default":""}"#,
    );
    register(broker, "invoices-value", &format!(r#"{customer},{{"name":"cents","type":"int"}}"#))
        .await;
    register(
        broker,
        "invoices-value",
        &format!(r#"{customer},{{"name":"cents","type":"long"}},{note}"#),
    )
    .await;
    register(broker, MARKUP, &json!({ "name": "a", "type": "int", "doc": MARKUP }).to_string())
        .await;
    broker.cli(&format!("topic create invoices {}", crate::tables::ENABLED)).await;
    let invoices = "{\"customer\":\"ann\",\"cents\":5,\"note\":\"\"}\n".repeat(7);
    broker
        .try_cli(&["produce", "invoices", "--value-schema", "invoices-value"], invoices.as_bytes())
        .await;

    source.try_cli(&["produce", "legacy"], "old\n".repeat(30).as_bytes()).await;
    broker.cli(&format!("mirror create old --from {}", source.address())).await;
    broker.cli("mirror status old --wait").await;
    broker.cli("mirror pause old").await;
    eventually("the mirror is paused", async || {
        broker.cli_json("mirror status old").await["state"] == "paused"
    })
    .await;

    let play = async {
        let mut walk = Walk::begin(broker, "product", json!({ "markup": MARKUP }));
        walk.until("create a topic that comes first").await;
        broker.cli("topic create audit").await;
        walk.until("write to the mirror's source").await;
        source.try_cli(&["produce", "legacy"], "new\n".repeat(10).as_bytes()).await;
        walk.until("resume the mirror without its source").await;
        source.kill();
        broker.cli("mirror resume old").await;
        walk.finish().await;
    };
    tokio::select! {
        () = play => {}
        () = run_streams(broker) => {}
        () = produce_one_by_one(broker) => {}
    }
}
