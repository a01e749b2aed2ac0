//! The schema registry, with Confluent's Python and Node.js clients and franz-go's, and beside Apache Avro.
//!
//! Each client's program takes the registry's URL, `USER:PASSWORD`, and a verb:
//!
//! - `write` registers a schema in each format, and prints a record of each in hex.
//! - `read` takes such records, and fails unless it finds their schemas and their customer.
//! - `finish` looks its schemas up, changes them, and deletes them.

use std::fs;

use alluvion_harness::{
    Cluster, FAST, Port, java_with,
    kafka::{self, Requests},
    tool,
};
use alluvion_protocol::{compression::Codec, records::Record, schema::Bundle};
use alluvion_schema::Schema;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::process::Command;

use super::program::{go, python, run, source};

const PASSWORD: &str = "a-made-up-password";

const CLIENTS: [&str; 3] = ["python", "node", "go"];

async fn client(name: &str, url: &str, verb: &str, records: &[String]) -> String {
    let mut command = match name {
        "python" => python("schemas"),
        "node" => Command::new("node"),
        _ => go(),
    };
    match name {
        "node" => {
            command.env("NODE_PATH", tool("node/node_modules")).arg(source("node/schemas.js"))
        }
        "go" => command.arg("schemas"),
        _ => &mut command,
    };
    run(command.env("NO_PROXY", "*").args([url, &format!("admin:{PASSWORD}"), verb]).args(records))
        .await
}

#[tokio::test]
#[ignore = "needs Python, Node.js and Go; make compat runs it"]
async fn each_client_reads_the_others_records_through_a_failover_and_a_restore() {
    let password = format!("bootstrap.password={PASSWORD}");
    let (mut cluster, own_port) = (
        Cluster::new(
            3,
            &[FAST, &["bootstrap.user=admin", &password, "super.users=User:ANONYMOUS"]].concat(),
        ),
        Port::reserve(),
    );
    cluster.brokers.iter_mut().for_each(|it| it.listen += ",SASL_PLAINTEXT://127.0.0.1:0");
    cluster.brokers[2].settings.push(format!("registry.listen={own_port}"));
    cluster.start().await;
    let mut urls = Vec::from_iter(
        cluster.brokers.iter().map(|it| format!("http://{}/registry", it.admin_port)),
    );
    urls[2] = format!("http://{own_port}");
    let mut records = Vec::new();
    for (name, url) in CLIENTS.iter().zip(&urls) {
        records.extend(client(name, url, "write", &[]).await.lines().map(str::to_owned));
    }
    assert_eq!(records.len(), 9);

    let leader = cluster.brokers[0].cli_json("cluster status").await["controller"].as_u64().unwrap()
        as usize;
    cluster.brokers[leader].kill();
    for name in CLIENTS {
        client(name, &urls[(leader + 1) % 3], "read", &records).await;
    }
    for broker in &mut cluster.brokers {
        broker.kill();
        fs::remove_dir_all(broker.data_dir()).unwrap();
        broker.arguments.push("--restore=1".into());
    }
    cluster.start().await;
    for (name, url) in CLIENTS.iter().zip(urls.iter().rev()) {
        client(name, url, "read", &records).await;
    }

    let broker = &cluster.brokers[0];
    broker.cli("topic create t --replication-factor 3 --config schema.validation=record").await;
    let bytes = |hex: &String| {
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    };
    let theirs = Vec::from_iter(
        records.iter().map(|it| Record { value: Some(bytes(it)), ..kafka::record("") }),
    );
    let mut codes = Vec::new();
    for broker in &cluster.brokers {
        codes.push(
            broker
                .connect()
                .await
                .produce("t", 0, kafka::batch_of(&theirs, Codec::None, None))
                .await
                .unwrap()
                .error_code,
        );
    }
    assert!(codes.contains(&0), "{codes:?}");
    assert_eq!(broker.cli("consume t --decode").await.matches("{\"customer\":\"ann\"").count(), 9);
    for (name, url) in CLIENTS.iter().zip(&urls) {
        client(name, url, "finish", &[]).await;
    }
}

