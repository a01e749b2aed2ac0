//! ACLs and quotas.

use std::{collections::BTreeSet, fmt::Debug};

use alluvion_client::Connection;
use alluvion_harness::message::Null;
use alluvion_harness::{
    Broker, FAST, eventually,
    kafka::{self, FETCH, PRODUCE, Requests},
};
use kafka_protocol::{ResponseError::*, messages::ApiKey, protocol::Request};
use serde_json::json;
use uuid::Uuid;

use super::{
    assert_says, cli_error, connect_as, create_user,
    table::{self, Refusal, Visitor},
    with_sasl,
};

struct Stranger<'a> {
    broker: &'a Broker,
    connection: Connection,
    ids: Vec<(String, Uuid)>,
    /// Keys and versions.
    untried: BTreeSet<(i16, i16)>,
    served: BTreeSet<(i16, i16)>,
}

impl Visitor for Stranger<'_> {
    fn id(&self, topic: &str) -> Uuid {
        self.ids.iter().find(|(name, _)| name == topic).unwrap().1
    }

    async fn row<R: Request<Response: Debug>>(
        &mut self,
        refusal: impl Fn(i16) -> Refusal,
        request: impl Fn(i16) -> R,
    ) {
        for version in R::VERSIONS.min..=R::VERSIONS.max {
            if !self.served.contains(&(R::KEY, version)) {
                continue;
            }
            self.untried.remove(&(R::KEY, version));
            let case = format!("{:?} {version}", ApiKey::try_from(R::KEY).unwrap());
            let anonymous = self.broker.connect().await.call(version, &request(version)).await;
            match ApiKey::try_from(R::KEY).unwrap() {
                ApiKey::ApiVersions | ApiKey::SaslHandshake => assert!(anonymous.is_ok(), "{case}"),
                _ => assert_says(anonymous.expect_err(&case), "closed the connection"),
            }
            let reply = format!(
                "{:?}",
                self.connection.call(version, &request(version)).await.expect(&case)
            );
            let codes =
                reply.split("error_code: ").skip(1).map(|rest| rest.split(',').next().unwrap());
            let codes: BTreeSet<i16> =
                codes.map(|code| code.parse().unwrap()).filter(|code| *code != 0).collect();
            match refusal(version) {
                Refusal::With(error) => assert_eq!(codes, [error.code()].into(), "{case}: {reply}"),
                Refusal::Silence => {
                    assert!(
                        !["a", "g", "t"].iter().any(|name| reply.contains(&format!("{name:?}"))),
                        "{case}: {reply}"
                    )
                }
                Refusal::None => {
                    assert!(codes.is_subset(&[IllegalSaslState.code()].into()), "{case}: {reply}")
                }
            }
        }
    }
}

