//! Mirrors of another Alluvion broker, by its Kafka port and by its bucket. `mirrors/apache.rs` has Apache Kafka
//! as the source.

mod apache;

use std::fs;

use alluvion_client::Connection;
use alluvion_harness::{
    Broker, FAST, eventually, files_under,
    kafka::{self, BROKER, Requests, set},
    transactor::Transactor,
};
use kafka_protocol::ResponseError::*;
use serde_json::{Value, json};

use crate::security::{PASSWORD, require_sasl};

pub async fn started() -> Broker {
    Broker::started(&[FAST, &["l0.window.ms=1", "offsets.topic.num.partitions=1"]].concat()).await
}

async fn write(broker: &Broker, topic: &str, lines: &str) {
    let output = broker.try_cli(&["produce", topic], lines.as_bytes()).await;
    assert!(output.status.success(), "{output:?}");
}

async fn status(broker: &Broker) -> Value {
    broker.cli_json("mirror status m").await
}

/// Waits until both brokers show the same at both isolation levels.
async fn agree(source: &Broker, mirror: &Broker, topic: &str) {
    for level in ["read_committed", "read_uncommitted"] {
        let arguments = ["consume", topic, "--output", "json", "--isolation", level];
        let expected = source.try_cli(&arguments, b"").await;
        assert!(expected.status.success(), "{expected:?}");
        eventually("the mirror has the same records", async || {
            mirror.try_cli(&arguments, b"").await == expected
        })
        .await;
    }
}

pub async fn transactor(connection: &mut Connection, id: &str) -> Transactor {
    let mut transactor = Transactor::new(id, "t", true);
    eventually("it has begun", async || {
        transactor.coordinator(connection).await.is_ok()
            && transactor.init(connection).await.is_ok()
    })
    .await;
    transactor
}

/// Topic `t` gets plain records, a committed and an aborted transaction, and one that stays open. Then its
/// first record is deleted.
async fn fill(source: &Broker) -> (Transactor, Connection) {
    source.cli("topic create t --config max.message.bytes=5000").await;
    write(source, "t", "a\nb\nc\n").await;
    let mut connection = source.connect().await;
    let mut writer = transactor(&mut connection, "x").await;
    for (value, end) in [("committed", Some(true)), ("aborted", Some(false)), ("open", None)] {
        writer.write(&mut connection, 0, value).await.unwrap();
        if let Some(commits) = end {
            writer.end(&mut connection, commits).await.unwrap();
        }
    }
    source.cli("topic trim t --partition 0 --offset 1 --yes").await;
    (writer, connection)
}

async fn offset_of(broker: &Broker, group: &str) -> Value {
    let described = broker.try_cli(&["group", "describe", group, "--output", "json"], b"").await;
    serde_json::from_slice::<Value>(&described.stdout).unwrap_or_default()["partitions"][0]["offset"].clone()
}

