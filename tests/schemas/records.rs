//! Records that name their schemas, in `produce`, `consume`, `search`, the console and a topic's validation.

use std::fs;

use alluvion_harness::{
    Broker,
    kafka::{self, Requests},
};
use alluvion_protocol::{compression::Codec, records::Record};
use kafka_protocol::ResponseError::InvalidRecord;
use serde_json::{Value, json};

use super::started;
use crate::search::settled;

const FILES: [(&str, &str); 3] = [
    (
        "avsc",
        r#"{"type":"record","name":"Order","fields":[{"name":"customer","type":"string"},{"name":"n","type":"int"}]}"#,
    ),
    (
        "proto",
        "\u{feff}syntax = \"proto3\";\r\nmessage Order { string customer = 1; int64 n = 2; }\r\n",
    ),
    ("JSON", r#"{"properties":{"customer":{"type":"string"},"n":{"type":"integer"}}}"#),
];

/// Each format's subject is `ENDING-value`. Returns what the command says of each.
async fn register(broker: &Broker) -> Vec<Value> {
    let mut all = Vec::new();
    for (ending, text) in FILES {
        let path = broker.folder.path().join(format!("order.{ending}"));
        fs::write(&path, text).unwrap();
        all.push(
            broker.cli_json(&format!("schema register {ending}-value {}", path.display())).await,
        );
    }
    all
}

fn orders() -> String {
    (0..20).map(|n| format!("{{\"customer\":\"{}\",\"n\":{n}}}\n", ["ann", "bob"][n % 2])).collect()
}

async fn produce(broker: &Broker, options: &str, lines: &str) -> Result<(), String> {
    let output = broker
        .try_cli(
            &Vec::from_iter(["produce"].into_iter().chain(options.split(' '))),
            lines.as_bytes(),
        )
        .await;
    output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
}

/// An Avro order of ann's, whose schema is named in a header.
fn by_header(guid: &Value) -> Record {
    let name =
        [&[1][..], guid.as_str().unwrap().parse::<uuid::Uuid>().unwrap().as_bytes()].concat();
    Record {
        headers: vec![(b"__value_schema_id".into(), Some(name))],
        ..kafka::record("\x06ann\x00")
    }
}

#[tokio::test]
async fn the_commands_and_the_console_decode_every_format() {
    let broker = started().await;
    register(&broker).await;
    for (topic, _) in FILES {
        let options = format!("{topic} --value-schema {topic}-value");
        produce(&broker, &options, &orders()).await.unwrap();
        assert!(
            produce(&broker, &options, r#"{"customer":1,"n":1}"#)
                .await
                .unwrap_err()
                .contains("line 1: its value does not fit")
        );
        assert_eq!(broker.cli(&format!("consume {topic} --decode")).await, orders());
        let page = broker.http(&format!("/api/records?name={topic}&partition=0")).await.1;
        let shown = &serde_json::from_str::<Value>(&page).unwrap()["records"][0]["value"];
        assert_eq!(shown["text"], orders().lines().next().unwrap());
        assert!(shown["decoded_by"].as_str().unwrap().starts_with("schema "));
    }
    let order = json!({ "customer": "ann", "n": 1 });
    let lines = format!(
        "{}\n{}",
        json!({ "key": order, "value": null }),
        json!({ "key": order, "value": "text" })
    );
    produce(&broker, "keyed --input json --key-schema proto-value", &lines).await.unwrap();
    produce(&broker, "keyed", "\0\0\0\0\x09").await.unwrap();
    let read = broker
        .try_cli(
            &["consume", "keyed", "--decode", "--share-group", "g", "--key-separator", "="],
            b"",
        )
        .await;
    let expected = format!("{order}=null\n{order}=\"text\"\nnull={}\n", json!("\0\0\0\0\x09"));
    assert_eq!(String::from_utf8(read.stdout).unwrap(), expected);
    assert!(String::from_utf8(read.stderr).unwrap().contains("offset 2 names schema 9"));
    assert_eq!(broker.cli_json("consume keyed --decode --count 1").await["key"], order);
    assert_eq!(broker.cli_json("schema list").await.as_array().unwrap().len(), 3);
    assert_eq!(broker.cli("schema get avsc-value").await.trim(), FILES[0].1);
    assert!(
        broker
            .cli_error(&format!(
                "schema check avsc-value {}/order.proto",
                broker.folder.path().display()
            ))
            .await
            .contains("not compatible")
    );
}

#[tokio::test]
async fn a_search_reads_every_format_and_counts_what_it_cannot() {
    let broker = started().await;
    let registered = register(&broker).await;
    broker
        .cli("topic create t --config search.enable=true --config search.sort.by=value.customer")
        .await;
    for (ending, _) in FILES {
        produce(&broker, &format!("t --value-schema {ending}-value"), &orders()).await.unwrap();
    }
    // The last has the id that the next schema will get.
    let others = [
        by_header(&registered[0]["guid"]),
        kafka::record("{\"customer\":\"ann\"}"),
        kafka::record("text"),
        kafka::record("\0\0\0\0\x04\x06ann"),
    ];
    broker
        .connect()
        .await
        .produce("t", 0, kafka::batch_of(&others, Codec::None, None))
        .await
        .unwrap();
    let count = async |predicate: &str| {
        let output = broker.try_cli(&["search", "t", "--count", "--where", predicate], b"").await;
        let undecoded = String::from_utf8(output.stderr)
            .unwrap()
            .split(' ')
            .find_map(|it| it.parse::<u32>().ok());
        (String::from_utf8(output.stdout).unwrap().trim().parse::<u32>().unwrap(), undecoded)
    };
    for _ in ["in the log", "in fragments"] {
        for (predicate, matches) in [
            ("value.customer=ann", 32),
            ("value.customer=zoe", 0),
            ("value.customer~=o", 30),
            ("value.n>=10", 30),
            ("value.n!=0", 57),
        ] {
            assert_eq!(count(predicate).await, (matches, Some(2)), "{predicate}");
        }
        assert_eq!(count("value=text").await, (1, None));
        settled(&broker, "t").await;
    }
    let path = broker.folder.path().join("late.avsc");
    fs::write(&path, FILES[0].1.replace(r#",{"name":"n","type":"int"}"#, "")).unwrap();
    broker.cli(&format!("schema register late {}", path.display())).await;
    assert_eq!(count("value.customer=ann").await, (33, Some(1)));
    assert_eq!(
        broker.cli("search t -w value.n>18 --decode").await,
        "{\"customer\":\"bob\",\"n\":19}\n".repeat(3)
    );
}

#[tokio::test]
async fn validation_names_the_record_and_the_cause() {
    let broker = started().await;
    let (registered, mut connection) = (register(&broker).await, broker.connect().await);
    broker.cli("topic create avsc").await;
    let good = [
        kafka::record("\0\0\0\0\x01\x06ann\x02"),
        by_header(&registered[0]["guid"]),
        Record { value: None, ..kafka::keyed("k") },
    ];
    for (level, value, cause) in [
        ("none", "text", None),
        ("id", "text", Some("it names no schema")),
        ("id", "\0\0\0\0\x02\0", Some("schema 2 is not a version of avsc-value")),
        ("id", "\0\0\0\0\x01\x06an", None),
        (
            "record",
            "\0\0\0\0\x01\x06an",
            Some("it does not fit schema 1: field customer: it is cut short"),
        ),
        ("record", "\0\0\0\0\x01\x06bob\x00", None),
    ] {
        broker.cli(&format!("topic alter avsc --config schema.validation={level}")).await;
        let batch =
            kafka::batch_of(&[&good[..], &[kafka::record(value)]].concat(), Codec::Zstd, None);
        let answer = connection.produce("avsc", 0, batch).await.unwrap();
        let at_fault = Vec::from_iter(answer.record_errors.iter().map(|it| it.batch_index));
        let expected = cause.map(|it| {
            (InvalidRecord.code(), vec![3], Some(format!("record 3 of the batch: its value: {it}")))
        });
        assert_eq!(
            (answer.error_code, at_fault, answer.error_message.map(|it| it.to_string())),
            expected.unwrap_or_default()
        );
    }
}
