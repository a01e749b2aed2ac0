//! Real share consumers and `kafka-share-groups`, against three brokers that are killed in turn.

use std::collections::BTreeSet;

use alluvion_harness::eventually;
use futures::{FutureExt, StreamExt, stream};
use tokio::process::Command;

use super::{
    clients::Player,
    program::{java, python},
    tools::{Tools, total},
};

const RECORDS_PER_ROUND: usize = 3000;

async fn works_while_brokers_are_killed(program: impl Fn() -> Command) {
    let mut tools = Tools::start().await;
    tools.0.brokers[0].cli("topic create jobs --partitions 3").await;
    tools
        .run(
            "ConfigCommand",
            "--alter --group workers --add-config share.auto.offset.reset=earliest",
        )
        .await;
    let workers = (0..4).map(|_| {
        let mut command = program();
        command.arg(tools.0.bootstrap());
        stream::unfold(Player::start(command), |mut worker| {
            async { Some((worker.line().await, worker)) }.boxed()
        })
        .boxed()
    });
    let (mut lines, mut seen, mut done) =
        (stream::select_all(workers), BTreeSet::new(), BTreeSet::new());
    let mut read_until = async |count| {
        while seen.len() < count {
            let line = lines.next().await.unwrap();
            let (outcome, values) = line.split_once(' ').unwrap();
            for value in values.split(' ').map(|it| it.parse::<usize>().unwrap()) {
                seen.insert(value);
                assert!(outcome == "tried" || done.insert(value), "{value} was accepted twice");
            }
        }
    };
    for victim in 0..3 {
        let (first, end) = (victim * RECORDS_PER_ROUND, (victim + 1) * RECORDS_PER_ROUND);
        let write = async |cluster: &alluvion_harness::Cluster, numbers: std::ops::Range<usize>| {
            let text = String::from_iter(numbers.map(|number| format!("{number}:{number}\n")));
            let written = cluster.brokers[(victim + 1) % 3]
                .try_cli(&["produce", "jobs", "--key-separator=:"], text.as_bytes())
                .await;
            assert!(written.status.success(), "{written:?}");
        };
        write(&tools.0, first..end - 500).await;
        read_until(first + 1).await;
        tools.0.brokers[victim].kill();
        write(&tools.0, end - 500..end).await;
        read_until(end).await;
        tools.0.brokers[victim].start().await;
        tools.0.healthy().await;
    }

    let groups = async |arguments| tools.run("consumer.group.ShareGroupCommand", arguments).await;
    let progress = async || {
        let table = groups("--describe --group workers").await;
        (total(&table, "START-OFFSET"), total(&table, "LAG"))
    };
    eventually("there is no lag", async || progress().await == (3 * RECORDS_PER_ROUND as u64, 0))
        .await;
    assert_eq!(groups("--list").await, "workers\n");
    let members = groups("--describe --group workers --members").await;
    assert_eq!(members.matches("jobs:").count(), 4, "{members}");
    drop(lines);
    eventually("the members are missed", async || {
        tools.0.brokers[0].cli("group list").await.contains("Empty")
    })
    .await;
    groups("--reset-offsets --group workers --topic jobs --to-earliest --execute").await;
    assert_eq!(progress().await, (0, 3 * RECORDS_PER_ROUND as u64));
    groups("--delete-offsets --group workers --topic jobs").await;
    groups("--delete --group workers").await;
    assert_eq!(groups("--list").await, "");
}

#[tokio::test]
#[ignore = "needs Java; make compat runs it"]
async fn javas_share_consumer() {
    works_while_brokers_are_killed(|| java("kafka", "Worker")).await;
}

#[tokio::test]
#[ignore = "needs Java and Python; make compat runs it"]
async fn librdkafkas_share_consumer() {
    works_while_brokers_are_killed(|| python("worker")).await;
}
