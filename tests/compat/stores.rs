//! Starting on real stores, and failing to.

use std::{
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use alluvion_harness::{
    Broker, FAST, Minio, Port, eventually,
    proxy::{PASS, Proxy, Treatment},
    tool,
};
use futures::TryStreamExt;
use object_store::{ObjectStore, azure::MicrosoftAzureBuilder};
use tempfile::TempDir;
use tokio::{net::TcpStream, process::Command};

use super::{
    program::{run, source},
    text::{Client, Text},
};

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

#[tokio::test]
#[ignore = "needs Azurite and kcat; make compat runs it"]
async fn records_pass_through_l0_and_l1_on_azure() {
    let (account, key, container) = ("account", "dGVzdC1rZXk=", "records");
    let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
    let _azurite = Command::new(tool("azurite/node_modules/.bin/azurite-blob"))
        .args(["--blobHost", "127.0.0.1", "--blobPort", &port.number.to_string()])
        .args(["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"])
        .env("AZURITE_ACCOUNTS", format!("{account}:{key}"))
        .current_dir(&folder)
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually("Azurite is up", async || TcpStream::connect(port.to_string()).await.is_ok()).await;
    let endpoint = format!("http://{port}/{account}");
    let script = source("azurite/create-container.js");
    run(Command::new("node").arg(script).args([&endpoint, account, key, container])).await;

    let mut broker = Broker::new(&["reconciler.interval.ms=1h", "num.partitions=4"]);
    broker.settings.push(format!("store=az://{container}/prefix"));
    let mut builder = MicrosoftAzureBuilder::new().with_container_name(container);
    for (name, value) in [
        ("AZURE_STORAGE_ACCOUNT_NAME", account),
        ("AZURE_STORAGE_ACCOUNT_KEY", key),
        ("AZURE_STORAGE_ENDPOINT", &endpoint),
        ("AZURE_ALLOW_HTTP", "true"),
    ] {
        broker.environment.push((name.to_owned(), value.to_owned()));
        builder = builder.with_config(name.to_lowercase().parse().unwrap(), value);
    }
    alluvion_harness::install_tls_provider();
    let store = builder.build().unwrap();
    let count = async |prefix: &str| {
        store.list(Some(&prefix.into())).try_collect::<Vec<_>>().await.unwrap().len()
    };

    let text = Text::gather(4 << 20);
    broker.start().await;
    Client::Kcat.write(&broker, "text", &text, &[]).await;
    broker.kill();
    broker.start().await;
    assert_eq!(Client::Kcat.read(&broker, "text", &text).await, 4);
    assert!(count("prefix/l0").await > 0 && count("prefix/l1").await == 0);

    broker.stop().await;
    broker.settings.extend(FAST.iter().map(ToString::to_string));
    broker.start().await;
    eventually("L0 is empty", async || count("prefix/l0").await == 0).await;
    broker.stop().await;
    broker.start().await;
    assert_eq!(Client::Kcat.read(&broker, "text", &text).await, 4);
}
