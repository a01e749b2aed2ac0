//! Applications that stop on Apache Kafka, and resume on Alluvion after a mirror has been promoted.

use std::fs;

use alluvion_harness::{
    Cluster, Kafka, files_under,
    frameworks::spark,
    kafka::{self, Requests},
    tool,
};
use tempfile::TempDir;

use super::{
    Application, assert_same, cluster_on_minio, compile, lines, read, sorted,
    streams::{check_counts, words},
    write,
};

const LINES: usize = 3000;

/// With the topics `lines` and `counts`.
async fn source() -> Kafka {
    let settings = ["offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0"];
    let source = Kafka::started("AAAAAAAAAAAAAAAAAAAAFA", &settings).await;
    for topic in ["lines", "counts"] {
        kafka::connect(&source.port.to_string()).await.create(topic, 3).await.unwrap();
    }
    source
}

async fn move_in(source: Kafka, cluster: &Cluster) {
    cluster.brokers[0].cli(&format!("mirror create m --from {}", source.port)).await;
    cluster.brokers[0].cli("mirror promote m").await;
}

#[tokio::test]
#[ignore = "needs MinIO, kcat, Apache Kafka and Kafka Streams; make ecosystem runs it"]
async fn streams_counts_each_word_once_across_the_move() {
    let (lines, classes, folder) =
        (lines(LINES), compile("streams", "WordCount"), TempDir::new().unwrap());
    let (source, (cluster, _minio)) = tokio::join!(source(), cluster_on_minio());
    let (old, new, thirds) =
        (source.port.to_string(), cluster.bootstrap(), Vec::from_iter(lines.chunks(LINES / 3)));
    let count = async |bootstrap: &str, lines: &[String]| {
        let class_path = [&*classes, &tool("streams").join("*")];
        let mut application =
            Application::start(&class_path, folder.path(), &["WordCount", bootstrap, "classic"]);
        application.during(read(bootstrap, "counts", "", Some(words(lines).count()))).await;
        application.kill().await;
    };
    write(&old, "lines", thirds[0]).await;
    count(&old, thirds[0]).await;
    write(&old, "lines", thirds[1]).await;
    move_in(source, &cluster).await;
    write(&new, "lines", thirds[2]).await;
    count(&new, &lines).await;
    check_counts(&new, &lines).await;
}

#[tokio::test]
#[ignore = "needs MinIO, kcat, Apache Kafka and Spark; make ecosystem runs it"]
async fn spark_goes_on_from_its_checkpoint() {
    let (lines, folder) = (lines(LINES), TempDir::new().unwrap());
    let (source, (cluster, _minio)) = tokio::join!(source(), cluster_on_minio());
    let (old, new, thirds) =
        (source.port.to_string(), cluster.bootstrap(), Vec::from_iter(lines.chunks(LINES / 3)));
    write(&old, "lines", thirds[0]).await;
    spark::run("SparkRead", folder.path(), &[&old]).await;
    write(&old, "lines", thirds[1]).await;
    move_in(source, &cluster).await;
    write(&new, "lines", thirds[2]).await;
    spark::run("SparkRead", folder.path(), &[&new]).await;
    let files = files_under(&folder.path().join("read"))
        .into_iter()
        .filter(|it| it.extension().is_some_and(|it| it == "txt"));
    let read = String::from_iter(files.map(|it| fs::read_to_string(it).unwrap()));
    assert_same(&sorted(&Vec::from_iter(read.lines().map(str::to_owned))), &sorted(&lines));
}
