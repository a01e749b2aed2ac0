use alluvion_protocol::schema::Side;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::*;
use Kind::*;

fn parse_with(kind: Kind, text: &str, dependencies: &[(&str, &str)]) -> anyhow::Result<Schema> {
    let dependencies =
        dependencies.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
    Schema::parse(&Bundle { kind, text: text.to_owned(), dependencies })
}

fn parse(kind: Kind, text: &str) -> Schema {
    parse_with(kind, text, &[]).unwrap()
}

fn framed(bytes: &[u8]) -> Framed<'_> {
    Framed::of::<Vec<u8>>(Side::Value, bytes, &[]).unwrap()
}

fn decode(schema: &Schema, bytes: &[u8]) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&schema.decode(framed(bytes))?)?)
}

fn again(schema: &Schema, message: Option<&str>, json: &Value) -> Value {
    decode(schema, &schema.encode(1, message, json.to_string().as_bytes()).unwrap()).unwrap()
}

#[track_caller]
fn assert_fails<T>(result: anyhow::Result<T>, cause: &str) {
    let error = format!("{:#}", result.err().expect(cause));
    assert!(error.contains(cause), "{error}");
}

#[test]
fn avro_of_every_type_comes_back() {
    let logical = |kind, logical| json!({ "type": kind, "logicalType": logical, "precision": 30, "scale": 2 });
    let fields = [
        (json!(["null", "string", "a.Other"]), json!({ "x": -1 })),
        (
            json!({ "type": "array", "items": { "type": "map", "values": "double" } }),
            json!([{ "\"": 1.5, "n": "NaN" }, {}]),
        ),
        (json!({ "type": "enum", "name": "E", "symbols": ["A", "B"] }), json!("B")),
        (json!({ "type": "fixed", "name": "F", "size": 2 }), json!("AP8=")),
        (json!("long"), json!(i64::MIN)),
        (json!("float"), json!(0.1)),
        (json!("boolean"), json!(true)),
        (logical("bytes", "decimal"), json!("-1234567890123456789012345678.05")),
        (logical("bytes", "decimal"), json!("1.28")),
        (logical("int", "date"), json!("1969-12-31")),
        (logical("int", "time-millis"), json!("23:59:59.999")),
        (logical("long", "timestamp-micros"), json!("1969-12-31T23:59:59.999999Z")),
        (logical("long", "local-timestamp-millis"), json!("2026-01-02T03:04:05")),
        (logical("long", "timestamp-millis"), json!(i64::MAX)),
    ];
    let named = || fields.iter().enumerate().map(|(at, it)| (format!("f{at}"), it));
    let types = Value::from_iter(named().map(|(name, it)| json!({ "name": name, "type": it.0 })));
    let other =
        r#"{"type":"record","name":"a.Other","fields":[{"name":"x","type":"int","default":7}]}"#;
    let text = json!({ "type": "record", "name": "R", "fields": types }).to_string();
    let schema = parse_with(Avro, &text, &[("a.Other", other)]).unwrap();
    let mut value = Value::from_iter(named().map(|(name, it)| (name, it.1.clone())));
    assert_eq!(again(&schema, None, &value), value);
    value["f0"] = json!({});
    assert_eq!(again(&schema, None, &value)["f0"]["x"], 7);
    value["f8"] = json!("1.005");
    assert_fails(schema.encode(1, None, value.to_string().as_bytes()), "field f8");
}

