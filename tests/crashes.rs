//! A real broker is killed between every two steps of its protocols, and its files are damaged.

use std::fs;

use alluvion_harness::{
    Broker, FAST, eventually,
    kafka::{self, Requests},
    load::Load,
};
use alluvion_storage::l1;
use kafka_protocol::ResponseError;

fn crashing_at(step: &str, count: u32) -> Broker {
    let mut broker = Broker::new(&[FAST, &["l0.window.ms=20", "l0.write.behind.ms=20"]].concat());
    broker.environment.push(("ALLUVION_TEST_CRASH_AT".into(), format!("{step}:{count}")));
    broker
}

async fn recover(broker: &mut Broker, step: &str) {
    broker.exited().await;
    assert!(broker.log().contains(&format!("crashing as planned step=\"{step}\"")));
    broker.environment.clear();
    broker.start().await;
}

/// The number of records in the L1 files, live or not.
fn records_in_l1(broker: &Broker) -> usize {
    let extents = broker
        .objects("l1")
        .into_iter()
        .filter_map(|path| l1::open_directory(&fs::read(path).ok()?).ok());
    extents.flatten().map(|extent| (extent.end_offset.0 - extent.base_offset.0) as usize).sum()
}

async fn survives_a_crash_at(step: &str, count: u32) {
    let mut broker = crashing_at(step, count);
    broker.start().await;
    let mode = if step == "write-copied" { "replicated" } else { "object" };
    broker.cli(&format!("topic create t --partitions 3 --config storage.mode={mode}")).await;
    let mut load = Load::start(&broker.address(), "t", 3, 1000);
    recover(&mut broker, step).await;
    load.progresses().await;
    load.finish().await;
    let sent = load.acks().len();
    eventually("nothing dead stays", async || {
        broker.objects("l0").is_empty() && records_in_l1(&broker) == sent
    })
    .await;
    broker.kill();
    broker.start().await;
    load.verify().await;
}

macro_rules! crash_tests {
    ($($name:ident: $($step:literal $count:literal),*;)*) => {$(
        #[tokio::test]
        async fn $name() {
            tokio::join!($(survives_a_crash_at($step, $count)),*);
        }
    )*};
}

crash_tests! {
    durable_and_once_through_the_write_path:
        "write-granted" 1, "write-sealed" 5, "write-uploaded" 5, "write-committed" 14;
    durable_and_once_through_write_behind: "write-copied" 1;
    durable_and_once_through_the_reconciler:
        "reconcile-registered" 2, "reconcile-uploaded" 2, "reconcile-committed" 2, "reconcile-advanced" 2;
    durable_and_once_until_an_epoch_is_fenced:
        "collect-epoch-raised" 3, "collect-reported" 2, "collect-fenced" 2;
    durable_and_once_until_an_epoch_is_deleted:
        "checkpoint-written" 9, "collect-listed" 3, "collect-deleted" 2;
}

#[tokio::test]
async fn nothing_dead_stays_after_a_crash_while_the_last_topic_is_deleted() {
    let crash = async |step| {
        let mut broker = crashing_at(step, 1);
        broker.start().await;
        broker.try_cli(&["produce", "t"], b"one\ntwo\n").await;
        broker.reconciled().await;
        broker.try_cli(&["topic", "delete", "t", "--yes"], b"").await;
        recover(&mut broker, step).await;
        eventually("the bucket has drained", async || {
            broker.objects("l0").is_empty() && broker.objects("l1").is_empty()
        })
        .await;
    };
    tokio::join!(crash("collect-topic-dropped"), crash("collect-l1-deleted"));
}

#[tokio::test]
async fn a_crash_just_after_the_marker_is_written_still_founds_the_cluster() {
    let mut broker = crashing_at("start-marker-written", 1);
    broker.spawn();
    recover(&mut broker, "start-marker-written").await;
    assert!(broker.cli("topic create t").await.starts_with("created t"));
}

#[tokio::test]
async fn nothing_dead_stays_of_a_file_that_a_crash_left_half_written() {
    let mut broker = Broker::new(&[]);
    let folder = broker.data_dir().join("bucket/l1/1/0");
    fs::create_dir_all(&folder).and(fs::write(folder.join("000000000000#1"), "half")).unwrap();
    broker.start().await;
    eventually("it has been removed", async || broker.objects("l1").is_empty()).await;
}

