//! Share groups, with one broker and bare requests. `compat/shares.rs` has real clients.

use alluvion_client::Connection;
use alluvion_harness::share::{ACCEPT, Member, REJECT, RELEASE, RENEW};
use alluvion_harness::{
    Broker, FAST, eventually,
    kafka::{self, GROUP, Requests, set},
    transactor::Transactor,
};
use kafka_protocol::ResponseError::{self, *};
use serde_json::{Value, json};

const SETTINGS: &[&str] = &[
    "l0.window.ms=1",
    "offsets.topic.num.partitions=1",
    "group.share.min.record.lock.duration.ms=1000",
];

/// With a topic `t` of these lines, which group `g` reads from its start.
async fn start(settings: &[&str], lines: &str, configs: &[(&str, &str)]) -> Broker {
    let broker = Broker::started(&[SETTINGS, settings].concat()).await;
    broker.cli("topic create t").await;
    assert!(broker.try_cli(&["produce", "t"], lines.as_bytes()).await.status.success());
    let configs = [configs, &[("share.auto.offset.reset", "earliest")]].concat();
    set(&mut broker.connect().await, (GROUP, "g"), &configs).await.unwrap();
    broker
}

async fn join(broker: &Broker, id: &str) -> (Member, Connection) {
    let mut connection = broker.connect().await;
    let topics = connection.call(12, &message!(MetadataRequest { topics: [{ name: "t" }] })).await;
    let member = Member::new("g", id, topics.unwrap().topics[0].topic_id);
    eventually("the member has joined", async || {
        connection.call(3, &message!(FindCoordinatorRequest { key: "g" })).await.unwrap();
        connection.call(1, &member.join("t")).await.unwrap().error_code == 0
    })
    .await;
    (member, connection)
}

/// Waits for some records, and gives each as `VALUE/DELIVERIES`.
async fn take((member, leader): &mut (Member, Connection), count: i32) -> String {
    let mut taken = Vec::new();
    eventually("a record comes", async || {
        taken = member.take(leader, count).await.unwrap();
        !taken.is_empty()
    })
    .await;
    Vec::from_iter(taken.iter().map(|it| format!("{}/{}", it.value, it.count))).join(" ")
}

async fn acknowledge(
    (member, leader): &mut (Member, Connection),
    first: i64,
    types: &[i8],
) -> Result<(), ResponseError> {
    let acks = [(first, first + types.len() as i64 - 1, types)];
    member.acknowledge(leader, &acks).await.map_err(|error| *error.downcast_ref().unwrap())
}

async fn progress(broker: &Broker) -> [Value; 2] {
    let partition = &broker.cli_json("group describe g").await["partitions"][0];
    [partition["offset"].clone(), partition["lag"].clone()]
}

#[tokio::test]
async fn records_come_back_when_released_or_left_and_acknowledgements_cost_no_put() {
    let quiet = ["reconciler.interval.ms=1h", "metastore.checkpoint.interval.ms=1h"];
    let mut broker = start(&quiet, "a\nb\nc\nd\ne\n", &[]).await;
    let (mut one, mut two) = (join(&broker, "one").await, join(&broker, "two").await);
    assert_eq!(
        (take(&mut one, 3).await, take(&mut two, 9).await),
        ("a/1 b/1 c/1".into(), "d/1 e/1".into())
    );
    let puts =
        async || broker.metric("alluvion_store_requests_total", &["\"put\"", "\"l0\""]).await;
    let before = puts().await;
    assert_eq!(acknowledge(&mut two, 0, &[ACCEPT]).await, Err(InvalidRecordState));
    acknowledge(&mut one, 0, &[RELEASE, ACCEPT, RENEW]).await.unwrap();
    assert_eq!(take(&mut two, 9).await, "a/2");
    let waiting = amend!(two.0.fetch(9, &[]), { max_wait_ms: 1_000_000 });
    two.1.send(2, &waiting).await.unwrap();
    drop(one);
    let woken = two.1.receive::<kafka_protocol::messages::ShareFetchRequest>(2).await.unwrap();
    let acquired = &woken.responses[0].partitions[0].acquired_records[0];
    assert_eq!((acquired.first_offset, acquired.last_offset, acquired.delivery_count), (2, 2, 2));
    acknowledge(&mut two, 3, &[REJECT]).await.unwrap();
    assert_eq!((progress(&broker).await, puts().await), ([json!(0), json!(3)], before));

    broker.kill();
    broker.start().await;
    let mut three = join(&broker, "three").await;
    assert_eq!(take(&mut three, 9).await, "a/2 c/2 e/1");
}

