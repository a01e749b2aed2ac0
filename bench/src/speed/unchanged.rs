//! Clients with their default settings, on Alluvion and on Kafka with theirs: `alluvion serve` beside one
//! Kafka broker, and three brokers on the S3 model beside three of Kafka's.

use std::time::{Duration, Instant};

use alluvion_harness::{
    Broker, Cluster, Kafka, PATIENCE,
    frameworks::{Debezium, MirrorMaker, spark},
    kafka::await_records,
    load::client_config,
    proxy::Treatment,
};
use futures::future::try_join_all;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::time::sleep;

use super::{RUNS, Report, clients::Topic};
use crate::{measure::noise, model::Model};

/// What a client may take beyond 1.25 times its time on Kafka, since a broker must first notice it.
const NOTICE_SECONDS: f64 = 2.0;
/// What a Kafka broker takes before it is timed, so that its JVM has compiled the path of a record.
const WARM_UP: [(u32, i32); 2] = [(400_000, 0), (3000, -1)];

enum Figure {
    Seconds(f64),
    MibPerSecond(f64),
}

type Figures = Vec<(String, Figure)>;

async fn java(bootstrap: &str) -> Figures {
    let mut figures = Figures::new();
    for (partitions, to) in [(1, "one partition"), (12, "12 partitions")] {
        // The first phase warms the client's JVM up.
        let topic =
            Topic::create(bootstrap.to_owned(), &format!("flood-{partitions}"), partitions, &[])
                .await;
        let phases = topic.java(&[(150_000, 0); 1 + RUNS]).await;
        let rate = |phase: &super::clients::Phase| {
            (format!("Java flat out, to {to}"), Figure::MibPerSecond(phase.mib_per_second))
        };
        figures.extend(phases[1..].iter().map(rate));
    }
    let topic = Topic::create(bootstrap.to_owned(), "waiting", 1, &[]).await;
    let seconds = topic.java(&[(1000, -1)]).await[0].seconds;
    figures.push(("Java, waiting for each of 1,000 sends".to_owned(), Figure::Seconds(seconds)));
    figures
}

async fn librdkafka(bootstrap: &str) -> Figures {
    Topic::create(bootstrap.to_owned(), "wide", 400, &[]).await;
    sleep(Duration::from_secs(5)).await;
    let producer: FutureProducer =
        client_config(bootstrap, &[("enable.idempotence", "true")]).create().unwrap();
    producer.client().fetch_metadata(Some("wide"), PATIENCE).unwrap();
    let (value, began) = (noise(1024), Instant::now());
    let send = |index| {
        producer.send(FutureRecord::<(), _>::to("wide").partition(index).payload(&value), PATIENCE)
    };
    try_join_all((0..400).map(send)).await.unwrap();
    vec![("Idempotent librdkafka, a record to each of 400 partitions".to_owned(), since(began))]
}

/// A first job warms Spark up, on another cluster, so that the timed one meets a broker that does not know it.
async fn spark(bootstrap: &str, other: &str) -> Figures {
    let targets = [other, other, bootstrap].map(|it| (it.to_owned(), "rows".to_owned()));
    let seconds = spark::write(50_000, &targets).await[2];
    vec![("Spark, 50,000 records of 1 KB".to_owned(), Figure::Seconds(seconds))]
}

/// The snapshot is timed from its first record. The update comes after a pause, in which the producer
/// falls back to L0.
async fn debezium(bootstrap: &str) -> Figures {
    const ROWS: i64 = 200_000;
    let mut debezium = Debezium::start(bootstrap, ROWS);
    let mut reach = async |end| {
        debezium.application.during(await_records(bootstrap, Debezium::TOPIC, end)).await
    };
    reach(1).await;
    let began = Instant::now();
    reach(ROWS).await;
    let snapshot = since(began);
    for pause in [1, 2] {
        sleep(Duration::from_secs(5)).await;
        debezium.database.sql("UPDATE orders SET cents = 0 WHERE id = 1");
        reach(ROWS + pause).await;
    }
    debezium.database.sql("UPDATE orders SET state = 'paid' WHERE id <= 600");
    let began = Instant::now();
    reach(ROWS + 602).await;
    let names = ["Debezium, a snapshot of 200,000 rows", "Debezium, an UPDATE of 600 rows"];
    names.into_iter().map(String::from).zip([snapshot, since(began)]).collect()
}

