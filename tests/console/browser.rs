//! The console in Chromium, at a desktop's width and a phone's. The scenes are in `tests/compat/browser/scenes`, and
//! their screenshots are left in `target/tmp/console`.

mod outages;
mod pages;
mod remote;

use std::{path::Path, process::Stdio};

use alluvion_harness::{Broker, PATIENCE, tool};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::compat::program::source;

/// A scene that is being played. It stops at each of its cues, until the test has done what that asks for.
pub struct Walk {
    node: Child,
    cues: Lines<BufReader<ChildStdout>>,
    answers: ChildStdin,
    is_waiting: bool,
}

impl Walk {
    pub fn begin(broker: &Broker, scene: &str, given: Value) -> Self {
        Self::begin_with(
            Command::new("node"),
            &format!("http://{}", broker.admin_port),
            scene,
            given,
        )
    }

    /// `node` is a command that runs Node.js with the arguments that are added to it.
    fn begin_with(mut node: Command, origin: &str, scene: &str, given: Value) -> Self {
        node.arg(source("browser/walk.js")).args([origin, scene, &given.to_string()]);
        node.env("NODE_PATH", tool("browser/node_modules"))
            .env("CHROMIUM", tool("browser/bin/chromium"))
            .env("SCREENSHOTS", Path::new(env!("CARGO_TARGET_TMPDIR")).join("console"));
        // It ends, and its browser with it, once its input is closed.
        let mut node = node
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut errors = BufReader::new(node.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = errors.next_line().await {
                eprintln!("{line}");
            }
        });
        let (cues, answers) =
            (BufReader::new(node.stdout.take().unwrap()).lines(), node.stdin.take().unwrap());
        Self { node, cues, answers, is_waiting: false }
    }

    /// Lets the scene go on to its next cue, which must be this one.
    pub async fn until(&mut self, cue: &str) {
        if std::mem::replace(&mut self.is_waiting, true) {
            self.answers.write_all(b"done\n").await.unwrap();
        }
        let next = timeout(5 * PATIENCE, self.cues.next_line()).await.expect("the scene goes on");
        assert_eq!(next.unwrap().as_deref(), Some(cue));
    }

    pub async fn finish(mut self) {
        self.until("the end").await;
        assert!(self.node.wait().await.unwrap().success());
    }
}
