//! MirrorMaker 2 from Apache Kafka into Alluvion.

use std::collections::BTreeSet;

use alluvion_harness::{Kafka, eventually, frameworks::MirrorMaker};
use serde_json::Value;

use super::{assert_same, cluster_on_minio, lines, read, write};
use crate::compat::program::{java, kcat, run};

const LINES: usize = 4000;

/// Each partition's records in turn, with their times.
async fn contents(bootstrap: &str) -> Vec<String> {
    let mut records = read(bootstrap, "lines", "%p %T %s", None).await;
    records.sort_by_key(|record| record.as_bytes()[0]);
    records
}

async fn read_in_group(bootstrap: &str) -> String {
    let options = ["-G", "readers", "-e", "-X", "auto.offset.reset=earliest", "lines"];
    run(kcat(bootstrap).args(options)).await
}

#[tokio::test]
#[ignore = "needs MinIO, kcat, Apache Kafka and MirrorMaker; make ecosystem runs it"]
async fn mirror_maker_brings_over_a_topic_its_configs_and_a_group() {
    let (lines, (cluster, _minio)) = (lines(LINES), cluster_on_minio().await);
    let settings = ["offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0"];
    let kafka = Kafka::started("AAAAAAAAAAAAAAAAAAAAFA", &settings).await;
    let (old, new, broker) = (kafka.port.to_string(), cluster.bootstrap(), &cluster.brokers[0]);
    let create = "--create --topic lines --partitions 3 --config retention.ms=123456789";
    let mut topics = java("kafka", "org.apache.kafka.tools.TopicCommand");
    run(topics.args(["--bootstrap-server", &old]).args(create.split(' '))).await;
    let (before, after) = lines.split_at(LINES / 2);
    write(&old, "lines", before).await;
    assert_eq!(read_in_group(&old).await.lines().count(), before.len());

    let mirror = &mut MirrorMaker::start(&old, &new, 3).application;
    let has_offsets = async || {
        let group =
            broker.try_cli(&["group", "describe", "readers", "--output", "json"], b"").await;
        let group: Value = serde_json::from_slice(&group.stdout).unwrap_or_default();
        (0..3).all(|index| group["partitions"][index]["offset"].as_i64() > Some(0))
    };
    mirror.during(eventually("the group has come over", has_offsets)).await;
    write(&old, "lines", after).await;
    mirror.during(read(&new, "lines", "", Some(LINES))).await;
    mirror.kill().await;

    assert_same(&contents(&new).await, &contents(&old).await);
    let described = broker.cli("topic describe lines").await;
    assert!(described.contains("123456789"), "{described}");
    // A translated offset may be early, and is never late.
    let resumed = read_in_group(&new).await;
    let resumed: BTreeSet<_> = resumed.lines().collect();
    assert_eq!(after.iter().find(|line| !resumed.contains(line.as_str())), None);
    assert!(resumed.len() < LINES);
    println!("the group read {} records again", resumed.len() - after.len());
}
