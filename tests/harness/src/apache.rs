//! An Apache Kafka process: a node in KRaft mode, or one of release 2.8 with its ZooKeeper. All are on loopback.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use crate::{Port, eventually, tool};

const EVERY_NODE: &str = "
process.roles=broker,controller
controller.listener.names=CONTROLLER
log.dirs=data
";

/// Kafka's defaults for these are for three brokers.
const ALONE: &[&str] = &[
    "offsets.topic.replication.factor=1",
    "transaction.state.log.replication.factor=1",
    "transaction.state.log.min.isr=1",
    "share.coordinator.state.topic.replication.factor=1",
    "share.coordinator.state.topic.min.isr=1",
];

/// None of these is the default of a topic's config, so those are reported as shipped.
const FOR_TESTS: &[&str] = &[
    "controller.quorum.append.linger.ms=0",
    "group.coordinator.append.linger.ms=0",
    "group.consumer.assignor.offload.enable=false",
    "group.share.assignor.offload.enable=false",
    "group.streams.assignor.offload.enable=false",
    "share.coordinator.append.linger.ms=0",
    "share.coordinator.state.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "log.cleaner.dedupe.buffer.size=2097152",
    "log.initial.task.delay.ms=3600000",
];

const LEAN_JVM: &str = "-Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";
/// What `kafka-server-start.sh` passes.
const SHIPPED_JVM: &str = "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
    -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15";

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
    /// The controller's, or ZooKeeper's.
    _second_port: Port,
    jvm: Jvm,
    zookeeper: Option<Child>,
}

/// A folder of jars, and options.
type Jvm = (&'static str, &'static str);

const SERVE: [&str; 2] = ["kafka.Kafka", "server.properties"];

fn java(folder: &TempDir, (jars, options): Jvm, arguments: &[&str]) -> Command {
    let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
    let mut command = Command::new("java");
    command
        .args(options.split(' '))
        .arg("-XX:-UsePerfData")
        .args(["-Dlog4j2.configurationFile=log4j2.properties", "-Djava.io.tmpdir=.", "-cp"])
        .arg(tool(jars).join("*"))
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
        let mut kafka =
            Self::spawn(cluster_id, &[FOR_TESTS, settings].concat(), listener, LEAN_JVM);
        kafka.ready().await;
        kafka
    }

    /// With Kafka's own defaults. It returns as the broker's process begins.
    pub fn as_shipped() -> Self {
        Self::as_shipped_but(&[], "")
    }

    /// `listener` is empty, or ends in a comma.
    pub fn as_shipped_but(settings: &[&str], listener: &str) -> Self {
        Self::spawn("AAAAAAAAAAAAAAAAAAAAFA", settings, listener, SHIPPED_JVM)
    }

    /// Three brokers with Kafka's own defaults, but that topics get three replicas as ours do.
    pub async fn three_as_shipped() -> Vec<Self> {
        let controllers = [(); 3].map(|()| Port::reserve());
        let voters =
            Vec::from_iter((1..).zip(&controllers).map(|(id, port)| format!("{id}@{port}")));
        let spawn = |(id, controller)| {
            let settings = format!(
                "node.id={id}\ncontroller.quorum.voters={}\ndefault.replication.factor=3",
                voters.join(",")
            );
            Self::spawn_node("AAAAAAAAAAAAAAAAAAAAFA", &settings, "", SHIPPED_JVM, controller)
        };
        let mut nodes = Vec::from_iter((1..).zip(controllers).map(spawn));
        futures::future::join_all(nodes.iter_mut().map(Self::ready)).await;
        nodes
    }

    fn spawn(cluster_id: &str, settings: &[&str], listener: &str, options: &'static str) -> Self {
        let controller = Port::reserve();
        let settings = format!(
            "node.id=1\ncontroller.quorum.voters=1@{controller}\n{}",
            [ALONE, settings].concat().join("\n")
        );
        Self::spawn_node(cluster_id, &settings, listener, options, controller)
    }

    fn spawn_node(
        cluster_id: &str,
        settings: &str,
        listener: &str,
        options: &'static str,
        controller: Port,
    ) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let settings = format!(
            "listeners={listener}PLAINTEXT://{port},CONTROLLER://{controller}{EVERY_NODE}{settings}"
        );
        fs::write(folder.path().join("server.properties"), settings).unwrap();
        fs::write(folder.path().join("log4j2.properties"), LOGGING).unwrap();
        let cluster_id = format!("--cluster-id={cluster_id}");
        let format = ["kafka.tools.StorageTool", "format", "-c", "server.properties", &cluster_id];
        assert!(
            java(&folder, ("kafka", LEAN_JVM), &format).status().unwrap().success(),
            "{}",
            log(&folder)
        );
        let jvm = ("kafka", options);
        let child = java(&folder, jvm, &SERVE).spawn().unwrap();
        Self { port, child, folder, _second_port: controller, jvm, zookeeper: None }
    }

    pub async fn of_release_2(settings: &[&str]) -> Self {
        let (folder, port, second, jvm) =
            (TempDir::new().unwrap(), Port::reserve(), Port::reserve(), ("broker2", LEAN_JVM));
        let zoo = format!(
            "dataDir=zoo\nclientPortAddress=127.0.0.1\nclientPort={}\nadmin.enableServer=false\ntickTime=1000",
            second.number
        );
        fs::write(folder.path().join("zoo.cfg"), zoo).unwrap();
        let own = format!(
            "listeners=PLAINTEXT://{port}\nzookeeper.connect={second}\nzookeeper.session.timeout.ms=6000\nlog.dirs=data
             zookeeper.connection.timeout.ms=60000\ntransaction.state.log.num.partitions=1\nlog.cleaner.dedupe.buffer.size=2097152"
        );
        fs::write(
            folder.path().join("server.properties"),
            [ALONE, settings, &[&own]].concat().join("\n"),
        )
        .unwrap();
        let zookeeper =
            java(&folder, jvm, &["org.apache.zookeeper.server.ZooKeeperServerMain", "zoo.cfg"])
                .spawn()
                .ok();
        let child = java(&folder, jvm, &SERVE).spawn().unwrap();
        let mut kafka = Self { port, child, folder, _second_port: second, jvm, zookeeper };
        kafka.ready().await;
        let knows_itself = async || log(&kafka.folder).contains("Recorded new controller");
        eventually("Kafka has heard from its controller", knows_itself).await;
        kafka
    }

    /// `kill -9`.
    pub async fn kill_and_restart(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        // ZooKeeper refuses the broker's id until its old session has ended.
        let has_ended =
            async || self.zookeeper.is_none() || log(&self.folder).contains("Expiring session");
        eventually("the old session has ended", has_ended).await;
        fs::write(self.folder.path().join("log"), "").unwrap();
        self.child = java(&self.folder, self.jvm, &SERVE).spawn().unwrap();
        self.ready().await;
    }

    pub async fn ready(&mut self) {
        eventually("Kafka is up", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "Kafka has stopped");
            ["Kafka Server started", "] started"]
                .iter()
                .any(|line| log(&self.folder).contains(line))
        })
        .await;
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        for child in self.zookeeper.iter_mut().chain([&mut self.child]) {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            let log = log(&self.folder);
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- Kafka's log:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
