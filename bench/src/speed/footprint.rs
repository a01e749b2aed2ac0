//! A broker's first start, and its memory when it then has nothing to do.

use std::time::{Duration, Instant};

use alluvion_harness::{Broker, Kafka, Minio, PATIENCE, load::client_config};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::time::sleep;

use super::Report;
use crate::{measure::resident_mib, model::Model};

/// A start is a handful of the model's random delays, so it takes more runs than other figures.
const RUNS: usize = 9;
const IDLE: Duration = Duration::from_secs(5);

/// Until a record that creates its topic is acknowledged.
async fn first_ack_ms(bootstrap: String) -> f64 {
    let began = Instant::now();
    // With its own back-offs, the client's patience would be measured.
    let eager = [
        "reconnect.backoff.ms",
        "reconnect.backoff.max.ms",
        "retry.backoff.ms",
        "retry.backoff.max.ms",
        "topic.metadata.refresh.fast.interval.ms",
    ];
    let producer: FutureProducer = client_config(&bootstrap, &eager.map(|key| (key, "10")))
        .set("enable.sparse.connections", "false")
        .create()
        .unwrap();
    producer.send(FutureRecord::<(), _>::to("t").payload("first"), PATIENCE).await.unwrap();
    began.elapsed().as_secs_f64() * 1000.0
}

/// Of a process that has just begun: that, and the resident MiB a while later.
async fn first_steps(bootstrap: String, pid: u32) -> (f64, f64) {
    let milliseconds = first_ack_ms(bootstrap).await;
    sleep(IDLE).await;
    (milliseconds, resident_mib(pid))
}

pub async fn run(report: &mut Report) {
    let model = Model::start().await;
    for run in 0..RUNS {
        let theirs = {
            let kafka = Kafka::as_shipped();
            first_steps(kafka.port.to_string(), kafka.pid()).await
        };
        let mut broker = model.broker(&[]);
        broker.spawn();
        let ours = first_steps(broker.address(), broker.pid()).await;
        let row = report.add("From the first start to an ack", ours.0, "ms");
        row.against("Kafka", theirs.0).at_most(0.1);
        let mut broker = Broker::new(&[]);
        Minio::attach(&mut broker, &model.minio.port, &format!("direct-{run}"));
        broker.spawn();
        let direct = first_ack_ms(broker.address()).await;
        let row = report.add("The same without the model's delays", direct, "ms");
        row.against("Kafka", theirs.0).at_most(0.1);
        report.add("Idle memory", ours.1, "MiB").against("Kafka", theirs.1).at_most(0.15);
    }
}
