//! The default mode with real clients and processes.

use alluvion_harness::{
    Broker, Cluster, PATIENCE, eventually,
    kafka::{self, Requests},
    load::client_config,
};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::Value;

/// Sends a record at a time to the topic `t`, until `producer list` has a row with this path.
async fn send_until(broker: &Broker, path: &str) -> (Value, usize) {
    let settings = [("client.id", "waiter"), ("linger.ms", "0"), ("enable.idempotence", "true")];
    let producer: FutureProducer = client_config(&broker.address(), &settings).create().unwrap();
    let (mut row, mut sent) = (Value::Null, 0);
    let has_path = async || {
        row = broker.cli_json("producer list").await[0].clone();
        // The log tells of it only with the producer's next answer.
        row["path"] == path && (path != "held" || broker.log().contains("holds a producer back"))
    };
    let send = async {
        loop {
            let value = sent.to_string();
            producer.send(FutureRecord::<(), _>::to("t").payload(&value), PATIENCE).await.unwrap();
            sent += 1;
        }
    };
    tokio::select! {
        () = eventually("the producer has that path", has_path) => (row, sent),
        never = send => never,
    }
}

#[tokio::test]
async fn with_no_options_a_producer_that_waits_goes_inline_and_a_stop_leaves_it_all_in_the_bucket()
{
    let mut broker = Broker::new(&[]).in_default_mode();
    broker.start().await;
    let (row, sent) = send_until(&broker, "inline").await;
    assert_eq!((&row["client_id"], &row["topics"][0]), (&"waiter".into(), &"t".into()));
    assert!(broker.metric("alluvion_producer_switches_total", &["inline"]).await >= 1.0);
    broker.stop().await;

    std::fs::remove_dir_all(broker.data_dir().join("raft")).unwrap();
    broker.settings.push("restore=1".to_owned());
    broker.start().await;
    let values = kafka::values(&broker.connect().await.read_all("t", 0).await.unwrap());
    assert_eq!(values[..sent], Vec::from_iter((0..sent).map(|number| number.to_string())));
}

#[tokio::test]
async fn a_producer_that_is_held_back_is_named_with_the_cause_and_its_own_settings() {
    let mut cluster = Cluster::new(1, &[]).in_default_mode();
    cluster.start().await;
    let broker = &cluster.brokers[0];
    let (row, _) = send_until(broker, "held").await;
    assert_eq!(row["held_by"], "replicas");
    assert_eq!(row["advice"]["settings"][0], "linger.ms=250");
    assert_eq!(broker.log().matches("the wait for L0 holds a producer back").count(), 1);
    assert_eq!(broker.metric("alluvion_inline_bytes_total", &[]).await, 0.0);
}
