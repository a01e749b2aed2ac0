//! Mirrors of Apache Kafka, into three brokers.

use std::{fs, time::Duration};

use alluvion_harness::{
    Cluster, FAST, Kafka, PATIENCE, binary, eventually,
    kafka::{self, Requests},
    load::client_config,
    repository,
};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tokio::process::Command;

use crate::compat::program::{java, kcat, run};

const CLUSTER_ID: &str = "AAAAAAAAAAAAAAAAAAAAFA";
const SOURCE: &[&str] = &[
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "log.cleaner.backoff.ms=200",
];
const PARTITIONS: i32 = 3;
const CODECS: [&str; 4] = ["none", "gzip", "lz4", "snappy"];

/// Writes 60 records under 7 keys. `ends` makes them a transaction, which it commits, aborts or leaves open.
async fn write(source: &Kafka, topic: &'static str, round: usize, ends: Option<Option<bool>>) {
    let id = format!("writer-{round}");
    let mut settings = vec![("compression.type", CODECS[round % 4])];
    settings.extend(
        ends.map(|_| [("transactional.id", &*id), ("transaction.timeout.ms", "900000")])
            .into_iter()
            .flatten(),
    );
    let producer: BaseProducer =
        client_config(&source.port.to_string(), &settings).create().unwrap();
    let work = move || {
        ends.inspect(|_| {
            producer
                .init_transactions(PATIENCE)
                .and_then(|()| producer.begin_transaction())
                .unwrap()
        });
        for number in 0..60 {
            let (key, value) =
                ((number % 7).to_string(), format!("{round}-{number} {}", "x".repeat(200)));
            producer
                .send(
                    BaseRecord::to(topic).partition(number % PARTITIONS).key(&key).payload(&value),
                )
                .unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        match ends.flatten() {
            Some(true) => producer.commit_transaction(PATIENCE).unwrap(),
            Some(false) => producer.abort_transaction(PATIENCE).unwrap(),
            None => {}
        }
    };
    tokio::task::spawn_blocking(work).await.unwrap();
}

async fn read(bootstrap: &str, topic: &str, level: &str) -> Vec<String> {
    let mut kcat = kcat(bootstrap);
    kcat.args([
        "-C",
        "-e",
        "-E",
        "-t",
        topic,
        "-f",
        "%p %o time=%T %k %s\n",
        "-X",
        "fetch.wait.max.ms=10",
        "-X",
        &format!("isolation.level={level}"),
    ]);
    // Message format 0 has no timestamps. kcat shows that as 0, and in a batch Kafka writes it as -1.
    let text = run(&mut kcat).await.replace("time=0 ", "time=-1 ");
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    lines.sort_by_key(|line| line.as_bytes()[0]);
    lines
}

async fn agree(source: &Kafka, cluster: &Cluster, topics: &[&str]) {
    cluster.brokers[0].cli("mirror status m --wait").await;
    for (topic, level) in
        topics.iter().flat_map(|it| [(it, "read_committed"), (it, "read_uncommitted")])
    {
        let expected = read(&source.port.to_string(), topic, level).await;
        assert!(!expected.is_empty() || *topic == "emptied", "{topic}");
        eventually(&format!("{topic} is the same under {level}"), async || {
            read(&cluster.bootstrap(), topic, level).await == expected
        })
        .await;
    }
}

async fn trim(source: &Kafka, topic: &str, offset: i64) {
    let request = message!(DeleteRecordsRequest { timeout_ms: 30_000, topics: [{
        name: topic, partitions: [for index in 0..PARTITIONS => { partition_index: index, offset: offset }],
    }] });
    let mut connection = kafka::connect(&source.port.to_string()).await;
    assert!(
        connection.call(1, &request).await.unwrap().topics[0]
            .partitions
            .iter()
            .all(|it| it.error_code == 0)
    );
}

/// `formats` are topics, each with a `message.format.version`.
async fn every_record_is_equal_through_kills_and_a_restore(
    mut source: Kafka,
    formats: &[(&'static str, &str)],
) {
    let mut connection = kafka::connect(&source.port.to_string()).await;
    let eager =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    connection.create_with("compacted", PARTITIONS, &eager).await.unwrap();
    let mut growing = vec!["plain", "trimmed"];
    for topic in ["plain", "trimmed", "emptied", "transactional"] {
        connection.create(topic, PARTITIONS).await.unwrap();
    }
    for (topic, format) in formats {
        connection
            .create_with(topic, PARTITIONS, &[("message.format.version", format)])
            .await
            .unwrap();
        growing.push(topic);
    }
    let grow = async |source: &Kafka, round| {
        futures::future::join_all(growing.iter().map(|topic| write(source, topic, round, None)))
            .await;
        write(source, "transactional", round, Some([Some(true), Some(false)][round % 2])).await;
    };
    for round in 0..4 {
        tokio::join!(grow(&source, round), write(&source, "compacted", round, None));
    }
    write(&source, "emptied", 0, None).await;
    trim(&source, "emptied", -1).await;
    trim(&source, "trimmed", 30).await;
    // The first three rounds leave 21 records.
    eventually("the source has compacted", async || {
        read(&source.port.to_string(), "compacted", "read_committed").await.len() <= 81
    })
    .await;

    let mut cluster = Cluster::new(3, FAST).in_default_mode();
    cluster.start().await;
    // At this rate, the copy is under way while brokers are killed.
    cluster.brokers[0]
        .cli(&format!("mirror create m --from {} --max-rate 40KiB", source.port))
        .await;
    for victim in 0..3 {
        grow(&source, 4 + victim).await;
        cluster.brokers[victim].kill();
        if victim == 1 {
            source.kill_and_restart().await;
        }
        cluster.brokers[victim].start().await;
    }
    cluster.brokers[0].cli("mirror resume m --max-rate 0").await;
    write(&source, "transactional", 99, Some(None)).await;
    trim(&source, "trimmed", 70).await;
    // A kill makes Kafka forget a recent trim.
    trim(&source, "emptied", -1).await;
    let topics = [&growing[..], &["compacted", "emptied", "transactional"]].concat();
    agree(&source, &cluster, &topics).await;

    for broker in &mut cluster.brokers {
        broker.kill();
        fs::remove_dir_all(broker.data_dir()).unwrap();
        broker.arguments.push("--restore=1".into());
    }
    cluster.start().await;
    // The same transactional id aborts what it had left open.
    write(&source, "transactional", 99, Some(Some(true))).await;
    grow(&source, 7).await;
    agree(&source, &cluster, &topics).await;
    cluster.brokers[0].cli("mirror promote m").await;
    let status = cluster.brokers[0].cli_json("storage status emptied").await;
    assert_eq!(status[0]["end_offset"], 20, "{status}");
    cluster.brokers[0].cli("storage verify").await;
}

#[tokio::test]
#[ignore = "needs Apache Kafka and kcat; make compat runs it"]
async fn from_kafka_4() {
    let settings = [SOURCE, &["log.initial.task.delay.ms=0"]].concat();
    every_record_is_equal_through_kills_and_a_restore(
        Kafka::started(CLUSTER_ID, &settings).await,
        &[],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Apache Kafka and kcat; make compat runs it"]
async fn from_kafka_2_with_old_message_formats() {
    let formats = [("format-0", "0.9.0"), ("format-1", "0.10.2")];
    every_record_is_equal_through_kills_and_a_restore(Kafka::of_release_2(SOURCE).await, &formats)
        .await;
}

#[tokio::test]
#[ignore = "needs Apache Kafka and kcat; make compat runs it"]
async fn the_migration_page_moves_a_java_group_and_finds_the_way_back() {
    let (source, mut cluster) =
        (Kafka::started(CLUSTER_ID, SOURCE).await, Cluster::new(3, FAST).in_default_mode());
    cluster.start().await;
    let (old, new) = (source.port.to_string(), cluster.bootstrap());
    kafka::connect(&old).await.create("orders", PARTITIONS).await.unwrap();
    write(&source, "orders", 0, Some(Some(true))).await;
    let consume = async |bootstrap: &str, count: usize| {
        let mut consumer = java("kafka", "org.apache.kafka.tools.consumer.ConsoleConsumer");
        consumer.args([
            "--bootstrap-server",
            bootstrap,
            "--topic",
            "orders",
            "--group",
            "readers",
            "--from-beginning",
        ]);
        run(consumer.args(["--max-messages", &count.to_string()])).await
    };
    let page = fs::read_to_string(repository("docs/migration.md")).unwrap();
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    let mut follow_the_page = async || {
        let path = format!("{}:/usr/bin:/bin", binary().parent().unwrap().display());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", &blocks.next().unwrap().replace("kafka:9092", &old)]);
        shell.current_dir(cluster.brokers[0].folder.path());
        run(shell.env_clear().env("PATH", path).env("ALLUVION_BOOTSTRAP_SERVER", &new)).await
    };

    follow_the_page().await;
    write(&source, "orders", 1, None).await;
    let mut seen = consume(&old, 70).await;
    // This producer has been moved first, and waits.
    let (promoted, ()) = tokio::join!(follow_the_page(), async {
        let producer: BaseProducer =
            client_config(&new, &[("enable.idempotence", "true")]).create().unwrap();
        producer.send(BaseRecord::<(), _>::to("orders").payload("moved")).unwrap();
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::ZERO);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    assert!(promoted.contains("promoted orders"), "{promoted}");
    seen += &consume(&new, 51).await;
    assert_eq!(std::collections::BTreeSet::from_iter(seen.lines()).len(), 121);

    follow_the_page().await;
    assert_eq!(
        read(&old, "orders", "read_committed").await,
        read(&new, "orders", "read_committed").await
    );
}
