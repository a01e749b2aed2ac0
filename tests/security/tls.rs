//! TLS on each port, the cluster's secret, and settings that are not safe.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use alluvion_client::Credentials;
use alluvion_harness::{
    Authority, Broker, Cluster, eventually,
    kafka::{self, Requests},
};
use alluvion_security::tls::Connector;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{assert_says, cli_error, connect};

async fn https(broker: &Broker, client: &Connector, path: &str) -> Option<String> {
    let stream = Box::new(TcpStream::connect(broker.admin_port.to_string()).await.ok()?);
    let (mut stream, mut page) = (client.connect(stream, "127.0.0.1").await.ok()?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    stream.read_to_string(&mut page).await.ok().map(|_| page)
}

#[tokio::test]
async fn a_certificate_names_the_user_and_new_files_need_no_restart() {
    let (authority, other) = (Authority::new(), Authority::new());
    let mut broker = Broker::new(&[
        "ssl.client.auth=required",
        "admin.ssl=true",
        "admin.ssl.client.auth=required",
        "super.users=User:CN=admin,O=Tests",
        "l0.window.ms=1",
    ]);
    broker.listen = format!("SSL://{}", broker.port);
    broker.settings.extend(authority.settings("broker"));
    broker.spawn();
    let admin = authority.client(Some(authority.issue("admin")));
    eventually("the broker is ready", async || {
        https(&broker, &admin, "/readyz").await.is_some_and(|page| page.contains(" 200 "))
    })
    .await;
    let open = async |client: &Connector| {
        let mut connection =
            connect(&broker, &Credentials { tls: Some(client.clone()), sasl: None }).await?;
        connection.call(1, &message!(MetadataRequest {})).await.map(|_| connection)
    };

    let mut connection = open(&admin).await.unwrap();
    connection.create("t", 1).await.unwrap();
    let large = "x".repeat(1_000_000);
    for _ in 0..3 {
        assert_eq!(connection.produce("t", 0, kafka::batch(&large)).await.unwrap().error_code, 0);
    }
    assert_eq!(kafka::values(&connection.read_all("t", 0).await.unwrap()), [&*large; 3]);
    let mut ann = open(&authority.client(Some(authority.issue("ann")))).await.unwrap();
    assert_says(ann.create("u", 1).await.unwrap_err(), "TopicAuthorizationFailed");
    let anns = authority.client(Some(authority.issue("ann")));
    assert_says(https(&broker, &admin, "/api/topic?name=t").await.unwrap(), " 200 ");
    assert_says(https(&broker, &anns, "/api/topic?name=t").await.unwrap(), "CN=ann,O=Tests needs");
    for stranger in [authority.client(None), authority.client(Some(other.issue("admin")))] {
        assert!(open(&stranger).await.is_err());
        assert_eq!(https(&broker, &stranger, "/metrics").await, None);
    }
    assert_eq!(broker.http("/healthz").await.0, 0);
    assert_says(cli_error(&broker, "topic list").await, "needs --tls");
    let options = |ca: &Authority| {
        format!(
            "--tls-ca {} --tls-cert {}",
            ca.certificate().display(),
            ca.issue("admin").display()
        )
    };
    broker.cli(&format!("topic list {}", options(&authority))).await;
    assert_says(
        cli_error(&broker, &format!("topic list {}", options(&other))).await,
        "invalid peer certificate",
    );

    let (own, renewed) = (
        authority.certificate().with_file_name("broker"),
        other.client(Some(other.issue("admin"))),
    );
    fs::write(&own, "half written").unwrap();
    eventually("the bad file is noticed", async || broker.log().contains("cannot reload")).await;
    open(&admin).await.unwrap();
    fs::copy(other.issue("broker"), &own).unwrap();
    fs::copy(other.certificate(), authority.certificate()).unwrap();
    eventually("the new files are in use", async || {
        open(&renewed).await.is_ok() && https(&broker, &renewed, "/healthz").await.is_some()
    })
    .await;
    assert!(open(&admin).await.is_err());
    connection.create("still-open", 1).await.unwrap();
}

#[tokio::test]
async fn peers_link_over_mutual_tls_and_change_their_secret_without_a_restart() {
    let (authority, mut cluster) =
        (Authority::new(), Cluster::new(2, &["peer.ssl=true", "cluster.secret.file=secret"]));
    let write = |broker: &Broker, secrets: &str| {
        fs::write(broker.folder.path().join("secret"), secrets).unwrap()
    };
    // Halfway through a change: each proves one secret, and accepts the other's.
    for (broker, secrets) in
        cluster.brokers.iter_mut().zip(["\u{feff}old\r\n\r\nnew\r\n", "new\nold"])
    {
        broker.settings.extend(authority.settings(&broker.port.number.to_string()));
        write(broker, secrets);
    }
    cluster.start().await;
    for broker in &cluster.brokers {
        write(broker, "new");
    }
    for broker in &cluster.brokers {
        eventually("the secret is read again", async || broker.log().contains("reloaded")).await;
    }

    let other = Authority::new();
    write(cluster.add(), "old");
    write(cluster.add(), "new");
    cluster.brokers[3].settings.push(other.settings("stranger")[0].clone());
    let [.., outdated, foreign] = &mut cluster.brokers[..] else { unreachable!() };
    let said = tokio::join!(outdated.refusal(), foreign.refusal());
    assert_says(said.0, "another cluster.secret");
    assert_says(said.1, "TLS with a peer failed");
    cluster.healthy().await;
}

#[tokio::test]
async fn a_start_that_would_be_unsafe_or_cannot_work_is_refused() {
    let authority = Authority::new();
    let mismatched = format!("ssl.key.location={}", authority.issue("other").display());
    let [certificate, _] = authority.settings("broker");
    let binary =
        format!("ssl.certificate.location={}", alluvion_harness::repository("LICENSE").display());
    let jwks = "sasl.oauthbearer.jwks.endpoint.url=file:///keys";
    // None of these gets as far as accepting a connection.
    let cases: &[(&str, &[&str], &[&str])] = &[
        ("0.0.0.0", &[], &["--listen SASL_SSL://0.0.0.0:", "allow.anonymous=true"]),
        ("SSL://0.0.0.0", &[&certificate], &["allow.anonymous=true"]),
        ("0.0.0.0", &["allow.anonymous=true"], &["--advertise"]),
        ("OUTSIDE://127.0.0.1", &[], &["listener.security.protocol.map=OUTSIDE:"]),
        ("SASL_SSL://127.0.0.1", &[], &["needs ssl.certificate.location"]),
        ("SSL://127.0.0.1", &[&binary], &["holds no PEM certificate"]),
        ("SSL://127.0.0.1", &[&certificate, &mismatched], &["cannot use the key"]),
        (
            "SSL://127.0.0.1",
            &[&certificate, "ssl.client.auth=required"],
            &["needs ssl.ca.location"],
        ),
        ("127.0.0.1", &["ssl.client.auth=required"], &["whose protocol is SSL"]),
        ("SASL_SSL://127.0.0.1", &[&certificate, jwks], &["expected.issuer"]),
        ("127.0.0.1", &["super.users=admin"], &["User:NAME"]),
        ("127.0.0.1", &["bootstrap.user=admin"], &["bootstrap.password.file"]),
    ];
    for (host, settings, parts) in cases {
        let mut broker = Broker::new(settings);
        broker.listen = format!("{host}:{}", broker.port.number);
        let said = broker.refusal().await;
        parts.iter().for_each(|part| assert_says(&said, part));
    }
    let mut broker = Broker::new(&[]);
    broker.arguments = vec!["--set".into(), "cluster.secret=s3cret".into()];
    let said = broker.refusal().await;
    assert!(said.contains("ALLUVION_CLUSTER_SECRET") && !said.contains("s3cret"), "{said}");
}

#[tokio::test]
async fn data_files_are_private() {
    fn count(path: &Path) -> usize {
        assert_eq!(
            fs::metadata(path).unwrap().permissions().mode() & 0o077,
            0,
            "{}",
            path.display()
        );
        1 + fs::read_dir(path)
            .into_iter()
            .flatten()
            .map(|entry| count(&entry.unwrap().path()))
            .sum::<usize>()
    }
    let mut broker = Broker::started(&[]).await;
    assert!(broker.try_cli(&["produce", "t"], b"record").await.status.success());
    broker.stop().await;
    assert!(count(&broker.data_dir()) > 10 && !broker.objects("l0").is_empty());
}
