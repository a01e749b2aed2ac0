//! The broker's CPU for a steady load.

use std::time::Duration;

use alluvion_harness::{Broker, Kafka, binary, last_release};
use tokio::time::sleep;

use super::{
    PARTITIONS, RUNS, Report,
    clients::{Pace, Topic},
    unchanged::start_kafka,
};
use crate::{
    measure::{cpu_seconds, peak_mib},
    model::Model,
};

/// The reconciler's interval, so that each run has one round.
const RUN: Duration = Duration::from_secs(30);
/// Ends between two rounds, and is long enough for the JVM's compiler.
const WARM_UP: Duration = Duration::from_secs(55);
const RECORDS_PER_SECOND: u32 = 40 << 10;

fn cpu_of(pids: &[u32]) -> f64 {
    pids.iter().copied().map(cpu_seconds).sum()
}

/// CPU seconds per GiB in each run.
async fn tailed(bootstrap: String, pids: &[u32]) -> Vec<f64> {
    let topic = Topic::create(bootstrap, "t", PARTITIONS, &[]).await;
    let (mut reader, mut writer) =
        (topic.consume(None), topic.produce(Pace::of(RECORDS_PER_SECOND)));
    sleep(WARM_UP).await;
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let (cpu, mib) = (cpu_of(pids), reader.mib());
        sleep(RUN).await;
        runs.push((cpu_of(pids) - cpu) / (reader.mib() - mib) * 1024.0);
    }
    writer.stop().await;
    reader.stop().await;
    runs
}

pub async fn against_kafka(brokers: usize, report: &mut Report) {
    let theirs = {
        let (nodes, bootstrap) = start_kafka(brokers).await;
        tailed(bootstrap, &Vec::from_iter(nodes.iter().map(Kafka::pid))).await
    };
    let model = Model::start().await;
    let mut cluster = model.cluster(brokers);
    cluster.start().await;
    let pids = Vec::from_iter(cluster.brokers.iter().map(Broker::pid));
    let on = on(brokers);
    for (ours, theirs) in tailed(cluster.bootstrap(), &pids).await.into_iter().zip(theirs) {
        let name = format!("CPU to produce, tail and reconcile, {on}");
        report.add(&name, ours, "s/GiB").against("Kafka", theirs).at_most(0.45);
    }
    report.add(&format!("Peak memory meanwhile, {on}"), peak_mib(pids[0]), "MiB");
    report.by_placeholder(&format!("at 40 MiB/s {on}"), &cluster.brokers[0]).await;
}

fn on(brokers: usize) -> &'static str {
    if brokers == 1 { "on one broker" } else { "on three brokers" }
}

/// 4 MiB/s, with a record for each of 1,000 partitions in every window.
pub async fn against_last_release(report: &mut Report) {
    let model = Model::start().await;
    let cores = async |brokers, program: std::path::PathBuf| {
        let mut cluster = model.cluster(brokers);
        cluster.brokers.iter_mut().for_each(|broker| broker.program = program.clone());
        cluster.start().await;
        let pids = Vec::from_iter(cluster.brokers.iter().map(Broker::pid));
        let topic = Topic::create(cluster.bootstrap(), "t", 1000, &[]).await;
        let mut writer = topic.produce(Pace { is_spread: true, ..Pace::of(4 << 10) });
        sleep(RUN / 3).await;
        let before = cpu_of(&pids);
        sleep(RUN).await;
        let used = cpu_of(&pids) - before;
        writer.stop().await;
        used / RUN.as_secs_f64()
    };
    for brokers in [1, 3] {
        let name = format!("CPU for 1,000 active partitions, {}", on(brokers));
        let (ours, theirs) = (cores(brokers, binary()).await, cores(brokers, last_release()).await);
        report.add(&name, ours, "cores").against("0.1.0", theirs).at_most(0.4);
    }
}

/// The same bytes a second, to few partitions and to many.
pub async fn spread(report: &mut Report) {
    let model = Model::start().await;
    let mut runs = Vec::new();
    for partitions in [100, 1000] {
        let broker = model.started().await;
        let topic = Topic::create(broker.address(), "t", partitions, &[]).await;
        let mut writer = topic.produce(Pace { is_spread: true, ..Pace::of(5 << 10) });
        sleep(RUN / 6).await;
        let read = async || {
            let puts = broker.metric("alluvion_l0_objects_total", &[]).await;
            (puts, cpu_seconds(broker.pid()))
        };
        for _ in 0..RUNS {
            let before = read().await;
            sleep(RUN / 2).await;
            let (after, seconds) = (read().await, RUN.as_secs_f64() / 2.0);
            runs.push(((after.0 - before.0) / seconds, (after.1 - before.1) / seconds * 100.0));
        }
        writer.stop().await;
    }
    for (few, many) in runs.iter().zip(&runs[RUNS..]) {
        let name = "L0 PUTs for 1,000 active partitions";
        // One PUT more or less in a run is 2%.
        report.add(name, many.0, "a second").against("100", few.0).at_most(1.05);
        report.add("CPU for 1,000 active partitions", many.1, "% of a core").against("100", few.1);
    }
}
