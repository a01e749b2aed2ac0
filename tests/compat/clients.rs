//! One scenario, which each client library plays against three brokers.
//!
//! A client's program reads lines of a verb and a number, and answers each with a line of words,
//! which is empty if there is nothing to tell and begins with `error` if the client failed. The
//! topic and the group are both called `scenario`.
//!
//! | Verb | Does, or answers |
//! |---|---|
//! | `brokers` | How many there are. |
//! | `create MS` | Creates the topic with 3 partitions, 3 replicas and this `retention.ms`. |
//! | `topics`, `groups` | Their names. |
//! | `replicas` | How many each partition has. |
//! | `retention`, `alter MS` | Reads and sets `retention.ms`. |
//! | `grow COUNT` | Adds partitions. |
//! | `produce FIRST` | Sends 600 numbered records, record *n* to partition *n* mod 6. |
//! | `consume` | Joins the group and prints each record, until its input ends. |
//! | `members` | How many partitions each member has. |
//! | `committed` | The sum of the group's offsets. |
//! | `trim OFFSET` | Deletes partition 0's records before it, and tells the new start. |
//! | `delete-group`, `delete` | Deletes the group, and the topic. |

use std::{ops::Range, process::Stdio, time::Duration};

use alluvion_harness::{Cluster, FAST, PATIENCE, eventually, tool};
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
    time::{Instant, sleep, timeout},
};

use super::program::{go, java, python, source};

pub struct Player {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Its standard error, which is shown if the test fails.
    log: NamedTempFile,
}

impl Player {
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen().unwrap());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child, log }
    }

    async fn say(&mut self, verb: &str, number: u32) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(format!("{verb} {number}\n").as_bytes()).await.unwrap();
    }

    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        let size = timeout(PATIENCE, self.output.read_line(&mut line)).await;
        assert_ne!(size.expect("the client is silent").unwrap(), 0, "the client has stopped");
        line.trim_end().to_owned()
    }

    async fn ask(&mut self, verb: &str, number: u32) -> String {
        self.say(verb, number).await;
        self.line().await
    }

    async fn does(&mut self, verb: &str, number: u32) {
        assert_eq!(self.ask(verb, number).await, "", "{verb}");
    }

    /// The broker that answers may not have heard of a change yet, as in Kafka.
    async fn sees(&mut self, verb: &str, expected: &str) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let answer = self.ask(verb, 0).await;
            let words: Vec<_> = answer.split(' ').filter(|word| !word.starts_with("__")).collect();
            if words.join(" ") == expected {
                return;
            }
            assert!(Instant::now() < deadline, "{verb}: {answer:?} is not {expected:?}");
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// The next records, by partition and otherwise as they came.
    async fn records(&mut self, count: usize) -> Vec<String> {
        let mut records = Vec::new();
        for _ in 0..count {
            records.push(self.line().await);
        }
        by_partition(records)
    }

    /// Ends its input. It must exit cleanly, with nothing more to say.
    async fn finish(mut self) {
        self.child.stdin = None;
        let mut rest = String::new();
        timeout(PATIENCE, self.output.read_to_string(&mut rest)).await.unwrap().unwrap();
        assert_eq!((self.child.wait().await.unwrap().code(), &*rest), (Some(0), ""));
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- a client's log:\n{}", std::fs::read_to_string(&self.log).unwrap());
        }
    }
}

fn by_partition(mut records: Vec<String>) -> Vec<String> {
    records.sort_by_key(|record| record.chars().next());
    records
}

fn expected(numbers: Range<u32>) -> Vec<String> {
    by_partition(numbers.map(|n| format!("{} {} k{n} v{n} h{n}", n % 6, n / 6)).collect())
}

/// So that no client is told of fewer by the broker that it happens to ask.
async fn every_broker_shows(cluster: &Cluster, partitions: usize) {
    for broker in &cluster.brokers {
        let mut connection = broker.connect().await;
        let request = MetadataRequest::default().with_topics(None);
        eventually("the broker shows the partitions", async || {
            let topics = connection.call(12, &request).await.unwrap().topics;
            let topics = topics.iter().filter(|topic| !topic.is_internal);
            topics.flat_map(|topic| &topic.partitions).filter(|one| one.leader_id.0 >= 0).count()
                == partitions
        })
        .await;
    }
}

