//! Describing and altering configs.

use alluvion_harness::kafka::batch_of;
use alluvion_harness::message::Null;
use alluvion_protocol::{compression::Codec, records::Record};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::log::{producer, record};
use crate::differential::pair::Pair;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const POLICY: &str = "cleanup.policy";
const RETENTION: &str = "retention.ms";
const SIZE: &str = "max.message.bytes";

fn description(kind: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    message!(DescribeConfigsRequest { include_synonyms: true, resources: [{
        resource_type: kind, resource_name: name, configuration_keys: Null,
        if keys.is_some() => { configuration_keys: keys.unwrap() },
    }] })
}

pub fn changes(
    kind: i8,
    name: &str,
    changes: &[(&str, i8, Option<&str>)],
) -> IncrementalAlterConfigsRequest {
    message!(IncrementalAlterConfigsRequest { resources: [{
        resource_type: kind, resource_name: name,
        configs: [for &one in changes => { name: one.0, config_operation: one.1, value: one.2 }],
    }] })
}

async fn read_back(pair: &mut Pair, case: &str) {
    let request = description(TOPIC, "a", Some(&[POLICY, RETENTION, SIZE]));
    pair.call_in(4, &format!("after {case}"), &request).await;
}

pub async fn describe(pair: &mut Pair) {
    pair.create(
        "a",
        1,
        &[(RETENTION, "1000000000"), (SIZE, "1048588"), (POLICY, "compact, delete")],
    )
    .await;
    let all = description(TOPIC, "a", None);
    pair.check("a topic", &all).await;
    pair.check("without synonyms", &amend!(all, { include_synonyms: false })).await;
    let documented =
        amend!(description(TOPIC, "a", Some(&[SIZE])), { include_documentation: true });
    pair.check("with documentation", &documented).await;
    let shared = ["num.partitions", "auto.create.topics.enable", "message.max.bytes"];
    for (case, kind, name, keys) in [
        ("some keys", TOPIC, "a", Some(&[SIZE, "no.such.key", SIZE][..])),
        ("no keys", TOPIC, "a", Some(&[])),
        ("an unknown topic", TOPIC, "unknown", None),
        ("an illegal name", TOPIC, "a b", None),
        ("this broker", BROKER, "1", Some(&shared)),
        ("all brokers", BROKER, "", Some(&shared)),
        ("another broker", BROKER, "2", None),
        ("no broker's id", BROKER, "one", None),
        (
            "a group",
            GROUP,
            "g",
            Some(&["consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"]),
        ),
        ("a nameless group", GROUP, "", None),
        ("a logger", BROKER_LOGGER, "1", Some(&["no.such.logger"])),
        ("client metrics", CLIENT_METRICS, "m", Some(&["no.such.key"])),
        ("an unknown kind", 1, "a", None),
    ] {
        pair.check(case, &description(kind, name, keys)).await;
    }
    pair.check("nothing", &message!(DescribeConfigsRequest {})).await;
}

/// Every key is offered values of every type, at the edges of most ranges.
pub async fn values(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    let keys =
        pair.call_in(4, "set-up", &description(TOPIC, "a", None)).await.results.remove(0).configs;
    let values = [
        "",
        "x",
        "TRUE",
        "false",
        "-3",
        "-2",
        "-1",
        "0",
        "1",
        " 4 ",
        "+9",
        "10",
        "18",
        "23",
        "0.5",
        "1.5",
        "1048575",
        "1048576",
        "2147483648",
        "9223372036854775808",
        "1h",
        "1MiB",
        "*",
        "0:1,1:1",
        "compact",
        "compact,compact",
        "Delete",
        "zstd",
        "none",
        "uncompressed",
        "logappendtime",
    ];
    for value in values {
        let names: Vec<_> = keys.iter().map(|key| format!("with-{}", key.name)).collect();
        let request = message!(CreateTopicsRequest { timeout_ms: 30_000, validate_only: true, topics: [
            for (key, name) in keys.iter().zip(&names) => {
                name: name.as_str(), num_partitions: 1, replication_factor: 1,
                configs: [{ name: key.name.as_str(), value: value }],
            }
        ] });
        pair.call_in(4, &format!("{value:?}"), &request).await;
    }
}