#[tokio::test]
async fn every_advertised_request_is_refused_to_the_anonymous_and_the_unauthorised() {
    let mut broker = with_sasl(&["offsets.topic.num.partitions=1"]);
    broker.start().await;
    create_user(&broker, "stranger").await;
    let mut admin = connect_as(&broker, "admin").await;
    admin.create("a", 1).await.unwrap();
    admin.create("hidden", 1).await.unwrap();
    admin.call(3, &message!(FindCoordinatorRequest { key: "g" })).await.unwrap();
    let commit =
        message!(OffsetCommitRequest { group_id: "g", topics: [{ name: "a", partitions: [{}] }] });
    eventually("the group exists", async || {
        admin.call(8, &commit).await.unwrap().topics[0].partitions[0].error_code == 0
    })
    .await;
    let init =
        message!(InitProducerIdRequest { transactional_id: "t", transaction_timeout_ms: 1000 });
    assert_eq!(admin.call(4, &init).await.unwrap().error_code, 0);
    let all = message!(MetadataRequest { topics: Null });
    let before = admin.call(12, &all).await.unwrap().topics;

    let served = admin.call(0, &message!(ApiVersionsRequest {})).await.unwrap().api_keys;
    let served = served
        .iter()
        .flat_map(|api| (api.min_version..=api.max_version).map(|version| (api.api_key, version)));
    // Produce 0 to 2 are advertised and not served.
    let served: BTreeSet<_> = served.filter(|request| *request >= (0, 3)).collect();
    let mut stranger = Stranger {
        broker: &broker,
        connection: connect_as(&broker, "stranger").await,
        ids: before
            .iter()
            .map(|topic| (topic.name.clone().unwrap().to_string(), topic.topic_id))
            .collect(),
        untried: served.clone(),
        served,
    };
    table::visit(&mut stranger).await;
    assert_eq!(stranger.untried, [].into(), "these have no row in table.rs");
    for request in [
        alluvion_protocol::admin::Request::ClusterStatus,
        alluvion_protocol::admin::Request::Rebalance,
    ] {
        assert_says(stranger.connection.admin::<()>(&request).await.unwrap_err(), "needs an ACL");
        assert_says(
            broker.connect().await.admin::<()>(&request).await.unwrap_err(),
            "closed the connection",
        );
    }

    assert_eq!(admin.call(12, &all).await.unwrap().topics, before);
    assert_eq!(admin.read_all("a", 0).await.unwrap().len(), 0);
    assert_eq!(broker.cli_json("acl list").await, json!([]));
    assert_eq!(broker.cli_json("quota list").await, json!([]));
}

#[tokio::test]
async fn acls_take_effect_at_once_outlast_a_restart_and_are_logged() {
    let mut broker = with_sasl(&["l0.window.ms=1", "logging.level=debug"]);
    broker.start().await;
    create_user(&broker, "ann").await;
    broker
        .cli("acl create --user ann --operation create,write,read --topic sales. --prefixed")
        .await;
    let mut ann = connect_as(&broker, "ann").await;
    assert_says(ann.create("other\nforged", 1).await.unwrap_err(), "TopicAuthorizationFailed");
    ann.create("sales.eu", 1).await.unwrap();
    let produce = async |ann: &mut Connection| {
        ann.produce("sales.eu", 0, kafka::batch("x")).await.unwrap().error_code
    };
    assert_eq!(produce(&mut ann).await, 0);

    // A fetch session does not outlive the right that opened it.
    let opened = ann
        .call(FETCH, &kafka::fetch_request("sales.eu", [(0, 0)]).with_session_epoch(0))
        .await
        .unwrap();
    let denial = "--user * --operation write,read --topic sales.eu --deny --host 127.0.0.0/8";
    broker.cli(&format!("acl create {denial}")).await;
    let next = message!(FetchRequest { session_id: opened.session_id, session_epoch: 1 });
    let data = ann.call(FETCH, &next).await.unwrap().responses.remove(0).partitions.remove(0);
    assert_eq!(
        (data.error_code, kafka::records(&data).len()),
        (TopicAuthorizationFailed.code(), 0)
    );

    broker.stop().await;
    broker.settings.push("bootstrap.password=only read the first time".into());
    broker.start().await;
    let mut ann = connect_as(&broker, "ann").await;
    assert_eq!(produce(&mut ann).await, TopicAuthorizationFailed.code());
    assert_eq!(broker.cli_json("acl list --user ann").await.as_array().unwrap().len(), 3);
    broker.cli(&format!("acl delete {denial} --yes")).await;
    assert_eq!(produce(&mut ann).await, 0);
    assert_says(cli_error(&broker, &format!("acl delete {denial} --yes")).await, "no such ACL");
    assert_says(
        cli_error(&broker, "acl create --user a --operation all --topic x*").await,
        "--prefixed",
    );

    let request = message!(DescribeConfigsRequest { resources: [{ resource_type: 4, resource_name: "1", configuration_keys: Null }], include_synonyms: true });
    let configs =
        format!("{:?}", connect_as(&broker, "admin").await.call(4, &request).await.unwrap());
    assert_says(&configs, "bootstrap.password");
    let log = broker.log();
    for text in [&log, &configs, &broker.http("/metrics").await.1] {
        assert!(!text.contains("s3cret") && !text.contains("only read"), "{text}");
    }
    let logged =
        |parts: &[&str]| log.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(
        logged(&["user=\"admin\"", "created ACL: deny User:* from 127.0.0.0/8 to write"]),
        "{log}"
    );
    assert!(logged(&["allowed", "user=\"ann\"", "CreateTopics", "sales.eu"]), "{log}");
    assert!(logged(&["denied", "user=\"ann\"", "other\\nforged"]), "{log}");
}

