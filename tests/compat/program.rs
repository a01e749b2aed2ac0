//! Running programs in other languages.

use alluvion_harness::java_with;
use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
};

use alluvion_harness::{PATIENCE, repository, tool};
use tokio::{process::Command, time::timeout};

/// A path under `tests/compat`.
pub fn source(path: &str) -> PathBuf {
    repository("tests/compat").join(path)
}

/// Runs a compiler, which is given the place for its output last, and returns that place.
pub fn build(name: &str, compiler: &mut std::process::Command) -> PathBuf {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    assert!(compiler.arg(&output).status().unwrap().success(), "{compiler:?}");
    output
}

/// One of our Java programs or of Kafka's, on the jars in this folder of `target/tools`.
pub fn java(jars: &str, class: &str) -> Command {
    static CLASSES: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut javac = std::process::Command::new("javac");
        javac.args(["-proc:none", "-cp"]).arg(tool("kafka").join("*"));
        build(
            "java",
            javac
                .args(
                    ["Lines", "Logins", "Scenario", "Worker"]
                        .map(|it| source(&format!("java/{it}.java"))),
                )
                .arg("-d"),
        )
    });
    let mut java = java_with(&[&CLASSES, &tool(jars).join("*")]);
    java.arg(class);
    java
}

pub fn python(script: &str) -> Command {
    let mut python = Command::new(tool("python/bin/python"));
    python.arg("-B").arg(source(&format!("python/{script}.py")));
    python
}

pub fn go() -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut go = std::process::Command::new("go");
        build("go-scenario", go.current_dir(source("go")).args(["build", "-o"]))
    });
    Command::new(&*PROGRAM)
}

pub fn kcat(bootstrap: &str) -> Command {
    let mut kcat = Command::new(tool("kcat/bin/kcat"));
    // Left to itself it would read the user's own settings.
    kcat.env_clear().args(["-b", bootstrap]);
    kcat
}

/// The standard output of a command that must succeed.
pub async fn run(command: &mut Command) -> String {
    let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).output();
    // Some of them move millions of records through a debug build.
    let output = timeout(5 * PATIENCE, output).await;
    let output = output.unwrap_or_else(|_| panic!("{:?} hangs", command.as_std())).unwrap();
    assert!(
        output.status.success(),
        "{:?}:\n{}{}",
        command.as_std(),
        String::from_utf8_lossy(&output.stdout[output.stdout.len().saturating_sub(2000)..]),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}
