//! Starting on real stores, and failing to.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use alluvion_harness::{
    Broker, Minio, eventually,
    proxy::{PASS, Proxy, Treatment},
};

use super::text::{Client, Text};

#[tokio::test]
#[ignore = "needs MinIO; make compat runs it"]
async fn a_wrong_bucket_or_wrong_credentials_stop_the_start_with_one_line() {
    let minio = Minio::start().await;
    let cases = [
        (Some("store=s3://absent/prefix"), None, "NoSuchBucket"),
        (None, Some("AWS_ACCESS_KEY_ID"), "InvalidAccessKeyId"),
        (None, Some("AWS_SECRET_ACCESS_KEY"), "SignatureDoesNotMatch"),
    ];
    for (setting, variable, reason) in cases {
        let mut broker = Broker::new(&[]);
        Minio::attach(&mut broker, &minio.port, "prefix");
        broker.settings.extend(setting.map(str::to_owned));
        broker.environment.extend(variable.map(|name| (name.to_owned(), "mistyped".to_owned())));
        let said = broker.refusal().await;
        assert_eq!(said.lines().count(), 1, "{said}");
        assert!(said.contains(reason) && said.contains("s3://"), "{said}");
        assert!(!said.contains("mistyped"), "{said}");
    }
}

#[tokio::test]
#[ignore = "needs MinIO and kcat; make compat runs it"]
async fn a_store_that_throttles_all_through_start_up_is_waited_for() {
    /// More than the store's client and the bucket each retry by themselves.
    const REFUSALS: usize = 20;
    let minio = Minio::start().await;
    let proxy = Proxy::start(&minio.port).await;
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    proxy.set_rule(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Treatment::SlowDown
    });
    let mut broker = Broker::new(&[]);
    Minio::attach(&mut broker, &proxy.port, "prefix");
    broker.spawn();
    eventually("the broker has kept trying", async || {
        assert_eq!(broker.exit_status(), None);
        requests.load(Ordering::Relaxed) >= REFUSALS
    })
    .await;
    assert_eq!((broker.http("/healthz").await.0, broker.http("/readyz").await.0), (200, 503));

    // Every later step of the start meets the throttle too: only one request in four gets by.
    proxy.set_rule(move |_| match requests.fetch_add(1, Ordering::Relaxed) % 4 {
        0 => PASS,
        _ => Treatment::SlowDown,
    });
    broker.ready().await;
    proxy.set_rule(|_| PASS);
    let text = Text::gather(100_000);
    Client::Kcat.write(&broker, "text", &text, &[]).await;
    assert_eq!(Client::Kcat.read(&broker, "text", &text).await, 1);
}