#[tokio::test]
async fn users_acls_and_quotas_come_back_with_a_restore() {
    let mut old = with_sasl(FAST);
    old.start().await;
    create_user(&old, "ann").await;
    old.cli("acl create --user ann --operation create --topic allowed").await;
    let quotas = old.cli_json("quota set --client-id the-last-change --fetch 1MiB").await;
    eventually("a checkpoint has it all", async || {
        let mut checkpoints = old
            .objects("meta")
            .into_iter()
            .filter(|path| !path.to_string_lossy().contains('#'))
            .flat_map(std::fs::read);
        checkpoints.any(|bytes| String::from_utf8_lossy(&bytes).contains("the-last-change"))
    })
    .await;
    old.stop().await;

    let mut new =
        with_sasl(&["restore=1", &format!("store={}", old.data_dir().join("bucket").display())]);
    new.settings.push("bootstrap.password=not the first start".into());
    new.start().await;
    let mut ann = connect_as(&new, "ann").await;
    ann.create("allowed", 1).await.unwrap();
    assert_says(ann.create("other", 1).await.unwrap_err(), "TopicAuthorizationFailed");
    assert_eq!(new.cli_json("quota list").await, quotas);
}

#[tokio::test]
async fn a_client_over_its_quota_is_told_to_wait_and_others_are_not() {
    let mut broker = with_sasl(&["l0.window.ms=1", "super.users=User:ann; User:bob"]);
    broker.start().await;
    create_user(&broker, "ann").await;
    create_user(&broker, "bob").await;
    broker.cli("topic create t").await;
    broker.cli("quota set --user * --produce 1GiB").await;
    let quotas = broker.cli_json("quota set --user ann --produce 100 --fetch 100").await;
    assert_eq!(
        quotas[0],
        json!({ "user": "ann", "client_id": null, "ip": null, "produce": 100, "fetch": 100,
            "request_time": null, "partitions": null, "connections": null })
    );

    // 100 kB take 1000 s at this rate, of which 10 are free.
    let produce = kafka::produce_request("t", [(0, kafka::batch(&"x".repeat(100_000)))]);
    let fetch = kafka::fetch_request("t", [(0, 0)]);
    let ann = async || connect_as(&broker, "ann").await;
    let produced = ann().await.call(PRODUCE, &produce).await.unwrap();
    assert_eq!(produced.responses[0].partition_responses[0].error_code, 0);
    assert!((990_000..993_000).contains(&produced.throttle_time_ms), "{produced:?}");
    let fetched = async |connection: &mut Connection| {
        let response = connection.call(FETCH, &fetch).await.unwrap();
        (kafka::records(&response.responses[0].partitions[0]).len(), response.throttle_time_ms > 0)
    };
    assert_eq!(fetched(&mut ann().await).await, (1, true));
    assert_eq!(fetched(&mut ann().await).await, (0, true), "a new connection is no way round");

    let mut bob = connect_as(&broker, "bob").await;
    assert_eq!(bob.call(PRODUCE, &produce).await.unwrap().throttle_time_ms, 0);
    assert_eq!(fetched(&mut bob).await, (2, false));
    broker.cli("quota delete --user ann --yes").await;
    assert_eq!(fetched(&mut ann().await).await, (2, false));
}
