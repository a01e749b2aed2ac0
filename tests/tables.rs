//! Iceberg tables on real brokers: their columns, their catalog and their commands.

mod columns;
pub mod engines;
mod mirrored;
mod publishing;

use std::{fs, path::Path};

use alluvion_harness::iceberg::{Table, without_kafka};
use alluvion_harness::{Broker, FAST, eventually};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    console::{client, request},
    security::{PASSWORD, require_sasl},
};

/// The options that give a topic a table which is soon up to date.
pub const ENABLED: &str = "--config iceberg.enable=true --config iceberg.commit.interval.ms=50";
const TABLES: &str = "/iceberg/v1/namespaces/alluvion/tables";

/// Through the catalog, of a store that is a folder.
pub async fn load(broker: &Broker, name: &str) -> Table<impl Fn(&str) -> Option<Bytes> + use<>> {
    let (status, body) = broker.http(&format!("{TABLES}/{name}")).await;
    assert_eq!(status, 200, "{body}");
    let metadata = serde_json::from_str::<Value>(&body).unwrap()["metadata"].take();
    Table {
        metadata,
        get: |url: &str| fs::read(url.strip_prefix("file://")?).ok().map(Bytes::from),
    }
}

/// Waits until the table has taken all that its topic has, and returns its status.
pub async fn caught_up(broker: &Broker, name: &str) -> Value {
    let mut status = Value::Null;
    eventually(&format!("table {name} has caught up"), async || {
        let output = broker.try_cli(&["table", "describe", name, "--output", "json"], b"").await;
        status = serde_json::from_slice(&output.stdout).unwrap_or_default();
        status["lag"] == 0 && !status["committed_ms"].is_null()
    })
    .await;
    status
}

