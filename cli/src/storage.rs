//! `alluvion storage`.

use alluvion::Client;
use alluvion_protocol::admin::{PartitionStatus, Request};
use anyhow::ensure;
use clap::Subcommand;

use crate::output::{Output, table};

#[derive(Subcommand)]
pub enum Command {
    /// Show each partition's start, reconciled and end offsets, and its bytes in L0 and L1.
    Status {
        /// [default: all topics]
        topic: Option<String>,
    },
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let Self::Status { topic } = self;
        let topics = match &topic {
            Some(topic) => vec![client.topic(topic, false).await?],
            None => client.metadata(None, false).await?.topics,
        };
        let mut partitions = Vec::<PartitionStatus>::new();
        for node in client.brokers.keys() {
            partitions
                .extend(client.to(*node).await?.admin::<Vec<_>>(&Request::StorageStatus).await?);
        }
        partitions.retain(|status| topic.as_ref().is_none_or(|topic| *topic == status.topic));
        partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let value = serde_json::to_value(&partitions)?;
        output.show(&value, || {
            let columns = [
                "topic",
                "partition",
                "leader",
                "start_offset",
                "reconciled_offset",
                "end_offset",
                "l0_bytes",
                "l1_bytes",
            ];
            let notes = partitions.iter().flat_map(|status| {
                let held = status
                    .holds_collection_back
                    .then(|| "holds the collection of L0 back".to_owned());
                held.into_iter()
                    .chain(status.error.clone())
                    .map(|note| format!("{}-{}: {note}\n", status.topic, status.partition))
            });
            table(&value, &columns) + &notes.collect::<String>()
        })?;
        let missing = topics
            .iter()
            .filter(|topic| !topic.is_internal)
            .map(|topic| topic.partitions.len())
            .sum::<usize>()
            .saturating_sub(partitions.len());
        ensure!(missing == 0, "{missing} partitions have no leader, and are not shown");
        Ok(())
    }
}
