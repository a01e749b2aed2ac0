//! `alluvion search` against real brokers.

use std::{fs, ops::Range};

use alluvion_harness::{
    Broker, FAST, eventually,
    kafka::{self, Requests},
};
use alluvion_protocol::{
    admin::Request,
    compression::Codec,
    records::Record,
    search::{Found, Query},
};
use futures::FutureExt;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

/// A bucket is quiet after a second.
pub const SETTINGS: &[&str] = &["reconciler.interval.ms=50", "metastore.partitions=2"];
pub const CREATE: &str = "topic create logs --partitions 3 --config search.enable=true \
    --config search.sort.by=value.service,header.trace --config search.columns=value.http.status \
    --config search.fragment.rows=200";
const SERVICES: [&str; 5] = ["api", "a.*", "auth", "db", "web"];

/// One in ten is not JSON. There are 3,600 to an hour.
fn log_line(number: usize) -> Record {
    let (service, status) = (SERVICES[number % 5], [200, 404, 500][number % 3]);
    let json = json!({ "service": service, "http": { "status": status }, "number": number });
    Record {
        key: Some(format!("user-{}", number % 7).into()),
        value: Some(if number % 10 == 9 { b"\xff".into() } else { json.to_string().into() }),
        headers: vec![(b"trace".into(), Some(format!("{:04x}", number * 37 % 4096).into()))],
        timestamp: 1000 * number as i64,
        ..Record::default()
    }
}

pub async fn write_logs(broker: &Broker, numbers: Range<usize>) {
    let records = Vec::from_iter(numbers.map(log_line));
    let batches = (0..3).zip(records.chunks(records.len().div_ceil(3)));
    let batches =
        batches.map(|(index, records)| (index, kafka::batch_of(records, Codec::Lz4, None)));
    let request = kafka::produce_request("logs", batches);
    let answer = broker.connect().await.call(kafka::PRODUCE, &request).await.unwrap();
    assert!(answer.responses[0].partition_responses.iter().all(|it| it.error_code == 0));
}

/// The files, once they hold all the records and compaction is done.
pub async fn settled(broker: &Broker, topic: &str) -> Vec<Value> {
    broker.reconciled().await;
    let mut listing = Value::Null;
    eventually("the fragments have settled", async || {
        listing = broker.cli_json(&format!("search files {topic}")).await;
        listing["is_settled"] == true
    })
    .await;
    listing["files"].as_array().unwrap().clone()
}

async fn count(broker: &Broker, options: &str) -> u64 {
    broker.cli(&format!("search logs --count{options}")).await.trim().parse().unwrap()
}

#[tokio::test]
async fn a_topic_is_searched_from_its_fragments_and_says_what_that_took() {
    let broker = Broker::started(&[FAST, SETTINGS].concat()).await;
    broker.cli(CREATE).await;
    write_logs(&broker, 0..4000).await;
    assert_eq!(count(&broker, " --where value.service=api").await, 800);
    let files = settled(&broker, "logs").await;
    assert!(files.iter().any(|file| file["level"] != 0));
    for file in &files {
        let hour = |bound: &str| file[bound].as_i64().unwrap() / 3_600_000;
        assert_eq!(hour("min_timestamp"), hour("max_timestamp"));
        assert_eq!(fs::metadata(file["location"].as_str().unwrap()).unwrap().len(), file["bytes"]);
    }
    for (options, expected) in [
        ("", 4000),
        (" --where value.service=a.*", 800),
        (" --where value.service^=a", 2400),
        (" --where value.service=.*", 0),
        (" --where value.service=web", 400),
        (" --where value.service=api --where value.http.status=500", 267),
        (" --where value.number=17", 1),
        (" --where key=user-2 --until 10000", 2),
        (" --since 1970-01-01T01:00:00Z", 400),
        (" --since 2h", 0),
        (" --until 2h --limit 5", 5),
    ] {
        assert_eq!(count(&broker, options).await, expected, "{options}");
    }
    assert_eq!(
        broker.cli_json("search logs --where header.trace^=014d").await,
        json!({ "partition": 0, "offset": 9, "timestamp": 9000, "key": "user-2",
            "headers": [{ "key": "trace", "value": "014d" }], "value": { "base64": "/w==" } })
    );
    let newest = broker.cli("search logs --where value.service=db --limit 2").await;
    let expected = [3998, 3993].map(|number| log_line(number).value.unwrap());
    assert_eq!(Vec::from_iter(newest.lines().map(str::as_bytes)), expected);

    let cost = broker.cli_json("search logs -w value.service=db --until 3600000 --explain").await;
    let of = |what: &str| cost[what]["count"].as_u64().unwrap();
    assert_eq!(
        (&cost["matches"], of("fragments"), of("tail")),
        (&json!(720), files.len() as u64, 0)
    );
    let pruned = ["pruned_by_time", "pruned_by_key_range", "pruned_by_automata"].map(of);
    assert_eq!(pruned.iter().sum::<u64>() + of("opened"), of("fragments"));
    // The fragments with values that are not JSON are opened too, to count those.
    assert!(pruned[0] > 0 && 2 * pruned[1] > of("opened"), "{cost}");
    assert!(broker.cli("search logs --explain").await.ends_with("\n4000 matches\n"));
}

