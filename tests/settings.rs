//! Kafka's own settings, those that change while a broker runs, quotas, and what monitors read.

use alluvion_harness::{
    Broker, eventually,
    kafka::{self, BROKER, Requests, set},
};
use kafka_protocol::ResponseError::*;
use serde_json::json;

const LOGGER: i8 = 8;

async fn get(broker: &Broker, (kind, name): (i8, &str), key: &str) -> Option<String> {
    let request = message!(DescribeConfigsRequest { resources: [{ resource_type: kind, resource_name: name, configuration_keys: [key] }] });
    let mut reply = broker.connect().await.call(4, &request).await.unwrap();
    reply.results.remove(0).configs.pop()?.value.map(|value| value.to_string())
}

fn with_properties(text: &str) -> Broker {
    let mut broker = Broker::new(&[]);
    std::fs::write(broker.folder.path().join("server.properties"), text).unwrap();
    broker.arguments.extend(["--config".into(), "server.properties".into()]);
    broker
}

#[tokio::test]
async fn a_kafka_brokers_file_is_read_and_each_key_has_its_effective_value() {
    let mut broker = with_properties(
        "\u{feff}# From Kafka\r\nbroker.id = 7\r\n\r\nprocess.roles=broker,\\\r\n  controller\r\n\
         log.retention.hours=72\r\nmin.insync.replicas=1\r\nnum.io.threads: 8\r\n",
    );
    broker.start().await;
    let listeners = format!("PLAINTEXT://{}", broker.address());
    for (key, value) in [
        ("broker.id", "7"),
        ("advertised.listeners", &listeners),
        ("default.replication.factor", "1"),
        ("log.retention.ms", "259200000"),
        ("num.io.threads", "8"),
    ] {
        assert_eq!(get(&broker, (BROKER, "7"), key).await.as_deref(), Some(value), "{key}");
    }
    broker.cli("topic create t").await;
    assert_eq!(get(&broker, (2, "t"), "retention.ms").await.unwrap(), "259200000");
    assert_eq!(broker.log().matches("num.io.threads").count(), 1);
}

#[tokio::test]
async fn a_key_that_would_have_protected_a_kafka_broker_is_refused_by_name() {
    for (line, advice) in [
        ("authorizer.class.name=com.example.Mine", "only Kafka's ACLs"),
        (
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "none does",
        ),
        ("listener.name.inner.ssl.client.auth=required", "all listeners share"),
        ("create.topic.policy.class.name=com.example.Mine", "no Java classes"),
        ("sasl.kerberos.service.name=kafka", "SCRAM"),
        ("sasl.enabled.mechanisms=GSSAPI", "SCRAM"),
        ("delegation.token.secret.key=x", "SCRAM"),
    ] {
        let said = with_properties(line).refusal().await;
        assert!(said.contains(line.split('=').next().unwrap()) && said.contains(advice), "{said}");
    }
}

