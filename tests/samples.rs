//! What earlier builds have stored. Each folder in `samples/` is the data directory of a broker that
//! was killed, with its bucket inside, and is named after its cluster version. None is ever changed
//! once its version is released; `make sample` writes that of this build.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use alluvion_harness::{Broker, FAST, eventually, files_under, repository, transactor::Transactor};
use alluvion_metadata::controller::VERSIONS;
use kafka_protocol::messages::{
    DescribeConfigsRequest, describe_configs_request::DescribeConfigsResource,
};

/// Nothing in a sample may expire, however old it gets.
const SETTINGS: &[&str] = &[
    "super.users=User:ANONYMOUS",
    "offsets.retention.minutes=2000000000",
    "log.retention.ms=-1",
    "offsets.topic.num.partitions=1",
    "metastore.partitions=1",
];
const MAGICS: [&str; 13] = [
    "ALVK", "ALVM", "ALV0", "ALV1", "ALVI", "ALVC", "PAR1", "ALVW", "ALVX", "ALVD", "ALVH", "ALVE",
    "ALVS",
];

/// Its second listener turns ACLs on.
fn broker(settings: &[&str]) -> Broker {
    let mut broker = Broker::new(&[SETTINGS, settings].concat()).in_default_mode();
    broker.listen = format!("PLAINTEXT://{},SASL_PLAINTEXT://127.0.0.1:0", broker.port);
    broker
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

fn samples() -> Vec<PathBuf> {
    let all = fs::read_dir(repository("tests/samples")).unwrap().map(|it| it.unwrap().path());
    Vec::from_iter(all)
}

fn newest() -> PathBuf {
    repository(&format!("tests/samples/{}", VERSIONS.end()))
}

async fn produce(broker: &Broker, topic: &str, lines: &str) {
    let arguments = ["produce", topic, "--key-separator", "=", "--header", "from=sample"];
    assert!(broker.try_cli(&arguments, lines.as_bytes()).await.status.success());
}

async fn transact(broker: &Broker, value: &str, commits: bool) {
    let (mut connection, mut transactor) =
        (broker.connect().await, Transactor::new("ledger", "ledger", true));
    eventually("it has a coordinator", async || {
        transactor.coordinator(&mut connection).await.is_ok()
            && transactor.init(&mut connection).await.is_ok()
    })
    .await;
    transactor.write(&mut connection, 0, value).await.unwrap();
    transactor.end(&mut connection, commits).await.unwrap();
}

/// A restore from version 1 has no inline batch that had yet to be reconciled.
async fn check(broker: &Broker, lacks_inline: bool) {
    let read = async |topic| broker.cli(&format!("consume {topic} --key-separator =")).await;
    assert_eq!(read("events").await, "b={\"n\":2}\nc={\"n\":3}\nd={\"n\":4}\n");
    assert_eq!(read("ledger").await, "early=early\nlate=late\n");
    assert_eq!(read("table").await, "a=2\n");
    assert_eq!(read("quick").await, if lacks_inline { "a=1\n" } else { "a=1\nb=2\n" });
    let found = broker.cli_json("search events --where value.n=3 --explain").await;
    assert_eq!((&found["matches"], &found["opened"]["count"]), (&1.into(), &1.into()));
    let hit = broker.cli_json("search events --where key=d").await;
    assert_eq!((&hit["offset"], &hit["headers"][0]["value"]), (&3.into(), &"sample".into()));
    assert_eq!(broker.cli_json("group describe readers").await["partitions"][0]["offset"], 3);
    for (command, word) in [("user list", "ann"), ("acl list", "events"), ("quota list", "ann")] {
        assert!(broker.cli(command).await.contains(word), "{command}");
    }
    if broker.cli_json("cluster status").await["version"] != 1 && !lacks_inline {
        assert_eq!(broker.cli("schema get --id 1").await, "\"int\"\n");
        // The table's paths are first those of the folder that it was written in.
        let rows = async || crate::tables::load(broker, "rows").await.rows();
        eventually("the table can be read", async || rows().await.is_ok()).await;
        let values = alluvion_harness::iceberg::without_kafka(rows().await.unwrap());
        assert_eq!(values, ["1", "1", "2"].map(|it| serde_json::json!({ "value": it })));
    }
    broker.cli("storage verify").await;
}

/// A cluster keeps the default that it was founded with.
async fn has_its_own_default_mode(broker: &Broker, sample: &Path) {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name("table".into())
        .with_configuration_keys(Some(vec!["storage.mode".into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let answer = broker.connect().await.call(4, &request).await.unwrap();
    let expected = if sample.ends_with("1") { "object" } else { "object-first" };
    assert_eq!(answer.results[0].configs[0].value.as_deref(), Some(expected));
}

#[tokio::test]
async fn every_stored_data_directory_opens_whole_and_takes_more() {
    assert!(samples().contains(&newest()), "run make sample");
    for sample in samples() {
        let mut broker = broker(&[]);
        copy(&sample, &broker.data_dir());
        broker.start().await;
        check(&broker, false).await;
        has_its_own_default_mode(&broker, &sample).await;
        produce(&broker, "table", "b=3\n").await;
        assert_eq!(broker.cli("consume table").await, "2\n3\n");
    }
}

#[tokio::test]
async fn every_stored_bucket_is_restored_whole() {
    for sample in samples() {
        let mut broker = broker(&["restore=1"]);
        fs::create_dir(broker.data_dir()).unwrap();
        copy(&sample.join("bucket"), &broker.data_dir());
        broker.start().await;
        check(&broker, sample.ends_with("1")).await;
        has_its_own_default_mode(&broker, &sample).await;
    }
}

async fn fill_l1(broker: &Broker) {
    for topic in [
        "events --config search.enable=true --config search.sort.by=value.n",
        "ledger",
        "table --config cleanup.policy=compact --config max.compaction.lag.ms=1",
        "quick --config storage.mode=replicated",
    ] {
        broker.cli(&format!("topic create {topic}")).await;
    }
    produce(broker, "events", "a={\"n\":1}\nb={\"n\":2}\nc={\"n\":3}\n").await;
    produce(broker, "table", "a=1\na=2\n").await;
    produce(broker, "quick", "a=1\n").await;
    broker
        .cli(&format!("topic create rows {} --config iceberg.mode=upsert", crate::tables::ENABLED))
        .await;
    for lines in ["a=1\nb=1\nc=1\n", "a=2\n"] {
        produce(broker, "rows", lines).await;
        crate::tables::caught_up(broker, "rows").await;
    }
    transact(broker, "early", true).await;
    transact(broker, "aborted", false).await;
    assert!(
        broker.try_cli(&["user", "create", "ann"], b"a sample's password\n").await.status.success()
    );
    for command in [
        "acl create --user ann --operation read --topic events",
        "quota set --user ann --produce 1MiB",
        "group reset-offsets readers --topic events --to end --yes",
    ] {
        broker.cli(command).await;
    }
    alluvion_harness::Registry::of(broker)
        .call("POST /subjects/n/versions", &serde_json::json!({ "schema": "\"int\"" }))
        .await;
    crate::search::settled(broker, "events").await;
    broker.cli("topic trim events --partition 0 --offset 1 --yes").await;
    eventually("it is compacted", async || broker.cli("consume table").await == "2\n").await;
    eventually("L0 is collected", async || broker.objects("l0").is_empty()).await;
}

#[tokio::test]
#[ignore = "changes the repository; make sample runs it"]
async fn write() {
    let compacts = ["log.initial.task.delay.ms=0", "log.retention.check.interval.ms=200"];
    let mut broker = broker(&[FAST, &compacts].concat());
    broker.start().await;
    fill_l1(&broker).await;
    broker.stop().await;
    broker.settings.truncate(SETTINGS.len());
    broker.start().await;
    produce(&broker, "quick", "b=2\n").await;
    transact(&broker, "aborted too", false).await;
    transact(&broker, "late", true).await;
    eventually("it is committed", async || broker.cli("consume ledger").await.contains("late"))
        .await;
    produce(&broker, "events", "d={\"n\":4}\n").await;
    check(&broker, false).await;
    let witness = broker.data_dir().join("raft/witness-rewrite");
    eventually("the log has been swept", async || witness.exists()).await;
    broker.kill();

    let _ = fs::remove_dir_all(newest());
    fs::create_dir_all(newest()).unwrap();
    ["bucket", "raft"].iter().for_each(|part| copy(&broker.data_dir().join(part), &newest()));
    for file in files_under(&newest().join("raft")) {
        // Megabytes of zeros are only room for later writes.
        let bytes = fs::read(&file).unwrap();
        let end = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 64;
        fs::write(file, &bytes[..end.min(bytes.len())]).unwrap();
    }
}

#[test]
fn the_newest_has_every_format() {
    let mut found = BTreeSet::<&str>::new();
    for file in files_under(&newest()) {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        found.extend(MAGICS.iter().filter(|magic| text.contains(**magic)));
    }
    assert_eq!(found, MAGICS.into());
}

/// Under cluster version 1, fragments are written as that version's release writes them.
#[tokio::test]
async fn dotted_names_are_found_in_the_fragments_of_version_1_and_after_the_upgrade() {
    let mut broker = broker(FAST);
    copy(&repository("tests/samples/1"), &broker.data_dir());
    broker.start().await;
    broker
        .cli("topic create logs --config search.enable=true --config search.sort.by=value.a.b")
        .await;
    let lines = [r#"1={"a":{"b":"x"}}"#, r#"2={"a.b":"x"}"#, r#"3={"a.b":"y"}"#, ""].join("\n");
    let explain =
        async |text| broker.cli_json(&format!("search logs -w value.a.b={text} --explain")).await;
    produce(&broker, "logs", &lines).await;
    assert_eq!(broker.cli("search logs -w value.a.b=x --count").await, "2\n");
    eventually("it is indexed", async || explain("x").await["tail"]["count"] == 0).await;
    assert_eq!(explain("x").await["matches"], 2);
    assert_eq!(broker.cli("search logs -w value.a.b=y").await, "{\"a.b\":\"y\"}\n");
    assert!(broker.cli_error("search files logs").await.contains("alluvion cluster upgrade"));

    broker.cli("cluster upgrade --yes").await;
    assert_eq!(explain("x").await["matches"], 2);
    crate::search::settled(&broker, "logs").await;
    assert_eq!(explain("y").await["matches"], 1);
    assert_eq!(explain("z").await["opened"]["count"], 0);
}
