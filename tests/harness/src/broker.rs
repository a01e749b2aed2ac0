//! A broker process.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use alluvion_client::Connection;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::{Port, eventually};

/// Settings that take a record to L1, and its L0 object away, within a few seconds.
pub const FAST: &[&str] =
    &["reconciler.interval.ms=200", "metastore.checkpoint.interval.ms=200", "gc.grace.ms=0"];

pub struct Broker {
    /// Holds `data`, `log` and, with the default store, `data/bucket`.
    pub folder: TempDir,
    pub port: Port,
    pub admin_port: Port,
    pub peer_port: Port,
    /// These six are read at each start. The program also runs this broker's commands.
    pub program: PathBuf,
    pub listen: String,
    pub admin_listen: String,
    pub settings: Vec<String>,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// The default `storage.mode`. It is `object`, so that a test is of L0 and placeholders however fast it
    /// sends, unless this is `None`.
    pub mode: Option<&'static str>,
    /// Added to every command, for logging in.
    pub cli_arguments: Vec<String>,
    child: Option<Child>,
}

/// The `alluvion` beside this benchmark, or a level above this test.
pub fn binary() -> PathBuf {
    let this = std::env::current_exe().unwrap();
    let found = this
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join("alluvion"))
        .find(|path| path.is_file());
    found.expect("the alluvion binary has been built")
}

impl Broker {
    /// Not started yet. Each setting is `KEY=VALUE`.
    pub fn new(settings: &[&str]) -> Self {
        let (port, admin_port) = (Port::reserve(), Port::reserve());
        Self {
            folder: TempDir::new().unwrap(),
            program: binary(),
            listen: port.to_string(),
            admin_listen: admin_port.to_string(),
            port,
            admin_port,
            peer_port: Port::reserve(),
            settings: settings.iter().map(ToString::to_string).collect(),
            arguments: Vec::new(),
            environment: Vec::new(),
            mode: Some("object"),
            cli_arguments: Vec::new(),
            child: None,
        }
    }

    pub fn in_default_mode(mut self) -> Self {
        self.mode = None;
        self
    }

    pub async fn started(settings: &[&str]) -> Self {
        let mut broker = Self::new(settings);
        broker.start().await;
        broker
    }

    /// Adds to its environment. Of variables with one name, the last counts.
    pub fn set_variables(&mut self, variables: &[(&str, &str)]) {
        self.environment
            .extend(variables.iter().map(|(name, it)| (name.to_string(), it.to_string())));
    }

    /// What `alluvion doctor` finds in each check, for this broker's settings and then these.
    pub async fn doctor(&self, settings: &[&str]) -> BTreeMap<String, String> {
        let own = [
            "data.dir=data".to_owned(),
            format!("listen={}", self.listen),
            format!("peer.listen={}", self.peer_port),
        ];
        let all =
            own.iter().chain(&self.settings).map(String::as_str).chain(settings.iter().copied());
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(["doctor", "--output", "json"])
            .args(all.flat_map(|setting| ["--set", setting]));
        command.env_clear().envs(self.environment.clone()).current_dir(&self.folder);
        let output = command.output().await.unwrap();
        let checks: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let has_failed = checks.iter().any(|check| check["result"] == "failed");
        assert_eq!(output.status.code(), Some(has_failed.into()));
        let text = |check: &Value, field| check[field].as_str().unwrap().to_owned();
        let entry =
            |it| (text(it, "check"), format!("{}: {}", text(it, "result"), text(it, "detail")));
        checks.iter().map(entry).collect()
    }

    pub fn address(&self) -> String {
        self.port.to_string()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The files under `tier` in the default store.
    pub fn objects(&self, tier: &str) -> Vec<PathBuf> {
        crate::files_under(&self.data_dir().join("bucket").join(tier))
    }

    pub fn spawn(&mut self) {
        assert!(self.child.is_none(), "the broker is running already");
        let log =
            File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let mut command = Command::new(&self.program);
        command.env_clear().envs(self.environment.clone()).current_dir(self.folder.path());
        command.args(["serve", "--data-dir", "data", "--listen", &self.listen]);
        command.args([
            "--admin-listen",
            &self.admin_listen,
            "--peer-listen",
            &self.peer_port.to_string(),
        ]);
        // Many tests write records with times from 1970.
        command.args(["--set", "log.initial.task.delay.ms=1d"]);
        command.args(self.mode.map(|mode| format!("--set=storage.mode={mode}")));
        command.args(&self.arguments);
        for setting in &self.settings {
            match setting.split_once('=') {
                Some(("cluster.secret", secret)) => command.env("ALLUVION_CLUSTER_SECRET", secret),
                Some(("bootstrap.password", secret)) => {
                    command.env("ALLUVION_BOOTSTRAP_PASSWORD", secret)
                }
                _ => command.args(["--set", setting]),
            };
        }
        self.child = Some(command.stdin(Stdio::null()).stderr(log).spawn().unwrap());
    }

    pub async fn ready(&mut self) {
        eventually("the broker is ready", async || {
            assert_eq!(self.exit_status(), None, "the broker has stopped");
            self.http("/readyz").await.0 == 200
        })
        .await;
    }

    pub async fn start(&mut self) {
        self.spawn();
        self.ready().await;
    }

    /// Starts a broker that is expected to give up, and returns all that it said.
    pub async fn refusal(&mut self) -> String {
        let before = self.log().len();
        self.spawn();
        assert_eq!(self.exited().await.code(), Some(1));
        self.log().split_off(before)
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the broker is running").id()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut().expect("the broker was started").try_wait().unwrap()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the broker has exited", async || self.exit_status().is_some()).await;
        self.child.take().unwrap().wait().unwrap()
    }

