//! Tables in every format and mode, and the answers that query engines must give about them. A question is
//! `TABLE:CONDITION`.

use alluvion_harness::{
    Broker,
    kafka::{self, Requests},
    tool,
    transactor::Transactor,
};
use alluvion_protocol::{
    compression::Codec,
    records::Record,
    schema::{Bundle, Kind},
};
use alluvion_schema::Schema;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{ENABLED, caught_up, register};
use crate::compat::program::{run, source};

const FORMATS: [(Kind, &str); 3] =
    [(Kind::Avro, "avsc"), (Kind::Protobuf, "proto"), (Kind::Json, "json")];
const MODES: [&str; 2] = ["append", "upsert"];
/// For each table: at first, and with the second schema.
const PARTITIONINGS: [[&str; 2]; 6] = [
    ["day(kafka.timestamp)"; 2],
    ["day(kafka.timestamp)"; 2],
    ["bucket(2,id)", "truncate(2,name)"],
    ["", "bucket(2,name)"],
    ["address.city,month(at)", "year(at)"],
    ["truncate(100,id)", "hour(at),kafka.partition"],
];
const DAY_MS: i64 = 86_400_000;
const FIRST_MS: i64 = 1_700_000_000_000;

/// The second widens `id`, drops `tags`, and adds `score` and `address.zip`.
fn schema(kind: Kind, is_second: bool) -> String {
    let pick = |first, second| if is_second { second } else { first };
    match kind {
        Kind::Avro => format!(
            r#"{{"type":"record","name":"Row","fields":[{{"name":"id","type":"{}"}},{{"name":"name","type":"string"}},
            {{"name":"at","type":{{"type":"long","logicalType":"timestamp-millis"}}}},{{"name":"day","type":{{"type":"int","logicalType":"date"}}}},
            {{"name":"price","type":{{"type":"bytes","logicalType":"decimal","precision":{},"scale":2}}}},{{"name":"raw","type":"bytes"}},
            {{"name":"counts","type":{{"type":"map","values":"long"}}}},{},
            {{"name":"address","type":{{"type":"record","name":"Address","fields":[{{"name":"city","type":"string"}}{}]}}}}]}}"#,
            pick("int", "long"),
            pick("9", "22"),
            pick(r#"{"name":"tags","type":{"type":"array","items":"string"}}"#, r#"{"name":"score","type":["null","double"]}"#),
            pick("", r#",{"name":"zip","type":"int"}"#),
        ),
        Kind::Protobuf => format!(
            "syntax = 'proto3'; import 'google/protobuf/timestamp.proto';
            message Row {{ {} id = 1; string name = 2; google.protobuf.Timestamp at = 3; string day = 4; string price = 5; bytes raw = 6;
              map<string, int64> counts = 7; Address address = 8; {} }} message Address {{ string city = 1; {} }}",
            pick("int32", "int64"),
            pick("repeated string tags = 9;", "optional double score = 10;"),
            pick("", "int32 zip = 2;"),
        ),
        Kind::Json => format!(
            r#"{{"properties":{{"id":{{"type":"integer"}},"name":{{"type":"string"}},"at":{{"type":"string","format":"date-time"}},
            "day":{{"type":"string","format":"date"}},"price":{{"type":"string"}},"raw":{{"type":"string"}},
            "counts":{{"type":"object","additionalProperties":{{"type":"integer"}}}},{},
            "address":{{"properties":{{"city":{{"type":"string"}}{}}}}}}}}}"#,
            pick(r#""tags":{"type":"array","items":{"type":"string"}}"#, r#""score":{"type":"number"}"#),
            pick("", r#","zip":{"type":"integer"}"#),
        ),
    }
}