#[tokio::test]
async fn settings_change_without_a_restart_and_outlast_one() {
    let mut broker = Broker::started(&["l0.window.ms=1"]).await;
    let mut connection = broker.connect().await;
    let all = [("log.retention.ms", "5000000"), ("num.partitions", "3"), ("l0.window.ms", "7")];
    set(&mut connection, (BROKER, ""), &all).await.unwrap();
    broker.cli("topic create t").await;
    assert_eq!(
        broker.cli_json("topic describe t").await["partitions"].as_array().unwrap().len(),
        3
    );
    let refusal = set(&mut connection, (BROKER, "1"), &[("data.dir", "x")]).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("data.dir"), "{refusal:#}");
    assert!(set(&mut connection, (BROKER, ""), &[("num.partitions", "none")]).await.is_err());

    set(&mut connection, (LOGGER, "1"), &[("root", "ERROR")]).await.unwrap();
    assert_eq!(get(&broker, (LOGGER, "1"), "alluvion.storage").await.unwrap(), "ERROR");
    let before = broker.log();
    broker.stop().await;
    assert_eq!(broker.log(), before);

    broker.start().await;
    assert_eq!(get(&broker, (2, "t"), "retention.ms").await.unwrap(), "5000000");
    assert_eq!(get(&broker, (BROKER, "1"), "l0.window.ms").await.unwrap(), "7");
    let mut connection = broker.connect().await;
    set(&mut connection, (BROKER, "1"), &[("max.connections", "1")]).await.unwrap();
    eventually("a second connection is closed", async || {
        broker.connect().await.call(0, &message!(ApiVersionsRequest {})).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn quotas_hold_back_topic_changes_request_time_and_new_connections() {
    let broker = Broker::started(&[]).await;
    broker.cli("quota set --user * --partitions 0.5").await;
    let create = async |topic| {
        broker.connect().await.call(7, &kafka::create_request(topic, 50)).await.unwrap()
    };
    let (first, second) = (create("a").await, create("b").await);
    assert_eq!(
        [first.topics[0].error_code, second.topics[0].error_code],
        [0, ThrottlingQuotaExceeded.code()]
    );
    assert!(second.throttle_time_ms > 0);
    broker.cli("quota delete --user * --yes").await;
    assert_eq!(create("b").await.topics[0].error_code, 0);

    let listed = broker.cli_json("quota set --client-id slow --request-time 0.0001").await;
    assert_eq!(listed[0]["request_time"], json!(0.0001));
    let mut slow = broker.connect().await;
    slow.client_id = "slow".into();
    eventually("it is told to wait", async || {
        slow.call(12, &message!(MetadataRequest { topics: [{ name: "a" }] }))
            .await
            .unwrap()
            .throttle_time_ms
            > 0
    })
    .await;

    broker.cli("quota set --ip 127.0.0.1 --connections 1").await;
    let tries = (0..30).map(async |_| {
        broker.connect().await.call(0, &message!(ApiVersionsRequest {})).await.is_ok()
    });
    let served = futures::future::join_all(tries).await;
    assert!(served.contains(&true) && served.contains(&false));
}

#[tokio::test]
async fn the_offsets_topic_has_each_commit_in_kafkas_format() {
    let broker = Broker::started(&["offsets.topic.num.partitions=1", "l0.window.ms=1"]).await;
    broker.cli("topic create t").await;
    let mut connection = broker.connect().await;
    connection.produce("t", 0, kafka::batch("a")).await.unwrap();
    broker.cli("consume t --group g").await;
    let end = connection.offset_at("__consumer_offsets", 0, -1).await.unwrap().offset;
    let waiting = amend!(kafka::fetch_request("__consumer_offsets", [(0, end)]), { max_wait_ms: 100_000, min_bytes: 1 });
    connection.send(kafka::FETCH, &waiting).await.unwrap();
    broker.cli("group delete g --yes").await;
    let woken =
        connection.receive::<kafka_protocol::messages::FetchRequest>(kafka::FETCH).await.unwrap();
    assert_eq!(kafka::records(&woken.responses[0].partitions[0])[0].value, None);

    let records = connection.read_all("__consumer_offsets", 0).await.unwrap();
    assert!(records.iter().all(|it| it.key.as_deref() == Some(b"\0\x01\0\x01g\0\x01t\0\0\0\0")));
    assert!(
        records[end as usize - 1].value.as_ref().unwrap().starts_with(b"\0\x03\0\0\0\0\0\0\0\x01")
    );
}

#[tokio::test]
async fn text_that_is_not_utf_8_is_served_and_limits_count_characters() {
    let broker = Broker::started(&["offsets.topic.num.partitions=1"]).await;
    broker.cli("topic create t").await;
    broker.cli("group reset-offsets g --topic t --to start --yes").await;
    let (mut connection, long) = (broker.connect().await, "é".repeat(2049));
    for (sent, kept) in [("\n??", "\n\u{fffd}\u{fffd}"), (&long, &long)] {
        let commit = message!(OffsetCommitRequest { group_id: "g", topics: [{ name: "t", partitions: [{ committed_metadata: sent }] }] });
        let header = message!(RequestHeader {
            request_api_key: 8,
            request_api_version: 7,
            client_id: "caf?"
        });
        let mut frame = alluvion_protocol::frame::encode(&header, 1, &commit, 7).unwrap();
        frame[4..].iter_mut().filter(|byte| **byte == b'?').for_each(|byte| *byte = 0xff);
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        connection.stream.write_all(&frame).await.unwrap();
        let mut reply = vec![0; connection.stream.read_u32().await.unwrap() as usize];
        connection.stream.read_exact(&mut reply).await.unwrap();
        let fetch = message!(OffsetFetchRequest { group_id: "g", topics: [{ name: "t", partition_indexes: [0] }] });
        let found = connection.call(7, &fetch).await.unwrap().topics.remove(0).partitions.remove(0);
        assert_eq!(found.metadata.as_deref(), Some(kept));
    }
}
