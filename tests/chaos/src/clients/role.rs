//! What a client is told: its name, its settings and its partitions.

use std::sync::Arc;

use alluvion_harness::load::client_config;
use rdkafka::ClientConfig;

use crate::{history::LogId, stage::Stage};

pub type Settings = &'static [(&'static str, &'static str)];

/// A partition, as its clients need it.
#[derive(Clone)]
pub struct Target {
    pub log: LogId,
    pub topic: String,
    pub partition: i32,
    /// The id of the schema that its values name.
    pub schema: Option<u32>,
}

/// One client, through all its lives.
#[derive(Clone)]
pub struct Role {
    pub stage: Arc<Stage>,
    pub name: &'static str,
    pub settings: Settings,
    pub targets: Vec<Target>,
    /// The address of its broker, if that is not one of the cluster's.
    pub elsewhere: Option<String>,
}

impl Role {
    pub fn new(
        stage: &Arc<Stage>,
        name: &'static str,
        settings: Settings,
        targets: &[Target],
    ) -> Self {
        Self { stage: stage.clone(), name, settings, targets: targets.to_vec(), elsewhere: None }
    }

    /// After each storm, it must get through to each of its partitions.
    pub fn watched(self) -> Self {
        self.targets.iter().for_each(|target| self.stage.watch(self.name, target.log));
        self
    }

    pub fn config(&self, more: &[(&str, &str)]) -> ClientConfig {
        // The defaults would have clients sleep through much of a recovery.
        let common = [
            ("socket.timeout.ms", "10000"),
            ("socket.connection.setup.timeout.ms", "5000"),
            ("reconnect.backoff.max.ms", "500"),
            ("topic.metadata.refresh.interval.ms", "10000"),
        ];
        let bootstrap = self.elsewhere.clone().unwrap_or_else(|| self.stage.bootstrap());
        client_config(&bootstrap, &[&common, more, self.settings].concat())
    }
}