fn value(id: i64, is_second: bool) -> Value {
    let city = ["Oslo", "São Paulo"][id as usize % 2];
    let mut value = json!({
        "id": id, "name": format!("n{} with a long tail é", id % 3), "at": format!("2026-03-17T09:00:{:02}.250Z", id % 60), "day": "2026-03-17",
        "price": format!("-{id}.25"), "raw": BASE64_STANDARD.encode([0xff, id as u8]), "counts": { "a": id, "b": 1i64 << 40 }, "address": { "city": city },
    });
    match is_second {
        true => (value["score"], value["address"]["zip"]) = ((id as f64 / 8.0).into(), id.into()),
        false => value["tags"] = json!(["x", id.to_string()]),
    }
    value
}

fn tables() -> impl Iterator<Item = (String, (Kind, &'static str), &'static str, [&'static str; 2])>
{
    let pairs = FORMATS.into_iter().flat_map(|format| MODES.map(|mode| (format, mode)));
    pairs
        .zip(PARTITIONINGS)
        .map(|((format, mode), by)| (format!("shop.{}-{mode}", format.1), format, mode, by))
}

/// Writes to each table in many commits, so that its files are compacted. Some transactions abort.
pub async fn write(broker: &Broker, is_second: bool) {
    if !is_second {
        broker.cli("schema config --compatibility none").await;
    }
    let write_one = async |(name, (kind, ending), mode, by): (String, _, _, [&str; 2])| {
        let verb = if is_second { "alter" } else { "create --partitions 2" };
        let by = by[usize::from(is_second)];
        broker.cli(&format!("topic {verb} {name} {ENABLED} --config iceberg.mode={mode} --config iceberg.partition.by={by}")).await;
        let (text, subject) = (schema(kind, is_second), format!("{name}-value"));
        register(broker, &subject, ending, &text).await;
        let schema_id =
            broker.cli_json(&format!("schema get {subject}")).await["id"].as_i64().unwrap() as i32;
        let schema = Schema::parse(&Bundle { kind, text, ..Bundle::default() }).unwrap();
        let record = |id: i64| Record {
            key: Some((id % 46).to_string().into()),
            value: (id % 7 != 3).then(|| {
                schema.encode(schema_id, None, value(id, is_second).to_string().as_bytes()).unwrap()
            }),
            timestamp: FIRST_MS + id / 150 * DAY_MS,
            headers: vec![(b"h".into(), None)],
            ..Record::default()
        };
        let (mut connection, mut transactor) =
            (broker.connect().await, Transactor::new(&name, &name, false));
        transactor.coordinator(&mut connection).await.unwrap();
        transactor.init(&mut connection).await.unwrap();
        for round in (0..10).map(|round| round + 10 * i64::from(is_second)) {
            for partition in 0..2 {
                let records = Vec::from_iter(
                    (0..4).map(|at| record(10 * round + 2 * at + i64::from(partition))),
                );
                connection
                    .produce(&name, partition, kafka::batch_of(&records, Codec::Lz4, None))
                    .await
                    .unwrap();
            }
            transactor.add(&mut connection, 0).await.unwrap();
            let batch = transactor.batch(0, &record(10 * round + 8));
            transactor.send(&mut connection, 0, batch).await.unwrap();
            transactor.end(&mut connection, round % 2 == 0).await.unwrap();
            caught_up(broker, &name).await;
        }
        let (_, table) =
            broker.http(&format!("/iceberg/v1/namespaces/alluvion/tables/{name}")).await;
        assert!(table.contains("\"operation\":\"replace\""), "{name} has not been compacted");
    };
    futures::future::join_all(tables().map(write_one)).await;
}

/// Engines differ in how they write nulls, numbers and times.
pub fn normalized(value: &Value) -> Value {
    match value {
        Value::Object(members) => members
            .iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (key, normalized(it)))
            .collect(),
        Value::Array(items) => items.iter().map(normalized).collect(),
        Value::String(text) => {
            match (text.parse::<f64>(), chrono::DateTime::parse_from_rfc3339(text)) {
                (Ok(number), _) => json!(number),
                (_, Ok(time)) => json!(time.timestamp_millis() as f64),
                _ => value.clone(),
            }
        }
        _ => value.as_f64().map_or(value.clone(), |number| json!(number)),
    }
}

fn in_order(rows: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut rows = Vec::from_iter(rows.into_iter().map(|row| normalized(&row)));
    rows.sort_by_key(|row| {
        ["partition", "offset"].map(|it| row["kafka"][it].as_f64().unwrap() as i64)
    });
    rows
}

pub struct Exam {
    pub questions: Vec<String>,
    answers: Vec<Vec<Value>>,
}

impl Exam {
    /// The answers are from what `consume --decode` prints.
    pub async fn set(broker: &Broker) -> Self {
        let (mut questions, mut answers) = (Vec::new(), Vec::new());
        for (name, _, mode, _) in tables() {
            let printed = broker
                .cli(&format!("consume {name} --decode --isolation read-committed --output json"))
                .await;
            let mut records = Vec::from_iter(
                printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
            );
            if mode == "upsert" {
                let latest = std::collections::BTreeMap::from_iter(
                    records.into_iter().map(|it| (it["key"].to_string(), it)),
                );
                records = latest.into_values().filter(|it| !it["value"].is_null()).collect();
            }
            let rows = in_order(records.into_iter().map(|mut record| {
                let (mut row, key) = (record["value"].take(), BASE64_STANDARD.encode(record["key"].to_string().trim_matches('"')));
                row["kafka"] = json!({ "partition": record["partition"], "offset": record["offset"], "timestamp": record["timestamp"],
                    "key": key, "headers": [{ "key": "h" }] });
                row
            }));
            type Holds = fn(&Value) -> bool;
            let conditions: [(_, Holds); 5] = [
                ("true", |_| true),
                ("id = 194", |row| row["id"] == 194.0),
                ("name = 'n1 with a long tail é'", |row| row["name"] == "n1 with a long tail é"),
                ("kafka.timestamp >= '2023-11-15T00:00:00+00:00'", |row| {
                    row["kafka"]["timestamp"] != FIRST_MS as f64
                }),
                ("address.city = 'Oslo' AND id < 180", |row| {
                    row["address"]["city"] == "Oslo" && row["id"].as_f64() < Some(180.0)
                }),
            ];
            for (condition, holds) in conditions {
                questions.push(format!("{name}:{condition}"));
                answers.push(Vec::from_iter(rows.iter().filter(|it| holds(it)).cloned()));
            }
        }
        assert!(answers.iter().all(|it| !it.is_empty()));
        Self { questions, answers }
    }

    /// Each line is a JSON array of rows.
    pub fn mark<'a>(&self, engine: &str, lines: impl Iterator<Item = &'a str>) {
        let given = Vec::from_iter(
            lines.map(|line| in_order(serde_json::from_str::<Vec<Value>>(line).unwrap())),
        );
        assert_eq!(given.len(), self.answers.len());
        for ((given, expected), question) in given.iter().zip(&self.answers).zip(&self.questions) {
            assert_eq!(
                given.iter().zip(expected).find(|(a, b)| a != b),
                None,
                "{engine}, {question}"
            );
            assert_eq!(given.len(), expected.len(), "{engine}, {question}");
        }
    }
}

/// Has DuckDB or PyIceberg connect with the lines that `table describe` prints.
pub async fn ask(broker: &Broker, engine: &str, token: &str, questions: &[String]) -> String {
    let described = broker
        .cli_json(&format!("table describe {}", questions[0].split(':').next().unwrap()))
        .await;
    let lines = described["connect"][engine].as_str().unwrap();
    let lines = lines
        .replace("'TOKEN'", &format!("'{token}'"))
        .replace("\"TOKEN\"", &format!("\"{token}\""));
    let mut python = Command::new(tool("tables/bin/python"));
    python
        .env_clear()
        .env("HOME", broker.folder.path())
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .envs(broker.environment.clone());
    run(python.arg("-B").arg(source("python/tables.py")).args([engine, &lines]).args(questions))
        .await
}
