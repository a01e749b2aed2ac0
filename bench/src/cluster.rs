//! Failover, many topics, many idle partitions, traffic between brokers, and a fourth joining.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use alluvion_harness::{
    Broker, Cluster, Minio,
    crowd::create_topics,
    eventually,
    kafka::{self, PRODUCE, Requests},
    load::Load,
};
use alluvion_protocol::{compression::Codec, records::Record};
use futures::future::join_all;
use kafka_protocol::messages::DeleteTopicsRequest;
use tokio::time::sleep;

use crate::{
    measure::{cpu_seconds, noise, peak_mib, show_at_most},
    model::Model,
    speed::Report,
};

async fn start(model: &Model, prefix: &str) -> Cluster {
    let mut cluster = Cluster::new(3, &[]).on_s3(&model.proxy.port, prefix);
    cluster.start().await;
    cluster
}

/// The longest that any record waited for its ack, when the controller's leader is killed. The
/// producer is stock librdkafka. An idempotent one sends five partitions' batches at a time, and
/// would keep records of 1,000 partitions waiting far longer than any failover does.
pub async fn failover(report: &mut Report) {
    let model = Model::start().await;
    for (run, partitions) in [30, 1000].repeat(3).into_iter().enumerate() {
        let mut cluster = start(&model, &format!("failover-{run}")).await;
        cluster.brokers[0].cli(&format!("topic create t --partitions {partitions}")).await;
        let victim =
            cluster.brokers[0].cli_json("cluster status").await["controller"].as_u64().unwrap();
        let mut load = Load::with_settings(&cluster.bootstrap(), "t", partitions, 1000, &[]);
        sleep(Duration::from_secs(8)).await;
        let killed = Instant::now();
        cluster.brokers[victim as usize].kill();
        sleep(Duration::from_secs(5)).await;
        load.finish().await;
        let stall =
            load.acks().iter().filter(|ack| ack.at > killed).map(|ack| ack.waited).max().unwrap();
        let name = format!("Write stall when a leader is killed, {partitions} partitions");
        report.add(&name, stall.as_secs_f64(), "s").at_most(1.0);
    }
}

async fn delete_topics(address: &str, numbers: Range<usize>) {
    let mut connection = kafka::connect(address).await;
    for numbers in Vec::from_iter(numbers).chunks(100) {
        let names = numbers.iter().map(|number| kafka::name(&format!("t-{number}"))).collect();
        let request =
            DeleteTopicsRequest::default().with_timeout_ms(60_000).with_topic_names(names);
        let deleted = connection.call(5, &request).await.unwrap();
        assert!(deleted.responses.iter().all(|topic| topic.error_code == 0));
    }
}

/// One broker's CPU to create topics and to delete them, each until it is idle again. Checkpoints are
/// frequent, since a deletion ends only after one.
pub async fn topics(report: &mut Report) {
    let model = Model::start().await;
    let measure = async |count| {
        let mut broker = model.broker(&["metastore.checkpoint.interval.ms=2s"]);
        broker.start().await;
        let settled = async || loop {
            let before = cpu_seconds(broker.pid());
            sleep(Duration::from_secs(3)).await;
            if cpu_seconds(broker.pid()) - before < 0.1 {
                return before;
            }
        };
        let before = cpu_seconds(broker.pid());
        create_topics(&broker.address(), 0..count).await;
        let created = settled().await;
        delete_topics(&broker.address(), 0..count).await;
        [created - before, settled().await - created]
    };
    for _ in 0..3 {
        let (few, many) = (measure(500).await, measure(5000).await);
        for (at, verb) in ["create", "delete"].into_iter().enumerate() {
            let row = report.add(&format!("CPU to {verb} 5,000 topics"), many[at], "s");
            row.against("500", few[at]).at_most(12.0);
        }
    }
}

