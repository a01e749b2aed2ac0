//! From schemas to columns, and the records that do not fit.

use alluvion_harness::iceberg::without_kafka;
use alluvion_harness::{
    Broker, FAST, eventually,
    kafka::{self, Requests},
};
use alluvion_protocol::{compression::Codec, records::Record};
use serde_json::{Value, json};

use super::{ENABLED, caught_up, has_problem, load, produce, register};

fn record_of(fields: Value) -> Value {
    let fields =
        fields.as_object().unwrap().iter().map(|(name, of)| json!({ "name": name, "type": of }));
    json!({ "type": "record", "name": "Row", "fields": Vec::from_iter(fields) })
}

/// The columns, the rows, and the causes of the rejects.
async fn contents(broker: &Broker, name: &str) -> (String, Value, Vec<String>) {
    let rejects = match caught_up(broker, name).await["rejected"] == 0 {
        true => Vec::new(),
        false => load(broker, &format!("{name}_rejected")).await.rows().unwrap(),
    };
    let (table, causes) = (
        load(broker, name).await,
        rejects.iter().map(|it| it["cause"].as_str().unwrap().to_owned()),
    );
    (table.columns(), without_kafka(table.rows().unwrap()).into(), causes.collect())
}

#[track_caller]
fn assert_causes(causes: &[String], expected: &[&str]) {
    assert!(
        causes.len() == expected.len()
            && causes.iter().zip(expected).all(|(it, words)| it.contains(words)),
        "{causes:#?}"
    );
}

#[tokio::test]
async fn avro_has_its_types_and_the_table_follows_its_changes() {
    let broker = Broker::started(FAST).await;
    broker
        .cli(&format!(
            "topic create t {ENABLED} --config iceberg.partition.by=truncate(10,n),later"
        ))
        .await;
    broker.cli("schema config --compatibility none").await;
    let logical = |of, name| json!({ "type": of, "logicalType": name });
    let decimal = |precision| json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2 });
    let first = record_of(json!({
        "N": "boolean", "at": logical("long", "timestamp-nanos"), "day": logical("int", "date"), "either": ["int", "string"],
        "f": "float", "kafka": ["null", "string"], "n": "int", "next": ["null", "Row"], "price": decimal(5), "time": logical("int", "time-millis"),
        "to": { "type": "map", "values": { "type": "array", "items": "int" } }, "x": "int", "y": "string",
    }));
    register(&broker, "t-value", "avsc", first).await;
    let row = json!({ "N": true, "at": "1970-01-01T00:00:01.000002003Z", "day": "1970-01-03", "either": "5", "f": 0.5, "kafka": "k", "n": 1,
        "price": "-1.25", "time": "01:02:03.004", "to": { "a": [1, 2], "b": [] }, "x": 7, "y": "y" });
    produce(&broker, "t --value-schema t-value", [row]).await;
    has_problem(&broker, "names \"later\", and no such column").await;
    let second = record_of(
        json!({ "f": "double", "later": "string", "n": "long", "price": decimal(20), "x": "double", "y": ["null", "int"],
        "to": { "type": "map", "values": { "type": "array", "items": "long" } } }),
    );
    register(&broker, "t-value", "avsc", second).await;
    let row = json!({ "f": 0.1, "later": "l", "n": 1i64 << 40, "price": "12345678.90", "to": { "c": [1i64 << 40] }, "x": 0.5 });
    let mut misfit = row.clone();
    misfit["y"] = 3.into();
    produce(&broker, "t --value-schema t-value", [&row, &misfit]).await;
    produce(&broker, "t", ["plain", "\0\0\0\0\x01\x07", "\0\0\0\0\x63"]).await;

    let (columns, rows, causes) = contents(&broker, "t").await;
    assert_eq!(
        columns,
        "N:boolean at:timestamptz day:date either:string f:double kafka_2:string n_2:long next:string price:decimal(20, 2) time:string \
         to:map x:int y:string later:string x_2:double y_2:int kafka:struct"
    );
    let expected = json!([
        { "N": true, "at": 1_000_002, "day": 2, "either": "\"5\"", "f": 0.5, "kafka_2": "k", "n_2": 1, "price": "-1.25", "time": "01:02:03.004",
          "to": { "a": [1, 2], "b": [] }, "x": 7, "y": "y" },
        { "f": 0.1, "later": "l", "n_2": 1i64 << 40, "price": "12345678.90", "to": { "c": [1i64 << 40] }, "x_2": 0.5 },
        { "f": 0.1, "later": "l", "n_2": 1i64 << 40, "price": "12345678.90", "to": { "c": [1i64 << 40] }, "x_2": 0.5, "y_2": 3 },
    ]);
    assert_eq!(rows, expected);
    assert_causes(&causes, &["names no schema", "a boolean is neither", "has no schema 99"]);
    assert_eq!(load(&broker, "t_rejected").await.rows().unwrap()[0]["value"], "plain");
}

