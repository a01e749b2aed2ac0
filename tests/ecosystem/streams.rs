//! Kafka Streams with `exactly_once_v2`, a repartition and a state store.

use std::{collections::BTreeMap, path::Path, time::Instant};

use alluvion_harness::{eventually, tool};
use tempfile::TempDir;

use super::{Application, cluster_on_minio, compile, has_open_transaction, lines, read, write};

use crate::compat::tools::Tools;

const LINES: usize = 12_000;
/// Each broker, and after each the application.
const KILLS: usize = 6;

pub fn words(lines: &[String]) -> impl Iterator<Item = &str> {
    let words = lines.iter().flat_map(|line| line.split(|it: char| !it.is_ascii_alphabetic()));
    words.filter(|word| !word.is_empty())
}

#[tokio::test]
#[ignore = "needs MinIO, kcat and Kafka Streams; make ecosystem runs it"]
async fn under_the_classic_protocol() {
    counts_each_word_once_while_brokers_and_the_application_are_killed("classic").await;
}

#[tokio::test]
#[ignore = "needs MinIO, kcat and Kafka Streams; make ecosystem runs it"]
async fn under_the_streams_protocol() {
    counts_each_word_once_while_brokers_and_the_application_are_killed("streams").await;
}

/// A second instance keeps standbys, and Kafka's tool and ours show the group.
async fn a_second_instance_joins(tools: &Tools, start: impl Fn(&Path) -> Application) {
    let folder = TempDir::new().unwrap();
    let groups = async |arguments| tools.run("streams.StreamsGroupCommand", arguments).await;
    let has_standbys = eventually("both have standbys", async || {
        let members = groups("--describe --group words --members").await;

        members.matches("STANDBY:").count() == 2
    });
    start(folder.path()).during(has_standbys).await;
    assert_eq!(groups("--list").await, "words\n");
    let offsets = groups("--describe --group words --offsets").await;
    assert!(offsets.contains("lines") && offsets.contains("-repartition"), "{offsets}");
    let described = tools.0.brokers[0].cli_json("group describe words").await;
    assert_eq!(
        (&described["type"], described["partitions"].as_array().unwrap().len()),
        (&"streams".into(), 6)
    );
}

async fn counts_each_word_once_while_brokers_and_the_application_are_killed(protocol: &str) {
    let (lines, classes) = (lines(LINES), compile("streams", "WordCount"));
    let (mut cluster, minio) = cluster_on_minio().await;
    let (bootstrap, folder) = (cluster.bootstrap(), TempDir::new().unwrap());
    for topic in ["lines", "counts"] {
        cluster.brokers[0].cli(&format!("topic create {topic} --partitions 3")).await;
    }
    let class_path = [&*classes, &tool("streams").join("*")];
    let start_in = |folder: &Path| {
        Application::start(&class_path, folder, &["WordCount", &bootstrap, protocol])
    };
    let start = || start_in(folder.path());
    let (mut application, mut total) = (start(), 0);
    for (turn, part) in lines.chunks(LINES / KILLS).enumerate() {
        let is_open =
            eventually("a transaction is open", async || has_open_transaction(&cluster).await);
        application.during(async { tokio::join!(write(&bootstrap, "lines", part), is_open) }).await;
        let killed_at = Instant::now();
        let victim = (turn % 2 == 0).then(|| &mut cluster.brokers[turn / 2]);
        total += words(part).count();
        if let Some(broker) = victim {
            broker.kill();
            application.during(read(&bootstrap, "counts", "", Some(total))).await;
            broker.start().await;
            cluster.healthy().await;
        } else {
            application.kill().await;
            application = start();
            application.during(read(&bootstrap, "counts", "", Some(total))).await;
        }
        println!("kill {turn}: caught up after {:.1?}", killed_at.elapsed());
    }
    let tools = Tools(cluster);
    if protocol == "streams" {
        application.during(a_second_instance_joins(&tools, start_in)).await;
    }
    application.kill().await;

    check_counts(&bootstrap, &lines).await;
    assert!(!minio.list("ecosystem/l1").await.is_empty());
}

/// Each word's counts go up by one at a time, so an update that came twice or never would show.
pub async fn check_counts(bootstrap: &str, lines: &[String]) {
    let (mut counted, mut expected) = (BTreeMap::new(), BTreeMap::new());
    let updates = read(bootstrap, "counts", "%k %s", None).await;
    for (word, count) in updates.iter().map(|update| update.split_once(' ').unwrap()) {
        let last = counted.entry(word).or_insert(0);
        *last += 1;
        assert_eq!(count, last.to_string(), "the count of {word}");
    }
    words(lines).for_each(|word| *expected.entry(word).or_insert(0) += 1);
    assert_eq!(expected.iter().find(|(word, count)| counted.get(*word) != Some(count)), None);
    assert_eq!(updates.len(), words(lines).count());
}