/// It is timed from its first record. `source` has the topic `history`.
async fn mirror(bootstrap: &str, source: &str) -> Figures {
    let mut mirror = MirrorMaker::start(source, bootstrap, bootstrap.split(',').count());
    let mut reach =
        async |end| mirror.application.during(await_records(bootstrap, "history", end)).await;
    reach(1).await;
    let began = Instant::now();
    reach(HISTORY_RECORDS.into()).await;
    vec![("MirrorMaker 2, 100,000 records of 1 KiB".to_owned(), since(began))]
}

const HISTORY_RECORDS: u32 = 100_000;

fn since(began: Instant) -> Figure {
    Figure::Seconds(began.elapsed().as_secs_f64())
}

/// `other` is a Kafka broker that is not timed.
async fn measure(client: &str, bootstrap: &str, other: &str) -> Figures {
    match client {
        "java" => java(bootstrap).await,
        "librdkafka" => librdkafka(bootstrap).await,
        "spark" => spark(bootstrap, other).await,
        "debezium" => debezium(bootstrap).await,
        _ => mirror(bootstrap, other).await,
    }
}

/// One broker or three, and their addresses.
pub(super) async fn start_kafka(brokers: usize) -> (Vec<Kafka>, String) {
    let mut nodes =
        if brokers == 1 { vec![Kafka::as_shipped()] } else { Kafka::three_as_shipped().await };
    nodes[0].ready().await;
    let bootstrap = Vec::from_iter(nodes.iter().map(|node| node.port.to_string())).join(",");
    (nodes, bootstrap)
}

async fn on_kafka(client: &str, brokers: usize, other: &str) -> Figures {
    let (_nodes, bootstrap) = start_kafka(brokers).await;
    Topic::create(bootstrap.clone(), "warm", 3, &[]).await.java(&WARM_UP).await;
    measure(client, &bootstrap, other).await
}

async fn three_brokers(model: &Model) -> Cluster {
    let mut cluster = model.cluster(3);
    cluster.start().await;
    cluster
}

async fn on_alluvion(client: &str, brokers: usize, other: &str) -> Figures {
    if brokers == 1 {
        let mut broker = Broker::new(&[]).in_default_mode();
        broker.start().await;
        return measure(client, &broker.address(), other).await;
    }
    let model = Model::start().await;
    let cluster = three_brokers(&model).await;
    measure(client, &cluster.bootstrap(), other).await
}

pub async fn run(client: &str, report: &mut Report) {
    let mut other = ["spark", "mirror"].contains(&client).then(Kafka::as_shipped);
    let address = other.as_ref().map(|kafka| kafka.port.to_string()).unwrap_or_default();
    if let Some(kafka) = &mut other {
        kafka.ready().await;
        Topic::create(address.clone(), "history", 1, &[]).await.java(&[(HISTORY_RECORDS, 0)]).await;
    }
    for (brokers, on, least) in [(1, "one broker", 0.8), (3, "three brokers", 1.0)] {
        let ours = on_alluvion(client, brokers, &address).await;
        for ((name, ours), (_, theirs)) in
            ours.into_iter().zip(on_kafka(client, brokers, &address).await)
        {
            let name = format!("{name}, on {on}");
            match (ours, theirs) {
                (Figure::Seconds(ours), Figure::Seconds(theirs)) => {
                    let bound = ((1.25 + NOTICE_SECONDS / theirs) * 100.0).round() / 100.0;
                    report.add(&name, ours, "s").against("Kafka", theirs).at_most(bound)
                }
                (Figure::MibPerSecond(ours), Figure::MibPerSecond(theirs)) => {
                    report.add(&name, ours, "MiB/s").against("Kafka", theirs).at_least(least)
                }
                _ => unreachable!("both sides run the same client"),
            }
        }
    }
}

/// The Java producer sends as fast as it can to one partition, and the store fails for 20 s. It stops at the
/// first send that expires, and the benchmark with it.
pub async fn outage(report: &mut Report) {
    let model = Model::start().await;
    let cluster = three_brokers(&model).await;
    let topic = Topic::create(cluster.bootstrap(), "t", 1, &[]).await;
    let outage = async {
        await_records(&topic.bootstrap, "t", 10_000).await;
        model.proxy.set_rule(|_| Treatment::SlowDown);
        sleep(Duration::from_secs(20)).await;
        model.behave();
    };
    let (phases, ()) = tokio::join!(topic.java(&[(300_000, 0)]), outage);
    report.add(
        "Java, 300,000 records through an outage of 20 s, none expired",
        phases[0].seconds,
        "s",
    );
}
