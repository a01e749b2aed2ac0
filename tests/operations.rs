//! What operators run beside a cluster: a restore drill, a benchmark, a debug bundle and scrapes.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use alluvion_harness::{Authority, Broker, FAST, files_under};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    security::{PASSWORD, require_sasl},
    tables::produce,
};

fn contents(folder: &Path) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    files_under(folder).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[tokio::test]
async fn a_drill_serves_a_copy_or_the_bucket_itself_and_changes_neither() {
    let stores = TempDir::new().unwrap();
    let [original, copy] = ["original", "copy"].map(|name| stores.path().join(name));
    let mut production =
        Broker::started(&[FAST, &[&format!("store={}", original.display())]].concat()).await;
    produce(&production, "t", ["in L1"]).await;
    production.reconciled().await;
    production.stop().await;
    production.settings.extend(
        ["reconciler.interval.ms=1h", "gc.grace.ms=1h", "metastore.checkpoint.interval.ms=1h"]
            .map(String::from),
    );
    production.start().await;
    produce(&production, "t", ["in L0"]).await;
    production.signal("STOP");
    assert!(Command::new("cp").arg("-R").args([&original, &copy]).status().unwrap().success());
    production.signal("CONT");
    let copied = contents(&copy);

    let mut plain = Broker::new(&["restore=1", &format!("store={}", copy.display())]);
    let said = plain.refusal().await;
    assert!(said.contains("still answers") && said.contains("--drill"), "{said}");
    let drill = async |store: &Path| {
        // As if it had been given production's own settings.
        let (seeds, advertise) =
            (format!("seeds=1@{}", production.peer_port), format!("advertise={}", production.port));
        let mut drill = Broker::new(
            &[FAST, &["restore=1", &seeds, &advertise, &format!("store={}", store.display())]]
                .concat(),
        );
        drill.arguments.push("--drill".to_owned());
        drill.start().await;
        produce(&drill, "t", ["only in the drill"]).await;
        assert_eq!(drill.cli("consume t").await, "in L1\nin L0\nonly in the drill\n");
        assert!(drill.cli("storage verify").await.contains("0 problems"));
        drill.cli("topic delete t --yes").await;
        alluvion_harness::eventually("it has collected L1", async || {
            drill.metric("alluvion_collected_objects_total", &["\"l1\""]).await > 0.0
        })
        .await;
        drill.stop().await;
        assert!(files_under(&drill.data_dir()).is_empty());
    };
    tokio::join!(drill(&copy), drill(&original));
    assert!(contents(&copy) == copied);
    produce(&production, "t", ["afterwards"]).await;
    assert_eq!(production.cli("consume t").await, "in L1\nin L0\nafterwards\n");
    assert!(production.cli("storage verify").await.contains("0 problems"));
}

#[tokio::test]
async fn a_drill_outlasts_the_collection_of_l0_and_removes_what_a_killed_one_has_left() {
    let production = Broker::started(&["reconciler.interval.ms=1h"]).await;
    produce(&production, "t", ["in L0"]).await;
    let bucket = production.data_dir().join("bucket");
    let mut drill = Broker::new(&["restore=1", &format!("store={}", bucket.display())]);
    drill.arguments.push("--drill".to_owned());
    let (folder, left) = (drill.data_dir(), drill.data_dir().join("drill-killed"));
    fs::create_dir_all(&left).and_then(|()| fs::write(left.join("lock"), "")).unwrap();
    let collect = async {
        let has_begun = async || {
            files_under(&folder).iter().any(|it| it.to_string_lossy().contains("/written/l0/"))
        };
        alluvion_harness::eventually("it has L0", has_begun).await;
        production.objects("l0").into_iter().for_each(|path| fs::remove_file(path).unwrap());
    };
    tokio::join!(drill.start(), collect);
    assert_eq!((drill.cli("consume t").await.as_str(), left.exists()), ("in L0\n", false));
}

