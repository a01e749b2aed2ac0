//! What producers that nobody has tuned get in `object` and in `replicated` mode.

use std::time::Duration;

use alluvion_harness::{Broker, Kafka};
use tokio::time::sleep;

use super::{
    PARTITIONS, RUNS, Report,
    clients::{Pace, Phase, Topic},
};
use crate::{measure::MIB, model::Model};

const OBJECT: &[(&str, &str)] = &[("storage.mode", "object")];
/// Requests on one connection, for both clients.
const IN_FLIGHT: f64 = 5.0;
const JAVA_BATCH_BYTES: f64 = 16384.0;
const LIBRDKAFKA_BATCH_BYTES: f64 = 1e6;

/// The Produce requests so far, and their seconds from admission to answer.
async fn requests(broker: &Broker) -> (f64, f64) {
    let count = broker.metric("alluvion_produce_seconds_count", &[]).await;
    (count, broker.metric("alluvion_produce_seconds_sum", &[]).await)
}

/// The rate that `work` returns, and that of so many bytes in flight at the mean latency.
async fn allowed(broker: &Broker, bytes: f64, work: impl Future<Output = f64>) -> (f64, f64) {
    let (before, rate, after) = (requests(broker).await, work.await, requests(broker).await);
    let latency = (after.1 - before.1) / (after.0 - before.0);
    (rate, bytes / MIB / latency)
}

/// Java sends one partition five batches at once, each in a request. Idempotent librdkafka stops at
/// the fifth *record*, so it has one batch in flight to a partition, and five only to several.
pub async fn in_flight(report: &mut Report) {
    const RUN: Duration = Duration::from_secs(10);
    let model = Model::start().await;
    let broker = model.started().await;
    let topic = Topic::create(broker.address(), "t", 1, OBJECT).await;
    for _ in 0..RUNS {
        let java = async { topic.java(&[(3000, 0)]).await[0].mib_per_second };
        let (rate, limit) = allowed(&broker, IN_FLIGHT * JAVA_BATCH_BYTES, java).await;
        let row = report.add("The Java producer, to one partition", rate, "MiB/s");
        row.against("its limit", limit).at_least(0.8);
    }
    let many = Topic::create(broker.address(), "many", PARTITIONS, OBJECT).await;
    for (topic, batches, to) in [(topic, 1.0, "one partition"), (many, IN_FLIGHT, "64 partitions")]
    {
        let mut writer = topic.produce(Pace { is_idempotent: true, ..Default::default() });
        sleep(RUN / 3).await;
        for _ in 0..RUNS {
            let librdkafka = async {
                let before = writer.mib();
                sleep(RUN).await;
                (writer.mib() - before) / RUN.as_secs_f64()
            };
            let (rate, limit) =
                allowed(&broker, batches * LIBRDKAFKA_BATCH_BYTES, librdkafka).await;
            let row = report.add(&format!("Idempotent librdkafka, to {to}"), rate, "MiB/s");
            row.against("its limit", limit).at_least(0.8);
        }
        writer.stop().await;
    }
}

/// For each run, the rate and the p99 of a flood, and the p99 at 1,000 records a second. Each kind
/// follows one that warms both JVMs up.
async fn runs(bootstrap: String, partitions: i32, config: (&str, &str)) -> Vec<[f64; 3]> {
    let name = format!("{partitions}-{}-{}", config.0, config.1);
    let topic = Topic::create(bootstrap, &name, partitions, &[config]).await;
    let phases = [[(5000, 1000); 1 + RUNS], [(100_000, 0); 1 + RUNS]];
    let phases = topic.java(phases.as_flattened()).await;
    let run = |(paced, flood): (&Phase, &Phase)| [flood.mib_per_second, flood.p99_ms, paced.p99_ms];
    phases[1..].iter().zip(&phases[2 + RUNS..]).map(run).collect()
}

pub async fn replicated(report: &mut Report) {
    let (mut kafka, model) = (Kafka::as_shipped(), Model::start().await);
    kafka.ready().await;
    let theirs = |config| runs(kafka.port.to_string(), PARTITIONS, config);
    let unsynced = theirs(("flush.messages", "9223372036854775807")).await;
    let synced = theirs(("flush.messages", "1")).await;
    let broker = model.started().await;
    let ours = runs(broker.address(), PARTITIONS, ("storage.mode", "replicated")).await;
    let figures = [("rate", "MiB/s"), ("p99 at that rate", "ms"), ("p99 at 1,000 a second", "ms")];
    for (at, (figure, unit)) in figures.into_iter().enumerate() {
        for run in 0..RUNS {
            let row = report.add(&format!("Replicated: {figure}"), ours[run][at], unit);
            row.against("Kafka, synced", synced[run][at]);
            if at == 0 {
                row.at_least(0.8)
            } else {
                row.at_most(1.0)
            }
            let row = report.add(&format!("Replicated: {figure}, again"), ours[run][at], unit);
            row.against("Kafka's default", unsynced[run][at]);
        }
    }
}