/// The first group of a cluster waits for the offsets topic, as in Kafka. Consumers retry through
/// that, but librdkafka's admin client hangs after three tries, and later aborts.
async fn every_broker_finds_the_coordinator(cluster: &Cluster) {
    for broker in &cluster.brokers {
        let mut connection = broker.connect().await;
        let request = FindCoordinatorRequest::default().with_key("scenario".into());
        eventually("the group has a coordinator", async || {
            connection.call(3, &request).await.unwrap().error_code == 0
        })
        .await;
    }
}

/// `program` is given the bootstrap servers, and then `variant`. `lacks` is a verb that its library has no call for.
async fn play(program: impl Fn() -> Command, variant: &str, lacks: &str) {
    let mut cluster = Cluster::new(3, FAST).in_default_mode();
    if std::env::var_os("ZONES").is_some() {
        // Clients are then in one broker's zone, and on a budget that their records keep crossing.
        let zoned = [
            "listener.zones=PLAINTEXT:zone-1",
            "storage.mode=auto",
            "storage.auto.bytes.per.second=1000",
        ];
        cluster = Cluster::new(3, &[FAST, &zoned].concat()).in_zones();
    }
    cluster.start().await;
    let player = || {
        let mut command = program();
        command.args([&cluster.bootstrap(), variant]);
        Player::start(command)
    };
    let mut admin = player();
    admin.sees("brokers", "3").await;
    admin.does("create", 3_600_000).await;
    let again = admin.ask("create", 3_600_000).await;
    assert!(again.starts_with("error") && again.to_lowercase().contains("exist"), "{again}");
    every_broker_shows(&cluster, 3).await;
    admin.sees("topics", "scenario").await;
    admin.sees("replicas", "3 3 3").await;
    admin.sees("retention", "3600000").await;
    admin.does("alter", 7_200_000).await;
    admin.sees("retention", "7200000").await;
    admin.does("grow", 6).await;
    every_broker_shows(&cluster, 6).await;
    admin.sees("replicas", "3 3 3 3 3 3").await;

    // One member has it all, until a second takes half.
    let (mut first, mut second) = (player(), player());
    first.say("consume", 0).await;
    every_broker_finds_the_coordinator(&cluster).await;
    admin.sees("members", "6").await;
    second.say("consume", 0).await;
    admin.sees("members", "3 3").await;
    admin.sees("groups", "scenario").await;
    admin.does("produce", 0).await;
    let halves = [first.records(300).await, second.records(300).await];
    assert_eq!(by_partition(halves.concat()), expected(0..600));
    admin.sees("committed", "600").await;

    // The second goes on from the first's offsets, and commits as it leaves.
    first.finish().await;
    admin.sees("members", "6").await;
    admin.does("produce", 600).await;
    assert_eq!(second.records(600).await, expected(600..1200));
    second.finish().await;
    admin.sees("members", "").await;
    assert_eq!(admin.ask("committed", 0).await, "1200");

    if lacks != "trim" {
        assert_eq!(admin.ask("trim", 150).await, "150");
    }
    if lacks != "delete-group" {
        admin.does("delete-group", 0).await;
        admin.sees("groups", "").await;
    }
    admin.does("delete", 0).await;
    admin.sees("topics", "").await;
    admin.finish().await;
}

fn node() -> Command {
    let mut node = Command::new("node");
    node.env("NODE_PATH", tool("node/node_modules")).arg(source("node/scenario.js"));
    node
}

macro_rules! players {
    ($($name:ident: $program:expr, $variant:literal, $lacks:literal;)*) => {$(
        #[tokio::test]
        #[ignore = "needs this client; make compat runs it"]
        async fn $name() {
            play(|| $program, $variant, $lacks).await;
        }
    )*};
}

players! {
    java_4: java("kafka", "Scenario"), "classic", "";
    java_4_with_kip_848: java("kafka", "Scenario"), "consumer", "";
    java_2: java("kafka2", "Scenario"), "classic", "";
    confluent_kafka: python("with_confluent_kafka"), "classic", "";
    confluent_kafka_with_kip_848: python("with_confluent_kafka"), "consumer", "";
    kafka_python: python("with_kafka_python"), "", "";
    aiokafka: python("with_aiokafka"), "", "delete-group";
    franz_go: go(), "franz-go", "";
    franz_go_with_kip_848: go(), "franz-go-848", "";
    sarama: go(), "sarama", "";
    kafka_go: go(), "kafka-go", "trim";
    kafkajs: node(), "", "";
}