#[tokio::test]
async fn a_benchmark_counts_what_it_has_moved_and_leaves_no_topic() {
    let broker = Broker::started(&[]).await;
    let figures = broker.cli_json("bench --duration 3s --max-bytes 6MiB --partitions 3").await;
    let number = |name: &str| figures[name].as_f64().unwrap();
    let produced = broker.metric("alluvion_produced_bytes_total", &[]).await;
    assert!(
        (1.0..=produced).contains(&number("written_bytes")) && number("read_bytes") <= produced,
        "{figures}"
    );
    assert!(
        number("ack_p50_ms") <= number("ack_p99_ms") && number("puts_per_gib") > 0.0,
        "{figures}"
    );
    assert_eq!(number("read_bytes"), broker.metric("alluvion_fetched_bytes_total", &[]).await);
    assert!(broker.cli_error("bench --config retention.ms=-5").await.contains("retention.ms"));
    assert_eq!(broker.cli_json("topic list").await, serde_json::json!([]));
}

#[tokio::test]
async fn a_debug_bundle_has_status_settings_and_metrics_but_no_secret_or_record() {
    let mut broker = Broker::new(&[
        "cluster.secret=among-peers",
        "iceberg.catalog.uri=http://in-a-url@127.0.0.1:1/c?user=a@b&token=in-a-query",
    ]);
    require_sasl(&mut broker);
    broker.start().await;
    broker.cli("topic create t --config retention.ms=7d").await;
    produce(&broker, "t", ["in-a-record"]).await;
    let path = broker.folder.path().join("bundle.json");
    let command = format!("debug bundle {}", path.display());
    assert_eq!(broker.cli_json(&command).await["missing_parts"], 0);
    assert!(broker.cli_error(&command).await.contains("cannot create"));

    let text = fs::read_to_string(path).unwrap();
    for secret in ["among-peers", "in-a-url", "in-a-query", "in-a-record", PASSWORD] {
        assert!(!text.contains(secret), "{secret}");
    }
    let bundle: Value = serde_json::from_str(&text).unwrap();
    let own = &bundle["brokers"]["1"];
    assert_eq!(bundle["cluster"]["brokers"][0]["release"], env!("CARGO_PKG_VERSION"));
    assert_eq!(bundle["topics"]["t"]["retention.ms"], "604800000");
    assert_eq!(own["settings"]["iceberg.catalog.uri"], "http://127.0.0.1:1/c");
    assert_eq!(
        (&own["settings"]["cluster.secret"], &own["partitions"][0]["end_offset"]),
        (&"hidden".into(), &1.into())
    );
    assert!(
        own["metrics"].as_array().unwrap().contains(&"alluvion_produced_records_total 1".into())
    );
}

#[tokio::test]
async fn metrics_have_the_busiest_topics_and_the_certificates_end() {
    let authority = Authority::new();
    let mut broker = Broker::new(&["metrics.max.topics=2", "peer.ssl=true"]);
    broker.settings.extend(authority.settings("broker"));
    broker.start().await;
    for (topic, records) in [("a", 30), ("b", 1), ("c", 20)] {
        produce(&broker, topic, 0..records).await;
    }
    broker.cli("consume c").await;
    let of = async |name: &str, topic: &str| {
        broker.metric(&format!("alluvion_topic_{name}_total"), &[&format!("\"{topic}\"")]).await
    };
    for (topic, records) in [("a", 30.0), ("b", 0.0), ("c", 20.0)] {
        assert_eq!(of("produced_records", topic).await, records);
    }
    assert_eq!(
        [of("fetched_bytes", "a").await, of("fetched_bytes", "c").await],
        [0.0, of("produced_bytes", "c").await]
    );
    broker.cli("topic delete a --yes").await;
    assert_eq!([of("produced_records", "a").await, of("produced_records", "b").await], [0.0, 1.0]);
    let end = rcgen::CertificateParams::default().not_after.unix_timestamp();
    assert_eq!(
        broker.metric("alluvion_certificate_expiry_timestamp_seconds", &[]).await,
        end as f64
    );
}