#[tokio::test]
async fn a_mirror_follows_its_source_until_it_is_promoted() {
    let (mut source, here) = tokio::join!(started(), started());
    // Its leader epochs get ahead of a new cluster's.
    source.stop().await;
    source.start().await;
    let (mut writer, mut there) = fill(&source).await;
    set(&mut there, (BROKER, ""), &[("log.retention.ms", "-1")]).await.unwrap();
    assert_eq!(
        there.produce("t", 0, kafka::sequenced(7, 0, "theirs")).await.unwrap().error_code,
        0
    );
    source.cli("consume t --group g --count 2").await;
    source.cli("consume t --share-group s --count 1").await;
    source.cli("topic create taken --config segment.bytes=2000000").await;
    here.cli("topic create taken").await;

    let create = format!("mirror create m --from {}", source.address());
    let plan = here.cli_json(&format!("{create} --dry-run")).await;
    let taken = &plan["topics"][1];
    assert_eq!(
        [&plan["groups"], &taken["clashes_with"], &taken["ignored_settings"]],
        [&json!(["g", "s"]), &json!("taken"), &json!(["segment.bytes"])]
    );
    assert_eq!(here.cli_json("mirror list").await, json!([]));
    here.cli(&create).await;
    here.cli("mirror status m --wait").await;
    agree(&source, &here, "t").await;
    let mut connection = here.connect().await;
    let ours = || kafka::sequenced(7, 0, "ours");
    assert_eq!(
        connection.produce("t", 0, ours()).await.unwrap().error_code,
        NotEnoughReplicas.code()
    );
    here.cli("topic alter t --config storage.mode=object").await;

    write(&source, "new", "n\n").await;
    source.cli("topic add-partitions t --count 1").await;
    source.cli("topic trim t --partition 0 --offset 2 --yes").await;
    eventually("the group follows", async || offset_of(&here, "g").await == 3).await;
    here.cli("mirror pause m").await;
    source.cli("group reset-offsets g --topic t --partition 0 --to 2 --yes").await;
    here.cli("mirror resume m").await;
    eventually("it follows a reset", async || offset_of(&here, "g").await == 2).await;
    agree(&source, &here, "new").await;
    source.cli("topic delete new --yes").await;
    assert!(here.cli_error("mirror promote m").await.contains("--force --topics new"));
    assert_eq!(status(&here).await["topics"][0]["state"], "gone");
    assert_eq!(here.cli("consume new").await, "n\n");
    here.cli("topic delete new --yes").await;

    assert!(here.cli_error("mirror promote m").await.contains("open transaction"));
    writer.end(&mut there, true).await.unwrap();
    assert_eq!(here.cli_json("mirror promote m").await["promoted"], json!(["t"]));
    agree(&source, &here, "t").await;
    assert_eq!(offset_of(&here, "s").await, offset_of(&source, "s").await);
    let described = here.cli("topic describe t").await;
    assert!(
        ["5000", "-1", "object"].iter().all(|it| described.contains(it))
            && !described.contains("mirror"),
        "{described}"
    );

    let (end, mut connection) = (there.offset_at("t", 0, -1).await.unwrap(), here.connect().await);
    assert_eq!(connection.produce("t", 0, ours()).await.unwrap().base_offset, end.offset);
    assert!(connection.offset_at("t", 0, -1).await.unwrap().leader_epoch > end.leader_epoch);
    let asked = message!(OffsetForLeaderEpochRequest { topics: [{ topic: "t", partitions: [{ leader_epoch: end.leader_epoch }] }] });
    assert_eq!(
        connection.call(4, &asked).await.unwrap().topics[0].partitions[0].end_offset,
        end.offset
    );
    write(&source, "t", "late\n").await;
    eventually("a late write is noted", async || {
        status(&here).await["notes"].to_string().contains("1 offset ")
    })
    .await;
}

#[tokio::test]
async fn a_forced_promotion_aborts_what_is_open_and_the_login_stays_out_of_the_bucket() {
    let (mut source, mut here) = tokio::join!(started(), started());
    fill(&source).await;
    source.stop().await;
    require_sasl(&mut source);
    source.start().await;
    let (create, file) =
        (format!("mirror create m --from {}", source.address()), &source.cli_arguments[1]);
    assert!(here.cli_error(&create).await.contains("cannot read the source"));
    here.cli(&format!("{create} --from-config {file}")).await;
    agree(&source, &here, "t").await;

    here.stop().await;
    fs::remove_dir_all(here.data_dir().join("raft")).unwrap();
    here.arguments.push("--restore=1".into());
    here.start().await;
    eventually("it asks for its login", async || {
        status(&here).await["problems"].to_string().contains("--from-config")
    })
    .await;
    let shown = here.cli(&format!("mirror resume m --from-config {file}")).await;
    write(&source, "t", "behind the open one\n").await;
    agree(&source, &here, "t").await;
    let stored = files_under(&here.data_dir().join("bucket"))
        .into_iter()
        .map(|it| String::from_utf8_lossy(&fs::read(it).unwrap_or_default()).into_owned());
    assert!(stored.chain([shown, here.log()]).all(|text| !text.contains(PASSWORD)));

    source.kill();
    assert!(here.cli_error("mirror promote m").await.contains("--force"));
    let said = here.cli("mirror promote m --force --yes").await;
    assert!(said.contains("aborted the open transaction that begins at offset 7 of t-0"), "{said}");
    write(&here, "t", "ours\n").await;
    assert_eq!(here.cli("consume t").await, "b\nc\ncommitted\nbehind the open one\nours\n");
}

