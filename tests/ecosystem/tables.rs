//! Spark reads tables through the broker's catalog and through another, and Debezium fills one.

use std::path::Path;

use alluvion_harness::{
    Application, Broker, FAST, Port, eventually,
    frameworks::{Debezium, spark},
    repository, tool,
};
use serde_json::Value;
use tempfile::TempDir;

use super::cluster_on_minio;
use crate::{
    console::client,
    tables::{
        ENABLED, caught_up,
        engines::{Exam, ask, normalized, write},
    },
};

fn other_catalog(port: &Port, folder: &Path) -> Application {
    let source = repository("tests/ecosystem/RestCatalog.java").display().to_string();
    Application::start(&[&tool("iceberg").join("*")], folder, &[&source, &port.to_string()])
}

#[tokio::test]
#[ignore = "needs Spark and Iceberg; make ecosystem runs it"]
async fn spark_reads_what_a_consumer_does_through_our_catalog_and_through_one_that_has_been_down() {
    let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
    let mut catalog = other_catalog(&port, folder.path());
    let broker =
        Broker::started(&[FAST, &[&format!("iceberg.catalog.uri=http://{port}")]].concat()).await;
    let path = |name: &str| format!("/v1/namespaces/alluvion/tables/{name}");
    let theirs = async |name: &str| -> Value {
        let Ok(answer) = client().get(format!("http://{port}{}", path(name))).send().await else {
            return Value::Null;
        };
        serde_json::from_str(&answer.text().await.unwrap()).unwrap()
    };
    let is_published = async || {
        for table in broker.cli_json("table list").await.as_array().unwrap() {
            let name = table["table"].as_str().unwrap();
            let ours: Value =
                serde_json::from_str(&broker.http(&format!("/iceberg{}", path(name))).await.1)
                    .unwrap();
            let gist = |it: &Value| {
                (
                    it["metadata"]["current-snapshot-id"].clone(),
                    it["metadata"]["snapshots"].as_array().map(Vec::len),
                )
            };
            if gist(&theirs(name).await) != gist(&ours) || table["problems"][0].is_string() {
                return false;
            }
        }
        true
    };
    write(&broker, false).await;
    catalog.during(eventually("all is published", is_published)).await;
    catalog.kill().await;
    write(&broker, true).await;
    eventually("it says so", async || {
        broker.cli("table list").await.contains("cannot be published")
    })
    .await;
    let mut catalog = other_catalog(&port, folder.path());
    broker.cli("topic alter shop.avsc-upsert --config iceberg.snapshot.retention.ms=1000").await;
    let is_expired = async || {
        theirs("shop.avsc-upsert").await["metadata"]["snapshots"]
            .as_array()
            .is_some_and(|it| it.len() == 1)
    };
    catalog.during(eventually("its snapshots have expired", is_expired)).await;
    catalog.during(eventually("all is published", is_published)).await;
    assert!(
        !theirs("shop.proto-append").await["metadata-location"]
            .as_str()
            .unwrap()
            .contains("/00000-"),
        "it was registered again"
    );

    let exam = Exam::set(&broker).await;
    for url in [format!("http://{}/iceberg", broker.admin_port), format!("http://{port}")] {
        let arguments =
            Vec::from_iter([&url].into_iter().chain(&exam.questions).map(String::as_str));
        let output = spark::run_with("sparkberg", "SparkTables", folder.path(), &arguments).await;
        // Spark takes a partition's field from the manifest, and so finds a struct around it where the file has null.
        let lines = output.lines().filter_map(|line| line.strip_prefix("rows "));
        let lines = Vec::from_iter(lines.zip(&exam.questions).map(|(line, question)| {
            let is_by_city = question.starts_with("shop.json-append");
            if is_by_city { line.replace("\"address\":{},", "") } else { line.to_owned() }
        }));
        exam.mark(&url, lines.iter().map(String::as_str));
    }
    broker.cli("topic delete shop.json-append --yes").await;
    broker.cli("table delete shop.json-append --yes").await;
    eventually("it has been dropped", async || {
        theirs("shop.json-append").await["error"]["code"] == 404
    })
    .await;
}

#[tokio::test]
#[ignore = "needs MinIO, Kafka Connect, Debezium, PostgreSQL, DuckDB and PyIceberg; make ecosystem runs it"]
async fn a_table_equals_debeziums_source_while_brokers_are_killed() {
    let ((mut cluster, _minio), topic) = (cluster_on_minio().await, Debezium::TOPIC);
    cluster.brokers[0]
        .cli(&format!(
            "topic create {topic} --partitions 3 {ENABLED} --config iceberg.mode=debezium"
        ))
        .await;
    let mut debezium = Debezium::start(&cluster.bootstrap(), 5000);
    let has_rows = async || caught_up(&cluster.brokers[0], topic).await["rows"] == 5000;
    debezium.application.during(eventually("the snapshot is there", has_rows)).await;
    for round in 0..6 {
        if round == 3 {
            debezium.database.sql(
                "ALTER TABLE orders ADD price numeric(9, 2), ADD paid timestamptz, ADD due date",
            );
        }
        let added = if round < 3 {
            ""
        } else {
            ", price = id / 4.0, paid = '2026-05-01 09:00:00.125+02', due = '2026-06-01'"
        };
        debezium.database.sql(&format!(
            "INSERT INTO orders SELECT 10000 * {round} + 10000 + n, 'new' || n, n, 'new' FROM generate_series(1, 300) n;
             UPDATE orders SET state = 'round {round}'{added} WHERE id % 5 = {round} % 5;
             UPDATE orders SET id = -id WHERE id % 101 = {round} + 1;
             DELETE FROM orders WHERE id % 37 = {round}"
        ));
        tokio::time::sleep(std::time::Duration::from_millis(200 * round)).await;
        let broker = &mut cluster.brokers[round as usize % 3];
        broker.kill();
        broker.start().await;
        cluster.healthy().await;
    }
    let in_order = |json: &str| {
        let mut rows: Vec<Value> = serde_json::from_str(json).unwrap();
        rows.iter_mut().for_each(|row| drop(row.as_object_mut().unwrap().remove("kafka")));
        rows.sort_by_key(|row| row["id"].as_i64());
        normalized(&rows.into())
    };
    let source = in_order(&debezium.database.sql("SELECT json_agg(orders) FROM orders"));
    for engine in ["duckdb", "pyiceberg"] {
        let is_equal = async || {
            in_order(&ask(&cluster.brokers[1], engine, "", &[format!("{topic}:true")]).await)
                == source
        };
        debezium
            .application
            .during(eventually(&format!("{engine} reads the source's rows"), is_equal))
            .await;
    }
    assert_eq!(caught_up(&cluster.brokers[2], topic).await["rejected"], 0);
}
