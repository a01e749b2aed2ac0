//! The broker's CPU for a steady load.

use std::time::Duration;

use alluvion_harness::Kafka;
use tokio::time::sleep;

use super::{
    PARTITIONS, RUNS, Report,
    clients::{Pace, Topic},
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

/// CPU seconds per GiB in each run.
async fn tailed(bootstrap: String, pid: u32) -> Vec<f64> {
    let topic = Topic::create(bootstrap, "t", PARTITIONS, &[]).await;
    let (mut reader, mut writer) =
        (topic.consume(None), topic.produce(Pace::of(RECORDS_PER_SECOND)));
    sleep(WARM_UP).await;
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let (cpu, mib) = (cpu_seconds(pid), reader.mib());
        sleep(RUN).await;
        runs.push((cpu_seconds(pid) - cpu) / (reader.mib() - mib) * 1024.0);
    }
    writer.stop().await;
    reader.stop().await;
    runs
}

pub async fn against_kafka(report: &mut Report) {
    let theirs = {
        let mut kafka = Kafka::as_shipped();
        kafka.ready().await;
        tailed(kafka.port.to_string(), kafka.pid()).await
    };
    let model = Model::start().await;
    let broker = model.started().await;
    for (ours, theirs) in tailed(broker.address(), broker.pid()).await.into_iter().zip(theirs) {
        let name = "CPU to produce, tail and reconcile";
        report.add(name, ours, "s/GiB").against("Kafka", theirs).at_most(1.0);
    }
    report.add("Peak memory meanwhile", peak_mib(broker.pid()), "MiB");
    report.by_placeholder("at 40 MiB/s", &broker).await;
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
