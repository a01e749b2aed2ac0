//! Key compaction, and restoring and verifying a cluster.

use std::time::Duration;

use alluvion_harness::{
    eventually,
    kafka::{self, Requests},
    load::client_config,
};
use alluvion_protocol::{compression::Codec, records::Record};
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ResourceSpecifier};
use tokio::time::sleep;

use super::{
    Pair, add, new_topic,
    records::{kcat_in, lines},
    seconds,
};
use crate::{measure::noise, model::Model, speed::Report};

/// Every key is written, and then every key again. The time is from when the topic is made a compacted one
/// until the first of those are gone.
async fn compact(address: &str, keys: usize) -> f64 {
    let topic = new_topic(address, 1, &[("segment.ms", "60000")]).await;
    let (mut connection, value) = (kafka::connect(address).await, noise(100));
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    // The last batch is a minute later, so that Kafka closes the segment that has the others.
    for first in (0..=2 * keys).step_by(5000) {
        let timestamp = now_ms - if first < 2 * keys { 61_000 } else { 0 };
        let record = |at: usize| {
            let key = Some(format!("{:016}", at % keys).into());
            Record { key, value: Some(value.clone()), timestamp, ..Default::default() }
        };
        let batch =
            kafka::batch_of(&Vec::from_iter((first..first + 5000).map(record)), Codec::None, None);
        let write =
            async || connection.produce(&topic, 0, batch.clone()).await.unwrap().error_code == 0;
        eventually("a batch is written", write).await;
    }
    sleep(Duration::from_secs(3)).await;
    let admin: AdminClient<_> = client_config(address, &[]).create().unwrap();
    let policy =
        AlterConfig::new(ResourceSpecifier::Topic(&topic)).set("cleanup.policy", "compact");
    admin.alter_configs([&policy], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    let is_done = async || {
        let records = kafka::records(&connection.fetch(&topic, 0, keys as i64 - 1).await.unwrap());
        records.first().is_some_and(|first| first.offset.0 >= keys as i64)
    };
    seconds(eventually("the topic is compacted", is_done)).await
}

/// Both brokers look for work ten times a second, and Alluvion reconciles every 400 ms. Like Kafka, it has no cap on its rate.
pub async fn compaction(report: &mut Report) {
    let ours = [
        "log.retention.check.interval.ms=100",
        "reconciler.interval.ms=400",
        "compaction.bytes.per.second=100GiB",
    ];
    let pair = Pair::start(&ours, &["log.cleaner.backoff.ms=100"]).await;
    pair.compare(report, "Compacting keys", 100_000, compact).await;
}

/// On the S3 model. The broker is killed while the records are in L0, and they are verified in L1.
pub async fn recovery(report: &mut Report) {
    const LINES: usize = 300_000;
    let (model, mut times) = (Model::start().await, [[0.0; 2]; 2]);
    for (at, count) in [LINES, 10 * LINES].into_iter().enumerate() {
        let mut broker = model.started().await;
        let topic = new_topic(&broker.address(), 6, &[]).await;
        kcat_in(&broker.address(), &topic, "", lines(count).path()).await;
        broker.kill();
        std::fs::remove_dir_all(broker.data_dir()).unwrap();
        broker.settings.push("restore=1".to_owned());
        times[0][at] = seconds(broker.start()).await;
        broker.reconciled().await;
        times[1][at] = seconds(broker.cli("storage verify")).await;
    }
    add(report, "A restore, of lines", LINES, times[0], None);
    add(report, "alluvion storage verify, of lines", LINES, times[1], None);
}
