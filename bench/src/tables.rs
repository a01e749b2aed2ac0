//! Iceberg tables on `alluvion serve`: their CPU beside Iceberg's sink for Kafka Connect, their delay, the
//! cost of upserts as keys grow, and their files after many commits.

use std::{
    fs,
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use alluvion_harness::{
    Application, Broker, Port, Registry, files_under,
    kafka::{self, Requests},
    tool,
};
use alluvion_protocol::{
    admin,
    compression::Codec,
    records::Record,
    table::{Listing, Request, Status},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::time::sleep;

use crate::{
    measure::{MIB, cpu_seconds, peak_mib},
    speed::Report,
};

const ROWS: u64 = 2_000_000;
const UPDATES: u64 = 250_000;
const ROUNDS: usize = 16;
const COMMITS: usize = 10_000;
const QUICK: &[&str] = &["reconciler.interval.ms=500"];
const OPTIONS: &str = "--config iceberg.schema=JSON --config iceberg.commit.interval.ms=100";

const WORKER: &str = "
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
value.converter.schemas.enable=false
offset.storage.file.filename=offsets
plugin.discovery=service_load
";

const SINK: &str = "
name=sink
connector.class=org.apache.iceberg.connect.IcebergSinkConnector
topics=orders
iceberg.tables=shop.orders
iceberg.tables.auto-create-enabled=true
iceberg.control.commit.interval-ms=10000
iceberg.catalog.type=hadoop
";

async fn started(settings: &[&str]) -> Broker {
    let mut broker = Broker::new(settings).in_default_mode();
    broker.start().await;
    let texts = ["customer", "state", "note"].map(|name| (name, "string", "string"));
    let fields = [
        &texts[..],
        &[
            ("id", "integer", "long"),
            ("cents", "integer", "long"),
            ("weight", "number", "double"),
            ("gift", "boolean", "boolean"),
        ],
    ]
    .concat();
    let mut properties =
        Value::from_iter(fields.iter().map(|(name, of, _)| (*name, json!({ "type": of }))));
    properties["address"] =
        json!({ "properties": { "city": { "type": "string" }, "zip": { "type": "integer" } } });
    properties["tags"] = json!({ "type": "array", "items": { "type": "string" } });
    let mut avro =
        Vec::from_iter(fields.iter().map(|(name, _, of)| json!({ "name": name, "type": of })));
    let address = json!({ "type": "record", "name": "Address", "fields": [{ "name": "city", "type": "string" }, { "name": "zip", "type": "int" }] });
    avro.extend([
        json!({ "name": "address", "type": address }),
        json!({ "name": "tags", "type": { "type": "array", "items": "string" } }),
    ]);
    let proto = "syntax = 'proto3'; message Address { string city = 1; int32 zip = 2; }";
    let proto = proto.replace("message", "message Order { string customer = 1; string state = 2; string note = 3; int64 id = 4; int64 cents = 5;
        double weight = 6; bool gift = 7; Address address = 8; repeated string tags = 9; } message");
    let avro = json!({ "type": "record", "name": "Order", "fields": avro }).to_string();
    for (form, schema) in [
        ("JSON", json!({ "properties": properties }).to_string()),
        ("AVRO", avro),
        ("PROTOBUF", proto),
    ] {
        let body = json!({ "schemaType": form, "schema": schema });
        assert_eq!(
            Registry::of(&broker).call(&format!("POST /subjects/{form}/versions"), &body).await.0,
            200
        );
    }
    broker
}

/// Writes an order of about 200 bytes for each key. `options` begin with the topic.
async fn produce(broker: &Broker, options: &str, keys: impl Iterator<Item = u64>) {
    let mut file = std::io::BufWriter::new(NamedTempFile::new().unwrap());
    for id in keys {
        let mut random = StdRng::seed_from_u64(id);
        let [customer, cents, note, zip] =
            [100_000, 1_000_000, u64::MAX, 9000].map(|most| random.random_range(0..most));
        let (state, city) = (
            ["new", "paid", "sent"][id as usize % 3],
            ["Oslo", "Lima", "Pune", "Accra"][zip as usize % 4],
        );
        writeln!(
            file,
            r#"{id}={{"id":{id},"customer":"customer-{customer}","state":"{state}","note":"leave it at door {note:x}","cents":{cents},"weight":{}.5,"gift":{},"address":{{"city":"{city}","zip":{zip}}},"tags":["web","{state}"]}}"#,
            cents % 100,
            cents % 9 == 0
        )
        .unwrap();
    }
    let file = file.into_inner().unwrap();
    broker.cli(&format!("produce {options} {} --key-separator =", file.path().display())).await;
    broker.reconciled().await;
}

async fn status(broker: &Broker, name: &str) -> Status {
    let listing: Listing =
        broker.connect().await.admin(&admin::Request::Table(Request::List)).await.unwrap();
    listing.tables.into_iter().find(|it| it.table == name).unwrap_or_default()
}

fn taken(status: &Status) -> u64 {
    status.offsets.iter().map(|it| it.0 as u64).sum()
}

/// The CPU seconds that it takes to bring a table to so many records, and to compact it. The table is on only
/// meanwhile, so they are not those of producing.
async fn cpu_to_take(broker: &Broker, name: &str, records: u64) -> f64 {
    let before = cpu_seconds(broker.pid());
    broker.cli(&format!("topic alter {name} --config iceberg.enable=true")).await;
    let mut last = 0.0;
    loop {
        sleep(Duration::from_millis(500)).await;
        let (status, now) = (status(broker, name).await, cpu_seconds(broker.pid()));
        assert!(status.rejected == 0 && status.problems.is_empty(), "{status:?}");
        if taken(&status) == records && now - last < 0.025 {
            broker.cli(&format!("topic alter {name} --config iceberg.enable=false")).await;
            return now - before;
        }
        last = now;
    }
}

async fn sink_has(sink: &mut Application, warehouse: &Path, rows: u64) {
    let has_them = || {
        let files = files_under(warehouse)
            .into_iter()
            .filter(|it| it.extension().is_some_and(|it| it == "json"));
        files
            .filter_map(|it| fs::read_to_string(it).ok())
            .any(|it| it.contains(&format!("\"total-records\":\"{rows}\"")))
    };
    sink.during(async {
        for _ in (0..1200).take_while(|_| !has_them()) {
            sleep(Duration::from_millis(500)).await;
        }
    })
    .await;
    assert!(has_them());
}

async fn appends(report: &mut Report) {
    let (broker, folder, rest) = (started(QUICK).await, TempDir::new().unwrap(), Port::reserve());
    broker.cli(&format!("topic create orders --partitions 4 {OPTIONS}")).await;
    let (address, warehouse) = (broker.address(), folder.path().join("warehouse"));
    let own = format!(
        "iceberg.catalog.warehouse={}\niceberg.kafka.bootstrap.servers={address}",
        warehouse.display()
    );
    fs::write(
        folder.path().join("worker.properties"),
        format!("bootstrap.servers={address}\nlisteners=http://{rest}{WORKER}"),
    )
    .unwrap();
    fs::write(folder.path().join("sink.properties"), own + SINK).unwrap();
    let arguments =
        ["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "sink.properties"];
    let mut sink = Application::at_full_speed(
        &[&tool("iceberg").join("*"), &tool("connect").join("*")],
        folder.path(),
        &arguments,
    );
    for run in 0..4 {
        let before = cpu_seconds(sink.pid());
        produce(&broker, "orders", run * ROWS..(run + 1) * ROWS).await;
        sink_has(&mut sink, &warehouse, (run + 1) * ROWS).await;
        let (theirs, ours) = (
            cpu_seconds(sink.pid()) - before,
            cpu_to_take(&broker, "orders", (run + 1) * ROWS).await,
        );
        // The first warms the JVM up.
        if run > 0 {
            let row = report.add("Rows a CPU second, of JSON", ROWS as f64 / ours, "/s");
            row.against("Iceberg's sink", ROWS as f64 / theirs).at_least(3.0);
        }
    }
    for form in ["AVRO", "PROTOBUF"] {
        broker.cli(&format!("topic create {form} --partitions 4 {OPTIONS}")).await;
        produce(&broker, &format!("{form} --value-schema {form}"), 0..ROWS).await;
        report.add(
            &format!("Rows a CPU second, of {form}"),
            ROWS as f64 / cpu_to_take(&broker, form, ROWS).await,
            "/s",
        );
    }
}

async fn upserts(report: &mut Report) {
    let (mut costs, mut random) = (Vec::new(), StdRng::seed_from_u64(1));
    for keys in [1_000_000, 10_000_000] {
        let mut broker = started(QUICK).await;
        broker
            .cli(&format!("topic create t --partitions 4 {OPTIONS} --config iceberg.mode=upsert"))
            .await;
        produce(&broker, "t", 0..keys).await;
        let (first, mut cpu) = (cpu_to_take(&broker, "t", keys).await, 0.0);
        for round in 1..=ROUNDS as u64 {
            produce(&broker, "t", (0..UPDATES).map(|_| random.random_range(0..keys))).await;
            cpu += cpu_to_take(&broker, "t", keys + round * UPDATES).await;
        }
        produce(&broker, "t", 0..1).await;
        broker.stop().await;
        broker.start().await;
        let rebuilt = cpu_to_take(&broker, "t", keys + ROUNDS as u64 * UPDATES + 1).await;
        assert_eq!(status(&broker, "t").await.rows, keys);
        costs.push([
            first * 1e6 / keys as f64,
            cpu * 1e6 / (ROUNDS as u64 * UPDATES) as f64,
            rebuilt,
            peak_mib(broker.pid()),
        ]);
    }
    for (at, name) in ["CPU for a new key", "CPU for an update"].iter().enumerate() {
        report
            .add(&format!("{name}, at 10 million keys"), costs[1][at], "µs")
            .against("1 million", costs[0][at])
            .at_most(2.0);
    }
    report
        .add("CPU to index 10 million keys again", costs[1][2], "s")
        .against("1 million", costs[0][2]);
    report.add("Peak memory meanwhile", costs[1][3], "MiB").against("1 million", costs[0][3]);
}

/// With default settings.
async fn delay(report: &mut Report) {
    let broker = started(&[]).await;
    broker.cli("topic create t --config iceberg.enable=true").await;
    let (mut connection, mut acknowledged, mut longest) =
        (broker.connect().await, Vec::new(), Duration::ZERO);
    for _ in 0..400 {
        connection.produce("t", 0, kafka::batch("a row")).await.unwrap();
        acknowledged.push(Instant::now());
        sleep(Duration::from_millis(500)).await;
        longest = longest.max(
            acknowledged
                .get(taken(&status(&broker, "t").await) as usize)
                .map_or(Duration::ZERO, Instant::elapsed),
        );
    }
    report
        .add("The longest that a row was not readable", longest.as_secs_f64(), "s")
        .against("an interval and a round", 90.0)
        .at_most(1.0);
}

async fn commits(report: &mut Report) {
    let broker = started(&["reconciler.interval.ms=10", "l0.window.ms=1", "gc.grace.ms=1s"]).await;
    let options = "--config iceberg.enable=true --config iceberg.commit.interval.ms=10 --config iceberg.snapshot.retention.ms=5000";
    broker.cli(&format!("topic create t {options} --config iceberg.mode=upsert")).await;
    let (mut connection, mut random, mut peaks) =
        (broker.connect().await, StdRng::seed_from_u64(1), [[0.0f64; 3]; 4]);
    while let commits @ ..COMMITS =
        broker.metric("alluvion_table_commits_total", &[]).await as usize
    {
        for _ in 0..20 {
            let record = |_| Record {
                key: Some(random.random_range(0..20_000).to_string().into()),
                ..kafka::record("a row")
            };
            connection
                .produce(
                    "t",
                    0,
                    kafka::batch_of(&Vec::from_iter((0..20).map(record)), Codec::None, None),
                )
                .await
                .unwrap();
            sleep(Duration::from_millis(10)).await;
        }
        let (objects, live) = (broker.objects("tables").len(), status(&broker, "t").await.files);
        let metadata = broker.http("/iceberg/v1/namespaces/alluvion/tables/t").await.1.len();
        let now = [objects as f64, live as f64, 1024.0 * metadata as f64 / MIB];
        peaks[4 * commits / COMMITS]
            .iter_mut()
            .zip(now)
            .for_each(|(peak, now)| *peak = peak.max(now));
    }
    for (at, (name, unit)) in
        [("Objects", ""), ("Files of the current snapshot", ""), ("Metadata", "KiB")]
            .into_iter()
            .enumerate()
    {
        report
            .add(&format!("{name}, at most, in commits 7,500 to 10,000"), peaks[3][at], unit)
            .against("2,500 to 5,000", peaks[1][at])
            .at_most(1.2);
    }
}

pub const NAMES: [&str; 4] = ["table-appends", "table-upserts", "table-delay", "table-commits"];

pub async fn run(name: &str, report: &mut Report) {
    match name {
        "table-appends" => appends(report).await,
        "table-upserts" => upserts(report).await,
        "table-delay" => delay(report).await,
        _ => commits(report).await,
    }
}
