//! MirrorMaker 2, set up as `docs/migration.md` says.

use std::fs;

use tempfile::TempDir;

use crate::{Application, Port, repository, tool};

pub struct MirrorMaker {
    pub application: Application,
    _folder: TempDir,
    _rest: Port,
}

/// The page's configuration, with this test's addresses in the place of its own.
fn configuration(addresses: [(&str, &str); 3]) -> String {
    let page = fs::read_to_string(repository("docs/migration.md")).unwrap();
    let block = page.split("```").find_map(|block| block.strip_prefix("properties")).unwrap();
    addresses.iter().fold(block.to_owned(), |block, (shown, real)| {
        assert!(block.contains(shown), "the page lacks {shown}");
        block.replace(shown, real)
    })
}

impl MirrorMaker {
    /// `replicas` takes the place of the page's 3, for a cluster with fewer brokers.
    pub fn start(old: &str, new: &str, replicas: usize) -> Self {
        let (folder, rest) = (TempDir::new().unwrap(), Port::reserve());
        let addresses =
            [("kafka:9092", old), ("alluvion:9092", new), ("127.0.0.1:8083", &rest.to_string())];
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
        fs::write(folder.path().join("mirror.properties"), configuration(addresses) + &fewer)
            .unwrap();
        let arguments = ["org.apache.kafka.connect.mirror.MirrorMaker", "mirror.properties"];
        let application =
            Application::at_full_speed(&[&tool("connect").join("*")], folder.path(), &arguments);
        Self { application, _folder: folder, _rest: rest }
    }
}