#[tokio::test]
async fn mistakes_get_messages_and_a_search_needs_the_right_to_read() {
    let login = ["bootstrap.user=admin", "bootstrap.password=admin-password"];
    let mut broker = Broker::new(&login);
    broker.listen = format!("SASL_PLAINTEXT://{}", broker.port);
    broker.start().await;
    let password = broker.folder.path().join("password").display().to_string();
    fs::write(&password, "admin-password").unwrap();
    let as_user =
        |name| ["--sasl-user", name, "--sasl-password-file", &password].map(String::from).into();
    broker.cli_arguments = as_user("admin");
    broker.cli(CREATE).await;
    broker.cli("topic create plain").await;
    for (command, message) in [
        ("search logs --where value.a!1", "> or >=\n  value.a!1\n         ^"),
        ("search logs --since yesterday", "expected how long ago"),
        ("search logs --since 1h --until 2h", "ends before it begins"),
        ("search logs --timeout 2m", "from 1 to 60000 ms"),
        ("search logs key=1", "each predicate with --where"),
        ("search files logs --count", "takes no option"),
        ("search plain", "set search.enable=true"),
        ("search files absent", "does not exist"),
        ("topic alter logs --config search.sort.by=service", "expected key, value, header.NAME"),
        ("topic alter logs --config search.columns=key,key", "key is named twice"),
    ] {
        let said = broker.cli_error(command).await;
        assert!(said.contains(message), "{command}: {said}");
    }
    broker.cli(&format!("user create reader --password-file {password}")).await;
    broker.cli("acl create --user reader --operation read --topic logs").await;
    broker.cli("acl create --user reader --operation describe --topic plain").await;
    broker.cli_arguments = as_user("reader");
    assert_eq!(count(&broker, "").await, 0);
    for command in ["search plain", "search files plain", "search absent"] {
        assert!(broker.cli_error(command).await.contains("allows read on the topic"));
    }
}

#[tokio::test]
async fn results_that_outgrow_memory_come_in_pages_from_a_fragment_of_several_parts() {
    let broker = Broker::started(&[FAST, SETTINGS, &["memory.limit.bytes=128MiB"]].concat()).await;
    broker.cli("topic create large --config search.enable=true").await;
    let (mut connection, mut random) = (broker.connect().await, StdRng::seed_from_u64(1));
    for number in 0..102 {
        let mut value = vec![0; 100 << 10];
        random.fill_bytes(&mut value[..100 << 10]);
        let record = Record { value: Some(value), timestamp: number, ..kafka::keyed("k") };
        let request =
            kafka::produce_request("large", [(0, kafka::batch_of(&[record], Codec::Lz4, None))]);
        connection.send(kafka::PRODUCE, &request).await.unwrap();
    }
    for _ in 0..102 {
        assert_eq!(connection.produced().await.unwrap().error_code, 0);
    }
    let files = settled(&broker, "large").await;
    assert!(files.len() == 1 && files[0]["bytes"].as_u64() > Some(8 << 20), "{files:?}");
    let lines = |text: String| Vec::from_iter(text.lines().map(|it| it.parse::<Value>().unwrap()));
    let found = lines(broker.cli("search large --since 85 --output json").await);
    let consumed = lines(broker.cli("consume large --offset 85 --output json").await);
    assert_eq!((found.len(), consumed.len()), (17, 17));
    assert!(found.iter().rev().zip(&consumed).all(|(a, b)| a["value"] == b["value"]));
    assert!(broker.metric("alluvion_searches_total", &[]).await > 3.0);
}

