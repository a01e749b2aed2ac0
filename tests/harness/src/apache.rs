//! An Apache Kafka process: one node in KRaft mode, on loopback.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use alluvion_harness::{Port, eventually, tool};
use tempfile::TempDir;

/// None of these is the default of a topic's config, so those are reported as shipped.
const SETTINGS: &str = "
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
log.dirs=data
controller.quorum.append.linger.ms=0
group.coordinator.append.linger.ms=0
group.consumer.assignor.offload.enable=false
group.consumer.max.heartbeat.interval.ms=120000
group.consumer.max.session.timeout.ms=900000
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.cleaner.dedupe.buffer.size=2097152
log.initial.task.delay.ms=3600000
";

const LOGGING: &str = "
rootLogger.level=WARN
rootLogger.appenderRef.console.ref=console
appender.console.type=Console
appender.console.name=console
logger.start.name=kafka.server.KafkaRaftServer
logger.start.level=INFO
";

pub struct Kafka {
    pub port: Port,
    child: Child,
    folder: TempDir,
    _controller_port: Port,
}

fn java(folder: &TempDir, arguments: &[&str]) -> Command {
    let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
    let mut command = Command::new("java");
    command
        .args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"])
        .args(["-Dlog4j2.configurationFile=log4j2.properties", "-Djava.io.tmpdir=.", "-cp"])
        .arg(tool("kafka").join("*"))
        .args(arguments)
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    command
}

fn log(folder: &TempDir) -> String {
    fs::read_to_string(folder.path().join("log")).unwrap_or_default()
}

impl Kafka {
    pub async fn started(cluster_id: &str, settings: &[&str]) -> Self {
        Self::with_listener(cluster_id, settings, "").await
    }

    /// `listener` is empty, or ends in a comma.
    pub async fn with_listener(cluster_id: &str, settings: &[&str], listener: &str) -> Self {
        let (folder, port, controller) =
            (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
        let settings = format!(
            "listeners={listener}PLAINTEXT://{port},CONTROLLER://{controller}\n\
             controller.quorum.voters=1@{controller}{SETTINGS}{}",
            settings.join("\n")
        );
        fs::write(folder.path().join("server.properties"), settings).unwrap();
        fs::write(folder.path().join("log4j2.properties"), LOGGING).unwrap();
        let cluster_id = format!("--cluster-id={cluster_id}");
        let format = ["kafka.tools.StorageTool", "format", "-c", "server.properties", &cluster_id];
        assert!(java(&folder, &format).status().unwrap().success(), "{}", log(&folder));
        let child = java(&folder, &["kafka.Kafka", "server.properties"]).spawn().unwrap();
        let mut kafka = Self { port, child, folder, _controller_port: controller };
        eventually("Kafka is up", async || {
            assert_eq!(kafka.child.try_wait().unwrap(), None, "Kafka has stopped");
            log(&kafka.folder).contains("Kafka Server started")
        })
        .await;
        kafka
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = log(&self.folder);
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- Kafka's log:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
