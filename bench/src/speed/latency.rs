//! How long a record of the default mode waits for its acknowledgement, and for its reader.

use std::time::{Duration, Instant};

use alluvion_harness::{Minio, PATIENCE, load::client_config};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::time::sleep;

use super::{
    PARTITIONS, RUNS, Report,
    clients::{Pace, RECORD_BYTES, Topic},
    raw, throughput,
};
use crate::{
    measure::{noise, percentile_ms},
    model::Model,
};

/// The reconciler's interval, so that each run has one round.
const RUN: Duration = Duration::from_secs(30);
const PER_SECOND: u32 = 1000;
const TARGETS_MS: [(usize, f64); 2] = [(50, 200.0), (99, 350.0)];
const HISTORY_MIB: f64 = 1024.0;

pub async fn steady(report: &mut Report) {
    let model = Model::start().await;
    let broker = model.started().await;
    let history = Topic::create(broker.address(), "history", PARTITIONS, &[]).await;
    let history_mib = throughput::fill(&broker, &history, HISTORY_MIB).await;
    let topic = Topic::create(broker.address(), "t", PARTITIONS, &[]).await;
    let (mut reader, mut writer) = (topic.consume(None), topic.produce(Pace::of(PER_SECOND)));
    for _ in 0..RUNS {
        sleep(RUN / 6).await;
        let (before, ..) = (model.proxy.counts(), writer.ages(), reader.ages());
        sleep(RUN).await;
        let (after, mut acks, mut ends) = (model.proxy.counts(), writer.ages(), reader.ages());
        for (percent, bound) in TARGETS_MS {
            let (ack, end) = (percentile_ms(&mut acks, percent), percentile_ms(&mut ends, percent));
            report
                .add(&format!("Ack at 1,000 records a second, p{percent}"), ack, "ms")
                .at_most(bound);
            let name = format!("End to end, p{percent}, less the ack's");
            report.add(&name, (end - ack).max(0.0), "ms").at_most(15.0);
        }
        let puts = (after.0 - before.0) as f64 / RUN.as_secs_f64();
        report.add("PUTs of all kinds meanwhile", puts, "a second").at_most(6.0);
        report.add("GETs meanwhile", (after.1 - before.1) as f64, "in all");

        let mut replayer = history.consume(Some(history_mib));
        sleep(RUN).await;
        let row =
            report.add("Tail p99 during a replay", percentile_ms(&mut reader.ages(), 99), "ms");
        row.against("without", percentile_ms(&mut ends, 99)).at_most(1.2);
        report.add("That replay", replayer.mib() / RUN.as_secs_f64(), "MiB/s");
        replayer.stop().await;
    }
    writer.stop().await;
    reader.stop().await;
    let phases = [(PER_SECOND * RUN.as_secs() as u32 / 2, PER_SECOND as i32); 1 + RUNS];
    for phase in &topic.java(&phases).await[1..] {
        report.add("Ack to the Java producer, p50", phase.p50_ms, "ms");
        report.add("Ack to the Java producer, p99", phase.p99_ms, "ms");
    }
    report.by_placeholder("at 1,000 records a second", &broker).await;
}

/// A broker's first 15 s: with the default window, and with one that makes a quarter more PUTs.
pub async fn first(report: &mut Report) {
    let model = Model::start().await;
    for (settings, with) in
        [(&[][..], ""), (&["l0.window.ms=200"], ", with windows of 200 ms")].repeat(RUNS)
    {
        let mut broker = model.broker(settings);
        broker.start().await;
        let topic = Topic::create(broker.address(), "t", PARTITIONS, &[]).await;
        let mut writer = topic.produce(Pace::of(PER_SECOND));
        sleep(RUN / 2).await;
        writer.stop().await;
        let mut acks = writer.ages();
        for (percent, bound) in TARGETS_MS {
            let name = format!("Ack in a broker's first 15 s, p{percent}{with}");
            report.add(&name, percentile_ms(&mut acks, percent), "ms").at_most(bound);
        }
    }
}

/// Three records at a time, after a pause in which the partitions' leases run out.
pub async fn quiet(report: &mut Report) {
    const PAUSE: Duration = Duration::from_millis(1600);
    let model = Model::start().await;
    let (broker, store) = (model.started().await, Minio::client(&model.proxy.port));
    let topic = Topic::create(broker.address(), "t", PARTITIONS, &[]).await;
    let producer: FutureProducer = client_config(&topic.bootstrap, &[]).create().unwrap();
    let value = noise(RECORD_BYTES);
    let send = || producer.send(FutureRecord::<(), _>::to("t").payload(&value), PATIENCE);
    send().await.unwrap();
    for _ in 0..RUNS {
        let (mut acks, mut puts) = (Vec::new(), Vec::new());
        for _ in 0..21 {
            let paused = sleep(PAUSE);
            for _ in 0..10 {
                puts.push(raw::put(&store, 3 * RECORD_BYTES).await);
            }
            paused.await;
            let began = Instant::now();
            futures::future::try_join_all([send(), send(), send()]).await.unwrap();
            acks.push(began.elapsed());
        }
        let row = report.add("Ack after idling, p50", percentile_ms(&mut acks, 50), "ms");
        row.against("one PUT", percentile_ms(&mut puts, 50)).at_most(1.3);
    }
}