#[tokio::test]
async fn a_partition_stops_rather_than_mix_two_histories() {
    let (mut source, here) = tokio::join!(started(), started());
    for topic in ["again", "cut", "fine"] {
        write(&source, topic, "old\n").await;
    }
    source.stop().await;
    let copy = source.folder.path().join("copy");
    assert!(
        std::process::Command::new("cp")
            .arg("-a")
            .args([source.data_dir(), copy.clone()])
            .status()
            .unwrap()
            .success()
    );
    source.start().await;
    write(&source, "cut", "lost\n").await;
    here.cli(&format!("mirror create m --from {}", source.address())).await;
    here.cli("mirror status m --wait").await;
    here.cli("mirror pause m").await;

    source.stop().await;
    fs::remove_dir_all(source.data_dir()).unwrap();
    fs::rename(copy, source.data_dir()).unwrap();
    for _ in 0..2 {
        source.start().await;
        source.stop().await;
    }
    source.start().await;
    source.cli("topic delete again --yes").await;
    for topic in ["again", "cut", "fine"] {
        write(&source, topic, "new\n").await;
        write(&source, topic, "newer\n").await;
    }
    here.cli("mirror resume m").await;
    agree(&source, &here, "fine").await;
    eventually("both have stopped", async || {
        let health = here.try_cli(&["cluster", "health"], b"").await;
        let said = String::from_utf8([health.stdout, health.stderr].concat()).unwrap();
        said.contains("again has stopped")
            && said.contains("cut-0 has stopped: the source's log was truncated at offset 1")
    })
    .await;
    assert_eq!(
        [here.cli("consume again").await, here.cli("consume cut").await],
        ["old\n", "old\nlost\n"]
    );
    here.cli("topic delete cut --yes").await;
    agree(&source, &here, "cut").await;

    let other = started().await;
    here.cli("mirror delete m --yes").await;
    let bucket = format!("file://{}/bucket", source.data_dir().display());
    for (from, cause) in [
        (other.address(), "another source"),
        (bucket, "another source"),
        (here.address(), "is this cluster"),
    ] {
        assert!(here.cli_error(&format!("mirror create m --from {from}")).await.contains(cause));
    }
    here.cli(&format!("mirror create typo --from {} --topics fien", source.address())).await;
    assert!(here.cli_error("mirror promote typo").await.contains("has no topics"));
}

#[tokio::test]
async fn another_clusters_bucket_is_read_in_place() {
    let (mut source, mut here) = tokio::join!(started(), started());
    fill(&source).await;
    let bucket = source.data_dir().join("bucket");
    eventually("the folder exists", async || !source.objects("l1").is_empty()).await;
    assert!(
        here.cli_error(&format!("mirror create m --from file://{}/l1", bucket.display()))
            .await
            .contains("no Alluvion cluster")
    );
    here.cli(&format!("mirror create m --from file://{}", bucket.display())).await;
    agree(&source, &here, "t").await;
    source.stop().await;
    let before = files_under(&bucket);
    here.cli("consume t --group g --count 2").await;
    // A restore has the offsets of the last checkpoint. One that has a later commit has this one too.
    here.cli("group reset-offsets committed-later --topic t --to start --yes").await;
    eventually("the offsets are checkpointed", async || {
        let mut bodies = here.objects("meta").into_iter().filter_map(|path| fs::read(path).ok());
        bodies.any(|it| String::from_utf8_lossy(&it).contains("committed-later"))
    })
    .await;
    assert_eq!(
        here.connect().await.produce("t", 0, kafka::batch("x")).await.unwrap().error_code,
        InvalidTopicException.code()
    );
    assert!(here.cli_error("mirror promote m --force --yes").await.contains("cannot be promoted"));
    here.cli("storage verify").await;
    assert_eq!((files_under(&bucket), here.objects("l1")), (before, Vec::new()));

    for broker in [&mut source, &mut here] {
        if broker.objects("l1").is_empty() {
            broker.stop().await;
        }
        fs::remove_dir_all(broker.data_dir().join("raft")).unwrap();
        broker.arguments.push("--restore=1".into());
    }
    tokio::join!(source.start(), here.start());
    write(&source, "t", "after the restore\n").await;
    source.cli("topic trim t --partition 0 --offset 2 --yes").await;
    agree(&source, &here, "t").await;
    assert_eq!(here.cli("consume t --group g").await, "committed\nafter the restore\n");
    write(&source, "brief", "x\n").await;
    agree(&source, &here, "brief").await;
    source.cli("topic delete brief --yes").await;
    eventually("a deletion follows", async || !here.cli("topic list").await.contains("brief"))
        .await;
    here.cli("mirror delete m --yes").await;
    assert!(here.cli_error("consume t").await.contains("does not exist"));
    assert_eq!(source.cli("consume t --count 1").await, "c\n");
}
