//! `alluvion storage`.

mod verify;

use alluvion_client::Client;
use alluvion_protocol::admin::{ClusterStatus, PartitionStatus, Request};
use alluvion_protocol::plural::counted;
use anyhow::ensure;
use clap::Subcommand;
use serde_json::Value;

use crate::{
    confirm::Confirm,
    output::{Output, note, table},
};

#[derive(Subcommand)]
pub enum Command {
    /// Show each partition's start, reconciled and end offsets, and its bytes in L0 and L1.
    Status {
        /// The topic to show [default: all topics]
        topic: Option<String>,
    },
    /// Read everything back from the bucket, and check it against the metastore. It fails on a gap,
    /// an overlap, a damaged or missing object, or an orphan.
    Verify,
    /// Print an object's index.
    Inspect {
        /// Its key under the store's prefix, such as l1/1/0/000000000007.
        object: String,
    },
    /// Verify, write again what can be, and rebuild partitions that have lost their quorum for good.
    /// Records that cannot be read are given up, even if their object comes back.
    Repair {
        /// Do not ask first. The same as --yes.
        #[arg(long)]
        accept_loss: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
}

/// With the number of partitions that have no leader, and so no status.
async fn statuses(
    client: &mut Client,
    topic: Option<&str>,
) -> anyhow::Result<(Vec<PartitionStatus>, usize)> {
    let topics = match topic {
        Some(topic) => vec![client.topic(topic, false).await?],
        None => client.metadata(None, false).await?.topics,
    };
    let mut partitions = Vec::<PartitionStatus>::new();
    for node in client.brokers.keys() {
        partitions.extend(client.to(*node).await?.admin::<Vec<_>>(&Request::StorageStatus).await?);
    }
    partitions.retain(|status| topic.is_none_or(|topic| topic == status.topic));
    partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    let all: usize = topics.iter().filter(|it| !it.is_internal).map(|it| it.partitions.len()).sum();
    let missing = all.saturating_sub(partitions.len());
    Ok((partitions, missing))
}

async fn inspect(client: &Client, object: String, output: Output) -> anyhow::Result<()> {
    let value: Value = client.any().await?.admin(&Request::Inspect(object)).await?;
    let first = value["index"][0].as_object().into_iter().flatten();
    output.show(&value, || {
        table(&value["index"], &Vec::from_iter(first.map(|(name, _)| name.as_str())))
    })
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let accepts_loss = match self {
            Self::Status { ref topic } => {
                return status(&mut client, topic.as_deref(), output).await;
            }
            Self::Inspect { object } => return inspect(&client, object, output).await,
            Self::Verify => false,
            Self::Repair { .. } => true,
        };
        client.metadata(Some(&[]), false).await?;
        let cluster: ClusterStatus = client.any().await?.admin(&Request::ClusterStatus).await?;
        if let Self::Repair { accept_loss: false, confirm } = self {
            cluster.stranded.iter().for_each(|line| note(&format!("{line}\n")));
            confirm.ask("give up, for good, all records that cannot be read")?;
        }
        let verifier = verify::Verifier::new(accepts_loss);
        verifier.stranded(&client, &cluster).await?;
        let (partitions, missing) = statuses(&mut client, None).await?;
        verifier.run(&client, &partitions, output).await?;
        ensure!(missing == 0, "could not check {} without a leader", counted(missing, "partition"));
        Ok(())
    }
}

async fn status(client: &mut Client, topic: Option<&str>, output: Output) -> anyhow::Result<()> {
    let (partitions, missing) = statuses(client, topic).await?;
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
            let held =
                status.holds_collection_back.then(|| "holds the collection of L0 back".to_owned());
            held.into_iter()
                .chain(status.error.clone())
                .map(|note| format!("{}-{}: {note}\n", status.topic, status.partition))
        });
        table(&value, &columns) + &notes.collect::<String>()
    })?;
    ensure!(missing == 0, "cannot show {} without a leader", counted(missing, "partition"));
    Ok(())
}
