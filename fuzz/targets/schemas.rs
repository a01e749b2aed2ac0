//! The three formats' parsers and comparisons, and their decoders.

use std::sync::LazyLock;

use alluvion_protocol::schema::{Bundle, Framed, Kind, Name};
use alluvion_schema::Schema;

const SAMPLES: [(Kind, &str); 3] = [
    (
        Kind::Avro,
        r#"{"type":"record","name":"a.R","fields":[{"name":"next","type":["null","R","float","bytes"],"default":null},
        {"name":"all","type":{"type":"map","values":{"type":"array","items":{"type":"enum","name":"E","symbols":["A","B"]}}}},
        {"name":"at","type":{"type":"long","logicalType":"timestamp-nanos"}},{"name":"on","type":{"type":"int","logicalType":"date"}},
        {"name":"sum","type":{"type":"bytes","logicalType":"decimal","precision":38,"scale":9}}]}"#,
    ),
    (
        Kind::Protobuf,
        r#"package a; import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto";
        import "google/protobuf/descriptor.proto"; extend google.protobuf.FileOptions { optional R r = 1000; repeated string s = 1001; }
        option (r) = { all { key: "k" value: 1 } e: A }; option (s) = "x"; message P { option map_entry = true; optional bool key = 1; optional R value = 2; }
        message R { repeated R next = 1; map<string, sint64> all = 2; oneof o { google.protobuf.Any any = 3; google.protobuf.Timestamp at = 4; }
        optional group G = 5 { required float f = 1 [default = 1]; } optional google.protobuf.Value v = 6; enum E { A = 0; } repeated E e = 7; }"#,
    ),
    (
        Kind::Json,
        r##"{"type":"object","required":["n"],"additionalProperties":false,"properties":{"n":{"type":"integer","minimum":0},
        "next":{"anyOf":[{"$ref":"#"},{"enum":[null,1]}]},"all":{"items":[{"pattern":"^a+$"}],"uniqueItems":true}}}"##,
    ),
];

/// A record of each sample.
const RECORDS: [&str; 3] = [
    r#"{"next":1.5,"all":{"a":["A","B"]},"at":"2026-03-17T09:00:00Z","on":"2026-03-17","sum":"12.30"}"#,
    r#"{"next":[{"at":"2026-03-17T09:00:00Z"}],"all":{"a":-1},"v":{"a":[1,null]},"e":["A"]}"#,
    r#"{"n":1,"next":{"n":2},"all":["aa",3]}"#,
];

fn parse(kind: Kind, text: &str) -> Option<Schema> {
    Schema::parse(&Bundle { kind, text: text.to_owned(), dependencies: Vec::new() }).ok()
}

static PARSED: LazyLock<[Schema; 3]> =
    LazyLock::new(|| SAMPLES.map(|(kind, text)| parse(kind, text).unwrap()));

fn read(schema: &Schema, payload: &[u8]) {
    let framed = Framed { name: Name::Id(1), in_header: None, payload };
    let _ = (schema.check(framed), schema.encode(1, None, payload));
    let _ = schema.shape(schema.choice(framed));
    if let Ok(json) = schema.decode(framed) {
        serde_json::from_slice::<serde::de::IgnoredAny>(&json).unwrap();
        assert!(!json.contains(&b'\n'));
        let _ = schema.encode(1, None, &json);
    }
}

/// The input is a schema, or changes to a sample's text or to its descriptor.
pub fn parsers(mode: u8, input: &[u8]) {
    let (at, changes) = (usize::from(mode % 3), mode / 3 % 3);
    let mut text = match changes {
        0 => input.to_vec(),
        1 => SAMPLES[at].1.into(),
        _ => PARSED[at].serialized().unwrap_or(PARSED[at].normalized.clone()).into(),
    };
    (changes > 0).then(|| crate::patch(&mut text, input));
    if let Some(schema) = parse(SAMPLES[at].0, &String::from_utf8_lossy(&text)) {
        assert!(parse(SAMPLES[at].0, &schema.text).is_some());
        let _ = (schema.faults_reading(&PARSED[at]), PARSED[at].faults_reading(&schema));
        read(&schema, input);
    }
}

pub fn decoders(mode: u8, input: &[u8]) {
    read(&PARSED[usize::from(mode % 3)], input);
}

pub fn schemas() -> Vec<Vec<u8>> {
    let texts = (0..).zip(SAMPLES).map(|(mode, (_, text))| [&[mode], text.as_bytes()].concat());
    texts.chain(crate::unchanged()).collect()
}

/// Each as JSON, and in its own format.
pub fn records() -> Vec<Vec<u8>> {
    let both = |(mode, json): (u8, &str)| {
        let encoded = PARSED[usize::from(mode)]
            .encode(1, (mode == 1).then_some("R"), json.as_bytes())
            .unwrap();
        [json.as_bytes(), &encoded[5..]].map(|it| [&[mode], it].concat())
    };
    (0..).zip(RECORDS).flat_map(both).collect()
}
