//! What must be true once the faults and the clients have stopped.

use std::{sync::Arc, time::Duration};

use alluvion_harness::proxy::Proxy;
use anyhow::{bail, ensure};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    clients::Clients,
    history::Kind,
    site::{PREFIX, Site},
    stage::Stage,
};

async fn ensure_transactions_ended(stage: &Stage) -> anyhow::Result<()> {
    let printed = stage.cli("transaction list --output json").await?;
    let is_over = |it: &Value| {
        it["state"].as_str().is_some_and(|it| it == "Empty" || it.starts_with("Complete"))
    };
    let all = serde_json::from_str::<Vec<Value>>(&printed)?;
    ensure!(all.iter().all(is_over), "transactions hang: {printed}");
    Ok(())
}

pub async fn await_restore(stage: &Stage, site: &mut Site) {
    let (began, health) = (stage.now(), async || stage.cli("cluster health").await);
    site.during(stage.insist(Kind::Unavailable, health)).await;
    stage.say(format!("waited {:.1?} for the restore", stage.now() - began));
}

pub async fn settle(stage: &Arc<Stage>, site: &mut Site, clients: &Clients) {
    site.during(async {
        stage.insist(Kind::Unavailable, async || ensure_transactions_ended(stage).await).await;
        clients.finish().await;
        while Proxy::late_requests() > 0 {
            sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
    let began = stage.now();
    let drained = async || {
        let left = site.minio.list(&format!("{PREFIX}/l0")).await;
        let Some(first) = left.first() else { return Ok(()) };
        let status = stage.cli("storage status").await?;
        bail!("L0 keeps {} objects, such as {}\n{status}", left.len(), first.location)
    };
    stage.insist(Kind::Growth, drained).await;
    stage.say(format!("waited {:.1?} for L0 to drain", stage.now() - began));
    site.delete_spare_copies().await;
    match stage.cli("storage verify").await {
        Ok(said) => stage.say(said.trim()),
        Err(error) => stage.report(Kind::Damage, error),
    }
    site.supervise();
}
