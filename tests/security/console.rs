//! The console's logins and ACLs.

use alluvion_harness::Broker;
use serde_json::{Value, json};

use super::{
    PASSWORD, assert_says, create_user,
    keys::{Issuer, TOKEN_SETTINGS, now},
    with_sasl,
};
use crate::console::{browser::walk, request, status};

/// Ann may see the topic `open`, and the group `ours` which reads it and `hidden`.
async fn start(broker: &mut Broker) {
    broker.settings.extend(["offsets.topic.num.partitions=1".into(), "l0.window.ms=5".into()]);
    broker.start().await;
    create_user(broker, "ann").await;
    for (topic, group) in [("open", "ours"), ("hidden", "ours"), ("open", "theirs")] {
        broker.try_cli(&["produce", topic], b"record\n").await;
        broker.cli(&format!("group reset-offsets {group} -t {topic} --to start --yes")).await;
    }
    broker.cli("topic alter open --config search.enable=true").await;
    broker.cli("acl create --user ann --operation describe --topic open --group ours").await;
}

#[tokio::test]
async fn the_console_shows_a_user_only_what_acls_allow() {
    let (issuer, mut broker) = (Issuer::new("key"), with_sasl(&TOKEN_SETTINGS));
    let jwks = broker.folder.path().join("jwks");
    std::fs::write(&jwks, issuer.jwks()).unwrap();
    broker.settings.extend([
        "sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER".to_owned(),
        "connection.failed.authentication.delay.ms=0".to_owned(),
        format!("sasl.oauthbearer.jwks.endpoint.url=file:{}", jwks.display()),
    ]);
    start(&mut broker).await;
    let api = |path: &str| request(&broker, &format!("/api/{path}"));
    let by = |user, path| api(path).basic_auth(user, Some(format!("{PASSWORD}{user}")));
    let anns = async |path| -> Value {
        serde_json::from_str(&by("ann", path).send().await.unwrap().text().await.unwrap()).unwrap()
    };
    const RECORDS: &str = "records?name=open&partition=0";
    for (path, for_ann) in [
        ("overview", 403),
        ("topics", 200),
        ("topic?name=open", 200),
        ("topic?name=hidden", 403),
        (RECORDS, 403),
        ("search?name=open&predicates=key=a", 403),
        ("groups", 200),
        ("group?name=ours", 200),
        ("group?name=theirs", 403),
    ] {
        assert_eq!(status(api(path)).await, 401, "{path}");
        assert_eq!(status(by("ann", path)).await, for_ann, "{path}");
        assert_eq!(status(by("admin", path)).await, 200, "{path}");
    }
    assert_eq!(status(by("ann", "topic?name=absent")).await, 403);
    let open = json!({ "name": "open", "mode": "object", "partitions": 1, "leaderless": 0, "offsets": 2, "tiers": null });
    assert_eq!(anns("topics").await, json!([open]));
    assert_eq!(anns("topic?name=open").await["settings"], Value::Null);
    let ours = json!({ "name": "ours", "protocol": "classic", "state": "Empty", "topics": ["open"], "lag": 2 });
    assert_eq!(anns("groups").await["groups"], json!([ours]));
    assert!(!anns("group?name=ours").await.to_string().contains("hidden"));
    broker.cli("acl create --user ann --operation read --topic open").await;
    assert_eq!(anns(RECORDS).await["records"][0]["value"]["text"], "record");

    assert_eq!(status(api(RECORDS).bearer_auth(issuer.token("ann", json!({})))).await, 200);
    broker.cli("user delete ann --yes").await;
    for refused in [
        by("ann", RECORDS),
        api(RECORDS).basic_auth("admin", Some("a wrong password")),
        api(RECORDS).bearer_auth(issuer.token("ann", json!({ "exp": now() - 3600 }))),
        api(RECORDS).bearer_auth(Issuer::new("key").token("admin", json!({}))),
        api(RECORDS).header("authorization", "Basic !"),
    ] {
        assert_eq!(status(refused).await, 401);
    }
    assert_says(broker.log(), "mechanism=\"console\" user=\"admin\"");
    assert!(!broker.log().contains("a wrong password"));
}

#[tokio::test]
#[ignore = "needs Chromium; make compat runs it"]
async fn a_browser_logs_in_to_the_console_and_out() {
    let mut broker = with_sasl(&[]);
    start(&mut broker).await;
    walk(&broker, &["login", "ann", &format!("{PASSWORD}ann")]).await;
}
