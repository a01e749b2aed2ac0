//! kcat and Kafka's own command-line tools, against three brokers.

use std::{fs::File, process::Stdio};

use alluvion_harness::{Cluster, FAST, eventually};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::program::{java, kcat, run};

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn input(text: &str) -> Stdio {
    File::open(file(text)).unwrap().into()
}

fn keyed_lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("k{number}:v{number}\n")).collect()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// The sum of a column in the table that a tool prints.
pub fn total(table: &str, column: &str) -> u64 {
    let mut rows = table.lines().skip_while(|line| !line.contains(column));
    let at = rows.next().expect(table).split_whitespace().position(|name| name == column).unwrap();
    let cells = rows.filter_map(|row| row.split_whitespace().nth(at));
    cells.map(|cell| cell.parse::<u64>().expect(table)).sum()
}

pub struct Tools(pub Cluster);

impl Tools {
    pub async fn start() -> Self {
        let groups = [
            "group.initial.rebalance.delay.ms=0",
            "group.share.heartbeat.interval.ms=1000",
            "group.share.session.timeout.ms=10000",
        ];
        let settings = [FAST, &groups].concat();
        Self(Cluster::started(3, &settings).await)
    }

    /// Its arguments are split at spaces.
    async fn run_on(&self, class: &str, arguments: &str, input: Stdio) -> String {
        let mut tool = java("kafka", &format!("org.apache.kafka.tools.{class}"));
        tool.args(["--bootstrap-server", &self.0.bootstrap()]).args(arguments.split(' '));
        run(tool.stdin(input)).await
    }

    pub async fn run(&self, class: &str, arguments: &str) -> String {
        self.run_on(class, arguments, Stdio::null()).await
    }
}

#[tokio::test]
#[ignore = "needs kcat; make compat runs it"]
async fn kcat_lists_produces_and_resumes_in_a_group() {
    let Tools(cluster) = Tools::start().await;
    cluster.brokers[0].cli("topic create events --partitions 6").await;
    let kcat = async |arguments: &str, text: &str| {
        run(kcat(&cluster.bootstrap()).args(arguments.split(' ')).stdin(input(text))).await
    };
    for lines in [keyed_lines(0..600), keyed_lines(600..1200)] {
        kcat("-P -t events -K : -z lz4 -X enable.idempotence=true", &lines).await;
        let read = kcat("-G readers -X auto.offset.reset=earliest -K : -c 600 events", "").await;
        assert_eq!(sorted(&read), sorted(&lines));
    }
    let listing: Value = serde_json::from_str(&kcat("-L -J -t events", "").await).unwrap();
    let count = |list: &Value| list.as_array().unwrap().len();
    let partitions = &listing["topics"][0]["partitions"];
    assert_eq!(
        (count(&listing["brokers"]), count(partitions), count(&partitions[0]["replicas"])),
        (3, 6, 3)
    );
    assert_eq!(kcat("-Q -t events:0:1", "").await, "events [0] offset 0\n");
}