/// Makes a schema. Two that have the same `base` differ only here and there.
struct Draws {
    base: StdRng,
    own: StdRng,
    names: Vec<String>,
}

impl Draws {
    fn below(&mut self, count: usize) -> usize {
        let usual = self.base.random::<u32>() as usize % count;
        if self.own.random_bool(0.04) { self.own.random_range(0..count) } else { usual }
    }

    fn named(&mut self, kind: &str, path: &str) -> Value {
        let name = format!("{}.{}{path}", ["a", "b"][self.below(2)], ["N", "M"][self.below(2)]);
        self.names.push(name.clone());
        json!({ "type": kind, "name": name, "aliases": ([json!([]), json!([format!("a.N{path}"), format!("M{path}")])][self.below(2)]) })
    }

    fn schema(&mut self, path: &str, in_union: bool) -> Value {
        const PLAIN: [&str; 8] =
            ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
        let (shape, number, other) =
            (self.below(if path.len() < 3 { 9 } else { 5 }), self.below(8), self.below(8));
        let (mut schema, key, value) = match shape {
            2 if !self.names.is_empty() => return json!(self.names[number % self.names.len()]),
            3 => (self.named("fixed", path), "size", json!(1 + number % 2)),
            4 => (self.named("enum", path), "symbols", json!(["A", "B", "C"][..=number % 3])),
            5 => (
                json!({ "type": (["array", "map"][number % 2]) }),
                ["items", "values"][number % 2],
                self.schema(&format!("{path}i"), false),
            ),
            6 if !in_union => {
                let mut branches =
                    vec![self.schema(&format!("{path}u"), true), json!(PLAIN[number])];
                branches.extend(
                    (other != number && branches[0] != PLAIN[other]).then(|| json!(PLAIN[other])),
                );
                branches.dedup();
                return branches.into();
            }
            7 | 8 => {
                let record = self.named("record", path);
                let fields = (0..=number % 3).map(|at| {
                    let (name, alias) = (["x", "y"][self.below(2)], ["z", "x", "y"][self.below(3)]);
                    let mut field = json!({ "name": format!("{name}{at}"), "type": self.schema(&format!("{path}{at}"), false) });
                    field["aliases"] = if alias == name { json!([]) } else { json!([format!("{alias}{at}")]) };
                    (self.below(2) == 0).then(|| field["default"] = Value::Null);
                    field
                });
                (record, "fields", fields.collect())
            }
            _ => return json!(PLAIN[number]),
        };
        schema[key] = value;
        (shape == 4 && other < 4).then(|| schema["default"] = json!("A"));
        schema
    }
}

#[tokio::test]
#[ignore = "needs Apache Avro; make compat runs it"]
async fn compatibility_agrees_with_apache_avro() {
    let pairs = Vec::from_iter((0..20_000).map(|seed| {
        [1, 2].map(|side| {
            let mut draws = Draws {
                base: StdRng::seed_from_u64(seed),
                own: StdRng::seed_from_u64(seed << 8 | side),
                names: Vec::new(),
            };
            let fields =
                ["f", "g"].map(|name| json!({ "name": name, "type": draws.schema(name, false) }));
            json!({ "type": "record", "name": "Top", "fields": fields }).to_string()
        })
    }));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, String::from_iter(pairs.iter().map(|it| it.join("\t") + "\n"))).unwrap();
    let verdicts = run(java_with(&[&tool("avro").join("*")])
        .arg(source("java/Resolution.java"))
        .arg(file.path()))
    .await;
    let mut counts = [0; 2];
    for (pair, verdict) in pairs.iter().zip(verdicts.lines()).filter(|(pair, _)| pair[0] != pair[1])
    {
        let [reader, writer] =
            pair.clone().map(|text| Schema::parse(&Bundle { text, ..Bundle::default() }).unwrap());
        let faults = reader.faults_reading(&writer);
        assert_eq!(
            faults.is_empty(),
            verdict == "COMPATIBLE",
            "{}\nreading {}\n{faults:?}",
            pair[0],
            pair[1]
        );
        counts[usize::from(faults.is_empty())] += 1;
    }
    println!("incompatible and compatible pairs: {counts:?}");
    assert!(counts.iter().all(|it| *it > 1000));
}