#[tokio::test]
async fn protobuf_and_plain_json_have_their_types() {
    let broker = Broker::started(FAST).await;
    let text = "syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; import 'google/protobuf/wrappers.proto';
        message Row { uint64 big = 1; Kind kind = 2; google.protobuf.Timestamp at = 3; google.protobuf.Int32Value maybe = 4;
          map<int32, Item> items = 5; bytes raw = 6; oneof choice { string a = 7; double b = 8; } }
        message Item { repeated string tags = 1; } enum Kind { PLAIN = 0; RARE = 1; }";
    register(&broker, "p-value", "proto", text).await;
    broker.cli(&format!("topic create p {ENABLED}")).await;
    let row = json!({ "big": u64::MAX, "kind": 7, "at": "1970-01-01T00:00:02Z", "maybe": 0, "items": { "4": { "tags": ["t"] } }, "raw": "cmF3", "b": 2.5 });
    produce(&broker, "p --value-schema p-value", [row, json!({})]).await;
    let (columns, rows, _) = contents(&broker, "p").await;
    assert_eq!(
        columns,
        "big:decimal(20, 0) kind:string at:timestamptz maybe:int items:map raw:binary a:string b:double kafka:struct"
    );
    let expected = json!([
        { "big": u64::MAX.to_string(), "kind": "7", "at": 2_000_000, "maybe": 0, "items": { "4": { "tags": ["t"] } }, "raw": "raw", "b": 2.5 },
        { "big": "0", "kind": "PLAIN", "items": {}, "raw": "" },
    ]);
    assert_eq!(rows, expected);

    broker.cli(&format!("topic create j {ENABLED} --config iceberg.schema=events")).await;
    let lines = [
        "\u{feff}{\"n\": 1, \"n\": 2e0, \"other\": [], \"log.level\": \"é\\n\", \"free\": {\"a\": 1}, \"list\": [{\"at\": \"1970-01-01T01:00:00+01:00\"}, null]}\r",
        " null",
        "{\"list\": [{\"at\": 1}, {\"at\": \"soon\"}]}",
        "{\"list\": {}}",
        "{\"n\": 1} and more",
        "{\"n\": 3}",
    ];
    produce(&broker, "j", lines).await;
    has_problem(&broker, "the registry has no such subject").await;
    let schema = json!({ "definitions": { "item": { "properties": { "at": { "type": "string", "format": "date-time" } } } }, "properties": {
        "n": { "type": ["integer", "null"] }, "log.level": { "enum": ["a"] }, "free": { "type": "object" },
        "list": { "oneOf": [{ "type": "null" }, { "type": "array", "items": { "$ref": "#/definitions/item" } }] },
    } });
    register(&broker, "events", "json", schema).await;
    let (columns, rows, causes) = contents(&broker, "j").await;
    assert_eq!(columns, "free:string list:list log_level:string n:long kafka:struct");
    assert_eq!(
        rows,
        json!([{ "free": "{\"a\": 1}", "list": [{ "at": 0 }, null], "log_level": "é\n", "n": 2 }, {}, { "n": 3 }])
    );
    assert_causes(
        &causes,
        &["field list.at: \"soon\" does not fit", "field list: expected an array", "not JSON"],
    );
}

