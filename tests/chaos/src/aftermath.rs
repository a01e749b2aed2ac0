//! What must be true once the faults and the clients have stopped.

use std::{sync::Arc, time::Duration};

use alluvion_harness::{PATIENCE, proxy::Proxy};
use serde_json::Value;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    clients::{Role, Target, readers::read_remains},
    history::Kind,
    site::Site,
    stage::Stage,
};

/// Reports what `problem` last said, if it goes on saying something.
async fn resolves(stage: &Stage, kind: Kind, problem: impl AsyncFn() -> Option<String>) {
    let deadline = stage.now() + PATIENCE;
    while let Some(problem) = problem().await {
        if stage.now() > deadline {
            return stage.report(kind, problem);
        }
        sleep(Duration::from_millis(500)).await;
    }
}

async fn open_transactions(stage: &Stage) -> Option<String> {
    let output = stage.cli("transaction list --output json").await;
    let all = serde_json::from_slice::<Vec<Value>>(&output.stdout);
    let is_over = |it: &Value| {
        it["state"].as_str().is_some_and(|it| it == "Empty" || it.starts_with("Complete"))
    };
    (!all.is_ok_and(|all| all.iter().all(is_over)))
        .then(|| format!("transactions hang: {output:?}"))
}

pub async fn settle(stage: &Arc<Stage>, site: &mut Site) {
    resolves(stage, Kind::Unavailable, async || open_transactions(stage).await).await;
    let logs = stage.history.lock().logs.clone();
    for (log, about) in logs.into_iter().enumerate().filter(|(_, log)| log.topic != "churn") {
        let targets = vec![Target { log, topic: about.topic, partition: about.partition }];
        let role = Role { stage: stage.clone(), name: "last", settings: &[], targets };
        site.during(spawn_blocking(move || read_remains(&role, 0))).await.unwrap();
    }
    while Proxy::late_requests() > 0 {
        sleep(Duration::from_millis(100)).await;
    }
    let began = stage.now();
    resolves(stage, Kind::Growth, async || {
        let left = site.minio.list("chaos/l0").await;
        let status = stage.cli("storage status").await.stdout;
        let status = String::from_utf8_lossy(&status);
        left.first().map(|first| {
            format!("L0 keeps {} objects, such as {}\n{status}", left.len(), first.location)
        })
    })
    .await;
    stage.say(format!("waited {:.1?} for L0 to drain", stage.now() - began));
    let verified = stage.cli("storage verify").await;
    let said = String::from_utf8_lossy(&[verified.stdout, verified.stderr].concat()).into_owned();
    if verified.status.success() {
        stage.say(said.trim())
    } else {
        stage.report(Kind::Damage, said)
    }
    site.supervise();
}
