//! `alluvion storage verify` and `repair`. The brokers do the reading.

use std::cell::RefCell;

use alluvion_client::Client;
use alluvion_protocol::plural::counted;
use alluvion_protocol::{
    Offset,
    admin::{BrokerStatus, ClusterStatus, Part, PartitionStatus, Request, Severity, Verified},
};
use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::json;

use crate::{output::Output, progress::Progress};

const PARTS_AT_ONCE: usize = 4;

pub struct Verifier {
    accepts_loss: bool,
    total: RefCell<Verified>,
}

impl Verifier {
    pub fn new(accepts_loss: bool) -> Self {
        Self { accepts_loss, total: RefCell::default() }
    }

    /// Has a broker go through a part. `progress` hears of all the bytes that have been read so far.
    async fn check(
        &self,
        client: &Client,
        node: i32,
        part: Part,
        progress: impl Fn(u64),
    ) -> anyhow::Result<()> {
        let (mut connection, mut next) = (client.to(node).await?, Some(part));
        while let Some(part) = next {
            let verified: Verified = connection
                .admin(&Request::Verify { part, accepts_loss: self.accepts_loss })
                .await?;
            let mut total = self.total.borrow_mut();
            total.bytes += verified.bytes;
            total.findings.extend(verified.findings);
            progress(total.bytes);
            next = verified.next;
        }
        Ok(())
    }

    /// This comes first, so that the partitions which a repair rebuilds are verified too.
    pub async fn stranded(&self, client: &Client, cluster: &ClusterStatus) -> anyhow::Result<()> {
        let brokers = cluster
            .brokers
            .iter()
            .filter(|it| it.live && it.max_version >= 2 && !cluster.stranded.is_empty());
        let check =
            |it: &BrokerStatus| self.check(client, it.node_id.0, Part::Stranded { asked: 0 }, drop);
        try_join_all(brokers.map(check)).await.map(drop)
    }

    pub async fn run(
        self,
        client: &Client,
        partitions: &[PartitionStatus],
        output: Output,
    ) -> anyhow::Result<()> {
        let expected_bytes = partitions.iter().map(|it| it.l0_bytes + it.l1_bytes).sum();
        let progress = Progress::default();
        // L0 comes first, so that what moves on to L1 meanwhile is seen there.
        let l0 = client.brokers.keys().map(|node| (*node, Part::L0 { after: String::new() }));
        let l1 = partitions.iter().map(|it| {
            let (topic, partition) = (it.topic.clone(), it.partition);
            (it.leader.0, Part::L1 { topic, partition, from: Offset(0) })
        });
        let fragments =
            client.brokers.keys().map(|node| (*node, Part::Fragments { from: Default::default() }));
        let bucket = client.brokers.keys().take(1).map(|node| (*node, Part::Bucket));
        let status: ClusterStatus = client.any().await?.admin(&Request::ClusterStatus).await?;
        let tables = bucket
            .clone()
            .filter(|_| status.version >= 2)
            .map(|(node, _)| (node, Part::Tables { after: String::new() }));
        let check = |(node, part)| {
            self.check(client, node, part, |bytes| progress.bytes(bytes, expected_bytes))
        };
        let parts = stream::iter(l0.chain(l1).chain(fragments).chain(tables).chain(bucket));
        let checked = parts.map(check).buffered(PARTS_AT_ONCE).try_collect::<()>().await;
        drop(progress);
        let Verified { bytes, findings, .. } = self.total.take();
        let problems = findings.iter().filter(|it| it.severity == Severity::Problem).count();
        output.show(
            &json!({ "bytes": bytes, "problems": problems, "findings": findings }),
            || {
                let lines = findings.iter().map(|it| {
                    format!("{}: {}\n", format!("{:?}", it.severity).to_lowercase(), it.text)
                });
                let (lines, count) = (lines.collect::<String>(), partitions.len());
                format!(
                    "{lines}read {bytes} bytes of {}: {}\n",
                    counted(count, "partition"),
                    counted(problems, "problem")
                )
            },
        )?;
        checked?;
        let hint =
            "; put lost objects back if you can, or run `alluvion storage repair --accept-loss`";
        let hint = if self.accepts_loss { "" } else { hint };
        ensure!(problems == 0, "the bucket has {}{hint}", counted(problems, "problem"));
        Ok(())
    }
}
