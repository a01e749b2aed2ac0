//! A mirror beside MirrorMaker 2. Both copy the same topic from one Kafka broker into `alluvion serve`.

use std::time::{Duration, Instant};

use alluvion_harness::{Broker, Kafka, frameworks::MirrorMaker};
use tokio::time::sleep;

use crate::{
    measure::{MIB, cpu_seconds, peak_mib},
    speed::{Report, clients::Topic},
};

const RECORDS: u32 = 2 << 20;
const RUNS: usize = 3;

/// It copies at least once, with a task for each core, and in large batches.
const TUNED: &str = "
tasks.max = 2
new.exactly.once.source.support = disabled
old.consumer.isolation.level = read_uncommitted
offset.lag.max = 100000
old.consumer.max.poll.records = 5000
old.consumer.max.partition.fetch.bytes = 4194304
old.consumer.fetch.max.bytes = 16777216
old.consumer.receive.buffer.bytes = -1
new.producer.batch.size = 1000000
new.producer.linger.ms = 50
new.producer.max.request.size = 8388608
new.producer.buffer.memory = 67108864
new.producer.send.buffer.bytes = -1
new.producer.max.in.flight.requests.per.connection = 5
";

/// MiB a second, and each process's CPU seconds a GiB. The first tenth is not timed, which leaves out a JVM's start.
async fn copy(broker: &Broker, metric: &str, pids: &[u32]) -> (f64, Vec<f64>) {
    let (all, mut marks) = (f64::from(RECORDS) * 1024.0, Vec::new());
    for goal in [all / 10.0, all] {
        let bytes = loop {
            match broker.metric(metric, &[]).await {
                bytes if bytes >= goal => break bytes,
                _ => sleep(Duration::from_millis(50)).await,
            }
        };
        marks.push((Instant::now(), bytes, Vec::from_iter(pids.iter().copied().map(cpu_seconds))));
    }
    let [(began, before, cpu_before), (ended, after, cpu_after)] = &marks[..] else {
        unreachable!()
    };
    let mib = (after - before) / MIB;
    (
        mib / (*ended - *began).as_secs_f64(),
        cpu_after.iter().zip(cpu_before).map(|(a, b)| (a - b) / mib * 1024.0).collect(),
    )
}

async fn target() -> Broker {
    let mut broker = Broker::new(&[]).in_default_mode();
    broker.start().await;
    broker
}

async fn source(partitions: i32) -> Kafka {
    let mut kafka = Kafka::as_shipped();
    kafka.ready().await;
    Topic::create(kafka.port.to_string(), "history", partitions, &[])
        .await
        .java(&[(RECORDS + 100, 0)])
        .await;
    kafka
}

async fn ours(source: &Kafka) -> (Broker, f64, f64) {
    let broker = target().await;
    broker.cli(&format!("mirror create m --from {}", source.port)).await;
    let (rate, cpu) = copy(&broker, "alluvion_mirrored_bytes_total", &[broker.pid()]).await;
    (broker, rate, cpu[0])
}

pub async fn run(report: &mut Report) {
    let kafka = source(12).await;
    for _ in 0..RUNS {
        let (_, rate, cpu) = ours(&kafka).await;
        let broker = target().await;
        let maker = MirrorMaker::with(&kafka.port.to_string(), &broker.address(), 1, TUNED);
        let pids = [maker.application.pid(), broker.pid()];
        let (their_rate, their_cpu) = copy(&broker, "alluvion_produced_bytes_total", &pids).await;
        report
            .add("A mirror of 12 partitions", rate, "MiB/s")
            .against("MirrorMaker 2", their_rate)
            .at_least(3.0);
        let row = report.add("A mirror's CPU", cpu, "s/GiB");
        row.against("MirrorMaker 2 and its target", their_cpu.iter().sum()).at_most(0.2);
        report.add("The same", cpu, "s/GiB").against("MirrorMaker 2 alone", their_cpu[0]);
    }
    drop(kafka);
    let (broker, rate, _) = ours(&source(1000).await).await;
    report.add("A mirror of 1,000 partitions", rate, "MiB/s");
    report
        .add("A mirror of 1,000 partitions: peak memory", peak_mib(broker.pid()), "MiB")
        .at_most(1024.0);
}