#[test]
fn a_descriptor_and_its_text_are_one_schema() {
    let text = r#"syntax = "proto2"; package shop; // {
        import "google/protobuf/timestamp.proto"; import "confluent/meta.proto"; import "other.proto";
        option optimize_for = SPEED; option java_package = "a\"b";
        message First {}
        message Order {
            message Early { optional string s = 1 [default = "é\n", json_name = "S"]; }
            map<string, Early> by_name = 3;
            message Late { required sint64 n = 1 [(confluent.field_meta) = { params: [{key: "a" value: "b"}, {key: "c"}] tags: "t" }]; }
            oneof choice { Other other = 2; google.protobuf.Timestamp at = 1; }
            repeated group Line = 4 { optional Mood mood = 1 [default = SAD]; }
            enum Mood { GLAD = 1; SAD = -1 [deprecated = true]; reserved 5; }
            reserved 8 to 9; reserved "old"; extensions 100 to max;
        }
        extend Order { optional bytes more = 100 [default = "\001"]; }
        service Shop { rpc Buy (Order) returns (stream First); }"#;
    let other = [(
        "other.proto",
        "syntax = 'proto3'; message Other { optional int32 a = 1; uint64 b_c = 2; }",
    )];
    let schema = parse_with(Protobuf, text, &other).unwrap();
    let second = parse_with(Protobuf, &schema.serialized().unwrap(), &other).unwrap();
    assert_eq!((&second.text, schema.faults_reading(&second)), (&schema.normalized, Vec::new()));
    assert_eq!(parse_with(Protobuf, &second.text, &other).unwrap().normalized, schema.normalized);
    let late = schema.encode(1, Some("Order.Late"), br#"{"n": -2}"#).unwrap();
    assert_eq!(
        (&late[5..], decode(&second, &late).unwrap()),
        (&[4, 2, 4, 8, 3][..], json!({ "n": -2 }))
    );
    assert_eq!(
        again(&schema, Some("Order"), &json!({ "other": {} }))["other"],
        json!({ "b_c": 0 })
    );
    assert_fails(schema.encode(1, Some("Order.Late"), b"{}"), "shop.Order.Late.n is required");
}

#[test]
fn schemas_that_differ_only_in_form_have_one_normal_form() {
    for (kind, one, other) in [
        (
            Avro,
            r#"{"type":"fixed","name":"F","namespace":"a","size":1}"#,
            "\u{feff}{\"size\": 1,\r\n\"name\": \"a.F\", \"type\": \"fixed\"}",
        ),
        (Avro, r#"[{"type":"string"}]"#, r#"["string"]"#),
        (
            Json,
            r#"{"type":"string","title":"a \" b"}"#,
            r#"{ "title": "a \" b", "type": "string" }"#,
        ),
        (
            Protobuf,
            "message A { optional A a = 1; }",
            "\u{feff}syntax='proto2';\r\n/* A */ message A {optional .A a=1;}",
        ),
    ] {
        assert_eq!(parse(kind, &parse(kind, one).text).normalized, parse(kind, other).normalized);
    }
}

#[test]
fn a_bad_schema_is_refused_with_its_cause() {
    let doubled = Value::from_iter((0..20).map(|at| {
        (format!("d{at}"), json!({ "allOf": vec![json!({ "$ref": format!("#/d{}", at + 1) }); 2] }))
    }));
    for (kind, text, cause) in [
        (
            Avro,
            r#"{"type":"record","name":"R","fields":[{"name":"a","type":"S"}]}"#,
            "record R: field a: no type is named \"S\"",
        ),
        (Avro, r#"["int","int"]"#, "int twice"),
        (Avro, &"[".repeat(100_000), "recursion"),
        (Protobuf, "message A {\n int32 }", "line 2"),
        (Protobuf, "import 'etc/passwd';", "passwd"),
        (Protobuf, "// An order\rmessage A {}\r", "bare carriage return"),
        (Protobuf, &"message A { /* } */ ".repeat(50_000), "nested"),
        (Protobuf, &format!("option (x){} = 1;", " . a".repeat(300)), "nested"),
        (Protobuf, &format!("option (x) = {{ {}", "a { # }\n".repeat(3000)), "nested"),
        (Protobuf, &format!("package {}; message A {{}}", "a".repeat(500)), "a full name"),
        (Protobuf, "package google.protobuf; message FileOptions {}", "built in"),
        (
            Protobuf,
            "package google; option java_package = 1; message protobuf { message FileOptions { optional int32 java_package = 1; } }",
            "built in",
        ),
        (
            Protobuf,
            "message A { repeated E e = 1; message E { option map_entry = true; } }",
            "a map's entry",
        ),
        (
            Protobuf,
            "message E { option map_entry = true; optional float key = 1; optional E value = 2; }",
            "a map's entry",
        ),
        // Its file has one option, which is uninterpreted.
        (Protobuf, "QgO6PgA=", "uninterpreted"),
        // A descriptor whose syntax is "editions".
        (Protobuf, "YghlZGl0aW9ucw==", "editions are not supported"),
        (
            Avro,
            &format!(r#"{{"type":"fixed","name":"F","namespace":"{}"}}"#, "a".repeat(500)),
            "a full name",
        ),
        (Json, r##"{"definitions":{"a":{"$id":"#a","not":{"$ref":"#a"}}}}"##, "leads back"),
        (Json, r#"{"type":"text"}"#, "/type"),
        (Json, r#"{"$ref":"http://127.0.0.1:1/a.json"}"#, "not among the references"),
        (Json, r#"{"$ref":"file:///etc/passwd"}"#, "not among the references"),
        (Json, r##"{"anyOf":[{"$ref":"#"}]}"##, "leads back"),
        (Json, &doubled.to_string(), "expand too much"),
    ] {
        assert_fails(parse_with(kind, text, &[]), cause);
    }
}

#[test]
fn public_imports_that_would_be_walked_for_ever_are_refused() {
    let imports = |count| String::from_iter((0..count).map(|it| format!("import public '{it}';")));
    let files = Vec::from_iter((0..60).map(|it| (it.to_string(), imports(it))));
    let files = Vec::from_iter(files.iter().map(|(name, text)| (&name[..], &text[..])));
    parse_with(Protobuf, &imports(8), &files).unwrap();
    assert_fails(parse_with(Protobuf, "import '59';", &files), "public imports");
}

#[test]
fn a_record_that_would_expand_hugely_is_refused() {
    let record = |bytes: &[u8]| [&[0, 0, 0, 0, 1], bytes].concat();
    let nulls = parse(Avro, r#"{"type":"array","items":"null"}"#);
    assert_fails(decode(&nulls, &record(&[0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f])), "expand too much");
    let endless = parse(Avro, r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}"#);
    assert_fails(decode(&endless, &record(&[])), "nested");
    let proto = parse(
        Protobuf,
        "syntax = 'proto3'; import 'google/protobuf/any.proto'; message A { repeated A a = 1; google.protobuf.Any b = 2; }",
    );
    assert_fails(
        decode(&proto, &record(&[&[0][..], &[10, 0].repeat(600_000)].concat())),
        "expand too much",
    );
    let mut nested = Vec::new();
    for _ in 0..2000 {
        let (mut any, mut outer) = (b"\x0a\x15type.googleapis.com/A".to_vec(), Vec::new());
        prost::encoding::bytes::encode(2, &nested, &mut any);
        prost::encoding::bytes::encode(2, &any, &mut outer);
        nested = outer;
    }
    assert_fails(decode(&proto, &record(&[&[0], &nested[..]].concat())), "nested");
}

#[test]
fn a_deep_value_of_a_recursive_json_schema_is_judged_quickly() {
    let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    let branch = json!({ "type": "array", "items": { "$ref": "#" } });
    let forks = parse(Json, &json!({ "anyOf": [branch, { "allOf": [branch] }] }).to_string());
    assert_fails(forks.encode(1, None, nested(120).as_bytes()), "not valid");
    let links = (0..20)
        .map(|at| (format!("d{at}"), json!({ "allOf": [{ "$ref": format!("#/d{}", at + 1) }] })));
    let chain = parse(
        Json,
        &Value::from_iter(links.chain([("d20".into(), branch), ("$ref".into(), json!("#/d0"))]))
            .to_string(),
    );
    assert_fails(chain.encode(1, None, nested(120).as_bytes()), "nested too deeply");
    assert_fails(chain.encode(1, None, nested(10).as_bytes()), "not valid");
}

#[test]
fn an_avro_number_is_not_rounded_if_a_branch_holds_it() {
    let schema = parse(Avro, r#"["float","double","long"]"#);
    [json!(0.5), json!(0.123456789012), json!(1e60), json!(9007199254740993i64)]
        .iter()
        .for_each(|it| assert_eq!(again(&schema, None, it), *it));
    assert_fails(parse(Avro, r#""float""#).encode(1, None, b"1e60"), "does not fit");
}

#[test]
fn a_fault_names_its_field() {
    let avro = |fields: &str| {
        format!(
            r#"{{"type":"record","name":"R","fields":[{{"name":"o","type":["null",{{"type":"record","name":"O","fields":[{fields}]}}]}}]}}"#
        )
    };
    let behind = |reference: &str, kind: &str| {
        let target = json!({ "$id": "#a", "type": kind });
        json!({ "properties": { "n": { "$ref": reference.replace("#/", "#/definitions/") } }, "definitions": { "A<B>": target } }).to_string()
    };
    let proto = |fields: &str| format!("syntax = 'proto3'; message R {{ {fields} }}");
    let closed = |properties: &str| {
        format!(
            r#"{{"properties":{{"o":{{"additionalProperties":false,"properties":{{{properties}}}}}}}}}"#
        )
    };
    for (kind, writer, reader, fault) in [
        (
            Avro,
            avro(""),
            avro(r#"{"name":"n","type":"int"}"#),
            "field o.n: it was not written, and has no default",
        ),
        (
            Protobuf,
            proto("string n = 1;"),
            proto("int32 n = 1;"),
            "field R.n (1): string cannot be read as int32",
        ),
        (
            Json,
            closed(r#""n":{"type":"number"}"#),
            closed(r#""n":{"type":"integer"}"#),
            "field o.n: type number is not allowed",
        ),
        (
            Json,
            behind("#a", "string"),
            behind("#a", "integer"),
            "field n: type string is not allowed",
        ),
        (
            Json,
            behind("#/A%3CB%3E", "string"),
            behind("#/A%3CB%3E", "integer"),
            "field n: type string is not allowed",
        ),
        (
            Json,
            closed(r#""n":{}"#),
            closed(""),
            "field o.n: it is not allowed, and may have been written",
        ),
    ] {
        assert_eq!(parse(kind, &reader).faults_reading(&parse(kind, &writer)), [fault]);
    }
}

#[test]
fn a_json_schemas_references_are_validated_and_compared() {
    let text = r##"{"properties":{"a":{"$ref":"a.json#/definitions/a"},"next":{"$ref":"#"}}}"##;
    let [narrow, wide] = ["integer", "number"].map(|kind| {
        parse_with(
            Json,
            text,
            &[("a.json", &json!({ "definitions": { "a": { "type": kind } } }).to_string())],
        )
        .unwrap()
    });
    assert_fails(narrow.encode(1, None, br#"{"next":{"a":1.5}}"#), "at /next/a");
    assert_eq!([wide.faults_reading(&narrow).len(), narrow.faults_reading(&wide).len()], [0, 1]);
}

/// Each choice is drawn from `base`, but now and then from `other`. So two schemas mostly agree.
struct Draws {
    base: StdRng,
    other: StdRng,
}

impl Draws {
    fn pair(seed: u64) -> [Self; 2] {
        [1, 2].map(|side| Self {
            base: StdRng::seed_from_u64(seed),
            other: StdRng::seed_from_u64(seed << 8 | side),
        })
    }

    fn below(&mut self, count: usize) -> usize {
        let usual = self.base.random::<u32>() as usize % count;
        if self.other.random_bool(0.07) { self.other.random_range(0..count) } else { usual }
    }

    fn json_schema(&mut self, depth: usize) -> Value {
        let mut inner = || if depth == 0 { json!(true) } else { self.json_schema(depth - 1) };
        let (a, b) = (inner(), inner());
        let (shape, number, more) = (self.below(9), self.below(3), self.below(9));
        let mut schema = match shape {
            0 => json!({ "type": (["integer", "number", "string"][number]) }),
            1 => json!({ "enum": json!([1, "a", 2.5]).as_array().unwrap()[..=number] }),
            2 => json!({ "anyOf": [a, b] }),
            3 => json!({ "allOf": [a, b] }),
            4 => {
                json!({ "type": "array", "items": ([a.clone(), json!([a]), b.clone()][number]), "additionalItems": b })
            }
            5 => json!({ "type": ["string", "null"], "maxLength": number }),
            _ => {
                json!({ "properties": { (["a", "b", "a"][number]): a }, "additionalProperties": ([json!(true), json!(false), b][shape - 6]) })
            }
        };
        let extras = [
            ("required", json!(["a"])),
            ("minimum", json!(number)),
            ("exclusiveMaximum", json!(number)),
            ("minItems", json!(number)),
            ("not", json!({ "const": number })),
            ("patternProperties", json!({ "^b": { "type": "integer" } })),
        ];
        extras.get(more).inspect(|(key, value)| schema[key] = value.clone());
        schema
    }

    /// Also returns a value for each field.
    fn protobuf(&mut self) -> (String, Vec<(String, Value, bool)>) {
        let kinds = [
            ("int32", json!(1)),
            ("uint64", json!(1)),
            ("bool", json!(true)),
            ("sint32", json!(1)),
            ("fixed32", json!(1)),
            ("float", json!(1.0)),
            ("string", json!("a")),
            ("bytes", json!("YQ==")),
            ("Inner", json!({ "x": "1" })),
        ];
        let (mut plain, mut oneof, mut values) = (String::new(), String::new(), Vec::new());
        for number in 1..5 {
            let ((kind, value), label) = (
                &kinds[self.below(kinds.len())],
                ["optional", "required", "repeated", "", "absent"][self.below(5)],
            );
            if label != "absent" {
                *(if label.is_empty() { &mut oneof } else { &mut plain }) +=
                    &format!("{label} {kind} f{number} = {number};");
                values.push((
                    format!("f{number}"),
                    if label == "repeated" { json!([value]) } else { value.clone() },
                    label.is_empty(),
                ));
            }
        }
        let oneof = if oneof.is_empty() { oneof } else { format!("oneof o {{ {oneof} }}") };
        (
            format!(
                "message M {{ {plain} {oneof} }} message Inner {{ optional {} x = 1; }}",
                ["int64", "string"][self.below(2)]
            ),
            values,
        )
    }
}

fn any_value(random: &mut StdRng, depth: usize) -> Value {
    let (shape, count) =
        (random.random_range(0..if depth == 0 { 1 } else { 3 }), random.random_range(0..3));
    match shape {
        0 => json!([null, 0, 1, 2, 2.5, -1, "", "a", "abc"])
            .as_array()
            .unwrap()
            .choose(random)
            .unwrap()
            .clone(),
        1 => (0..count).map(|_| any_value(random, depth - 1)).collect(),
        _ => (0..count)
            .map(|_| (*["a", "b", "c"].choose(random).unwrap(), any_value(random, depth - 1)))
            .collect(),
    }
}

#[test]
fn a_compatible_json_schema_allows_all_that_the_other_does() {
    let (mut random, mut compatible) = (StdRng::seed_from_u64(0), 0);
    let values = Vec::from_iter((0..300).map(|_| any_value(&mut random, 2).to_string()));
    for seed in 0..600 {
        let [reader, writer] =
            Draws::pair(seed).map(|mut it| parse(Json, &it.json_schema(2).to_string()));
        if reader.text != writer.text && reader.faults_reading(&writer).is_empty() {
            compatible += 1;
            let allows =
                |schema: &Schema, value: &String| schema.encode(1, None, value.as_bytes()).is_ok();
            let lost = values.iter().find(|it| allows(&writer, it) && !allows(&reader, it));
            assert_eq!(lost, None, "{} reading {}", reader.text, writer.text);
        }
    }
    assert!(compatible > 50, "{compatible}");
}

#[test]
fn a_compatible_protobuf_schema_reads_each_field_that_it_shares() {
    let mut compatible = 0;
    for seed in 0..500 {
        let [(reads, known), (writes, mut values)] = Draws::pair(seed).map(|mut it| it.protobuf());
        let (reader, writer) = (parse(Protobuf, &reads), parse(Protobuf, &writes));
        if reads != writes && reader.faults_reading(&writer).is_empty() {
            compatible += 1;
            let chosen = values.iter().rfind(|it| it.2).map(|it| it.0.clone());
            values.retain(|it| !it.2 || Some(&it.0) == chosen.as_ref());
            let written =
                Value::from_iter(values.iter().map(|(name, value, _)| (name, value.clone())));
            let read =
                decode(&reader, &writer.encode(1, None, written.to_string().as_bytes()).unwrap())
                    .expect(&reads);
            for (name, value, _) in known.iter().filter(|it| !written[&it.0].is_null()) {
                let plain = |it: &Value| it.to_string().replace('"', "");
                assert_eq!(plain(&read[name]), plain(value), "{reads} reading {writes}");
            }
        }
    }
    assert!(compatible > 50, "{compatible}");
}