pub async fn replace(pair: &mut Pair) {
    pair.create("a", 1, &[(SIZE, "5000")]).await;
    for (case, kind, names, configs) in [
        (
            "plain",
            TOPIC,
            &["a"][..],
            &[(RETENTION, Some("1000000000")), (POLICY, Some("compact"))][..],
        ),
        ("a null value", TOPIC, &["a"], &[(RETENTION, None), (SIZE, Some("6000"))]),
        ("a bad value", TOPIC, &["a"], &[(RETENTION, Some("soon")), (SIZE, Some("7000"))]),
        ("an unknown key", TOPIC, &["a"], &[("no.such.key", Some("1"))]),
        ("a key twice", TOPIC, &["a"], &[(SIZE, Some("1")), (SIZE, Some("2"))]),
        ("unknown topics", TOPIC, &["unknown", "a b", ""], &[(SIZE, Some("1"))]),
        ("an unknown kind", 1, &["a"], &[]),
        ("no keys", TOPIC, &["a"], &[]),
        ("nothing", TOPIC, &[], &[]),
    ] {
        let request = message!(AlterConfigsRequest { resources: [for &name in names => {
            resource_type: kind, resource_name: name,
            configs: [for &(name, value) in configs => { name: name, value: value }],
        }] });
        pair.check(
            &format!("{case}, only validated"),
            &amend!(request.clone(), { validate_only: true }),
        )
        .await;
        read_back(pair, &format!("validating {case}")).await;
        pair.check(case, &request).await;
        read_back(pair, case).await;
    }
}

pub async fn change(pair: &mut Pair) {
    pair.create("a", 1, &[(SIZE, "5000")]).await;
    for (case, operations) in [
        ("set", &[(RETENTION, SET, Some("1000000000"))][..]),
        ("delete", &[(SIZE, DELETE, None)]),
        ("delete what is not set", &[(SIZE, DELETE, Some("1")), ("no.such.key", DELETE, None)]),
        ("append to a default", &[(POLICY, APPEND, Some("compact"))]),
        ("append again", &[(POLICY, APPEND, Some("compact,delete"))]),
        ("append a bad value", &[(POLICY, APPEND, Some("x"))]),
        ("subtract", &[(POLICY, SUBTRACT, Some("delete,x"))]),
        ("subtract the last", &[(POLICY, SUBTRACT, Some("compact"))]),
        ("append to nothing", &[(POLICY, APPEND, Some("delete"))]),
        ("append to a number", &[(RETENTION, APPEND, Some("1"))]),
        ("append to an unknown key", &[("no.such.key", APPEND, Some("1"))]),
        ("set null", &[(RETENTION, SET, None)]),
        ("a bad value", &[(SIZE, SET, Some("6000")), (RETENTION, SET, Some("soon"))]),
        ("an unknown key", &[("no.such.key", SET, Some("1"))]),
        ("a key twice", &[(SIZE, SET, Some("1")), (SIZE, DELETE, None)]),
        ("an unknown operation", &[(SIZE, 9, Some("1"))]),
        (
            "lags that cross",
            &[("min.compaction.lag.ms", SET, Some("9")), ("max.compaction.lag.ms", SET, Some("5"))],
        ),
        ("no keys", &[]),
    ] {
        pair.check(case, &changes(TOPIC, "a", operations)).await;
        read_back(pair, case).await;
    }
    let small = [(SIZE, SET, Some("10"))];
    pair.check("only validated", &amend!(changes(TOPIC, "a", &small), { validate_only: true }))
        .await;
    let mut twice = changes(TOPIC, "a", &small);
    twice.resources.extend(twice.resources.clone());
    pair.check("a topic twice", &twice).await;
    pair.check("an unknown topic", &changes(TOPIC, "unknown", &small)).await;
    pair.check("a nameless topic", &changes(TOPIC, "", &small)).await;
    pair.check("an unknown kind", &changes(1, "a", &small)).await;
    pair.append("a", 0, pair.plain(&[0])).await;
    pair.check("a limit", &changes(TOPIC, "a", &small)).await;
    pair.append("a", 0, pair.plain(&[0])).await;

    let default = changes(BROKER, "", &[("message.max.bytes", SET, Some("5000"))]);
    pair.check("a broker's", &amend!(default, { validate_only: true })).await;
    let session = "consumer.session.timeout.ms";
    for (case, operation, value) in
        [("too short", SET, Some("1")), ("set", SET, Some("700000")), ("deleted", DELETE, None)]
    {
        let case = format!("a group's session, {case}");
        pair.check(&case, &changes(GROUP, "g", &[(session, operation, value)])).await;
        pair.call_in(4, &case, &description(GROUP, "g", Some(&[session]))).await;
    }
}