#[tokio::test]
async fn debeziums_changes_leave_the_sources_rows() {
    let broker = Broker::started(FAST).await;
    broker.cli(&format!("topic create t {ENABLED} --config iceberg.mode=debezium")).await;
    let columns = json!([
        { "field": "id", "type": "int32" },
        { "field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp" },
        { "field": "cost", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2" } },
        { "field": "note", "type": "string" },
    ]);
    let schema = json!({ "type": "struct", "fields": [{ "field": "after", "type": "struct", "fields": columns }, { "field": "op", "type": "string" }] });
    let change = |id: u8, op: &str, after: Value| {
        // The key's schema changes with the operation, and the key stays the same.
        let key = format!("{{\"schema\":{{\"name\":\"{op}\"}},\"payload\":{{\"id\":{id}}}}}");
        let value =
            format!("{{\"schema\":{schema},\"payload\":{}}}", json!({ "op": op, "after": after }));
        Record { key: Some(key.into()), ..kafka::record(&value) }
    };
    let records = [
        change(1, "r", json!({ "id": 1, "note": "old" })),
        change(2, "c", json!({ "id": 2 })),
        change(3, "c", json!({ "id": 3, "note": "long" })),
        change(1, "u", json!({ "id": 1, "at": 5, "cost": "/w==" })),
        change(2, "d", Value::Null),
        Record { value: None, ..change(2, "d", Value::Null) },
        change(3, "u", json!({ "id": 3, "note": "__debezium_unavailable_value" })),
        change(3, "u", json!({ "id": 3, "note": "{\"__debezium_unavailable_value\":1}" })),
        change(3, "u", json!({ "id": 3, "numbers": b"__debezium_unavailable_value" })),
        change(0, "t", Value::Null),
        kafka::keyed("{}"),
        Record { value: Some(vec![b' '; 9 << 20]), ..change(1, "u", Value::Null) },
    ];
    let answer = broker
        .connect()
        .await
        .produce("t", 0, kafka::batch_of(&records, Codec::Zstd, None))
        .await
        .unwrap();
    assert_eq!(answer.error_code, 0);
    let (columns, rows, causes) = contents(&broker, "t").await;
    assert_eq!(columns, "id:int at:timestamp cost:decimal(38, 2) note:string kafka:struct");
    assert_eq!(rows, json!([{ "id": 3, "note": "long" }, { "id": 1, "at": 5, "cost": "-0.01" }]));
    assert_causes(
        &causes,
        &[
            "REPLICA IDENTITY FULL",
            "REPLICA IDENTITY FULL",
            "REPLICA IDENTITY FULL",
            "operation \"t\"",
            "iceberg.schema",
            "its whole batch",
        ],
    );
}

#[tokio::test]
async fn a_changed_type_gets_a_column_of_its_own_and_a_reject_gets_none() {
    let broker = Broker::started(FAST).await;
    broker
        .cli(&format!("topic create t {ENABLED} --config iceberg.partition.by=bucket(2,x)"))
        .await;
    broker.cli("schema config --compatibility none").await;
    let list = |items| json!({ "type": "array", "items": items });
    register(&broker, "other", "avsc", record_of(json!({ "x": "boolean", "z": "string" }))).await;
    register(&broker, "t-value", "avsc", record_of(json!({ "l": list("int"), "x": "string" })))
        .await;
    produce(&broker, "t --value-schema t-value", [json!({ "l": [1], "x": "abc" })]).await;
    produce(&broker, "t", ["\0\0\0\0\x01\x07"]).await;
    caught_up(&broker, "t").await;
    let changed = json!({ "_deleted": "boolean", "l": list("double"), "x": ["string", "int"], "x_bucket_2": "int" });
    register(&broker, "t-value", "avsc", record_of(changed)).await;
    let row = json!({ "_deleted": true, "l": [0.5], "x": "abc", "x_bucket_2": 1 });
    produce(&broker, "t --value-schema t-value", [row]).await;

    let (columns, rows, causes) = contents(&broker, "t").await;
    assert_eq!(
        columns,
        "l:list x:string _deleted_2:boolean l_2:list x_2:string x_bucket_2_2:int kafka:struct"
    );
    let second = json!({ "_deleted_2": true, "l_2": [0.5], "x_2": "\"abc\"", "x_bucket_2_2": 1 });
    assert_eq!((rows, causes.len()), (json!([{ "l": [1], "x": "abc" }, second]), 1));
}

#[tokio::test]
async fn one_record_may_expand_only_so_far_in_all_its_lists_together() {
    let broker = Broker::started(FAST).await;
    let object = |count, prefix, of: &Value| {
        Value::from_iter((0..count).map(|it| (format!("{prefix}{it}"), of.clone())))
    };
    let wide = json!({ "properties": object(190, "n", &json!({ "type": "number" })) });
    let schema =
        json!({ "properties": object(4, "l", &json!({ "type": "array", "items": wide })) });
    register(&broker, "wide", "json", schema).await;
    broker.cli(&format!("topic create t {ENABLED} --config iceberg.schema=wide")).await;
    produce(&broker, "t", [object(4, "l", &json!(vec![json!({}); 6000]))]).await;
    assert_causes(&contents(&broker, "t").await.2, &["field l3: it would expand too much"]);
}

#[tokio::test]
async fn debeziums_keys_lose_their_schemas_id_only_if_they_have_one() {
    let broker = Broker::started(FAST).await;
    register(&broker, "key-1", "avsc", record_of(json!({ "id": "int" }))).await;
    register(&broker, "key-2", "avsc", record_of(json!({ "id": "long" }))).await;
    register(&broker, "rows", "json", json!({ "properties": { "n": { "type": "integer" } } }))
        .await;
    let numbers = [1u64, (1 << 24) + 1, (2 << 24) + 1].map(|it| it.to_be_bytes().to_vec());
    let framed = [[0, 0, 0, 0, 1, 2], [0, 0, 0, 0, 1, 4], [0, 0, 0, 0, 2, 2]].map(Vec::from);
    for (topic, keys, rows) in [("numbers", numbers, 3), ("framed", framed, 2)] {
        let options = "--config iceberg.mode=debezium --config iceberg.schema=rows";
        broker.cli(&format!("topic create {topic} {ENABLED} {options}")).await;
        let change =
            |key| Record { key: Some(key), ..kafka::record(r#"{"op":"c","after":{"n":1}}"#) };
        let batch = kafka::batch_of(&keys.map(change), Codec::None, None);
        assert_eq!(broker.connect().await.produce(topic, 0, batch).await.unwrap().error_code, 0);
        assert_eq!(caught_up(&broker, topic).await["rows"], rows, "{topic}");
    }
}

#[tokio::test]
#[ignore = "slow; make compat runs it"]
async fn records_with_more_partition_values_than_a_commit_has_files_stop_no_table() {
    let broker = Broker::started(FAST).await;
    register(&broker, "rows", "json", json!({ "properties": { "n": { "type": "integer" } } }))
        .await;
    broker.cli("topic create t --config retention.ms=-1 --config iceberg.schema=rows").await;
    let daily = |day: i64| json!({ "value": "not JSON", "timestamp": day * 86_400_000 });
    produce(&broker, "t --input json", (0..10_100).map(daily).chain([json!({ "value": "{}" })]))
        .await;
    broker.reconciled().await;
    broker.cli(&format!("topic alter t {ENABLED}")).await;
    eventually("the last record has a row", async || {
        broker.cli_json("table list").await[0]["rows"] == 1
    })
    .await;
    assert_eq!(caught_up(&broker, "t").await["rejected"], 10_100);
}