    /// Sends `TERM`, `STOP`, `CONT` or the like.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    /// SIGTERM, which must end in a clean exit.
    pub async fn stop(&mut self) {
        self.signal("TERM");
        assert!(self.exited().await.success());
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub async fn connect(&self) -> Connection {
        crate::kafka::connect(&self.address()).await
    }

    /// The status and body from the admin port, or 0 if it does not answer.
    pub async fn http(&self, path: &str) -> (u16, String) {
        crate::http::get(&self.admin_port.to_string(), path).await.unwrap_or_default()
    }

    /// The sum of a metric's series that have all of `labels`, each written as `name="value"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let page = self.http("/metrics").await.1;
        let series = page.lines().filter_map(|line| line.rsplit_once(' '));
        let series = series.filter(|(series, _)| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|label| series.contains(label))
        });
        series.map(|(_, value)| value.parse::<f64>().unwrap()).sum()
    }

    /// How many GETs it has made in `tier`, beyond those that hedges explain. A hedged upload that meets its
    /// twin reads the object back.
    pub async fn reads(&self, tier: &str) -> f64 {
        let labels = ["\"get\"", &format!("\"{tier}\"")];
        let gets = self.metric("alluvion_store_requests_total", &labels).await;
        let hedges = self.metric("alluvion_store_hedges_total", &[]).await;
        if tier == "l0" { (gets - hedges).max(0.0) } else { gets }
    }

    /// Waits until `count` of its links go through a third broker.
    pub async fn has_relayed_links(&self, count: u8) {
        eventually(&format!("{count} links are relayed"), async || {
            self.metric("alluvion_peer_links_relayed", &[]).await == f64::from(count)
        })
        .await;
    }

    /// Runs a command against this broker, with `input` on its standard input.
    pub async fn try_cli(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(arguments)
            .args(&self.cli_arguments)
            .args(["--bootstrap-server", &self.address()])
            .kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let feed = async move { drop(stdin.write_all(input).await) };
        tokio::join!(feed, child.wait_with_output()).1.unwrap()
    }

    /// The output of a command that must succeed. Its arguments are split at spaces.
    pub async fn cli(&self, command: &str) -> String {
        let output = self.try_cli(&command.split(' ').collect::<Vec<_>>(), b"").await;
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a command that must fail says.
    pub async fn cli_error(&self, command: &str) -> String {
        let output = self.try_cli(&Vec::from_iter(command.split(' ')), b"").await;
        assert!(!output.status.success(), "{command}");
        String::from_utf8(output.stderr).unwrap()
    }

    pub async fn cli_json(&self, command: &str) -> Value {
        serde_json::from_str(&self.cli(&format!("{command} --output json")).await).unwrap()
    }

    /// What `storage status` says of each partition, unless it fails.
    async fn storage_status(&self) -> Option<Vec<Value>> {
        let output = self.try_cli(&["storage", "status", "--output", "json"], b"").await;
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    /// Waits until every record in the cluster is in L1.
    pub async fn reconciled(&self) {
        eventually("all is reconciled", async || {
            self.storage_status().await.is_some_and(|partitions| {
                partitions.iter().all(|one| one["reconciled_offset"] == one["end_offset"])
            })
        })
        .await;
    }

    /// Waits until the records that the cluster has now are in L1, while more may come.
    pub async fn reconciled_so_far(&self) {
        let mut ends = BTreeMap::new();
        eventually("the records so far are reconciled", async || {
            let Some(partitions) = self.storage_status().await else { return false };
            let is_behind = |one: &&Value| {
                let name = format!("{}-{}", one["topic"], one["partition"]);
                let end = ends.entry(name).or_insert(one["end_offset"].as_i64());
                one["reconciled_offset"].as_i64() < *end
            };
            partitions.iter().filter(is_behind).count() == 0
        })
        .await;
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let state = self.child.as_mut().map(Child::try_wait);
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the log of {}, whose exit status was {state:?}:\n{}",
                self.port,
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
