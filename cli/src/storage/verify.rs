//! `alluvion storage verify` and `repair`. The brokers do the reading.

use std::{
    cell::RefCell,
    io::{self, IsTerminal},
};

use alluvion::Client;
use alluvion_protocol::{
    Offset,
    admin::{Finding, Part, PartitionStatus, Request, Severity, Verified},
};
use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::output::Output;

const PARTS_AT_ONCE: usize = 4;
const BAR_WIDTH: usize = 30;

#[derive(Default)]
struct Progress {
    expected_bytes: u64,
    bytes: u64,
    findings: Vec<Finding>,
}

impl Progress {
    fn draw(&self) {
        let done = (self.bytes as f64 / self.expected_bytes.max(1) as f64).min(1.0);
        let bar = "#".repeat((done * BAR_WIDTH as f64) as usize);
        on_terminal(&format!(
            "\r[{bar:BAR_WIDTH$}] {} of {} MiB",
            self.bytes >> 20,
            self.expected_bytes >> 20
        ));
    }
}

fn on_terminal(text: &str) {
    if io::stderr().is_terminal() {
        let _ = io::Write::write_all(&mut io::stderr(), text.as_bytes());
    }
}

pub async fn run(
    client: &Client,
    partitions: &[PartitionStatus],
    accepts_loss: bool,
    output: Output,
) -> anyhow::Result<()> {
    let expected_bytes = partitions.iter().map(|it| it.l0_bytes + it.l1_bytes).sum();
    let progress = RefCell::new(Progress { expected_bytes, ..Default::default() });
    // L0 comes first, so that what moves on to L1 meanwhile is seen there.
    let l0 = client.brokers.keys().map(|node| (*node, Part::L0 { after: String::new() }));
    let l1 = partitions.iter().map(|it| {
        (
            it.leader.0,
            Part::L1 { topic: it.topic.clone(), partition: it.partition, from: Offset(0) },
        )
    });
    let fragments =
        client.brokers.keys().map(|node| (*node, Part::Fragments { from: Default::default() }));
    let bucket = client.brokers.keys().take(1).map(|node| (*node, Part::Bucket));
    let check = async |(node, part)| {
        let (mut connection, mut next) = (client.to(node).await?, Some(part));
        while let Some(part) = next {
            let verified: Verified =
                connection.admin(&Request::Verify { part, accepts_loss }).await?;
            let mut progress = progress.borrow_mut();
            progress.bytes += verified.bytes;
            progress.findings.extend(verified.findings);
            progress.draw();
            next = verified.next;
        }
        anyhow::Ok(())
    };
    let checked = stream::iter(l0.chain(l1).chain(fragments).chain(bucket))
        .map(check)
        .buffered(PARTS_AT_ONCE)
        .try_collect::<()>()
        .await;
    on_terminal("\r\x1b[K");
    let Progress { bytes, findings, .. } = progress.take();
    let problems = findings.iter().filter(|it| it.severity == Severity::Problem).count();
    output.show(&json!({ "bytes": bytes, "problems": problems, "findings": findings }), || {
        let lines = findings
            .iter()
            .map(|it| format!("{}: {}\n", format!("{:?}", it.severity).to_lowercase(), it.text));
        lines.collect::<String>()
            + &format!(
                "read {bytes} bytes of {} partitions: {problems} problems\n",
                partitions.len()
            )
    })?;
    checked?;
    let hint = if accepts_loss {
        ""
    } else {
        "; put lost objects back if you can, or run `alluvion storage repair --accept-loss`"
    };
    ensure!(problems == 0, "the bucket has {problems} problems{hint}");
    Ok(())
}
