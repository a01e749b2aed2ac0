//! Debezium on Kafka Connect, with its default settings and a real PostgreSQL.

use alluvion_harness::{frameworks::Debezium, kafka::await_records};
use serde_json::Value;

use super::{cluster_on_minio, inline_bytes, read};

const ROWS: i64 = 20_000;
const UPDATED: i64 = 600;

#[tokio::test]
#[ignore = "needs MinIO, kcat, Kafka Connect, Debezium and PostgreSQL; make ecosystem runs it"]
async fn debezium_brings_a_snapshot_and_an_update_in_order_and_is_not_held_back() {
    let (cluster, _minio) = cluster_on_minio().await;
    let (bootstrap, topic) = (cluster.bootstrap(), Debezium::TOPIC);
    let mut debezium = Debezium::start(&bootstrap, ROWS);
    debezium.application.during(await_records(&bootstrap, topic, ROWS)).await;
    let listed = cluster.brokers[0].cli_json("producer list").await;
    assert_eq!(
        (&listed[0]["client_id"], &listed[0]["path"]),
        (&"connector-producer-orders-0".into(), &"inline".into())
    );
    debezium.database.sql(&format!("UPDATE orders SET state = 'paid' WHERE id <= {UPDATED}"));
    debezium.application.during(await_records(&bootstrap, topic, ROWS + UPDATED)).await;

    let change = |line: &String| {
        let row = &serde_json::from_str::<Value>(line).unwrap()["payload"]["after"];
        (row["id"].as_i64().unwrap(), row["state"] == "paid")
    };
    let expected = (1..=ROWS).map(|id| (id, false)).chain((1..=UPDATED).map(|id| (id, true)));
    assert!(read(&bootstrap, topic, "%s", None).await.iter().map(change).eq(expected));
    assert!(inline_bytes(&cluster).await > 1000.0 * ROWS as f64);
}
