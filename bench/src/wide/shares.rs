//! A share group works through one partition's backlog.

use std::{process::Stdio, time::Instant};

use alluvion_harness::{kafka, repository, tool};
use kafka_protocol::messages::{
    IncrementalAlterConfigsRequest,
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::Pair;
use crate::{
    measure::cpu_seconds,
    speed::{Report, clients::Topic},
};

/// The first step warms the client up, and the other three are timed.
const STEP: u32 = 250_000;
const RUNS: usize = 3;

/// Records a second, and the broker's CPU seconds for a million of them.
async fn work(topic: &Topic, pid: u32, members: u32) -> (f64, f64) {
    let group = format!("group-{:x}", rand::random::<u64>());
    let reset = AlterableConfig::default()
        .with_name("share.auto.offset.reset".into())
        .with_value(Some("earliest".into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(32)
        .with_resource_name(group.clone().into());
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(vec![reset])]);
    assert_eq!(
        kafka::connect(&topic.bootstrap).await.call(1, &request).await.unwrap().responses[0]
            .error_code,
        0
    );
    let mut java = tokio::process::Command::new("java");
    java.arg("-cp")
        .arg(tool("kafka").join("*"))
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
    java.arg(repository("tests/compat/java/Queue.java")).args([
        &topic.bootstrap,
        &topic.name,
        &group,
    ]);
    let mut child = java
        .args([members, STEP].map(|it| it.to_string()))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut lines, mut marks) = (BufReader::new(child.stdout.take().unwrap()).lines(), Vec::new());
    for _ in 0..4 {
        lines.next_line().await.unwrap().expect("the client has stopped");
        marks.push((Instant::now(), cpu_seconds(pid)));
    }
    let (records, (began, before), (ended, after)) = (f64::from(3 * STEP), marks[0], marks[3]);
    (records / (ended - began).as_secs_f64(), (after - before) / records * 1e6)
}

pub async fn one_partition(report: &mut Report) {
    let (pair, mut sides) = (Pair::start(&[], &[]).await, Vec::new());
    for (address, pid) in pair.addresses().into_iter().zip([pair.ours.pid(), pair.kafka.pid()]) {
        let topic = Topic::create(address, "jobs", 1, &[]).await;
        topic.java(&[(4 * STEP, 0)]).await;
        sides.push((topic, pid));
    }
    pair.ours.reconciled().await;
    for (topic, pid) in &sides {
        work(topic, *pid, 8).await;
    }
    for members in [1, 8, 64].repeat(RUNS) {
        let (ours, theirs) = (
            work(&sides[0].0, sides[0].1, members).await,
            work(&sides[1].0, sides[1].1, members).await,
        );
        let name = format!("A share group of {members}");
        report
            .add(&format!("{name}: records"), ours.0, "/s")
            .against("Kafka", theirs.0)
            .at_least(1.0);
        report
            .add(&format!("{name}: CPU for a million"), ours.1, "s")
            .against("Kafka", theirs.1)
            .at_most(0.5);
    }
}
