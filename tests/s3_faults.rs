//! A real broker on MinIO, behind a proxy that fails PUTs, delays them and loses their replies.

use std::time::Duration;

use alluvion_harness::{
    Broker, FAST, Minio, eventually,
    kafka::Requests,
    load::Load,
    proxy::{PASS, Proxy, Treatment},
};
use kafka_protocol::ResponseError;
use rand::{RngExt, SeedableRng, rngs::StdRng};

#[tokio::test]
#[ignore = "needs MinIO; make compat runs it"]
async fn durable_and_once_whatever_happens_to_puts() {
    let minio = Minio::start().await;
    let (proxy, mut broker) =
        (Proxy::start(&minio.port).await, Broker::new(&[FAST, &["l0.window.ms=20"]].concat()));
    Minio::attach(&mut broker, &proxy.port, "faults");
    broker.start().await;
    broker.cli("topic create t --partitions 4").await;
    let mut load = Load::start(&broker.address(), "t", 4, 2000);
    let slow = Treatment::Pass { delay: Duration::from_millis(1500), bytes_per_second: None };

    let mut random = StdRng::seed_from_u64(1);
    proxy.set_rule(move |request| match random.random_range(0..10) {
        fault @ 0..3 if request.method == "PUT" => {
            [Treatment::SlowDown, Treatment::LoseReply, slow][fault]
        }
        _ => PASS,
    });
    eventually("many PUTs have been made", async || proxy.counts().0 > 300).await;
    // Outages, long enough that the broker gives up on an upload and the client sends it again.
    for fault in [Treatment::SlowDown, Treatment::LoseReply] {
        let failures = || broker.log().matches("an L0 upload failed").count();
        let before = failures();
        proxy.set_rule(move |request| if request.method == "PUT" { fault } else { PASS });
        eventually("an upload has failed", async || failures() > before).await;
        assert_eq!((broker.http("/healthz").await.0, broker.http("/readyz").await.0), (200, 200));
        proxy.set_rule(|_| PASS);
        load.progresses().await;
    }
    load.verify().await;
    eventually("L0 is empty", async || minio.list("faults/l0").await.is_empty()).await;
    broker.kill();
    broker.start().await;
    load.verify().await;
}

#[tokio::test]
#[ignore = "needs MinIO; make compat runs it"]
async fn a_404_that_is_not_the_stores_own_costs_no_record_and_refused_writes_fail_health() {
    let minio = Minio::start().await;
    let (proxy, mut broker) =
        (Proxy::start(&minio.port).await, Broker::new(&["reconciler.interval.ms=1h"]));
    Minio::attach(&mut broker, &proxy.port, "denials");
    broker.start().await;
    let mut lines = String::new();
    for line in (0..6).map(|number| format!("{number}\n")) {
        assert!(broker.try_cli(&["produce", "t"], line.as_bytes()).await.status.success());
        lines += &line;
    }
    broker.kill();
    broker.start().await;
    let deny = |times: usize| {
        let mut counts = std::collections::BTreeMap::<_, usize>::new();
        proxy.set_rule(move |request| {
            let count = counts.entry(request.target.clone()).or_default();
            *count += 1;
            let denies =
                request.method == "GET" && request.target.contains("/l0/") && *count <= times;
            if denies { Treatment::NotFound } else { PASS }
        });
    };
    deny(usize::MAX);
    assert!(broker.cli_error("storage repair --accept-loss").await.contains("404"));
    let error = broker.connect().await.fetch("t", 0, 0).await.unwrap().error_code;
    assert_eq!(error, ResponseError::KafkaStorageError.code());
    deny(3);
    assert_eq!(broker.cli("consume t").await, lines);

    proxy.set_rule(|request| if request.method == "PUT" { Treatment::SlowDown } else { PASS });
    assert!(broker.cli_error("cluster health").await.contains("SlowDown"));
    assert_eq!(broker.http("/readyz").await.0, 200);

    deny(3);
    broker.kill();
    std::fs::remove_dir_all(broker.data_dir()).unwrap();
    broker.settings.push("restore=1".to_owned());
    broker.start().await;
    assert_eq!(broker.cli("consume t").await, lines);
}
