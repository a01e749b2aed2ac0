//! The schema registry's REST API. `schemas/records.rs` has the tools that read by it, and `compat/schemas.rs` real clients.

mod records;

use alluvion_harness::{Broker, FAST, Registry, eventually};
use serde_json::{Value, json};

use crate::security::{PASSWORD, require_sasl};

async fn started() -> Broker {
    Broker::started(&[FAST, &["l0.window.ms=1"]].concat()).await
}

/// An Avro record of these fields, which are ints. One whose name ends in `?` has a default.
fn avro(fields: &[&str]) -> Value {
    let field = |name: &&str| {
        if name.ends_with('?') {
            json!({ "name": name.trim_end_matches('?'), "type": "int", "default": 0 })
        } else {
            json!({ "name": name, "type": "int" })
        }
    };
    json!({ "schema": json!({ "type": "record", "name": "R", "fields": Value::from_iter(fields.iter().map(field)) }).to_string() })
}

fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

fn user_of(subject: &str) -> Value {
    json!({ "schema": r#"["null","R"]"#, "references": [{ "name": "R", "subject": subject, "version": 1 }] })
}

/// Each step has a request and its body. A number stands for an error's code, an object for some of the answer's
/// members, and an array for all of it.
async fn walk(registry: &Registry, steps: &[(&str, Value, Value)]) {
    for (request, body, expected) in steps {
        let (status, answer) = registry.call(request, body).await;
        let is_right = match expected {
            Value::Number(code) => {
                answer["error_code"] == *expected
                    && code.to_string().starts_with(&status.to_string())
            }
            Value::Object(members) => {
                status == 200 && members.iter().all(|(key, value)| answer[key] == *value)
            }
            _ => answer == *expected,
        };
        assert!(is_right, "{request} {body}: {status} {answer}, and not {expected}");
    }
}

macro_rules! walk {
    ($registry:expr, $($request:literal $(with $body:expr)? => $expected:tt;)*) => {
        walk(&$registry, &[$(($request, [$(json!($body),)? Value::Null][0].clone(), json!($expected))),*]).await
    };
}

#[tokio::test]
async fn versions_are_registered_found_and_deleted() {
    let broker = started().await;
    walk! { Registry::of(&broker),
        "POST /subjects/a/versions" with avro(&["x"]) => { "id": 1, "version": 1 };
        "POST /subjects/b%2Fc/versions" with avro(&["x"]) => { "id": 1, "version": 1 };
        "POST /subjects/a/versions" with avro(&["x", "y"]) => 409;
        "POST /subjects/a/versions" with avro(&["x", "y?"]) => { "id": 2, "version": 2 };
        "POST /subjects/a/versions?normalize=true" with avro(&["x"]) => { "id": 1, "version": 1 };
        "POST /subjects/u/versions" with user_of("a") => { "id": 3 };
        "POST /subjects/u/versions" with user_of("nothing") => 42201;
        "POST /subjects/a" with avro(&["x", "y?"]) => { "subject": "a", "version": 2 };
        "POST /subjects/a" with avro(&[]) => 40403;
        "POST /subjects/z" with avro(&[]) => 40401;
        "GET /subjects" => ["a", "b/c", "u"];
        "GET /subjects?offset=1&limit=1" => ["b/c"];
        "GET /schemas/ids/1/subjects" => ["a", "b/c"];
        "GET /subjects/a/versions/latest/schema" => { "name": "R" };
        "GET /subjects/a/versions/1/referencedby" => [3];
        "GET /subjects/a/versions/0" => 42202;
        "GET /subjects/a/versions/9" => 40402;
        "GET /schemas/ids/9" => 40403;
        "DELETE /subjects/a" => 42206;
        "DELETE /subjects/u?permanent=true" => 40405;
        "DELETE /subjects/u" => [1];
        "DELETE /subjects/u" => 40404;
        "GET /schemas/ids/3" => { "schemaType": "AVRO" };
        "DELETE /subjects/a" => [1, 2];
        "GET /subjects?deletedOnly=true" => ["a", "u"];
        "GET /subjects/a/versions/2?deleted=true" => { "id": 2 };
        "DELETE /subjects/a?permanent=true" => 42206;
        "DELETE /subjects/u?permanent=true" => [1];
        "DELETE /subjects/a?permanent=true" => [1, 2];
        "GET /schemas/ids/2" => 40403;
        "GET /schemas/ids/1/versions" => [{ "subject": "b/c", "version": 1 }];
        "POST /subjects/a/versions" with avro(&["x", "y?"]) => { "id": 4, "version": 1 };
        "POST /subjects/:.other:a/versions" with avro(&[]) => 42208;
        "POST /subjects/a/versions" with with(avro(&[]), json!({ "ruleSet": { "domainRules": [{}] } })) => 42210;
        "POST /subjects/a/versions" with json!({ "schema": " ".repeat(1 << 20) + "1" }) => 42209;
        "POST /subjects/a/versions" with json!({ "schema": 1 }) => 400;
    }
}

#[tokio::test]
async fn levels_and_modes_decide_what_is_registered() {
    let broker = started().await;
    let registry = Registry::of(&broker);
    walk! { registry,
        "GET /config" => { "compatibilityLevel": "BACKWARD" };
        "GET /config/a" => 40408;
        "PUT /config" with json!({ "compatibility": "sideways" }) => 42203;
        "PUT /config" with json!({ "alias": "b" }) => 42205;
        "PUT /config" with json!({ "compatibility": "none" }) => { "compatibility": "NONE" };
        "POST /subjects/a/versions" with avro(&["x"]) => {};
        "POST /subjects/a/versions" with avro(&["y"]) => {};
        "PUT /mode" with json!({ "mode": "IMPORT" }) => 42205;
        "PUT /mode/i" with json!({ "mode": "IMPORT" }) => {};
        "POST /subjects/i/versions" with with(avro(&["z"]), json!({ "id": 1 })) => 42205;
        "POST /subjects/i/versions" with with(avro(&["z"]), json!({ "id": 70, "version": 5 })) => { "id": 70, "version": 5 };
        "DELETE /mode/i" => { "mode": "IMPORT" };
        "POST /subjects/i/versions" with avro(&["w"]) => { "id": 71, "version": 6 };
        "PUT /mode/i" with json!({ "mode": "READONLY" }) => {};
        "POST /subjects/i/versions" with avro(&["w"]) => { "id": 71 };
        "POST /subjects/i/versions" with avro(&["v"]) => 42205;
        "DELETE /subjects/i" => 42205;
    }
    let candidates = [avro(&[]), avro(&["y"]), avro(&["x", "y"]), avro(&["x?", "y?"])];
    for (level, allowed) in [
        ("NONE", "yyyy"),
        ("BACKWARD", "yy-y"),
        ("BACKWARD_TRANSITIVE", "y--y"),
        ("FORWARD", "-yyy"),
        ("FORWARD_TRANSITIVE", "--yy"),
        ("FULL", "-y-y"),
        ("FULL_TRANSITIVE", "---y"),
    ] {
        broker.cli(&format!("schema config a --compatibility {level}")).await;
        for (schema, allowed) in candidates.iter().zip(allowed.chars()) {
            let (_, verdict) =
                registry.call("POST /compatibility/subjects/a/versions?verbose=true", schema).await;
            assert_eq!(verdict["is_compatible"], allowed == 'y', "{level} {schema}");
            assert_eq!(verdict["messages"].to_string().contains("field "), allowed != 'y');
        }
    }
}

#[tokio::test]
async fn subjects_go_by_their_topics_acls_and_no_page_changes_them() {
    let mut broker = Broker::new(FAST);
    require_sasl(&mut broker);
    broker.start().await;
    assert!(broker.try_cli(&["user", "create", "ann"], PASSWORD.as_bytes()).await.status.success());
    broker.cli("acl create --user ann --operation read --topic orders").await;
    broker.cli("acl create --user ann --operation write --topic own").await;
    let as_user = |user: &str, password: &str| {
        Registry::of(&broker).with_header("authorization", &Registry::basic(user, password))
    };
    let admin = || as_user("admin", &format!("{PASSWORD}admin"));
    walk! { admin(),
        "POST /subjects/common/versions" with avro(&["x"]) => { "id": 1 };
        "POST /subjects/orders-value/versions" with user_of("common") => { "id": 2 };
        "POST /subjects/hidden-value/versions" with avro(&["secret"]) => { "id": 3 };
    }
    walk! { as_user("ann", PASSWORD),
        "GET /subjects" => ["orders-value"];
        "GET /schemas/ids/2" => {};
        "GET /subjects/common/versions/1" => { "id": 1 };
        "GET /schemas/ids/3" => 40301;
        "GET /subjects/hidden-value/versions/1" => 40301;
        "GET /subjects/absent/versions/1" => 40301;
        "POST /subjects/orders-key/versions" with avro(&[]) => 40301;
        "POST /subjects/own-value/versions" with user_of("hidden-value") => 40301;
        "POST /subjects/own-value/versions" with avro(&[]) => { "id": 4 };
        "DELETE /subjects/own-value" => 40301;
        "PUT /config" with json!({ "compatibility": "NONE" }) => 40301;
    }
    walk! { Registry::of(&broker), "GET /subjects" => 401; }
    walk! { as_user("ann", "wrong"), "GET /subjects" => 401; }
    walk! { admin().with_header("origin", "http://example.com"), "POST /subjects/a/versions" with avro(&[]) => 403; }
    walk! { admin().with_header("content-type", "text/plain"), "POST /subjects/a/versions" with avro(&[]) => 415; }
    walk! { Registry::of(&broker).with_header("host", "example.com"), "GET /subjects" => 421; }
}

#[tokio::test]
async fn a_schema_on_which_the_protobuf_library_panics_is_refused() {
    let broker = started().await;
    let schema = r#"import "google/protobuf/descriptor.proto"; message R { optional int32 n = 1; }
        extend google.protobuf.FileOptions { optional R r = 1001; repeated string s = 1001; }
        option (r) = { n: 1 }; option (s) = "x";"#;
    walk! { Registry::of(&broker),
        "POST /subjects/a/versions" with json!({ "schemaType": "PROTOBUF", "schema": schema }) => 42201;
        "POST /subjects/a/versions" with avro(&[]) => { "id": 1 };
    }
}

#[tokio::test]
async fn an_import_and_a_mirror_keep_ids_and_versions() {
    let (source, here, other) = tokio::join!(started(), started(), started());
    let (theirs, url) = (Registry::of(&source), format!("http://{}/registry", source.admin_port));
    walk! { theirs,
        "POST /subjects/z/versions" with avro(&["x"]) => {};
        "POST /subjects/a/versions" with user_of("z") => {};
        "POST /subjects/t-value/versions" with avro(&["old"]) => {};
        "POST /subjects/t-value/versions" with avro(&[]) => {};
        "PUT /config/z" with json!({ "compatibility": "FULL" }) => {};
    }
    source.cli("schema delete t-value --version 1 --yes").await;
    let all =
        async |broker| Registry::of(broker).call("GET /schemas?deleted=true", &Value::Null).await;
    for count in [4, 0] {
        assert_eq!(here.cli_json(&format!("schema import --from {url}")).await["versions"], count);
    }
    assert_eq!(
        (all(&here).await, &here.cli_json("schema config z").await["compatibility"]),
        (all(&source).await, &json!("FULL"))
    );
    walk! { Registry::of(&other), "POST /subjects/z/versions" with avro(&["ours"]) => { "id": 1 }; }
    let refused = other.try_cli(&["schema", "import", "--from", &url], b"").await;
    assert!(
        !refused.status.success()
            && String::from_utf8(refused.stdout).unwrap().contains("id 1 has another schema here")
    );

    walk! { Registry::of(&other), "POST /subjects/y/versions" with avro(&["new"]) => { "id": 5 }; }

    here.cli(&format!("mirror create m --from {} --registry {url}", source.address())).await;
    walk! { Registry::of(&here), "POST /subjects/t-value/versions" with avro(&["n?"]) => 42205; }
    walk! { theirs, "POST /subjects/t-value/versions" with avro(&["m?"]) => { "id": 5 }; }
    assert!(
        source
            .try_cli(&["produce", "t", "--value-schema", "t-value"], b"{}")
            .await
            .status
            .success()
    );
    eventually("the record can be read here", async || {
        here.try_cli(&["consume", "t", "--decode"], b"").await.stdout == b"{\"m\":0}\n"
    })
    .await;
    here.cli("mirror promote m").await;
    walk! { Registry::of(&here), "POST /subjects/t-value/versions" with avro(&["n?"]) => { "id": 6 }; }
}
