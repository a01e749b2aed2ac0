//! The main job on real servers.

use std::process::Stdio;

use alluvion_harness::{Broker, Minio, Port, eventually, tool};
use futures::TryStreamExt;
use object_store::{ObjectStore, azure::MicrosoftAzureBuilder};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpStream, process::Command};

use super::main_job;
use crate::compat::program::{run, source};

async fn main_job_in(store: impl ObjectStore, mut broker: Broker) {
    let count = async |tier: &str| {
        let listed = store.list(Some(&format!("prefix/{tier}").into()));
        listed.try_collect::<Vec<_>>().await.unwrap().len()
    };
    main_job(&mut broker, count).await;
}

#[tokio::test]
#[ignore = "needs MinIO; make compat runs it"]
async fn the_main_job_on_minio() {
    let (minio, mut broker) = (Minio::start().await, Broker::new(&[]));
    Minio::attach(&mut broker, &minio.port, "prefix");
    main_job_in(Minio::client(&minio.port), broker).await;
}

#[tokio::test]
#[ignore = "needs SeaweedFS; make compat runs it"]
async fn the_main_job_on_seaweedfs() {
    let (folder, mut broker) = (TempDir::new().unwrap(), Broker::new(&[]));
    let ports =
        ["master", "volume", "filer", "s3"].map(|name| (name, Port::reserve(), Port::reserve()));
    let [(_, master, master_grpc), .., (_, s3, _)] = &ports;
    Minio::attach(&mut broker, s3, "prefix");
    let weed = || {
        let mut command = Command::new(tool("seaweedfs/bin/weed"));
        let keys = broker.environment.iter().filter(|(name, _)| name.contains("ACCESS_KEY"));
        command.env_clear().envs(keys.cloned()).env("HOME", folder.path()).current_dir(&folder);
        command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        command
    };
    let mut server = weed();
    server.args([
        "server",
        "-s3",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]);
    server.args(["-volume.max=0", "-master.volumeSizeLimitMB=256", "-s3.port.iceberg=0"]);
    server.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
    for (name, http, grpc) in &ports {
        server.args([
            format!("-{name}.port={}", http.number),
            format!("-{name}.port.grpc={}", grpc.number),
        ]);
    }
    let (_server, client) = (server.spawn().unwrap(), Minio::client(s3));
    eventually("SeaweedFS is up", async || TcpStream::connect(s3.to_string()).await.is_ok()).await;
    eventually("it has the bucket", async || {
        let master = format!("-master={master}.{}", master_grpc.number);
        let mut shell = weed().args(["shell", &master]).stdin(Stdio::piped()).spawn().unwrap();
        shell.stdin.take().unwrap().write_all(b"s3.bucket.create -name records\n").await.unwrap();
        shell.wait().await.unwrap();
        client.list_with_delimiter(None).await.is_ok()
    })
    .await;
    main_job_in(client, broker).await;
}

#[tokio::test]
#[ignore = "needs Azurite; make compat runs it"]
async fn the_main_job_on_azurite() {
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

    let mut broker = Broker::new(&[&format!("store=az://{container}/prefix")]);
    broker.set_variables(&[
        ("AZURE_STORAGE_ACCOUNT_NAME", account),
        ("AZURE_STORAGE_ACCOUNT_KEY", key),
        ("AZURE_STORAGE_ENDPOINT", &endpoint),
        ("AZURE_ALLOW_HTTP", "true"),
    ]);
    let set = |builder: MicrosoftAzureBuilder, (name, value): &(String, String)| {
        builder.with_config(name.to_lowercase().parse().unwrap(), value)
    };
    let builder = broker.environment.iter().fold(MicrosoftAzureBuilder::new(), set);
    alluvion_harness::install_tls_provider();
    main_job_in(builder.with_container_name(container).build().unwrap(), broker).await;
}
