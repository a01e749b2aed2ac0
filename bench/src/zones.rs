//! Three brokers in three racks, with stock librdkafka clients.

use std::time::{Duration, Instant};

use alluvion_harness::{
    Cluster, PATIENCE,
    load::{Load, client_config},
};
use futures::future::join_all;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseProducer, BaseRecord, Producer},
};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    measure::{noise, percentile_ms, show, show_at_most},
    model::Model,
};

const PARTITIONS: i32 = 12;
const SECONDS: u32 = 40;

async fn start(model: &Model, prefix: &str, settings: &[&str]) -> Cluster {
    let mut cluster =
        Cluster::new(3, settings).on_s3(&model.proxy.port, prefix).in_default_mode().in_zones();
    cluster.start().await;
    cluster.brokers[0].cli(&format!("topic create t --partitions {PARTITIONS}")).await;
    cluster.healthy().await;
    cluster
}

async fn total(cluster: &Cluster, metric: &str, labels: &[&str]) -> f64 {
    join_all(cluster.brokers.iter().map(|broker| broker.metric(metric, labels)))
        .await
        .into_iter()
        .sum()
}

/// Each batch is one record.
fn produce(bootstrap: &str, client_id: &str, (size, per_second): (usize, u32)) {
    let settings = [("client.id", client_id), ("batch.num.messages", "1")];
    let (producer, value): (BaseProducer, _) =
        (client_config(bootstrap, &settings).create().unwrap(), noise(size));
    let began = Instant::now();
    for number in 0..SECONDS * per_second {
        std::thread::sleep(
            (began + Duration::from_secs(1) * number / per_second)
                .saturating_duration_since(Instant::now()),
        );
        producer
            .send(
                BaseRecord::<(), _>::to("t").partition(number as i32 % PARTITIONS).payload(&value),
            )
            .unwrap();
        producer.poll(Duration::ZERO);
    }
    producer.flush(PATIENCE).unwrap();
}

fn consume(bootstrap: &str, zone: (&str, &str), records: u32) {
    let settings = [zone, ("group.id", "unused"), ("enable.auto.commit", "false")];
    let (consumer, mut all): (BaseConsumer, _) =
        (client_config(bootstrap, &settings).create().unwrap(), TopicPartitionList::new());
    (0..PARTITIONS)
        .for_each(|index| all.add_partition_offset("t", index, Offset::Beginning).unwrap());
    consumer.assign(&all).unwrap();
    (0..records).for_each(|_| drop(consumer.poll(PATIENCE).unwrap().unwrap()));
}

/// A producer and a consumer of everything in each rack. One consumer gives only its `client.rack`.
pub async fn crossings() {
    let model = Model::start().await;
    // Without a round, every GET is a reader's.
    for (size, per_second, round) in
        [(128 << 10, 40, "1h"), (128 << 10, 40, "30s"), (1 << 10, 500, "30s")]
    {
        println!("  with a round every {round}");
        let cluster = start(
            &model,
            &format!("zones-{size}-{round}"),
            &[&format!("reconciler.interval.ms={round}")],
        )
        .await;
        let clients = (0..6).map(|client| {
            let (bootstrap, rack) = (cluster.bootstrap(), format!("zone-{}", client % 3));
            spawn_blocking(move || match (client, format!("az={rack}")) {
                (0..3, id) => produce(&bootstrap, &id, (size, per_second)),
                (3, _) => consume(&bootstrap, ("client.rack", &rack), 3 * SECONDS * per_second),
                (_, id) => consume(&bootstrap, ("client.id", &id), 3 * SECONDS * per_second),
            })
        });
        join_all(clients).await.into_iter().for_each(Result::unwrap);
        let crossed = total(&cluster, "alluvion_cross_zone_bytes_total", &[]).await;
        let share = 100.0 * crossed / total(&cluster, "alluvion_produced_bytes_total", &[]).await;
        let what = format!("{} KiB batches: bytes across racks, of those produced", size >> 10);
        if size > 1 << 10 {
            show_at_most(&what, share, "%", 2.0)
        } else {
            show(&what, share, "%")
        }
        let by_placeholder = crate::measure::percent_by_placeholder(&cluster.brokers).await;
        show("bytes by placeholder", by_placeholder, "%");
        let gets = total(&cluster, "alluvion_store_requests_total", &["get", "l0"]).await;
        let each = gets / total(&cluster, "alluvion_l0_objects_total", &[]).await / 2.0;
        let what = "GETs of an L0 object in each rack but its own";
        if round == "1h" { show_at_most(what, each, "", 1.0) } else { show(what, each, "") }
    }
}

/// 100 records a second from one producer that names no zone.
pub async fn modes() {
    let model = Model::start().await;
    for mode in ["object-first", "object", "replicated", "auto"] {
        let cluster = start(&model, mode, &[&format!("storage.mode={mode}")]).await;
        let mut load = Load::with_settings(&cluster.bootstrap(), "t", PARTITIONS, 100, &[]);
        sleep(Duration::from_secs(SECONDS.into())).await;
        load.finish().await;
        let mut waits: Vec<_> = load.acks().iter().map(|ack| ack.waited).collect();
        for percent in [50, 99] {
            show(&format!("{mode}: ack, p{percent}"), percentile_ms(&mut waits, percent), "ms");
        }
        let puts = total(&cluster, "alluvion_store_requests_total", &["put", "l0"]).await;
        show(&format!("{mode}: L0 PUTs"), puts / f64::from(SECONDS), "/s");
    }
}
