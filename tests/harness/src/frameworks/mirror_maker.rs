//! MirrorMaker 2, which copies each committed record once, and the offsets of groups.

use std::fs;

use tempfile::TempDir;

use crate::{Application, Port, tool};

pub struct MirrorMaker {
    pub application: Application,
    _folder: TempDir,
    _rest: Port,
}

const SETTINGS: &str = include_str!("mirror_maker.properties");

impl MirrorMaker {
    pub fn start(old: &str, new: &str, replicas: usize) -> Self {
        Self::with(old, new, replicas, "")
    }

    /// `more` are lines that beat its usual settings.
    pub fn with(old: &str, new: &str, replicas: usize, more: &str) -> Self {
        let (folder, rest) = (TempDir::new().unwrap(), Port::reserve());
        let addresses = format!(
            "old.bootstrap.servers = {old}\nnew.bootstrap.servers = {new}\nlisteners = http://{rest}\n"
        );
        let kinds = [
            "",
            "checkpoints.topic.",
            "heartbeats.topic.",
            "offset-syncs.topic.",
            "offset.storage.",
            "status.storage.",
            "config.storage.",
        ];
        let fewer: String = kinds
            .iter()
            .filter(|_| replicas < 3)
            .map(|kind| format!("{kind}replication.factor = {replicas}\n"))
            .collect();
        fs::write(
            folder.path().join("mirror.properties"),
            [SETTINGS, &addresses, &fewer, more].concat(),
        )
        .unwrap();
        let arguments = ["org.apache.kafka.connect.mirror.MirrorMaker", "mirror.properties"];
        let application =
            Application::at_full_speed(&[&tool("connect").join("*")], folder.path(), &arguments);
        Self { application, _folder: folder, _rest: rest }
    }
}