/// `options` are those of `produce`.
pub async fn produce(
    broker: &Broker,
    options: &str,
    lines: impl IntoIterator<Item = impl ToString>,
) {
    let lines = String::from_iter(lines.into_iter().map(|line| line.to_string() + "\n"));
    let output = broker
        .try_cli(
            &Vec::from_iter(["produce"].into_iter().chain(options.split(' '))),
            lines.as_bytes(),
        )
        .await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// `ending` is that of a file in the schema's format.
pub async fn register(broker: &Broker, subject: &str, ending: &str, schema: impl ToString) {
    let path = broker.folder.path().join(format!("{subject}.{ending}"));
    fs::write(&path, schema.to_string()).unwrap();
    broker.cli(&format!("schema register {subject} {}", path.display())).await;
}

async fn has_problem(broker: &Broker, words: &str) {
    eventually(words, async || broker.cli("table list").await.contains(words)).await;
}

#[tokio::test]
async fn a_table_backfills_outlives_its_topic_and_goes_when_it_is_deleted() {
    let broker = Broker::started(FAST).await;
    broker.cli("topic create my.orders --partitions 2").await;
    produce(&broker, "my.orders", 0..10).await;
    assert!(broker.cli_error("table describe my.orders").await.contains("iceberg.enable=true"));
    assert!(
        broker
            .cli_error("topic alter my.orders --config iceberg.partition.by=week(a)")
            .await
            .contains("day(COLUMN)")
    );
    broker.cli(&format!("topic alter my.orders {ENABLED}")).await;
    let status = caught_up(&broker, "my.orders").await;
    assert_eq!(
        json!([status["rows"], status["rejected"], status["state"]]),
        json!([10, 0, "active"])
    );
    let described = broker.cli("table describe my.orders").await;
    assert!(
        ["DuckDB", "Spark", "Trino", "PyIceberg", &format!("http://{}/iceberg", broker.admin_port)]
            .iter()
            .all(|it| described.contains(it))
    );
    let table = load(&broker, "my.orders").await;
    assert_eq!(table.columns(), "value:binary kafka:struct");
    assert_eq!(
        table.current().unwrap()["summary"]["alluvion.offsets"],
        status["offsets"].to_string()
    );
    assert_eq!(broker.metric("alluvion_table_rows", &["table=\"my.orders\""]).await, 10.0);
    let refused = broker.cli_error("topic alter my.orders --config iceberg.mode=upsert").await;
    assert!(refused.contains("alluvion table delete my.orders"), "{refused}");

    broker.cli("topic delete my.orders --yes").await;
    assert_eq!(broker.cli_json("table list").await[0]["state"], "kept");
    broker.cli(&format!("topic create my.orders {ENABLED} --config iceberg.mode=upsert")).await;
    produce(&broker, "my.orders --key-separator :", ["a:1", "a:2"]).await;
    has_problem(&broker, "clashes").await;
    assert!(broker.cli("cluster health").await.starts_with("warning: table my.orders"));
    assert_eq!(load(&broker, "my.orders").await.rows().unwrap().len(), 10);
    assert!(broker.cli_error("table delete my.orders").await.contains("--yes"));
    broker.cli("table delete my.orders --yes").await;
    caught_up(&broker, "my.orders").await;
    assert_eq!(
        without_kafka(load(&broker, "my.orders").await.rows().unwrap()),
        [json!({ "value": "2" })]
    );
    let old = Path::new(status["location"].as_str().unwrap().strip_prefix("file://").unwrap());
    eventually("the old table's files have gone", async || {
        alluvion_harness::files_under(old).is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_table_follows_a_store_that_has_moved() {
    let (mut broker, stores) = (Broker::new(FAST), tempfile::tempdir().unwrap());
    let [old, new] = ["old", "a new place"].map(|it| stores.path().join(it));
    broker.settings.push(format!("store={}", old.display()));
    broker.start().await;
    broker.cli(&format!("topic create t {ENABLED} --config iceberg.mode=upsert")).await;
    for lines in [&["a:1", "b:1", "c:1"][..], &["a:2"]] {
        produce(&broker, "t --key-separator :", lines).await;
        caught_up(&broker, "t").await;
    }
    let before = load(&broker, "t").await.rows().unwrap();
    broker.stop().await;
    fs::rename(old, &new).unwrap();
    broker.settings.push(format!("store={}", new.display()));
    broker.start().await;
    eventually("it can be read", async || load(&broker, "t").await.rows().is_ok()).await;
    assert_eq!((load(&broker, "t").await.rows().unwrap(), before.len()), (before, 3));
}

#[tokio::test]
async fn verify_finds_a_damaged_file_and_a_repair_gives_only_that_one_up() {
    let broker = Broker::started(FAST).await;
    broker.cli(&format!("topic create t {ENABLED}")).await;
    for lines in [0..3, 3..5] {
        produce(&broker, "t", lines).await;
        caught_up(&broker, "t").await;
    }
    assert!(broker.cli("storage verify").await.contains("0 problems"));
    let file = broker
        .objects("tables")
        .into_iter()
        .find(|it| it.extension().unwrap() == "parquet")
        .unwrap();
    let mut bytes = fs::read(&file).unwrap();
    bytes[20] ^= 1;
    fs::write(&file, bytes).unwrap();
    let found = broker.try_cli(&["storage", "verify"], b"").await;
    assert!(
        String::from_utf8_lossy(&found.stdout)
            .contains("is damaged: its checksum does not match, and had 3 rows"),
        "{found:?}"
    );
    broker.cli("storage repair --accept-loss --yes").await;
    eventually("the file has left", async || caught_up(&broker, "t").await["rows"] == 2).await;
    assert_eq!(
        without_kafka(load(&broker, "t").await.rows().unwrap()),
        ["3", "4"].map(|it| json!({ "value": it }))
    );
    assert!(broker.cli("storage verify").await.contains("0 problems"));
}

#[tokio::test]
async fn the_catalog_takes_the_consoles_logins_goes_by_acls_and_changes_nothing() {
    let mut broker =
        Broker::new(&[FAST, &["connection.failed.authentication.delay.ms=0"]].concat());
    require_sasl(&mut broker);
    broker.start().await;
    assert!(
        broker
            .try_cli(&["user", "create", "ann"], format!("{PASSWORD}ann").as_bytes())
            .await
            .status
            .success()
    );
    broker.cli("acl create --user ann --operation read --topic open").await;
    for topic in ["open", "hidden"] {
        broker.cli(&format!("topic create {topic} {ENABLED} --config iceberg.mode=upsert")).await;
        produce(&broker, topic, ["no key"]).await;
        assert_eq!(caught_up(&broker, topic).await["rejected"], 1);
    }
    assert!(broker.cli("table describe open").await.contains("TOKEN 'TOKEN'"));
    let token = BASE64_STANDARD.encode(format!("ann:{PASSWORD}ann"));
    for (method, path, token, expected) in [
        (Method::GET, "/open", &*token, 200),
        (Method::HEAD, "/open_rejected", &token, 204),
        (Method::GET, "/open", "d3Jvbmc6cGFzcw==", 401),
        (Method::GET, "/hidden", &token, 403),
        (Method::GET, "/hidden_rejected", &token, 403),
        (Method::GET, "/absent", &token, 403),
        (Method::POST, "/open", &token, 403),
        (Method::DELETE, "/open", &token, 403),
        (Method::POST, "", &token, 403),
    ] {
        let url = format!("http://{}{TABLES}{path}", broker.admin_port);
        let answer = client().request(method.clone(), url).bearer_auth(token).send().await.unwrap();
        assert_eq!(answer.status(), expected, "{method} {path}");
    }
    assert_eq!(broker.http("/iceberg/v1/config").await.0, 401);
    let as_user = |user, path| {
        request(&broker, path).basic_auth(user, Some(format!("{PASSWORD}{user}"))).send()
    };
    let listed = as_user("ann", TABLES).await.unwrap().text().await.unwrap();
    assert!(listed.contains("\"open_rejected\"") && !listed.contains("hidden"), "{listed}");
    let missing =
        as_user("admin", &format!("{TABLES}/absent")).await.unwrap().text().await.unwrap();
    assert!(missing.contains("NoSuchTableException"), "{missing}");
}

#[tokio::test]
async fn a_table_says_what_it_has_missed_and_counts_its_rows_after_a_loss() {
    let broker = Broker::started(FAST).await;
    let options = "--config iceberg.mode=upsert --config iceberg.partition.by=absent";
    broker.cli(&format!("topic create t {ENABLED} {options}")).await;
    produce(&broker, "t --key-separator :", ["a:1", "b:1", "c:1"]).await;
    caught_up(&broker, "t").await;
    let first =
        broker.objects("tables").into_iter().find(|it| it.extension().unwrap() == "parquet");
    has_problem(&broker, "no such column").await;
    broker.cli("topic alter t --config iceberg.enable=false").await;
    eventually("a paused table has no problem", async || {
        !broker.cli("table list").await.contains("problem")
    })
    .await;

    produce(&broker, "t --key-separator :", ["x:1", "y:1", "a:2", "d:1"]).await;
    broker.reconciled().await;
    broker.cli("topic trim t --offset 5 --yes").await;
    eventually("L1 has been trimmed", async || {
        broker.cli_json("storage status").await[0]["start_offset"] == 5
    })
    .await;
    broker.cli("topic alter t --config iceberg.enable=true").await;
    eventually("it has gone on", async || caught_up(&broker, "t").await["rows"] == 4).await;
    assert!(broker.cli("table describe t").await.contains("the topic deleted 2 offsets before"));

    fs::remove_file(first.unwrap()).unwrap();
    broker.cli("storage repair --accept-loss --yes").await;
    eventually("the file has left", async || caught_up(&broker, "t").await["rows"] == 2).await;
    assert_eq!(load(&broker, "t").await.rows().unwrap().len(), 2);
}

#[tokio::test]
async fn a_table_counts_what_is_deleted_after_it_was_made_though_nothing_follows() {
    let broker = Broker::started(FAST).await;
    broker.cli("topic create t --partitions 2").await;
    produce(&broker, "t --partition 0", 0..3).await;
    broker.cli("topic trim t --partition 0 --offset 3 --yes").await;
    broker.cli(&format!("topic alter t {ENABLED}")).await;
    caught_up(&broker, "t").await;
    broker.cli("topic alter t --config iceberg.enable=false").await;
    eventually("it is paused", async || {
        broker.cli_json("table list").await[0]["state"] == "paused"
    })
    .await;
    produce(&broker, "t --partition 1", 0..2).await;
    broker.cli("topic trim t --partition 1 --offset 2 --yes").await;
    broker.cli("topic alter t --config iceberg.enable=true").await;
    eventually("they are counted", async || caught_up(&broker, "t").await["missed"] == 2).await;

    produce(&broker, "t --partition 0", [3]).await;
    produce(&broker, "t --partition 1", [2]).await;
    eventually("it has gone on", async || caught_up(&broker, "t").await["rows"] == 2).await;
    assert_eq!(caught_up(&broker, "t").await["missed"], 2);
}

#[tokio::test]
async fn an_older_value_from_another_partition_does_not_bring_a_deleted_key_back() {
    let mut broker = Broker::started(FAST).await;
    broker
        .cli(&format!("topic create t --partitions 2 {ENABLED} --config iceberg.mode=upsert"))
        .await;
    let write = async |broker: &Broker, partition: i32, records: [(&str, Option<&str>, i64); 2]| {
        let lines = records.map(|(key, value, hour)| {
            let timestamp = 1_700_000_000_000 + hour * 3_600_000;
            json!({ "partition": partition, "key": key, "value": value, "timestamp": timestamp })
        });
        produce(broker, "t --input json", lines).await;
        broker.reconciled().await;
    };
    write(&broker, 1, [("gone", None, 5), ("back", None, 5)]).await;
    caught_up(&broker, "t").await;
    // The index is made again from the table's files, which have no tombstones.
    broker.stop().await;
    broker.start().await;
    write(&broker, 0, [("gone", Some("old"), 1), ("back", Some("new"), 9)]).await;
    eventually("it has taken them", async || caught_up(&broker, "t").await["rows"] != 0).await;
    let rows = load(&broker, "t").await.rows().unwrap();
    assert_eq!((rows.len(), &rows[0]["kafka"]["offset"]), (1, &json!(1)), "{rows:?}");
}