#[tokio::test]
async fn a_record_that_is_rejected_or_delivered_too_often_becomes_a_dead_letter() {
    let configs = [
        ("share.record.lock.duration.ms", "1000"),
        ("share.delivery.count.limit", "2"),
        ("errors.deadletterqueue.topic.name", "dlq.t"),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    let broker =
        start(&["errors.deadletterqueue.auto.create.topics.enable=true"], "slow\nbad\n", &configs)
            .await;
    let mut one = join(&broker, "one").await;
    assert_eq!(
        (take(&mut one, 1).await, take(&mut one, 1).await.len()),
        ("slow/1".into(), "bad/1".len())
    );
    // On a busy machine its lock may run out first, and that leads to the same end.
    let _ = acknowledge(&mut one, 1, &[REJECT]).await;
    eventually("both are given up", async || {
        one.0.take(&mut one.1, 2).await.unwrap();
        progress(&broker).await == [json!(2), json!(0)]
    })
    .await;
    let letters = broker.cli("consume dlq.t --output json").await;
    let slow: Value =
        serde_json::from_str(letters.lines().find(|it| it.contains("slow")).unwrap()).unwrap();
    let header = |name: &str| {
        let mut headers = slow["headers"].as_array().unwrap().iter();
        headers.find(|it| it["key"] == format!("__dlq.errors.{name}")).unwrap()["value"].clone()
    };
    assert_eq!(["topic", "offset", "group", "delivery.count"].map(header), ["t", "0", "g", "2"]);
    assert_eq!(letters.lines().count(), 2);

    let headers = ["trace", "__value_schema_id"].map(|key| json!({ "key": key, "value": "id" }));
    let record = json!({ "value": "named", "headers": headers }).to_string();
    assert!(
        broker
            .try_cli(&["produce", "t", "--input", "json"], record.as_bytes())
            .await
            .status
            .success()
    );
    eventually("it is given up too", async || {
        one.0.take(&mut one.1, 1).await.unwrap();
        progress(&broker).await == [json!(3), json!(0)]
    })
    .await;
    let letter = broker.cli("consume dlq.t --offset 2 --output json").await;
    assert!(letter.contains("__value_schema_id") && !letter.contains("trace"), "{letter}");
}

#[tokio::test]
async fn a_group_that_reads_committed_records_waits_for_a_transaction_and_skips_an_aborted_one() {
    let broker = start(&[], "a\n", &[("share.isolation.level", "read_committed")]).await;
    let (mut one, mut writer) = (join(&broker, "one").await, broker.connect().await);
    let mut transactor = Transactor::new("x", "t", true);
    eventually("it has begun", async || {
        transactor.coordinator(&mut writer).await.is_ok()
            && transactor.init(&mut writer).await.is_ok()
    })
    .await;
    let batch = transactor.batch(0, &kafka::record("aborted"));
    transactor.send(&mut writer, 0, batch).await.unwrap();
    writer.produce("t", 0, kafka::batch("b")).await.unwrap();
    assert_eq!(take(&mut one, 9).await, "a/1");
    assert_eq!(one.0.take(&mut one.1, 9).await.unwrap(), []);
    transactor.end(&mut writer, false).await.unwrap();
    assert_eq!(take(&mut one, 9).await, "b/1");
}

#[tokio::test]
async fn locks_sessions_and_members_have_limits() {
    let limits = ["group.share.max.share.sessions=2", "group.share.max.size=2"];
    let broker =
        start(&limits, &"x\n".repeat(100), &[("share.partition.max.record.locks", "100")]).await;
    let (mut one, mut two) = (join(&broker, "one").await, join(&broker, "two").await);
    assert_eq!(take(&mut one, 500).await.split(' ').count(), 100);
    for _ in 0..20 {
        one.1.produce("t", 0, kafka::batch("y")).await.unwrap();
    }
    assert_eq!(two.0.take(&mut two.1, 500).await.unwrap(), []);
    let (mut three, mut connection) =
        (Member::new("g", "three", one.0.topic), broker.connect().await);
    assert_eq!(
        connection.call(1, &three.join("t")).await.unwrap().error_code,
        GroupMaxSizeReached.code()
    );
    let refusal = three.take(&mut connection, 1).await.unwrap_err();
    assert_eq!(refusal.downcast_ref(), Some(&ShareSessionLimitReached));
    acknowledge(&mut one, 0, &[ACCEPT; 10]).await.unwrap();
    assert_eq!(take(&mut two, 500).await.split(' ').count(), 10);
}

#[tokio::test]
async fn consume_gives_up_no_record_that_it_has_not_printed() {
    let mut cluster = alluvion_harness::Cluster::new(3, SETTINGS);
    cluster.start().await;
    let broker = &cluster.brokers[0];
    broker.cli("topic create t --partitions 6").await;
    broker.cli("group reset-offsets g --share --topic t --to start --yes").await;
    set(&mut broker.connect().await, (GROUP, "g"), &[("share.delivery.count.limit", "3")])
        .await
        .unwrap();
    let mut printed = String::new();
    for partition in ["5", "4", "3", "2", "1", "0"] {
        let arguments = ["produce", "t", "--partition", partition];
        assert!(broker.try_cli(&arguments, b"a\nb\nc\n").await.status.success());
        printed += &broker.cli("consume t --share-group g --count 1").await;
    }
    let full = tokio::process::Command::new(&broker.program)
        .args(["consume", "t", "--share-group", "g", "--count", "1", "-b", &broker.address()])
        .stdout(std::fs::File::create("/dev/full").unwrap())
        .stderr(std::process::Stdio::null())
        .status();
    assert!(!full.await.unwrap().success());
    printed += &broker.cli("consume t --share-group g").await;
    assert_eq!(printed.lines().count(), 18);
}

#[tokio::test]
async fn a_new_groups_place_is_checkpointed_at_once() {
    let broker = start(&["metastore.checkpoint.interval.ms=1h"], "a\n", &[]).await;
    let count = || broker.objects("meta/1/offsets-0").len();
    let mut one = join(&broker, "one").await;
    eventually("the group is checkpointed", async || count() == 1).await;
    take(&mut one, 1).await;
    eventually("its place is too", async || count() == 2).await;
}

#[tokio::test]
async fn the_commands_know_share_groups_and_a_restore_brings_one_back() {
    let mut broker = start(FAST, "a\nb\nc\nd\ne\n", &[]).await;
    assert_eq!(broker.cli("consume t --share-group new --count 2").await, "a\nb\n");
    assert_eq!(broker.cli("consume t --share-group new").await, "c\nd\ne\n");
    assert_eq!(broker.cli("consume t --share-group new").await, "");
    assert!(broker.cli_error("consume t --group new").await.contains("new"));
    broker.cli("group reset-offsets new --topic t --to 3 --yes").await;
    let listed =
        json!([{ "group": "new", "type": "share", "state": "Empty", "members": 0, "lag": 2 }]);
    assert_eq!(broker.cli_json("group list").await, listed);
    broker.cli("group delete new --yes").await;

    let mut one = join(&broker, "one").await;
    take(&mut one, 4).await;
    assert!(
        broker
            .cli_error("group reset-offsets g --topic t --to 3 --yes")
            .await
            .contains("has members")
    );
    broker.reconciled().await;
    acknowledge(&mut one, 0, &[ACCEPT, RELEASE, ACCEPT, ACCEPT]).await.unwrap();
    broker.stop().await;
    std::fs::remove_dir_all(broker.data_dir().join("raft")).unwrap();
    broker.arguments.push("--restore=1".into());
    broker.start().await;
    assert_eq!(take(&mut join(&broker, "two").await, 9).await, "b/2 e/1");
}