#[tokio::test]
#[ignore = "needs Java; make compat runs it"]
async fn kafkas_topic_and_config_tools() {
    let tools = Tools::start().await;
    let topics = async |arguments| tools.run("TopicCommand", arguments).await;
    let configs = async |arguments| tools.run("ConfigCommand", arguments).await;
    topics("--create --topic events --partitions 3 --config retention.ms=3600000").await;
    configs(
        "--alter --topic events --add-config segment.bytes=2000000 --delete-config retention.ms",
    )
    .await;
    topics("--alter --topic events --partitions 6").await;

    let described = topics("--describe --topic events").await;
    assert!(described.contains("PartitionCount: 6\tReplicationFactor: 3"), "{described}");
    assert_eq!(described.matches("\tPartition: ").count(), 6, "{described}");
    let set = configs("--describe --topic events").await;
    assert!(set.contains("segment.bytes=2000000") && !set.contains("retention.ms"), "{set}");
    let broker = configs("--describe --broker 1 --all").await;
    assert!(broker.contains(" num.partitions=1 "), "{broker}");

    configs("--alter --broker-logger 1 --add-config root=WARN").await;
    assert!(configs("--describe --broker-logger 1").await.contains("root=WARN"));

    let plan =
        file(r#"{"version":1,"partitions":[{"topic":"events","partition":0,"replicas":[2,1]}]}"#);
    let reassign = async |action| {
        let arguments = format!("--reassignment-json-file {} {action}", plan.path().display());
        tools.run("reassign.ReassignPartitionsCommand", &arguments).await
    };
    reassign("--execute --throttle 5000000").await;
    eventually("it has moved", async || {
        reassign("--verify").await.contains("Clearing topic-level throttles")
    })
    .await;
    assert!(!configs("--describe --topic events").await.contains("throttled"));

    let listed = async || topics("--list").await.lines().any(|name| name == "events");
    assert!(listed().await);
    topics("--delete --topic events").await;
    eventually("the topic is gone", async || !listed().await).await;
}

#[tokio::test]
#[ignore = "needs Java; make compat runs it"]
async fn kafkas_console_and_group_tools() {
    let tools = Tools::start().await;
    tools.0.brokers[0].cli("topic create events --partitions 6").await;
    let (lines, keys) = (keyed_lines(0..600), "key.separator=:");
    let write = format!("--topic events --reader-property parse.key=true --reader-property {keys}");
    tools.run_on("ConsoleProducer", &write, input(&lines)).await;
    let read = format!(
        "--topic events --group readers --from-beginning --max-messages 600 \
         --formatter-property print.key=true --formatter-property {keys}"
    );
    assert_eq!(sorted(&tools.run("consumer.ConsoleConsumer", &read).await), sorted(&lines));

    let groups =
        async |arguments| tools.run("consumer.group.ConsumerGroupCommand", arguments).await;
    let progress = async || {
        let table = groups("--describe --group readers").await;
        (total(&table, "CURRENT-OFFSET"), total(&table, "LAG"))
    };
    assert_eq!(groups("--list").await, "readers\n");
    assert_eq!(progress().await, (600, 0));
    let monitor = "--topic __consumer_offsets --from-beginning --timeout-ms 10000 --group monitor --command-property enable.auto.commit=false \
                   --formatter org.apache.kafka.tools.consumer";
    let commits =
        tools.run("consumer.ConsoleConsumer", &format!("{monitor}.OffsetsMessageFormatter")).await;
    assert!(commits.contains(r#""group":"readers","topic":"events","partition":5"#), "{commits}");
    let members = tools
        .run("consumer.ConsoleConsumer", &format!("{monitor}.GroupMetadataMessageFormatter"))
        .await;
    assert!(members.contains(r#""clientId":"console-consumer""#), "{members}");
    groups("--reset-offsets --group readers --topic events --shift-by -10 --execute").await;
    assert_eq!(progress().await, (540, 60));
    groups("--delete --group readers --group monitor").await;
    assert_eq!(groups("--list").await, "");

    let plan = file(r#"{"version":1,"partitions":[{"topic":"events","partition":2,"offset":7}]}"#);
    let trim = format!("--offset-json-file {}", plan.path().display());
    tools.run("DeleteRecordsCommand", &trim).await;
    let start = tools.run("GetOffsetShell", "--topic-partitions events:2 --time earliest").await;
    assert_eq!(start, "events:2:7\n");
}

#[tokio::test]
#[ignore = "needs Java; make compat runs it"]
async fn kafkas_performance_tools() {
    let tools = Tools::start().await;
    tools.0.brokers[0].cli("topic create events --partitions 6").await;
    let write = "--topic events --num-records 20000 --record-size 200 --throughput -1";
    let report = tools.run("ProducerPerformance", write).await;
    assert!(report.lines().last().unwrap().starts_with("20000 records sent"), "{report}");
    let read = "--topic events --num-records 20000 --timeout 120000";
    let report = tools.run("ConsumerPerformance", read).await;
    assert_eq!(report.lines().last().unwrap().split(", ").nth(4), Some("20000"), "{report}");
}

#[tokio::test]
#[ignore = "needs Java; make compat runs it"]
async fn kafkas_transaction_tool() {
    let tools = Tools::start().await;
    let broker = &tools.0.brokers[0];
    broker.cli("topic create events").await;
    let write = "--topic events --num-records 100 --record-size 10 --throughput -1 \
                 --transactional-id writer";
    tools.run("ProducerPerformance", write).await;
    let is_committed = async || broker.cli("consume events").await.lines().count() == 100;
    eventually("the records can be read", is_committed).await;
    let is_over = async || broker.cli("transaction list").await.contains("CompleteCommit");
    eventually("the transaction is over", is_over).await;

    let transactions = async |arguments| tools.run("TransactionsCommand", arguments).await;
    let (listed, described) =
        (transactions("list").await, transactions("describe --transactional-id writer").await);
    assert!(
        listed.contains("writer") && described.contains("CompleteCommit"),
        "{listed}{described}"
    );
    let producers = transactions("describe-producers --topic events --partition 0").await;
    assert_eq!(total(&producers, "ProducerId"), total(&described, "ProducerId"));
    assert_eq!(transactions("find-hanging --broker-id 0").await.lines().count(), 1);
}

#[tokio::test]
#[ignore = "needs Java and kcat; make compat runs it"]
async fn kafkas_client_metrics_tool_has_clients_push_within_a_limit() {
    let tools = Tools::start().await;
    tools.0.brokers[0].cli("topic create events").await;
    tools
        .run("ConfigCommand", "--alter --broker-defaults --add-config telemetry.max.series=5")
        .await;
    tools
        .run(
            "ClientMetricsCommand",
            "--alter --name writers --interval 500 --metrics org.apache.kafka.producer.record",
        )
        .await;
    assert_eq!(tools.run("ClientMetricsCommand", "--list").await, "writers\n");
    tools
        .run(
            "ProducerPerformance",
            "--topic events --num-records 500 --record-size 10 --throughput 100",
        )
        .await;
    let (mut pushed, mut dropped) = (Vec::new(), 0.0);
    for broker in &tools.0.brokers {
        let page = broker.http("/metrics").await.1;
        let series = Vec::from_iter(
            page.lines().filter(|line| line.contains("client_instance_id")).map(str::to_owned),
        );
        assert!(series.len() <= 5, "{series:?}");
        pushed.extend(series);
        dropped += broker.metric("alluvion_client_samples_dropped_total", &[]).await;
    }
    let are_asked_for = pushed.iter().all(|line| line.starts_with("kafka_client_producer_record"));
    assert!(pushed.len() >= 5 && are_asked_for && dropped > 0.0, "{pushed:?}");
}
