//! `alluvion doctor`.

use std::{collections::BTreeMap, time::Duration};

use alluvion_harness::{Broker, Minio, Port};
use base64::{Engine, prelude::BASE64_STANDARD};
use object_store::signer::{SignedUrlOptions, Signer};
use reqwest::Method;

use md5::{Digest, Md5};

#[track_caller]
fn assert_found(checks: &BTreeMap<String, String>, name: &str, result: &str, part: &str) {
    let found = checks.get(name).map_or("", String::as_str);
    assert!(found.starts_with(result) && found.contains(part), "{name}: {checks:#?}");
}

#[tokio::test]
async fn it_names_mistakes_and_leaves_nothing_behind() {
    let mut broker = Broker::new(&[]);
    let checks = broker.doctor(&[]).await;
    assert!(checks.values().all(|found| found.starts_with("ok")), "{checks:#?}");
    assert!(!broker.data_dir().exists());

    const LISTENER: &str = "listener PLAINTEXT";
    let closed = Port::reserve();
    for (setting, name, result, part) in [
        ("l0.windw.ms=1", "settings", "failed", "the nearest is l0.window.ms"),
        ("peer.ssl=true", "settings", "failed", "ssl.certificate.location"),
        ("data.dir=/dev/null/data", "data directory", "failed", "not a folder"),
        ("listen=0.0.0.0:1", LISTENER, "failed", "allow.anonymous=true"),
        ("peer.listen=0.0.0.0:1", "peer port", "failed", "cluster.secret.file"),
        ("advertise=0.0.0.0:1", LISTENER, "failed", "--advertise"),
        (&format!("advertise={closed}"), LISTENER, "warning", "does not lead to"),
        (&format!("seeds=2@{closed}"), "seed 2", "warning", "is that broker running?"),
    ] {
        assert_found(&broker.doctor(&[setting]).await, name, result, part);
    }

    broker.start().await;
    let (checks, status) = (broker.doctor(&[]).await, broker.cli_json("cluster status").await);
    assert_found(&checks, "store", "ok", status["cluster_id"].as_str().unwrap());
    assert_found(&checks, "conditional writes", "ok", "honoured");
    assert_found(&checks, LISTENER, "ok", "in use");
    assert!(broker.objects("doctor").is_empty());
}

#[tokio::test]
#[ignore = "needs MinIO; make compat runs it"]
async fn it_finds_wrong_credentials_and_an_expiry_rule_on_s3() {
    const RULES: &str = "<LifecycleConfiguration><Rule><ID>tidy</ID><Status>Enabled</Status>\
        <Filter><Prefix>kafka/l1/</Prefix></Filter><Expiration><Days>30</Days></Expiration>\
        </Rule></LifecycleConfiguration>";
    let (minio, mut broker) = (Minio::start().await, Broker::new(&[]));
    Minio::attach(&mut broker, &minio.port, "kafka");
    let checks = broker.doctor(&[]).await;
    assert_found(&checks, "conditional writes", "ok", "honoured");
    assert_found(&checks, "latency", "", "PUT ");
    assert_found(&checks, "expiry rules", "ok", "none");
    assert!(minio.list("kafka").await.is_empty());

    let (bucket, root) = (Minio::client(&minio.port), Default::default());
    let query = SignedUrlOptions::default().with_query([("lifecycle", "")]);
    let url = bucket.signed_url_opts(Method::PUT, &root, Duration::from_secs(600), &query).await;
    let put = crate::console::client().put(url.unwrap()).body(RULES);
    let put = put.header("content-md5", BASE64_STANDARD.encode(Md5::digest(RULES)));
    put.send().await.unwrap().error_for_status().unwrap();
    assert_found(&broker.doctor(&[]).await, "expiry rules", "failed", "\"tidy\"");
    assert_found(&broker.doctor(&["store=s3://records/other"]).await, "expiry rules", "ok", "none");

    broker.start().await;
    let names_it = async || {
        broker.try_cli(&["cluster", "health"], b"").await.stderr.windows(4).any(|it| it == b"tidy")
    };
    alluvion_harness::eventually("health names the rule too", names_it).await;
    broker.stop().await;

    broker.environment.push(("AWS_SECRET_ACCESS_KEY".to_owned(), "mistyped".to_owned()));
    assert_found(&broker.doctor(&[]).await, "store", "failed", "SignatureDoesNotMatch");
}
