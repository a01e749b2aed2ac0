//! `--restore`, and the `storage` commands that verify and repair, with real processes.

use std::{fs, path::PathBuf};

use alluvion_harness::{
    Broker, Cluster, FAST, Minio, eventually,
    kafka::{self, Requests},
    load::Load,
    transactor::Transactor,
};
use serde_json::Value;

/// Its exit status and all that it says.
async fn run(broker: &Broker, command: &str) -> (bool, String) {
    let output = broker.try_cli(&Vec::from_iter(command.split(' ')), b"").await;
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn key(broker: &Broker, object: &std::path::Path) -> String {
    object.strip_prefix(broker.data_dir().join("bucket")).unwrap().display().to_string()
}

fn flip(object: &PathBuf, at: usize) {
    let mut bytes = fs::read(object).unwrap();
    bytes[at] ^= 1;
    fs::write(object, bytes).unwrap();
}

async fn restart(broker: &mut Broker) {
    broker.stop().await;
    broker.start().await;
}

#[tokio::test]
async fn verify_finds_a_damaged_block_and_repair_gives_up_no_more_than_that() {
    let mut broker = Broker::started(&["offsets.topic.num.partitions=1"]).await;
    let (mut connection, mut one) = (broker.connect().await, Transactor::new("one", "t", false));
    connection.create("t", 1).await.unwrap();
    one.coordinator(&mut connection).await.unwrap();
    one.init(&mut connection).await.unwrap();
    // Three blocks, with the marker of the first one's transaction in the second.
    one.write(&mut connection, 0, &"a".repeat(300_000)).await.unwrap();
    one.end(&mut connection, false).await.unwrap();
    connection.produce("t", 0, kafka::batch("lost")).await.unwrap();
    connection.produce("t", 0, kafka::batch(&"b".repeat(600_000))).await.unwrap();
    one.write(&mut connection, 0, "kept").await.unwrap();
    one.end(&mut connection, true).await.unwrap();
    broker.settings.extend(FAST.iter().map(ToString::to_string));
    restart(&mut broker).await;
    broker.reconciled().await;
    assert!(run(&broker, "storage verify").await.0);
    let [file] = &broker.objects("l1")[..] else { panic!("one round makes one file") };
    let index = broker.cli_json(&format!("storage inspect {}", key(&broker, file))).await;
    assert_eq!(index["index"][0]["end_offset"], 6);

    let index_at = index["index"][0]["bytes"].as_u64().unwrap() as usize;
    flip(file, index_at + 10);
    assert!(run(&broker, "storage verify").await.1.contains("a repair loses nothing"));
    assert!(run(&broker, "storage repair --accept-loss").await.0);
    eventually("the file has been replaced", async || !file.exists()).await;
    let file = &broker.objects("l1")[0];

    flip(file, 700_000);
    let (is_clean, said) = run(&broker, "storage verify").await;
    assert!(
        !is_clean && said.contains("t-0, offsets 1 to 3") && said.contains(&key(&broker, file)),
        "{said}"
    );
    assert!(!run(&broker, "storage repair").await.0);
    assert!(run(&broker, "storage repair --accept-loss").await.0);
    assert_eq!(broker.cli("consume t").await, "kept\n");
    let (is_clean, said) = run(&broker, "storage verify").await;
    assert!(is_clean && said.contains("note: t-0, offsets 1 to 3: were lost"), "{said}");
    eventually("the damaged file has gone", async || !file.exists()).await;

    let orphan = file.with_file_name("000000009999");
    fs::write(&orphan, "stray").unwrap();
    let (is_clean, said) = run(&broker, "storage verify").await;
    assert!(!is_clean && said.contains("000000009999\" is an orphan"), "{said}");
}

#[tokio::test]
async fn repair_lets_collection_past_a_lost_l0_object_and_mends_the_checkpoints() {
    let mut broker = Broker::started(&["reconciler.interval.ms=1h"]).await;
    let mut connection = broker.connect().await;
    connection.create("t", 1).await.unwrap();
    for value in ["before", "lost", "after"] {
        connection.produce("t", 0, kafka::batch(value)).await.unwrap();
    }
    let mut objects = broker.objects("l0");
    objects.sort();
    let index = broker.cli_json(&format!("storage inspect {}", key(&broker, &objects[1]))).await;
    assert_eq!(
        (&index["index"][0]["topic"], &index["index"][0]["records"]),
        (&"t".into(), &1.into())
    );
    fs::remove_file(&objects[1]).unwrap();
    assert!(run(&broker, "storage repair --accept-loss").await.1.contains("again from the cache"));

    broker.stop().await;
    fs::remove_file(&objects[1]).unwrap();
    broker.settings = FAST.iter().map(ToString::to_string).collect();
    broker.start().await;
    eventually("there is a checkpoint", async || !broker.objects("meta/1/controller").is_empty())
        .await;
    assert!(run(&broker, "storage verify").await.1.contains("t-0, offsets 1 to 1"));
    assert!(run(&broker, "storage repair --accept-loss").await.0);
    assert_eq!(broker.cli("consume t").await, "before\nafter\n");
    let past_gap = broker.connect().await.fetch("t", 0, 1).await.unwrap().records.unwrap();
    assert_eq!(past_gap.len(), kafka::batch("after").len(), "the gap is not sent");
    eventually("L0 is empty", async || broker.objects("l0").is_empty()).await;

    broker.objects("meta/1/controller").iter().for_each(|checkpoint| flip(checkpoint, 10));
    assert!(run(&broker, "storage verify").await.1.contains("cannot be restored from"));
    assert!(run(&broker, "storage repair --accept-loss --yes").await.0);
    assert!(run(&broker, "storage verify").await.0);
}

#[tokio::test]
async fn a_restore_has_a_dry_run_and_refuses_what_would_do_harm() {
    let mut old = Broker::started(&[]).await;
    assert!(old.try_cli(&["produce", "t"], b"one\ntwo\n").await.status.success());
    eventually("there is a checkpoint", async || !old.objects("meta/1/controller").is_empty())
        .await;
    let store = old.data_dir().join("bucket").display().to_string();
    let mut dry_run = tokio::process::Command::new(alluvion_harness::binary());
    dry_run.args(["serve", "--store", &store, "--restore", "1", "--dry-run", "--output", "json"]);
    let report = crate::compat::program::run(&mut dry_run).await;
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["topics"][0]["name"], "t");

    let mut new = Broker::new(&[&format!("store={store}")]);
    for (arguments, reason) in [
        ("", "--restore 1"),
        ("--restore 2", "is at incarnation 1"),
        ("--restore 1", "still answers"),
    ] {
        new.arguments = arguments.split_whitespace().map(ToString::to_string).collect();
        let refusal = new.refusal().await;
        assert!(refusal.contains(reason), "{refusal}");
    }
    old.kill();
    old.arguments = new.arguments.clone();
    assert!(old.refusal().await.contains("needs an empty data directory"));
    assert!(old.objects("meta/incarnations").is_empty());

    for step in ["fenced", "topics-created", "loaded", "installed", "checkpointed"] {
        new.environment = vec![("ALLUVION_TEST_CRASH_AT".into(), format!("restore-{step}:1"))];
        new.spawn();
        assert!(!new.exited().await.success());
    }
    // An unfinished incarnation has nothing to restore, and one that took its place would be empty.
    let mut hasty = Broker::new(&[&format!("store={store}")]);
    assert!(hasty.refusal().await.contains("--restore 1"));
    hasty.settings.push("restore=2".into());
    assert!(hasty.refusal().await.contains("is unfinished"));
    new.environment.clear();
    new.start().await;
    assert!(new.try_cli(&["produce", "t"], b"three\n").await.status.success());
    // The flag is still there, and does nothing.
    restart(&mut new).await;
    assert_eq!(new.cli("consume t").await, "one\ntwo\nthree\n");
    assert_eq!(new.cli_json("cluster status").await["incarnation"], 2);
    assert!(old.refusal().await.contains("a restore has replaced"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO; make compat runs it"]
async fn three_brokers_under_load_lose_every_disk_and_no_acknowledged_record() {
    let (minio, settings) = (
        Minio::start().await,
        ["reconciler.interval.ms=2s", "metastore.checkpoint.interval.ms=2s", "gc.grace.ms=0"],
    );
    let mut cluster = Cluster::new(3, &settings).on_s3(&minio.port, "lost");
    cluster.start().await;
    cluster.brokers[0].cli("topic create events --partitions 12").await;
    let mut load = Load::start(&cluster.bootstrap(), "events", 12, 1000);
    let has_collected =
        async || cluster.brokers[0].metric("alluvion_collected_epoch", &[]).await >= 2.0;
    eventually("records are in L1 alone", has_collected).await;
    load.progresses().await;
    cluster.brokers.iter_mut().for_each(Broker::kill);
    let acknowledged = load.acks().len();
    for broker in &mut cluster.brokers {
        fs::remove_dir_all(broker.data_dir()).unwrap();
        broker.arguments = vec!["--restore".into(), "1".into()];
    }
    cluster.start().await;
    // The producer has never stopped, and sends again what it has had no answer to.
    load.progresses().await;
    load.verify().await;
    println!(
        "{acknowledged} records were acknowledged before the loss, and {} in all",
        load.acks().len()
    );
    cluster.brokers[0].cli("storage verify").await;

    cluster.brokers[0].cli("topic delete events --yes").await;
    let is_empty =
        async || minio.list("lost/l0").await.is_empty() && minio.list("lost/l1").await.is_empty();
    eventually("the bucket holds no record", is_empty).await;
}
