//! A broker's first start, and its memory when it then has nothing to do.

use std::time::{Duration, Instant};

use alluvion_harness::{Kafka, PATIENCE, load::client_config};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::time::sleep;

use super::{RUNS, Report};
use crate::{measure::resident_mib, model::Model};

const IDLE: Duration = Duration::from_secs(5);

/// Of a process that has just begun: the milliseconds until a record that creates its topic is
/// acknowledged, and the resident MiB a while later.
async fn first_steps(bootstrap: String, pid: u32) -> (f64, f64) {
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
    let milliseconds = began.elapsed().as_secs_f64() * 1000.0;
    sleep(IDLE).await;
    (milliseconds, resident_mib(pid))
}

pub async fn run(report: &mut Report) {
    let model = Model::start().await;
    for _ in 0..RUNS {
        let theirs = {
            let kafka = Kafka::as_shipped();
            first_steps(kafka.port.to_string(), kafka.pid()).await
        };
        let mut broker = model.broker(&[]);
        broker.spawn();
        let ours = first_steps(broker.address(), broker.pid()).await;
        report
            .add("From the first start to an ack", ours.0, "ms")
            .against("Kafka", theirs.0)
            .at_most(0.1);
        report.add("Idle memory", ours.1, "MiB").against("Kafka", theirs.1).at_most(0.15);
    }
}
