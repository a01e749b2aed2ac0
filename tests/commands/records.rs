//! `produce` and `consume`.

use std::{collections::BTreeMap, process::Stdio};

use alluvion_harness::{Broker, PATIENCE, binary, eventually, load::client_config};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use super::failure;

const QUICK: &[&str] = &["l0.window.ms=5", "num.partitions=7"];

async fn produce(broker: &Broker, command: &str, input: impl AsRef<[u8]>) {
    let arguments: Vec<_> = ["produce"].into_iter().chain(command.split(' ')).collect();
    let output = broker.try_cli(&arguments, input.as_ref()).await;
    assert!(output.status.success(), "{output:?}");
}

/// By partition and offset, and without their topic.
async fn records(broker: &Broker, command: &str) -> Vec<Value> {
    let lines = broker.cli(&format!("consume {command} --output json")).await;
    let mut records =
        Vec::from_iter(lines.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
    records.iter_mut().for_each(|record| drop(record["topic"].take()));
    records.sort_by_key(|record| (record["partition"].as_i64(), record["offset"].as_i64()));
    records
}

#[tokio::test]
async fn json_lines_go_there_and_back_unchanged() {
    let broker = Broker::started(QUICK).await;
    let binary = json!({ "base64": "/wAK" });
    let headers = json!([{ "key": "a", "value": binary }, { "key": "a", "value": null }]);
    let sent = [
        json!({ "key": "é\r\n", "value": "two\nlines\0", "headers": headers, "timestamp": 5 }),
        json!({ "key": binary, "value": null, "headers": [], "timestamp": 3 }),
        json!({ "key": "", "value": "", "headers": [], "timestamp": 9 }),
        json!({ "key": null, "value": binary, "headers": [], "timestamp": 9 }),
    ];
    let lines = sent.iter().map(|record| format!("{record}\r\n \r\n"));
    produce(&broker, "t -i json -p 5", format!("\u{feff}{}", lines.collect::<String>())).await;
    let read = records(&broker, "t").await;
    assert_eq!(read.len(), sent.len());
    for (read, sent) in read.iter().zip(&sent) {
        sent.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(read[field], *value));
    }
    let dump = broker.cli("consume t --output json").await;
    produce(&broker, "copy --input json -z zstd", &dump).await;
    assert_eq!(records(&broker, "copy").await, read);
    assert_eq!(records(&broker, "t --since 1970-01-01T01:00:00.006+01:00").await, read[2..]);
    assert_eq!(broker.cli("consume t --since 1h").await, "");

    broker.cli("topic create narrow --partitions 1").await;
    let as_json = ["produce", "narrow", "--input", "json"];
    assert!(failure(&broker, &as_json, dump.as_bytes()).await.contains("--repartition"));
    produce(&broker, "narrow --input json --repartition", &dump).await;
    for (line, cause) in [
        (r#"{"name": "ann"}"#, "unknown field `name`"),
        (r#"{"key": "k"}"#, "missing field `value`"),
        (r#"{"value": {"nested": 1}}"#, "expected a string"),
        (r#"{"value": {"base64": "!"}}"#, "bad base64"),
    ] {
        let said =
            failure(&broker, &as_json, format!("{{\"value\":\"\"}}\n{line}").as_bytes()).await;
        assert!(
            said.contains("stopped after 1 record: line 2: ") && said.contains(cause),
            "{said}"
        );
    }
    assert_eq!(records(&broker, "narrow").await.len(), sent.len() + 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_go_in_order_to_the_partitions_that_other_clients_pick() {
    let broker = Broker::started(QUICK).await;
    let keys = Vec::from_iter((0..40).map(|number| format!("{}{number}", "é-".repeat(number % 5))));
    // More than a partition may have in flight.
    let padding = "=".repeat(20_000);
    let lines =
        (0..400).map(|number| format!("{}=>{number:03}{padding}\n", keys[number % keys.len()]));
    let (lines, file) = (lines.collect::<String>(), broker.folder.path().join("lines"));
    std::fs::write(&file, &lines).unwrap();
    produce(&broker, &format!("ours {} --key-separator => -H from=a=b", file.display()), "").await;
    let settings = [("partitioner", "murmur2")];
    let producer: BaseProducer = client_config(&broker.address(), &settings).create().unwrap();
    keys.iter().for_each(|key| producer.send(BaseRecord::<_, ()>::to("theirs").key(key)).unwrap());
    tokio::task::block_in_place(|| producer.flush(PATIENCE)).unwrap();

    let places = |records: &[Value]| -> BTreeMap<_, _> {
        records.iter().map(|it| (it["key"].to_string(), it["partition"].clone())).collect()
    };
    let ours = records(&broker, "ours").await;
    assert_eq!(places(&ours), places(&records(&broker, "theirs").await));
    assert!(ours.is_sorted_by_key(|it| (it["partition"].as_i64(), it["value"].as_str())));
    assert_eq!(ours[0]["headers"], json!([{ "key": "from", "value": "a=b" }]));
    let printed = broker.cli("consume ours --key-separator =>").await;
    let [sent, printed] = [&lines, &printed].map(|text| {
        let mut lines = Vec::from_iter(text.lines());
        lines.sort();
        lines
    });
    assert!(sent == printed);
    let said = failure(&broker, &["produce", "ours", "--key-separator", ":"], b" \r\nbare").await;
    assert!(said.contains("line 2: it has no \":\""), "{said}");
    let said = failure(&broker, &["produce", "ours"], b"one\rtwo\r").await;
    assert!(said.contains("bare carriage return"), "{said}");
}

#[tokio::test]
async fn no_line_is_written_past_one_that_is_refused() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    let lines = format!("{}\nsecond\nthird\n", "x".repeat(1_100_000));
    let said = failure(&broker, &["produce", "t"], lines.as_bytes()).await;
    assert!(said.contains("stopped after 0 records"), "{said}");
    assert_eq!(broker.cli("consume t").await, "");
}

#[tokio::test]
async fn whole_lines_do_not_wait_for_the_rest_of_the_next() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    broker.cli("topic create t").await;
    let mut producer = Command::new(binary());
    producer.args(["produce", "t", "-b", &broker.address()]).stdin(Stdio::piped());
    let mut producer = producer.kill_on_drop(true).spawn().unwrap();
    producer.stdin.as_mut().unwrap().write_all(b"one\ntwo\nthr").await.unwrap();
    eventually("they are written", async || broker.cli("consume t").await == "one\ntwo\n").await;
}
