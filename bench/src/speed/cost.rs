//! A month's bill for requests, storage and traffic between zones, from counted requests, beside
//! that of Apache Kafka in three zones. Machines are left out of both.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    PARTITIONS,
    clients::{Pace, Topic},
};
use crate::{measure::MIB, model::Model};

const BROKERS: f64 = 3.0;
const SECONDS_A_MONTH: f64 = 30.0 * 86400.0;
const RETENTION_SECONDS: f64 = 7.0 * 86400.0;
/// List prices in dollars, for a request or a GB.
const PUT: f64 = 0.005 / 1000.0;
const GET: f64 = 0.0004 / 1000.0;
const BUCKET_MONTH: f64 = 0.023;
const DISK_MONTH: f64 = 0.08;
const CROSSING: f64 = 0.02;
/// Of the bytes produced, as the `zones` benchmark measures it for large batches.
const OUR_CROSSINGS: f64 = 0.003;
/// Two of three producers write to another zone, and each byte is copied to two.
const KAFKA_CROSSINGS: f64 = 2.0 / 3.0 + 2.0;
/// The most that is measured. Above it windows are full, and requests grow with the bytes.
const MAX_MIB_PER_SECOND: f64 = 100.0 / BROKERS;
/// Five rounds, after which a busy partition's extents are merged.
const RUN: Duration = Duration::from_secs(150);

/// One broker's PUTs, its GETs and its L0 objects, a second.
async fn requests(mib_per_second: f64) -> [f64; 3] {
    let model = Model::start().await;
    let mut broker =
        model.broker(&["log.initial.task.delay.ms=0", "log.retention.check.interval.ms=5s"]);
    broker.start().await;
    let topic = Topic::create(broker.address(), "t", PARTITIONS, &[]).await;
    let mut writer = topic.produce(Pace::of((mib_per_second * 1024.0) as u32));
    let count = async || {
        let (puts, gets) = model.proxy.counts();
        [puts as f64, gets as f64, broker.metric("alluvion_l0_objects_total", &[]).await]
    };
    // To just before the first round, so that the merge has time to end.
    sleep(Duration::from_secs(28)).await;
    let before = count().await;
    sleep(RUN).await;
    let after = count().await;
    writer.stop().await;
    let share = crate::measure::percent_by_placeholder(std::slice::from_ref(&broker)).await;
    crate::measure::show(&format!("Bytes by placeholder at {mib_per_second:.1} MiB/s"), share, "%");
    [0, 1, 2].map(|at| (after[at] - before[at]) / RUN.as_secs_f64())
}

pub async fn run() {
    let (slow, fast) = tokio::join!(requests(1.0 / BROKERS), requests(MAX_MIB_PER_SECOND));
    println!(
        "| MiB/s | PUTs and GETs a second | Requests | Bucket | Zones | Alluvion | Kafka's disks | Kafka's zones | Kafka |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (mib, each) in [(1.0, slow), (100.0, fast), (1000.0, fast.map(|count| 10.0 * count))] {
        // Each object is fetched once in each of the other two zones, for its readers, and at worst
        // once more for its reconciler.
        let (puts, gets) = (BROKERS * each[0], BROKERS * (each[1] + 4.0 * each[2]));
        let requests = (puts * PUT + gets * GET) * SECONDS_A_MONTH;
        let gb = |seconds: f64| mib * MIB * seconds / 1e9;
        let (stored, crossing) = (gb(RETENTION_SECONDS), gb(SECONDS_A_MONTH) * CROSSING);
        let (bucket, zones) = (stored * BUCKET_MONTH, crossing * OUR_CROSSINGS);
        let (disks, replication) = (stored * 3.0 * DISK_MONTH, crossing * KAFKA_CROSSINGS);
        println!(
            "| {mib} | {puts:.0} and {gets:.0} | ${requests:.0} | ${bucket:.0} | ${zones:.0} | **${:.0}** | ${disks:.0} | ${replication:.0} | **${:.0}** |",
            requests + bucket + zones,
            disks + replication
        );
    }
}
