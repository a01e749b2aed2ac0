//! Kafka Connect in distributed mode, with an exactly-once source and a sink.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    path::Path,
};

use alluvion_harness::{Port, eventually, tool};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Application, assert_same, cluster_on_minio, lines, read};

const LINES: usize = 4000;
const SETTINGS: &str = "
group.id=workers
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-statuses
exactly.once.source.support=enabled
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
plugin.discovery=service_load
scheduled.rebalance.max.delay.ms=0
consumer.isolation.level=read_committed
consumer.session.timeout.ms=10000
";

fn worker(bootstrap: &str, port: &Port, folder: &Path) -> Application {
    let file = format!("{}.properties", port.number);
    let settings = format!("bootstrap.servers={bootstrap}\nlisteners=http://{port}{SETTINGS}");
    fs::write(folder.join(&file), settings).unwrap();
    let arguments = ["org.apache.kafka.connect.cli.ConnectDistributed", &file];
    Application::start(&[&tool("connect").join("*")], folder, &arguments)
}

/// The body of a successful reply from a worker.
async fn rest(port: &Port, request: &str, body: &str) -> Option<Value> {
    let mut stream = TcpStream::connect(port.to_string()).await.ok()?;
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    let request = format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).await.ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    head.split(' ').nth(1)?.starts_with('2').then(|| serde_json::from_str(body).unwrap())
}

/// The address of the worker that runs a connector's task.
async fn runner(port: &Port, connector: &str) -> Option<String> {
    let status = rest(port, &format!("GET /connectors/{connector}/status"), "").await?;
    let task = &status["tasks"][0];
    assert_ne!(task["state"], "FAILED", "{}", task["trace"]);
    (task["state"] == "RUNNING").then(|| task["worker_id"].as_str().unwrap().to_owned())
}

#[tokio::test]
#[ignore = "needs MinIO, kcat and Kafka Connect; make ecosystem runs it"]
async fn connect_moves_a_source_to_another_worker_and_writes_each_line_once() {
    let (lines, (cluster, _minio)) = (lines(LINES), cluster_on_minio().await);
    let (bootstrap, folder) = (cluster.bootstrap(), TempDir::new().unwrap());
    cluster.brokers[0].cli("topic create lines").await;
    let mut input = File::create(folder.path().join("input")).unwrap();
    let ports = [Port::reserve(), Port::reserve()];
    let mut workers = ports.each_ref().map(|port| worker(&bootstrap, port, folder.path()));
    for (worker, port) in workers.iter_mut().zip(&ports) {
        let is_up = async || rest(port, "GET /health", "").await.is_some();
        worker.during(eventually("the worker is up", is_up)).await;
    }
    let source = json!({
        "connector.class": "FileStreamSource", "file": "input", "topic": "lines",
        "exactly.once.support": "required", "batch.size": "100",
    });
    let sink = json!({ "connector.class": "FileStreamSink", "file": "output", "topics": "lines" });
    for (name, config) in [("source", source), ("sink", sink)] {
        let (request, config) = (format!("PUT /connectors/{name}/config"), config.to_string());
        let is_taken = async || rest(&ports[0], &request, &config).await.is_some();
        eventually("the connector is accepted", is_taken).await;
    }
    let mut running = None;
    eventually("the source runs", async || {
        running = runner(&ports[0], "source").await;
        running.is_some() && runner(&ports[0], "sink").await.is_some()
    })
    .await;
    let victim = ports.iter().position(|port| Some(port.to_string()) == running).unwrap();

    writeln!(input, "{}", lines[..LINES / 2].join("\n")).unwrap();
    read(&bootstrap, "lines", "", Some(LINES / 8)).await;
    workers[victim].kill().await;
    writeln!(input, "{}", lines[LINES / 2..].join("\n")).unwrap();
    let survivor = &mut workers[1 - victim];
    survivor.during(read(&bootstrap, "lines", "", Some(LINES))).await;
    // The sink promises only to write each line at least once.
    let is_written = async || {
        let output = fs::read_to_string(folder.path().join("output")).unwrap();
        let output: BTreeSet<_> = output.lines().collect();
        lines.iter().all(|line| output.contains(line.as_str()))
    };
    survivor.during(eventually("the sink has written every line", is_written)).await;
    assert_same(&read(&bootstrap, "lines", "%s", None).await, &lines);
}