#[tokio::test]
async fn the_view_is_rebuilt_from_snapshot_and_log_if_it_is_deleted_or_damaged() {
    let mut broker =
        Broker::started(&["reconciler.interval.ms=20", "l0.window.ms=5", "metastore.partitions=1"])
            .await;
    broker.cli("topic create t --partitions 12").await;
    let mut load = Load::start(&broker.address(), "t", 12, 500);
    // Enough commits for the metastore's log to have been trimmed.
    let snapshots = async || {
        broker.metric("alluvion_raft_snapshot_bytes_bucket", &["le=\"+Inf\""]).await
            - broker.metric("alluvion_raft_snapshot_bytes_bucket", &["le=\"4096\""]).await
    };
    eventually("the metastore has a snapshot", async || snapshots().await > 0.0).await;
    load.finish().await;
    broker.reconciled().await;
    let sled = broker.data_dir().join("sled");
    let harms: [&dyn Fn(); 3] = [&|| {}, &|| fs::remove_dir_all(&sled).unwrap(), &|| {
        fs::write(sled.join("db"), [7; 9999]).unwrap()
    }];
    for harm in harms {
        broker.stop().await;
        harm();
        broker.start().await;
        load.verify().await;
    }
}

#[tokio::test]
async fn damage_is_an_error_also_in_the_raft_log() {
    let mut broker = Broker::started(&[]).await;
    broker.try_cli(&["produce", "t"], b"acknowledged\n").await;
    broker.kill();
    let files =
        fs::read_dir(broker.data_dir().join("raft")).unwrap().map(|entry| entry.unwrap().path());
    let path =
        files.filter(|path| path.extension().is_some_and(|kind| kind == "raftlog")).max().unwrap();
    let mut log = fs::read(&path).unwrap();
    let end = log.iter().rposition(|byte| *byte != 0).unwrap();
    log[end / 2..end].fill(0);
    fs::write(path, log).unwrap();
    assert!(broker.refusal().await.contains("cannot open the Raft log: it is damaged"));
}

#[tokio::test]
async fn a_lost_object_holds_back_only_its_own_partition() {
    let mut broker = Broker::started(&["reconciler.interval.ms=1h", "l0.window.ms=5"]).await;
    let mut connection = broker.connect().await;
    connection.create("t", 2).await.unwrap();
    for partition in [0, 0, 0, 1] {
        connection.produce("t", partition, kafka::batch(&"x".repeat(1000))).await.unwrap();
    }
    broker.stop().await;
    fs::remove_file(&broker.objects("l0")[0]).unwrap();
    broker.settings =
        vec!["reconciler.interval.ms=50".into(), "reconciler.round.bytes=2000".into()];
    broker.start().await;
    eventually("the other is in L1", async || {
        broker.cli_json("storage status").await[1]["reconciled_offset"] == 1
    })
    .await;
}

#[tokio::test]
async fn damage_is_an_error_that_names_the_object() {
    let damage = async |tier, size, harm: fn(&mut Vec<u8>)| {
        let mut broker = Broker::started(&["reconciler.interval.ms=1h"]).await;
        let mut connection = broker.connect().await;
        connection.create("t", 1).await.unwrap();
        for _ in 0..3 {
            connection
                .send(
                    kafka::PRODUCE,
                    &kafka::produce_request("t", [(0, kafka::batch(&"x".repeat(size)))]),
                )
                .await
                .unwrap();
        }
        for _ in 0..3 {
            connection.produced().await.unwrap();
        }
        broker.stop().await;
        broker.settings = FAST.iter().map(ToString::to_string).collect();
        if tier == "l1" {
            broker.start().await;
            eventually("L0 is empty", async || broker.objects("l0").is_empty()).await;
            broker.stop().await;
        }
        let path = broker.objects(tier).remove(0);
        let (whole, key) = (
            fs::read(&path).unwrap(),
            path.strip_prefix(broker.data_dir().join("bucket")).unwrap().to_str().unwrap(),
        );
        let mut damaged = whole.clone();
        harm(&mut damaged);
        if damaged.is_empty() { fs::remove_file(&path) } else { fs::write(&path, damaged) }
            .unwrap();
        broker.start().await;

        let data = broker.connect().await.fetch("t", 0, 0).await.unwrap();
        assert_eq!(
            (data.error_code, kafka::records(&data).len()),
            (ResponseError::CorruptMessage.code(), 0)
        );
        assert!(broker.log().contains(key) && broker.cli("storage status").await.contains(key));
        assert!(!broker.try_cli(&["consume", "t"], b"").await.status.success());
        if tier == "l0" {
            eventually("the partition is named", async || {
                broker.cli("storage status").await.contains("t-0: holds the collection")
            })
            .await;
            assert_eq!(broker.cli_json("storage status").await[0]["reconciled_offset"], 0);
        }
        fs::create_dir_all(path.parent().unwrap()).and(fs::write(&path, whole)).unwrap();
        assert_eq!(broker.connect().await.read_all("t", 0).await.unwrap().len(), 3);
    };
    // Byte 7 is in the base offset, which Kafka's own CRC leaves out.
    tokio::join!(
        damage("l0", 100, |object| object[70] ^= 1),
        damage("l0", 100, |object| *object.last_mut().unwrap() ^= 1),
        damage("l0", 100, Vec::clear),
        damage("l1", 100, |file| file[7] ^= 1),
        damage("l1", 900_000, |file| file[7] ^= 1),
        damage("l1", 900_000, |file| file.truncate(1000)),
    );
}
