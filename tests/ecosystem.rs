//! Applications that are built on Kafka, each against three brokers over MinIO. `make ecosystem` runs
//! these tests, and `make compat` skips them.

mod connect;
mod console;
mod debezium;
mod flink;
mod migration;
mod mirror;
mod spark;
mod streams;
mod tables;

use std::{fs::File, io::Write, path::PathBuf};

use alluvion_harness::{Application, Cluster, FAST, Minio, repository, tool};
use tempfile::NamedTempFile;

use crate::compat::{
    program::{build, kcat, run},
    text::Text,
};

const SETTINGS: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    "group.streams.session.timeout.ms=10000",
    "group.streams.heartbeat.interval.ms=1000",
    "group.streams.num.standby.replicas=1",
    "offsets.topic.num.partitions=3",
];

async fn cluster_on_minio() -> (Cluster, Minio) {
    let minio = Minio::start().await;
    let mut cluster = Cluster::new(3, &[FAST, SETTINGS].concat())
        .in_default_mode()
        .on_s3(&minio.port, "ecosystem");
    cluster.start().await;
    (cluster, minio)
}

/// Lines of real text, each made unique by its number. They are ASCII, because Connect's file source
/// counts its position in characters and resumes in bytes.
fn lines(count: usize) -> Vec<String> {
    let text = Text::gather(count * 200);
    let lines = text.whole.lines().filter(|line| line.is_ascii() && !line.is_empty());
    let lines: Vec<_> = (0..count).zip(lines).map(|(at, line)| format!("{at} {line}")).collect();
    assert_eq!(lines.len(), count);
    lines
}

/// Spreads the lines over the topic's partitions.
async fn write(bootstrap: &str, topic: &str, lines: &[String]) {
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "{}", lines.join("\n")).unwrap();
    let mut kcat = kcat(bootstrap);
    kcat.args(["-P", "-t", topic, "-X", "enable.idempotence=true"]);
    run(kcat.args(["-X", "sticky.partitioning.linger.ms=0"]).stdin(File::open(&file).unwrap()))
        .await;
}

/// The committed records, in kcat's `format`. Waits for `count` of them, or with none stops at the end.
async fn read(bootstrap: &str, topic: &str, format: &str, count: Option<usize>) -> Vec<String> {
    let mut kcat = kcat(bootstrap);
    kcat.args(["-C", "-E", "-t", topic, "-X", "isolation.level=read_committed"]);
    kcat.args(["-f", &format!("{format}\n")]);
    kcat.arg(count.map_or("-e".to_owned(), |count| format!("-c{count}")));
    run(&mut kcat).await.lines().map(str::to_owned).collect()
}

async fn inline_bytes(cluster: &Cluster) -> f64 {
    let metrics = cluster.brokers.iter().map(|it| it.metric("alluvion_inline_bytes_total", &[]));
    futures::future::join_all(metrics).await.into_iter().sum()
}

async fn has_open_transaction(cluster: &Cluster) -> bool {
    let listed = cluster.brokers[0].try_cli(&["transaction", "list", "--open"], b"").await;
    String::from_utf8_lossy(&listed.stdout).contains("Ongoing")
}

/// Says where two long lists part, and not all that they hold.
#[track_caller]
fn assert_same(found: &[String], expected: &[String]) {
    assert_eq!(found.iter().zip(expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}

fn sorted(lines: &[String]) -> Vec<String> {
    let mut lines = lines.to_vec();
    lines.sort();
    lines
}

/// Compiles a class of this folder. `tests/compat/lint` cannot, since it lacks the jars.
fn compile(jars: &str, class: &str) -> PathBuf {
    let mut javac = std::process::Command::new("javac");
    javac.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp"]).arg(tool(jars).join("*"));
    build(jars, javac.arg(repository(&format!("tests/ecosystem/{class}.java"))).arg("-d"))
}
