//! The schema registry as it grows, a topic's validation, and `consume --decode`. All are on `alluvion serve`.

use std::{fs::File, io::Write, process::Stdio, time::Instant};

use alluvion_harness::{Broker, Registry, binary, repository, tool};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::{
    measure::{cpu_seconds, peak_mib},
    speed::Report,
};

const TIMED: usize = 500;
const SUBJECTS: usize = 1000;
const VALIDATED_RECORDS: usize = 1 << 20;
const DECODED_RECORDS: usize = 200_000;

async fn started() -> Broker {
    let mut broker = Broker::new(&[]).in_default_mode();
    broker.start().await;
    broker
}

async fn call(registry: &Registry, request: &str, body: &Value) {
    let (status, answer) = registry.call(request, body).await;
    assert_eq!(status, 200, "{answer}");
}

/// A subject, and a schema that may follow its earlier ones.
fn version(number: usize) -> (String, Value) {
    let fields = json!([{ "name": "customer", "type": "string" }, { "name": format!("f{number}"), "type": "long", "default": 0 }]);
    (
        format!("s{}", number % SUBJECTS),
        json!({ "schema": json!({ "type": "record", "name": "Order", "fields": fields }).to_string() }),
    )
}

async fn register(registry: &Registry, number: usize) {
    let (subject, schema) = version(number);
    call(registry, &format!("POST /subjects/{subject}/versions"), &schema).await;
}

/// The mean, of one after another.
async fn mean_ms(work: impl AsyncFn(usize)) -> f64 {
    let began = Instant::now();
    for turn in 0..TIMED {
        work(turn).await;
    }
    began.elapsed().as_secs_f64() * 1000.0 / TIMED as f64
}

async fn growth(report: &mut Report) {
    let broker = started().await;
    let (registry, mut times, mut count) = (Registry::of(&broker), Vec::new(), 0);
    for size in [1000, 100_000] {
        stream::iter(count..size)
            .for_each_concurrent(16, |number| register(&registry, number))
            .await;
        let spread = |turn: usize| turn * size / TIMED;
        times.push([
            mean_ms(async |turn| {
                call(&registry, &format!("GET /schemas/ids/{}", 1 + spread(turn)), &Value::Null)
                    .await
            })
            .await,
            mean_ms(async |turn| {
                call(
                    &registry,
                    &format!("POST /subjects/{}", version(spread(turn)).0),
                    &version(spread(turn)).1,
                )
                .await
            })
            .await,
            mean_ms(async |turn| register(&registry, size + turn).await).await,
        ]);
        count = size + TIMED;
    }
    for (at, name) in ["A lookup by id", "A lookup by content", "A registration"].iter().enumerate()
    {
        report
            .add(&format!("{name}, among 100,000 versions"), times[1][at], "ms")
            .against("1,000", times[0][at])
            .at_most(2.0);
    }
    report.add("Peak memory with 100,000 versions", peak_mib(broker.pid()), "MiB");
}

/// Registers `FORM-value`, and returns a file of orders whose customers have so many bytes.
async fn orders(broker: &Broker, form: &str, count: usize, bytes: usize) -> NamedTempFile {
    let schema = match form {
        "AVRO" => r#"{"type":"record","name":"Order","fields":[{"name":"customer","type":"string"},{"name":"at","type":"string"},
            {"name":"address","type":{"type":"record","name":"Address","fields":[{"name":"city","type":"string"}]}}]}"#,
        "JSON" => r#"{"title":"Order","properties":{"customer":{"type":"string"},"at":{"type":"string"},"address":{"type":"object"}}}"#,
        _ => "syntax = 'proto3'; package shop; import 'google/protobuf/timestamp.proto';
            message Order { string customer = 1; Address address = 2; google.protobuf.Timestamp at = 3; } message Address { string city = 1; }",
    };
    call(
        &Registry::of(broker),
        &format!("POST /subjects/{form}-value/versions"),
        &json!({ "schemaType": form, "schema": schema }),
    )
    .await;
    let mut file = std::io::BufWriter::new(NamedTempFile::new().unwrap());
    for number in 0..count {
        writeln!(file, r#"{{"customer":"{number:x>bytes$}","at":"2026-03-17T09:00:{:02}Z","address":{{"city":"Oslo"}}}}"#, number % 60).unwrap();
    }
    file.into_inner().unwrap()
}

async fn validation(report: &mut Report) {
    let broker = started().await;
    let file = orders(&broker, "AVRO", VALIDATED_RECORDS, 1000).await;
    for level in ["none", "id", "record"] {
        broker
            .cli(&format!(
                "topic create {level} --partitions 12 --config schema.validation={level}"
            ))
            .await;
    }
    for _ in 0..3 {
        let mut cpu = Vec::new();
        for level in ["none", "id", "record"] {
            let before = cpu_seconds(broker.pid());
            broker
                .cli(&format!(
                    "produce {level} {} --value-schema AVRO-value",
                    file.path().display()
                ))
                .await;
            cpu.push(cpu_seconds(broker.pid()) - before);
        }
        report
            .add("CPU to produce, with schema.validation=id", cpu[1], "s/GiB")
            .against("none", cpu[0])
            .at_most(1.1);
        report
            .add("CPU to produce, with schema.validation=record", cpu[2], "s/GiB")
            .against("none", cpu[0]);
    }
}

async fn decoding(report: &mut Report) {
    let broker = started().await;
    for form in ["AVRO", "PROTOBUF", "JSON"] {
        let file = orders(&broker, form, DECODED_RECORDS, 20).await;
        broker
            .cli(&format!("produce {form} {} --value-schema {form}-value", file.path().display()))
            .await;
        let (mut ours, began) = (Command::new(binary()), Instant::now());
        ours.args(["consume", form, "--decode", "-b", &broker.address()])
            .stdout(File::create(&file).unwrap());
        assert!(ours.status().await.unwrap().success());
        let rate = DECODED_RECORDS as f64 / began.elapsed().as_secs_f64();
        assert_eq!(
            std::fs::read_to_string(&file).unwrap().matches("\"Oslo\"").count(),
            DECODED_RECORDS
        );
        let mut python = Command::new(tool("python/bin/python"));
        python
            .arg("-B")
            .arg(repository("tests/compat/python/schemas.py"))
            .env("NO_PROXY", "*")
            .stderr(Stdio::inherit());
        python.args([
            &format!("http://{}/registry", broker.admin_port),
            "",
            "decode",
            &broker.address(),
            form,
            form,
            &DECODED_RECORDS.to_string(),
        ]);
        let seconds: f64 = String::from_utf8(python.output().await.unwrap().stdout)
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        report
            .add(&format!("consume --decode, {form}"), rate, "/s")
            .against("Python", DECODED_RECORDS as f64 / seconds)
            .at_least(5.0);
    }
}

pub async fn run(report: &mut Report) {
    decoding(report).await;
    validation(report).await;
    growth(report).await;
}
