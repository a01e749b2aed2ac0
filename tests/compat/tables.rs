//! DuckDB and PyIceberg read tables through the broker's catalog.

use alluvion_harness::{Broker, FAST, Minio};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    security::{PASSWORD, require_sasl},
    tables::{
        ENABLED, caught_up,
        engines::{Exam, ask, write},
        produce,
    },
};

const ENGINES: [&str; 2] = ["duckdb", "pyiceberg"];

#[tokio::test]
#[ignore = "needs MinIO, DuckDB and PyIceberg; make compat runs it"]
async fn both_read_what_a_consumer_does() {
    let (minio, mut broker) = (Minio::start().await, Broker::new(FAST));
    Minio::attach(&mut broker, &minio.port, "tables");
    broker.start().await;
    write(&broker, false).await;
    write(&broker, true).await;
    let exam = Exam::set(&broker).await;
    for engine in ENGINES {
        exam.mark(engine, ask(&broker, engine, "", &exam.questions).await.lines());
    }
}

#[tokio::test]
#[ignore = "needs DuckDB and PyIceberg; make compat runs it"]
async fn both_log_in_and_read_a_folder_with_an_empty_table_and_its_rejects() {
    let mut broker = Broker::new(FAST);
    require_sasl(&mut broker);
    broker.start().await;
    broker.cli(&format!("topic create t {ENABLED} --config iceberg.mode=upsert")).await;
    produce(&broker, "t", ["no key"]).await;
    caught_up(&broker, "t").await;
    let token = BASE64_STANDARD.encode(format!("admin:{PASSWORD}admin"));
    for engine in ENGINES {
        let rows =
            ask(&broker, engine, &token, &["t:true", "t_rejected:true"].map(String::from)).await;
        assert!(
            rows.starts_with("[]\n[{\"value\": \"bm8ga2V5\", \"cause\": \"it has no key\""),
            "{engine}: {rows}"
        );
    }
}