#[tokio::test]
async fn records_that_are_too_large_for_a_fragment_are_read_from_the_log() {
    let broker = Broker::started(&[FAST, SETTINGS, &["memory.limit.bytes=160MiB"]].concat()).await;
    broker
        .cli("topic create t --config search.enable=true --config search.sort.by=key,value.a")
        .await;
    let mut connection = broker.connect().await;
    let record = |timestamp, key: &str, padding, headers| Record {
        key: Some(key.into()),
        value: Some(format!(r#"{{"a":"{key}","b":"{}"}}"#, "x".repeat(padding)).into()),
        headers: vec![(b"h".into(), Some(key.into())); headers],
        timestamp,
        ..Record::default()
    };
    let records = [
        record(0, "beyond", 11 << 20, 1),
        record(1, "small", 1, 1),
        record(2, "wide", 1, 10_001),
        record(3, "large", 9 << 20, 1),
    ];

    for record in records.chunks(1) {
        let batch = kafka::batch_of(record, Codec::Lz4, None);
        connection.produce("t", 0, batch).await.unwrap();
    }
    for is_indexed in [false, true] {
        if is_indexed {
            settled(&broker, "t").await;
        }
        for predicate in ["key=large", "header.h=wide", "value.a=small"] {
            let count =
                broker.cli(&format!("search t --since 1 --count --where {predicate}")).await;
            assert_eq!(count, "1\n", "{predicate}");
        }
        let refusal = broker.cli_error("search t --until 2 --where key=small").await;
        assert!(refusal.contains("offset 0 of partition 0 is too large"), "{refusal}");
    }
    let found = broker.cli("search t --limit 1 --where key=large").await;
    assert!(Some(found.trim_end().as_bytes()) == records[3].value.as_deref());
}

#[tokio::test]
async fn a_damaged_fragment_is_named_and_a_repair_builds_it_again() {
    let broker = Broker::started(&[FAST, SETTINGS].concat()).await;
    broker.cli(CREATE).await;
    write_logs(&broker, 0..300).await;
    let path = settled(&broker, "logs").await[0]["location"].as_str().unwrap().to_owned();
    assert_eq!(broker.cli_json("storage verify").await["problems"], 0);
    let (mut bytes, key) = (fs::read(&path).unwrap(), &path[path.rfind("search/").unwrap()..]);
    bytes[10] ^= 1;
    fs::write(&path, bytes).unwrap();
    let damaged = format!("object {key} is damaged");
    assert!(broker.cli_error("search logs --where value.service^=").await.contains(&damaged));
    let orphan = broker.data_dir().join("bucket/search/stray");
    fs::write(&orphan, "").unwrap();
    let report =
        String::from_utf8(broker.try_cli(&["storage", "verify"], b"").await.stdout).unwrap();
    assert!(
        report.contains(&damaged) && report.contains("\"search/stray\" is an orphan"),
        "{report}"
    );
    fs::remove_file(orphan).unwrap();
    assert!(broker.cli("storage repair --accept-loss").await.contains("indexed again"));
    assert_eq!(count(&broker, " --where value.service^=").await, 270);
    settled(&broker, "logs").await;
    assert_eq!(broker.cli_json("storage verify").await["problems"], 0);
}

async fn survives_a_crash_at(step: &str) {
    let mut broker = Broker::started(&[FAST, SETTINGS].concat()).await;
    broker.cli(&CREATE.replace("enable=true", "enable=false")).await;
    write_logs(&broker, 0..900).await;
    broker.stop().await;
    broker.environment.push(("ALLUVION_TEST_CRASH_AT".into(), format!("{step}:3")));
    broker.start().await;
    broker.try_cli(&["topic", "alter", "logs", "--config", "search.enable=true"], b"").await;
    broker.exited().await;
    assert!(broker.log().contains(&format!("crashing as planned step=\"{step}\"")));
    broker.environment.clear();
    broker.start().await;
    assert_eq!(count(&broker, " --where value.service=api").await, 180);
    let files = settled(&broker, "logs").await;
    assert_eq!(files.iter().filter_map(|file| file["rows"].as_u64()).sum::<u64>(), 900);
    eventually("nothing dead stays", async || broker.objects("search").len() == files.len()).await;
}

#[tokio::test]
async fn each_record_is_found_once_after_a_crash_at_any_step() {
    let steps = ["search-registered", "search-uploaded", "search-committed"];
    futures::future::join_all(steps.map(survives_a_crash_at)).await;
}

#[tokio::test]
async fn clients_that_do_not_read_their_results_hold_no_other_search_up() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    broker.cli("topic create logs --config search.enable=true").await;
    let value = Some(vec![b'x'; 6 << 20]);
    let batch = kafka::batch_of(&[Record { value, ..Record::default() }], Codec::Zstd, None);
    assert_eq!(broker.connect().await.produce("logs", 0, batch).await.unwrap().error_code, 0);
    let (mut stalled, query) = (Vec::new(), Query { topic: "logs".into(), ..Query::default() });
    for _ in 0..4 {
        let mut connection = broker.connect().await;
        // One poll sends the request.
        assert!(
            connection.admin::<Found>(&Request::Search(query.clone())).now_or_never().is_none()
        );
        stalled.push(connection);
    }
    eventually("all have begun", async || {
        broker.metric("alluvion_searches_total", &[]).await == 4.0
    })
    .await;
    assert_eq!(count(&broker, " --timeout 25s").await, 1);
}