/// Every key of a group is offered values at the edges of most ranges.
pub async fn groups(pair: &mut Pair) {
    let keys =
        pair.call_in(4, "all keys", &description(GROUP, "g", None)).await.results.remove(0).configs;
    let values = [
        "",
        "x",
        "true",
        "-1",
        "0",
        "1",
        "2",
        "3",
        "11",
        "100",
        "4000",
        "4001",
        "5000",
        "15000",
        "15001",
        "45000",
        "60001",
        "earliest",
        "by_duration:PT1H",
        "by_duration:1h",
        "read_committed",
        "sticky",
    ];
    for (key, value) in keys.iter().flat_map(|key| values.map(|value| (key.name.as_str(), value))) {
        let request = changes(GROUP, "g", &[(key, SET, Some(value))]).with_validate_only(true);
        pair.call_in(1, &format!("{key}={value}"), &request).await;
    }
}

pub async fn client_metrics(pair: &mut Pair) {
    let instance = uuid::Uuid::from_u128(77);
    for (case, configs) in [
        ("too often", &[("interval.ms", SET, Some("99"))][..]),
        ("an unknown key", &[("other", SET, Some("1"))]),
        ("an unknown selector", &[("match", SET, Some("other=a"))]),
        ("a bad pattern", &[("match", SET, Some("client_id=("))]),
        (
            "set",
            &[
                ("metrics", SET, Some("org.a,org.b")),
                ("interval.ms", SET, Some("60000")),
                ("match", SET, Some("client_id=diff.*")),
            ],
        ),
        ("appended", &[("metrics", APPEND, Some("org.c"))]),
    ] {
        pair.call_in(1, case, &changes(CLIENT_METRICS, "m", configs)).await;
        pair.call_in(4, &format!("after {case}"), &description(CLIENT_METRICS, "m", None)).await;
    }
    pair.check("listed", &message!(ListConfigResourcesRequest {})).await;
    let asking = message!(GetTelemetrySubscriptionsRequest { client_instance_id: instance });
    let id = pair.call("subscriptions", &asking).await.subscription_id;
    let push = message!(PushTelemetryRequest { client_instance_id: instance });
    let stranger = message!(PushTelemetryRequest {
        client_instance_id: uuid::Uuid::from_u128(78),
        subscription_id: 5
    });
    pair.check("an unknown subscription", &stranger).await;
    for (case, request) in [
        ("no instance", push.clone().with_client_instance_id(uuid::Uuid::nil())),
        ("a push", push.clone()),
        ("too soon", push.clone()),
        ("the last", push.clone().with_terminating(true)),
        ("after the last", push.clone()),
    ] {
        let requests = [id, pair.our_number(id)].map(|id| request.clone().with_subscription_id(id));
        pair.call_each(case, requests, |_| false).await;
    }
    let all = ["metrics", "interval.ms", "match"].map(|key| (key, DELETE, None));
    pair.call_in(1, "deleted", &changes(CLIENT_METRICS, "m", &all)).await;
    pair.check("listed after deletion", &message!(ListConfigResourcesRequest {})).await;
}

pub async fn list(pair: &mut Pair) {
    pair.create("a", 1, &[]).await;
    for kinds in [&[][..], &[TOPIC], &[BROKER, GROUP], &[CLIENT_METRICS], &[TOPIC, 1]] {
        let request = message!(ListConfigResourcesRequest { resource_types: kinds });
        pair.check(&format!("kinds {kinds:?}"), &request).await;
    }
}

pub async fn compression(pair: &mut Pair) {
    for target in ["uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        pair.create(target, 1, &[("compression.type", target)]).await;
        for (sequence, codec) in (0..).step_by(3).zip(Codec::ALL) {
            let producer = producer(7, 0, sequence);
            pair.append(target, 0, pair.batch(&[5, 9, 1], codec, producer)).await;
        }
        pair.read_back("recompressed", target, 0).await;
        pair.call_in(9, "recompressed, for an old client", &pair.fetch(&[(target, 0, 0)])).await;
    }
    pair.create("small", 1, &[("compression.type", "uncompressed"), (SIZE, "200")]).await;
    pair.append("small", 0, pair.batch(&[0; 20], Codec::Gzip, None)).await;
    pair.create("compacted", 1, &[(POLICY, "compact")]).await;
    let keyed = record(pair.earlier_ms(), 1);
    let records = [keyed.clone(), Record { key: None, ..keyed }];
    pair.append("compacted", 0, batch_of(&records, Codec::None, None)).await;
}
