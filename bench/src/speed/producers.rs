//! What producers that nobody has tuned get.

use std::time::Duration;

use alluvion_harness::{Broker, Kafka};
use tokio::time::sleep;

use super::{
    PARTITIONS, RUNS, Report,
    clients::{Pace, Phase, Topic},
};
use crate::{measure::MIB, model::Model};

const IN_FLIGHT: f64 = 5.0;
const JAVA_BATCH_BYTES: f64 = 16384.0;
const LIBRDKAFKA_BATCH_BYTES: f64 = 1e6;

/// The Produce requests so far, and their seconds from admission to answer.
async fn requests(broker: &Broker) -> (f64, f64) {
    let count = broker.metric("alluvion_produce_seconds_count", &[]).await;
    (count, broker.metric("alluvion_produce_seconds_sum", &[]).await)
}

/// The rate that `work` returns, and that of five full batches in flight at the mean latency.
async fn allowed(broker: &Broker, batch_bytes: f64, work: impl Future<Output = f64>) -> (f64, f64) {
    let (before, rate, after) = (requests(broker).await, work.await, requests(broker).await);
    let latency = (after.1 - before.1) / (after.0 - before.0);
    (rate, IN_FLIGHT * batch_bytes / MIB / latency)
}

/// One partition, since both clients then have one batch in each request.
pub async fn in_flight(report: &mut Report) {
    const RUN: Duration = Duration::from_secs(10);
    let model = Model::start().await;
    let broker = model.started().await;
    let topic = Topic::create(broker.address(), "t", 1, &[]).await;
    for _ in 0..RUNS {
        let java = async { topic.java(&[(3000, 0)]).await[0].mib_per_second };
        let (rate, limit) = allowed(&broker, JAVA_BATCH_BYTES, java).await;
        let row = report.add("The Java producer, to one partition", rate, "MiB/s");
        row.against("its limit", limit).at_least(0.8);
    }
    let mut writer = topic.produce(Pace { is_idempotent: true, ..Default::default() });
    sleep(RUN / 3).await;
    for _ in 0..RUNS {
        let librdkafka = async {
            let before = writer.mib();
            sleep(RUN).await;
            (writer.mib() - before) / RUN.as_secs_f64()
        };
        let (rate, limit) = allowed(&broker, LIBRDKAFKA_BATCH_BYTES, librdkafka).await;
        let row = report.add("Idempotent librdkafka, to one partition", rate, "MiB/s");
        row.against("its limit", limit).at_least(0.8);
    }
    writer.stop().await;
}

/// For each run, a flood and then 1,000 records a second. The first two such runs warm both JVMs up.
async fn floods(bootstrap: String, partitions: i32, config: (&str, &str)) -> Vec<(f64, f64)> {
    let name = format!("{partitions}-{}-{}", config.0, config.1);
    let topic = Topic::create(bootstrap, &name, partitions, &[config]).await;
    let (flood, paced) = ((100_000, 0), (5000, 1000));
    let phases = [&[flood, flood, paced][..], &[flood, paced].repeat(RUNS)].concat();
    let run = |pair: &[Phase]| (pair[0].mib_per_second, pair[1].p99_ms);
    topic.java(&phases).await[3..].chunks(2).map(run).collect()
}

pub async fn replicated(report: &mut Report) {
    let (mut kafka, model) = (Kafka::as_shipped(), Model::start().await);
    kafka.ready().await;
    for (partitions, shape) in [(PARTITIONS, ""), (1, ", one partition")] {
        let theirs = |config| floods(kafka.port.to_string(), partitions, config);
        let unsynced = theirs(("flush.messages", &i64::MAX.to_string())).await;
        let synced = floods(kafka.port.to_string(), partitions, ("flush.messages", "1")).await;
        let broker = model.started().await;
        let ours = floods(broker.address(), partitions, ("storage.mode", "replicated")).await;
        for ((ours, synced), unsynced) in ours.into_iter().zip(synced).zip(unsynced) {
            let (rate, p99) =
                (format!("Replicated{shape}: rate"), format!("Replicated{shape}: p99"));
            report.add(&rate, ours.0, "MiB/s").against("Kafka, synced", synced.0).at_least(0.8);
            report.add(&p99, ours.1, "ms").against("Kafka, synced", synced.1).at_most(1.0);
            report
                .add(&format!("{rate}, again"), ours.0, "MiB/s")
                .against("Kafka's default", unsynced.0);
            report
                .add(&format!("{p99}, again"), ours.1, "ms")
                .against("Kafka's default", unsynced.1);
        }
    }
}