pub async fn partitions() {
    const IDLE: Duration = Duration::from_secs(30);
    let model = Model::start().await;
    let mut cluster = start(&model, "partitions").await;
    let began = Instant::now();
    cluster.brokers[0].cli("topic create t --partitions 10000").await;
    cluster.healthy().await;
    show_at_most(
        "10,000 partitions x 3 created and in sync",
        began.elapsed().as_secs_f64(),
        "s",
        30.0,
    );

    sleep(Duration::from_secs(10)).await;
    let pids: Vec<_> = cluster.brokers.iter().map(Broker::pid).collect();
    let before: Vec<_> = pids.iter().map(|pid| cpu_seconds(*pid)).collect();
    sleep(IDLE).await;
    let busiest =
        pids.iter().zip(before).map(|(pid, before)| cpu_seconds(*pid) - before).fold(0.0, f64::max);
    show_at_most("idle CPU, busiest broker", 100.0 * busiest / IDLE.as_secs_f64(), "% core", 5.0);
    show_at_most(
        "peak memory, largest broker",
        pids.into_iter().map(peak_mib).fold(0.0, f64::max),
        "MiB",
        1024.0,
    );

    cluster.brokers[1].stop().await;
    let began = Instant::now();
    cluster.brokers[1].start().await;
    cluster.healthy().await;
    show_at_most(
        "one broker restarted: ready and in sync",
        began.elapsed().as_secs_f64(),
        "s",
        30.0,
    );

    cluster.brokers.iter_mut().for_each(Broker::kill);
    let began = Instant::now();
    cluster.start().await;
    show_at_most(
        "all three killed and restarted: ready and in sync",
        began.elapsed().as_secs_f64(),
        "s",
        30.0,
    );
}

/// On MinIO without the model's delays, which bear on neither figure.
pub async fn growth() {
    const PARTITIONS: usize = 48;
    const BATCH_BYTES: usize = 128 << 10;
    const BATCHES: usize = (10 << 30) / BATCH_BYTES;
    const IN_FLIGHT: usize = 256;
    let minio = Minio::start().await;
    let mut cluster = Cluster::new(3, &[]).on_s3(&minio.port, "growth");
    cluster.start().await;
    cluster.brokers[0].cli(&format!("topic create t --partitions {PARTITIONS}")).await;
    let sent = async |cluster: &Cluster| {
        join_all(
            cluster
                .brokers
                .iter()
                .map(|broker| broker.metric("alluvion_peer_sent_bytes_total", &[])),
        )
        .await
        .iter()
        .sum::<f64>()
    };
    let leaders = async |cluster: &Cluster| {
        let described = cluster.brokers[0].cli_json("topic describe t").await;
        described["partitions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["leader"].as_u64())
            .collect::<Vec<_>>()
    };
    let (before, led) = (sent(&cluster).await, &leaders(&cluster).await);
    let records: Vec<_> = noise(BATCH_BYTES)
        .chunks(1024)
        .map(|value| Record { value: Some(value.into()), ..Default::default() })
        .collect();
    let batch = &kafka::batch_of(&records, Codec::None, None);
    let producers = (0..).zip(&cluster.brokers).map(async |(node, broker)| {
        let mut connection = broker.connect().await;
        let own: Vec<_> = (0..BATCHES)
            .map(|number| number % PARTITIONS)
            .filter(|index| led[*index] == Some(node))
            .collect();
        for step in 0..own.len() + IN_FLIGHT {
            if let Some(index) = own.get(step) {
                connection
                    .send(PRODUCE, &kafka::produce_request("t", [(*index as i32, batch.clone())]))
                    .await
                    .unwrap();
            }
            if step >= IN_FLIGHT {
                assert_eq!(connection.produced().await.unwrap().error_code, 0);
            }
        }
    });
    join_all(producers).await;
    let share = (sent(&cluster).await - before) / (BATCHES * batch.len()) as f64;
    show_at_most(
        "bytes between brokers, of those produced in 128 KiB batches",
        100.0 * share,
        "%",
        2.0,
    );

    let began = Instant::now();
    cluster.add().start().await;
    eventually("the fourth broker has its share", async || {
        let leads = leaders(&cluster).await.iter().filter(|leader| **leader == Some(3)).count();
        leads == PARTITIONS / 4
            && cluster.brokers[0].cli_json("cluster status").await["rebalancing"] == false
    })
    .await;
    show_at_most(
        "a fourth broker holds and leads its share of 10 GiB",
        began.elapsed().as_secs_f64(),
        "s",
        10.0,
    );
}
