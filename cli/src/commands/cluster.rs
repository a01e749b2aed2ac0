//! `alluvion cluster`.

use std::time::Duration;

use alluvion_client::{Client, Refused};
use alluvion_protocol::{
    NodeId,
    admin::{ClusterStatus, Request},
};
use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use kafka_protocol::ResponseError;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    confirm::Confirm,
    output::{Output, lines, table},
    progress::Progress,
    units,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show the brokers, and what each holds.
    Status,
    /// Say whether a broker may be taken down now. Exits with 1 if not.
    Health {
        /// Wait until one may.
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        limit: Limit,
    },
    /// Spread replicas and leaders evenly over the brokers, and wait for the moves.
    Rebalance(Limit),
    /// Move all replicas off a broker, live or dead, and remove it from the cluster.
    Decommission {
        /// The broker's id.
        node_id: i32,
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        limit: Limit,
    },
    /// Raise the cluster version, once every broker runs the new release. There is no way back.
    Upgrade(Confirm),
}

#[derive(Args)]
pub struct Limit {
    /// How long to wait. A bare number is seconds.
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = units::timeout)]
    timeout: Duration,
}

async fn ask(client: &Client, request: Request) -> anyhow::Result<ClusterStatus> {
    client.any().await?.admin(&request).await
}

impl Limit {
    /// The first status that is `done`, or else the last. The broker that answers may be restarting.
    async fn wait(
        &self,
        client: &mut Client,
        done: impl Fn(&ClusterStatus) -> bool,
    ) -> anyhow::Result<ClusterStatus> {
        let (deadline, progress) = (Instant::now() + self.timeout, Progress::default());
        // So that there are other brokers to ask.
        let _ = client.metadata(Some(&[]), false).await;
        loop {
            let status = ask(client, Request::ClusterStatus).await;
            let is_refused =
                |error: &anyhow::Error| error.is::<Refused>() || error.is::<ResponseError>();
            if status.as_ref().map_or_else(is_refused, &done) || Instant::now() >= deadline {
                return status;
            }
            let cause = status.map_or_else(|error| error.to_string(), |it| it.problems.join("; "));
            progress.say(&format!("waiting: {cause}"));
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn change(
        &self,
        client: &mut Client,
        request: Request,
        done: impl Fn(&ClusterStatus) -> bool,
    ) -> anyhow::Result<ClusterStatus> {
        client.metadata(Some(&[]), false).await?;
        ask(client, request).await?;
        let status =
            self.wait(client, &done).await.context("the change goes on, but cannot be followed")?;
        ensure!(done(&status), "the change is still going on: {}", status.problems.join("; "));
        Ok(status)
    }
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let status = match self {
            Self::Status => ask(&client, Request::ClusterStatus).await?,
            Self::Upgrade(confirm) => {
                confirm.ask("raise the cluster version, which shuts older releases out")?;
                ask(&client, Request::Upgrade).await?
            }
            Self::Rebalance(limit) => {
                limit.change(&mut client, Request::Rebalance, |status| !status.rebalancing).await?
            }
            Self::Decommission { node_id, confirm, limit } => {
                confirm.ask(&format!("remove broker {node_id} from the cluster"))?;
                let gone = |status: &ClusterStatus| {
                    status.brokers.iter().all(|broker| broker.node_id.0 != node_id)
                };
                limit.change(&mut client, Request::Decommission(NodeId(node_id)), gone).await?
            }
            Self::Health { wait, limit } => {
                let limit = if wait { limit } else { Limit { timeout: Duration::ZERO } };
                let ClusterStatus { problems, warnings, .. } =
                    limit.wait(&mut client, |status| status.problems.is_empty()).await?;
                let healthy = problems.is_empty();
                let text = if healthy { "healthy: one broker may be taken down\n" } else { "" };
                output.show(
                    &json!({ "healthy": healthy, "problems": problems, "warnings": warnings }),
                    || lines("warning", &warnings) + text,
                )?;
                ensure!(healthy, "no broker should be taken down: {}", problems.join("; "));
                return Ok(());
            }
        };
        let value = serde_json::to_value(&status)?;
        output.show(&value, || {
            let summary =
                table(&json!([value]), &["cluster_id", "version", "controller", "partitions"]);
            let brokers = table(
                &value["brokers"],
                &[
                    "node_id", "address", "rack", "release", "live", "leaving", "replicas",
                    "leaders",
                ],
            );
            let problems: String =
                status.problems.iter().map(|problem| format!("{problem}\n")).collect();
            format!("{summary}\n{brokers}{problems}{}", lines("warning", &status.warnings))
        })
    }
}
