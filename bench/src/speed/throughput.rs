//! As much as a stock librdkafka producer can send; then all of it back from L1, through a
//! restarted broker.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use alluvion_harness::{Broker, eventually, kafka};
use alluvion_protocol::batch::Batch;
use futures::future::join_all;
use tokio::time::sleep;

use super::{
    PARTITIONS, RUNS, Report,
    clients::{Pace, Topic},
    raw,
};
use crate::{
    measure::{MIB, cpu_seconds, peak_mib},
    model::Model,
};

/// Ends just before the second round is due, so that the broker does not sit and wait for that.
const FLOOD: Duration = Duration::from_secs(56);
const ONE_PARTITION_MIB: f64 = 1024.0;
const SKIMMERS: i32 = 4;

struct Usage {
    mib_per_second: f64,
    puts_per_gib: f64,
    gets_per_gib: f64,
    /// Seconds per GiB: the broker's, the store's, and that of the clients and the proxy.
    cpu: [f64; 3],
}

/// Measures `work`, which returns the MiB that it moved.
async fn usage(model: &Model, broker: &Broker, work: impl Future<Output = f64>) -> (f64, Usage) {
    let pids = [broker.pid(), model.minio.pid(), std::process::id()];
    let (began, before, cpu) = (Instant::now(), model.proxy.counts(), pids.map(cpu_seconds));
    let mib = work.await;
    let (after, gib) = (model.proxy.counts(), mib / 1024.0);
    let usage = Usage {
        mib_per_second: mib / began.elapsed().as_secs_f64(),
        puts_per_gib: (after.0 - before.0) as f64 / gib,
        gets_per_gib: (after.1 - before.1) as f64 / gib,
        cpu: [0, 1, 2].map(|at| (cpu_seconds(pids[at]) - cpu[at]) / gib),
    };
    (mib, usage)
}

fn add_cpu(report: &mut Report, what: &str, cpu: [f64; 3]) {
    for (whose, seconds) in ["the broker", "MinIO", "the client and the proxy"].iter().zip(cpu) {
        report.add(&format!("{what}: CPU of {whose}"), seconds, "s/GiB");
    }
}

async fn all_in_l1(broker: &Broker) {
    while broker.metric("alluvion_unreconciled_bytes", &[]).await > 0.0 {
        sleep(Duration::from_millis(250)).await;
    }
}

/// Writes at least so much, waits until it is in L1, and returns how much it was.
pub async fn fill(broker: &Broker, topic: &Topic, mib: f64) -> f64 {
    let mut writer = topic.produce(Pace::default());
    eventually("enough is written", async || writer.mib() >= mib).await;
    writer.stop().await;
    all_in_l1(broker).await;
    writer.mib()
}

/// Through a restarted broker, whose caches are empty.
async fn replay(model: &Model, broker: &mut Broker, read: impl Future<Output = f64>) -> Usage {
    broker.stop().await;
    broker.start().await;
    usage(model, broker, read).await.1
}

async fn consume(topic: &Topic, mib: f64) -> f64 {
    let mut reader = topic.consume(None);
    eventually("all is read", async || reader.mib() >= mib).await;
    reader.stop().await;
    mib
}

/// Fetches everything and looks only at the batches' headers, as the raw GETs look at nothing.
async fn skim(topic: &Topic) -> f64 {
    let skim_share = |first| {
        let topic = topic.clone();
        tokio::spawn(async move {
            let mut connection = kafka::connect(&topic.bootstrap).await;
            let partitions = (first..topic.partitions).step_by(SKIMMERS as usize);
            let (mut offsets, mut bytes) = (BTreeMap::from_iter(partitions.map(|it| (it, 0))), 0);
            while !offsets.is_empty() {
                let request =
                    kafka::fetch_request(&topic.name, offsets.clone()).with_max_bytes(50 << 20);
                let mut reply = connection.call(kafka::FETCH, &request).await.unwrap();
                for data in reply.responses.remove(0).partitions {
                    assert_eq!(data.error_code, 0);
                    let records = data.records.unwrap_or_default();
                    let last = Batch::all(&records).last().map(|batch| batch.end_offset().0);
                    offsets.extend(last.map(|end| (data.partition_index, end)));
                    offsets.retain(|index, next| {
                        *index != data.partition_index || *next < data.high_watermark
                    });
                    bytes += records.len();
                }
            }
            bytes as f64 / MIB
        })
    };
    join_all((0..SKIMMERS).map(skim_share)).await.into_iter().map(Result::unwrap).sum()
}

pub async fn run(report: &mut Report) {
    for _ in 0..RUNS {
        let model = Model::start().await;
        let raw = raw::rates(&model).await;
        let mut broker = model.started().await;
        let topic = Topic::create(broker.address(), "t", PARTITIONS, &[]).await;
        let flood = async {
            let mut writer = topic.produce(Pace::default());
            sleep(FLOOD).await;
            writer.stop().await;
            all_in_l1(&broker).await;
            writer.mib()
        };
        let (mib, ingest) = usage(&model, &broker, flood).await;
        let row = report.add("Ingest, until all is in L1", ingest.mib_per_second, "MiB/s");
        row.against("raw PUTs", raw.put).at_least(0.4);
        report.add("Ingest: PUTs, L0 and L1 together", ingest.puts_per_gib, "a GiB").at_most(350.0);
        report.add("Ingest: GETs", ingest.gets_per_gib, "a GiB");
        add_cpu(report, "Ingest", ingest.cpu);
        report.add("Ingest: peak memory", peak_mib(broker.pid()), "MiB").at_most(1024.0);

        let all = replay(&model, &mut broker, consume(&topic, mib)).await;
        let row = report.add("Cold replay", all.mib_per_second, "MiB/s");
        row.against("raw GETs", raw.get).at_least(0.65);
        report.add("Cold replay: GETs", all.gets_per_gib, "a GiB").at_most(150.0);
        add_cpu(report, "Cold replay", all.cpu);
        report.add("Cold replay: peak memory", peak_mib(broker.pid()), "MiB").at_most(1024.0);

        let skimmed = replay(&model, &mut broker, skim(&topic)).await;
        let row = report.add("Cold replay, with no decoding", skimmed.mib_per_second, "MiB/s");
        row.against("raw GETs", raw.get);

        let topic = Topic::create(broker.address(), "one", 1, &[]).await;
        let mib = fill(&broker, &topic, ONE_PARTITION_MIB).await;
        let one = replay(&model, &mut broker, consume(&topic, mib)).await;
        let row = report.add("Cold replay of one partition", one.mib_per_second, "MiB/s");
        row.against("one connection", raw.one_connection).at_least(2.0);
    }
}
