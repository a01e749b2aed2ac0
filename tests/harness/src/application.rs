//! A Java program that runs beside a test, and is killed when it is dropped.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use alluvion_harness::{PATIENCE, repository, tool};
use tempfile::NamedTempFile;
use tokio::{process::Child, time::timeout};

use crate::compat::program::{build, java_with};

pub struct Application {
    child: Child,
    log: NamedTempFile,
}

/// Compiles a class of this folder. `tests/compat/lint` cannot, since it lacks the jars.
pub fn compile(jars: &str, class: &str) -> PathBuf {
    let mut javac = std::process::Command::new("javac");
    javac.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp"]).arg(tool(jars).join("*"));
    build(jars, javac.arg(repository(&format!("tests/ecosystem/{class}.java"))).arg("-d"))
}

impl Application {
    /// `folder` is where it works, and where it leaves its temporary files.
    pub fn start(class_path: &[&Path], folder: &Path, arguments: &[&str]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = File::options().append(true).open(&log).unwrap();
        let mut java = java_with(class_path);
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
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("\tat ")).collect();
            let last = &lines[lines.len().saturating_sub(40)..];
            eprintln!("--- The application's log:\n{}", last.join("\n"));
        }
    }
}
