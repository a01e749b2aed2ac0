//! A topic's settings for its Iceberg table. They have no defaults in the broker, so its own are all there is.

use std::time::Duration;

use alluvion_protocol::table::{Mode, Partitioning};

use crate::{Key, Overrides};

#[derive(Debug, Clone)]
pub struct TableConfig {
    pub is_enabled: bool,
    pub mode: Mode,
    /// The subject that describes values which name no schema.
    pub subject: Option<String>,
    pub partitioning: Partitioning,
    pub commit_interval: Duration,
    pub snapshot_retention_ms: i64,
    pub retention_ms: Option<i64>,
}

impl TableConfig {
    pub fn of(topic: &Overrides) -> Self {
        let text = |name| Key::own_or_default(topic, name);
        let number = |name| text(name).parse::<i64>().unwrap_or_default();
        Self {
            is_enabled: text("iceberg.enable") == "true",
            mode: Mode::named(text("iceberg.mode")).unwrap_or_default(),
            subject: Some(text("iceberg.schema").to_owned()).filter(|it| !it.is_empty()),
            partitioning: text("iceberg.partition.by").parse().unwrap_or_default(),
            commit_interval: Duration::from_millis(number("iceberg.commit.interval.ms") as u64),
            snapshot_retention_ms: number("iceberg.snapshot.retention.ms"),
            retention_ms: Some(number("iceberg.retention.ms")).filter(|it| *it >= 0),
        }
    }
}
