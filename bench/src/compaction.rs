//! What L1 costs to keep in shape. These count requests, bytes and memory, so MinIO has no delays.

use std::time::{Duration, Instant};

use alluvion_harness::{
    Broker, Minio,
    kafka::{self, PRODUCE, Requests},
};
use alluvion_protocol::{compression::Codec, records::Record};
use tokio::time::{interval, sleep};

use crate::measure::{noise, peak_mib, show, show_at_most};

/// Every interval of the broker is this many times shorter than its default.
const SPEED_UP: u32 = 30;
const ROUND: Duration = Duration::from_secs(1);
const QUICKENED: &[&str] = &[
    "reconciler.interval.ms=1s",
    "metastore.checkpoint.interval.ms=1s",
    "log.retention.check.interval.ms=10s",
    "gc.grace.ms=10s",
];
const NO_COMPACTION: &str = "log.retention.check.interval.ms=1d";

async fn start(minio: &Minio, prefix: &str, settings: &[&str]) -> Broker {
    let mut broker = Broker::new(settings);
    Minio::attach(&mut broker, &minio.port, prefix);
    broker.start().await;
    broker
}

async fn restart(broker: &mut Broker, setting: &str) {
    broker.stop().await;
    broker.settings.push(setting.to_owned());
    broker.start().await;
}

async fn send(broker: &Broker, batches: impl Iterator<Item = (i32, Vec<Record>)>) {
    let batches =
        batches.map(|(index, records)| (index, kafka::batch_of(&records, Codec::None, None)));
    let answer =
        broker.connect().await.call(PRODUCE, &kafka::produce_request("t", batches)).await.unwrap();
    assert!(answer.responses[0].partition_responses.iter().all(|it| it.error_code == 0));
}

async fn store(broker: &Broker, metric: &str, labels: &[&str]) -> f64 {
    broker.metric(&format!("alluvion_store_{metric}_total"), labels).await
}

async fn written_per_produced(broker: &Broker) -> f64 {
    store(broker, "bytes", &["put"]).await
        / broker.metric("alluvion_produced_bytes_total", &[]).await
}

async fn gets_to_replay(broker: &mut Broker) -> f64 {
    restart(broker, NO_COMPACTION).await;
    broker.connect().await.read_all("t", 7).await.unwrap();
    store(broker, "requests", &["get", "l1"]).await
}

/// Each partition gets 30 KiB a round, which at the default interval is 1 KiB a second. After the
/// last round, the partitions' time bucket is closed, so all merges that will ever be are counted.
pub async fn slow_partitions() {
    const ROUNDS: u32 = 150;
    let (minio, record) =
        (Minio::start().await, Record { value: Some(noise(1024)), ..kafka::record("") });
    for compacts in [false, true] {
        let settings =
            [QUICKENED, &["log.retention.ms=-1"], &[NO_COMPACTION][..usize::from(!compacts)]]
                .concat();
        let mut broker = start(&minio, &format!("slow-{compacts}"), &settings).await;
        broker.cli("topic create t --partitions 1000").await;
        let (mut rounds, began) = (interval(ROUND), Instant::now());
        for _ in 0..ROUNDS {
            rounds.tick().await;
            send(&broker, (0..1000).map(|index| (index, vec![record.clone(); 30]))).await;
        }
        broker.reconciled().await;
        if !compacts {
            show(
                "without compaction: GETs to replay one partition",
                gets_to_replay(&mut broker).await,
                "",
            );
            continue;
        }
        let minutes = (began.elapsed() * SPEED_UP).as_secs_f64() / 60.0;
        for tier in ["l1", "meta"] {
            let puts = store(&broker, "requests", &["put", tier]).await;
            show(
                &format!("PUTs a minute to {tier}/, at the default intervals"),
                puts / minutes,
                "",
            );
        }
        show_at_most(
            "bytes written for each produced, while writing",
            written_per_produced(&broker).await,
            "",
            4.0,
        );
        sleep(60 * ROUND).await;
        show_at_most(
            "bytes written for each produced, once quiet",
            written_per_produced(&broker).await,
            "",
            4.0,
        );
        show(
            "with compaction: GETs to replay one partition",
            gets_to_replay(&mut broker).await,
            "",
        );
    }
}

/// Two partitions, each with 80 MiB in each round, for eight rounds.
pub async fn busy_partitions() {
    let (minio, record) =
        (Minio::start().await, Record { value: Some(noise(1024)), ..kafka::record("") });
    let settings =
        ["reconciler.interval.ms=5s", "log.retention.check.interval.ms=2s", "log.retention.ms=-1"];
    let broker = start(&minio, "busy", &settings).await;
    broker.cli("topic create t --partitions 2").await;
    let mut ticks = interval(ROUND / 2);
    for _ in 0..80 {
        ticks.tick().await;
        send(&broker, (0..32).map(|index| (index % 2, vec![record.clone(); 512]))).await;
    }
    broker.reconciled().await;
    sleep(5 * ROUND).await;
    show_at_most("bytes written for each produced", written_per_produced(&broker).await, "", 2.2);
}

/// Every key is written twice. The broker is restarted before it compacts, so its peak is that job's.
pub async fn keys() {
    const LIMIT_MIB: f64 = 256.0;
    const RECORDS_PER_BATCH: usize = 10_000;
    let minio = Minio::start().await;
    for keys in [200_000, 2_000_000] {
        let limit = format!("memory.limit.bytes={LIMIT_MIB}MiB");
        let mut broker =
            start(&minio, &format!("keys-{keys}"), &[QUICKENED, &[&limit, NO_COMPACTION]].concat())
                .await;
        broker.cli("topic create t --config cleanup.policy=compact").await;
        for first in (0..2 * keys).step_by(RECORDS_PER_BATCH) {
            let records = (first..first + RECORDS_PER_BATCH)
                .map(|at| kafka::keyed(&format!("{:016}", at / 2)));
            send(&broker, [(0, records.collect())].into_iter()).await;
        }
        broker.reconciled().await;
        let before = broker.metric("alluvion_l1_bytes", &[]).await;
        restart(&mut broker, "log.retention.check.interval.ms=1s").await;
        let began = Instant::now();
        while broker.metric("alluvion_l1_bytes", &[]).await > 0.505 * before {
            sleep(ROUND / 4).await;
        }
        let passes = broker.metric("alluvion_key_compaction_passes_total", &[]).await;
        show(&format!("{keys} keys: passes, in {:.0?}", began.elapsed()), passes, "");
        show_at_most(
            &format!("{keys} keys: peak memory"),
            peak_mib(broker.pid()),
            "MiB",
            LIMIT_MIB,
        );
    }
}
