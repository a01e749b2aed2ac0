//! The console's logins and ACLs.

use alluvion_harness::{Broker, Registry, eventually};
use serde_json::{Value, json};

use super::{
    PASSWORD, assert_says, create_user,
    keys::{Issuer, TOKEN_SETTINGS, now},
    with_sasl,
};
use crate::console::{browser::Walk, request, status};

/// Ann may see the topic `open`, and the group `ours` which reads it and `hidden`.
async fn start(broker: &mut Broker) {
    broker.settings.extend(["offsets.topic.num.partitions=1".into(), "l0.window.ms=5".into()]);
    broker.start().await;
    create_user(broker, "ann").await;
    for (topic, group) in [("open", "ours"), ("hidden", "ours"), ("open", "theirs")] {
        broker.try_cli(&["produce", topic], b"record\n").await;
        broker.cli(&format!("group reset-offsets {group} -t {topic} --to start --yes")).await;
    }
    for topic in ["open", "hidden"] {
        let settings = "--config search.enable=true --config iceberg.enable=true";
        broker.cli(&format!("topic alter {topic} {settings}")).await;
        let login = Registry::basic("admin", &format!("{PASSWORD}admin"));
        let registry = Registry::of(broker).with_header("authorization", &login);
        let request = format!("POST /subjects/{topic}-value/versions");
        assert_eq!(registry.call(&request, &json!({ "schema": "\"int\"" })).await.0, 200);
    }
    broker.cli("acl create --user ann --operation describe --topic open --group ours").await;
}

/// It takes passwords, and this issuer's tokens.
async fn started_with_tokens(issuer: &Issuer) -> Broker {
    let mut broker = with_sasl(&TOKEN_SETTINGS);
    let jwks = broker.folder.path().join("jwks");
    std::fs::write(&jwks, issuer.jwks()).unwrap();
    broker.settings.extend([
        "sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER".to_owned(),
        "connection.failed.authentication.delay.ms=0".to_owned(),
        format!("sasl.oauthbearer.jwks.endpoint.url=file:{}", jwks.display()),
    ]);
    start(&mut broker).await;
    broker
}

#[tokio::test]
async fn the_console_shows_a_user_only_what_acls_allow() {
    let issuer = Issuer::new("key");
    let broker = started_with_tokens(&issuer).await;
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
        ("matches?name=open&predicates=key=a", 403),
        ("producers", 403),
        ("mirrors", 403),
        ("schemas", 200),
        ("schema?name=open-value", 200),
        ("schema?name=hidden-value", 403),
        ("tables", 200),
        ("table?name=open", 200),
        ("table?name=hidden", 403),
    ] {
        assert_eq!(status(api(path)).await, 401, "{path}");
        assert_eq!(status(by("ann", path)).await, for_ann, "{path}");
        assert_eq!(status(by("admin", path)).await, 200, "{path}");
    }
    for path in ["topic?name=absent", "mirror?name=absent", "overview"] {
        assert_eq!(status(by("ann", path)).await, 403, "{path}");
    }
    // A page that is refused asks again and again.
    let denial = "request=\"Console\" operation=describe resource=\"cluster";
    assert_eq!(broker.log().matches(denial).count(), 1);
    let open = json!({ "name": "open", "mode": "object", "partitions": 1, "unavailable": 0, "offsets": 2, "tiers": null });
    let topics = anns("topics").await;
    assert_eq!([&topics["rows"], &topics["total"]], [&json!([open]), &json!(1)]);
    assert_eq!(anns("topic?name=open").await["settings"], Value::Null);
    let ours = json!({ "name": "ours", "protocol": "classic", "state": "Empty", "members": 0, "topics": ["open"], "topic_count": 1, "lag": null });
    let groups = &anns("groups").await["groups"];
    assert_eq!([&groups["rows"], &groups["total"]], [&json!([ours]), &json!(1)]);
    for path in ["group?name=ours", "schemas", "tables"] {
        let shown = anns(path).await.to_string();
        assert!(shown.contains("open") && !shown.contains("hidden"), "{shown}");
    }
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
async fn a_record_or_a_group_shows_nothing_of_another_topic() {
    let mut broker = with_sasl(&[]);
    start(&mut broker).await;
    broker.cli("acl create --user ann --operation read --topic open").await;
    let schema = json!({ "schemaType": "PROTOBUF", "schema": "syntax = 'proto3'; message M { int32 salary = 1; }" });
    let login = Registry::basic("admin", &format!("{PASSWORD}admin"));
    let registry = Registry::of(&broker).with_header("authorization", &login);
    assert_eq!(registry.call("POST /subjects/hr-value/versions", &schema).await.1["id"], 2);
    let line = br#"{"key": "k", "value": {"base64": "AAAAAAIA"}}"#;
    broker.try_cli(&["produce", "open", "--input", "json"], line).await;
    let by = |user, path| {
        request(&broker, &format!("/api/{path}"))
            .basic_auth(user, Some(format!("{PASSWORD}{user}")))
    };
    for path in ["records?name=open", "search?name=open&predicates=key=k"] {
        for user in ["admin", "ann"] {
            let shown = by(user, path).send().await.unwrap().text().await.unwrap();
            let has = (shown.contains("salary"), shown.contains("00 00 00 00 02 00"));
            assert_eq!(has, (user == "admin", user == "ann"), "{shown}");
        }
    }

    let is_refused = async || status(by("ann", "group?name=ours")).await == 403;
    tokio::select! {
        ended = broker.try_cli(&["consume", "hidden", "--group", "ours", "--follow"], b"") => panic!("{ended:?}"),
        () = eventually("the page is refused", is_refused) => {}
    }
}

#[tokio::test]
async fn a_name_and_a_password_may_both_have_colons() {
    let mut broker = with_sasl(&["connection.failed.authentication.delay.ms=0"]);
    broker.start().await;
    for user in ["svc", "svc:etl"] {
        create_user(&broker, user).await;
    }
    for (user, of, expected) in
        [("svc", "svc", 200), ("svc:etl", "svc:etl", 200), ("svc:etl", "svc", 401)]
    {
        let asked = request(&broker, "/api/user").basic_auth(user, Some(format!("{PASSWORD}{of}")));
        let reply = asked.send().await.unwrap();
        assert_eq!(reply.status(), expected, "{user}");
        assert_eq!(reply.text().await.unwrap().contains(&format!("\"{user}\"")), expected == 200);
    }
}

#[tokio::test]
#[ignore = "needs Chromium; make compat runs it"]
async fn a_browser_logs_in_and_follows_changes_of_rights() {
    let issuer = Issuer::new("key");
    let broker = started_with_tokens(&issuer).await;
    create_user(&broker, "svc:etl").await;
    let acl = "--user svc:etl --operation describe --topic open";
    broker.cli(&format!("acl create {acl}")).await;
    let given = json!({
        "password": format!("{PASSWORD}svc:etl"),
        "token": issuer.token("ann", json!({})),
        "expired": issuer.token("ann", json!({ "exp": now() - 3600 })),
    });
    let mut walk = Walk::begin(&broker, "logins", given);
    walk.until("take the right away").await;
    broker.cli(&format!("acl delete {acl} --yes")).await;
    walk.until("give it back").await;
    broker.cli(&format!("acl create {acl}")).await;
    walk.until("delete the user").await;
    broker.cli("user delete svc:etl --yes").await;
    walk.finish().await;
}
