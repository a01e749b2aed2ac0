//! A Java program that runs beside a test, and is killed when it is dropped.

use std::{
    fs::{self, File},
    path::Path,
    process::{ExitStatus, Stdio},
};

use tempfile::NamedTempFile;
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use crate::PATIENCE;

pub struct Application {
    child: Child,
    log: NamedTempFile,
}

impl Application {
    /// `folder` is where it works, and where it leaves its temporary files.
    pub fn start(class_path: &[&Path], folder: &Path, arguments: &[&str]) -> Self {
        Self::run(java_with(class_path), folder, arguments)
    }

    /// With the JVM's optimising compiler, for a program that is timed.
    pub fn at_full_speed(class_path: &[&Path], folder: &Path, arguments: &[&str]) -> Self {
        let mut java = Command::new("java");
        java.arg("-cp").arg(std::env::join_paths(class_path).unwrap());
        java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        Self::run(java, folder, arguments)
    }

    pub fn pid(&self) -> u32 {
        self.child.id().expect("the application is running")
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn run(mut java: Command, folder: &Path, arguments: &[&str]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = File::options().append(true).open(&log).unwrap();
        java.args(["-Xmx512m", &format!("-Djava.io.tmpdir={}", folder.display())]).args(arguments);
        java.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        Self { child: java.current_dir(folder).kill_on_drop(true).spawn().unwrap(), log }
    }

    /// Waits for something that needs the program to keep running.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            status = self.child.wait() => panic!("the application has stopped: {status:?}"),
            result = work => result,
        }
    }

    pub async fn exited(&mut self) -> ExitStatus {
        timeout(PATIENCE, self.child.wait()).await.expect("the application keeps running").unwrap()
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.output();
            let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("\tat ")).collect();
            let last = &lines[lines.len().saturating_sub(40)..];
            eprintln!("--- The application's log:\n{}", last.join("\n"));
        }
    }
}

pub fn java_with(class_path: &[&Path]) -> Command {
    let mut java = Command::new("java");
    java.arg("-cp").arg(std::env::join_paths(class_path).unwrap());
    // These runs are too short for the optimising compiler to pay for itself.
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java
}
