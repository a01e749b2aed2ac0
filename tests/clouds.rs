//! What the clouds do that a plain S3 server does not, against mocks that follow their documentation, and the
//! broker's main job on each real server that runs here.

mod credentials;
mod doctor;
mod mock;
mod requests;
mod servers;

use alluvion_harness::{Broker, FAST, eventually};

const UNHURRIED: &str = "reconciler.interval.ms=1h";

async fn produce(broker: &Broker, lines: &str) {
    let output = broker.try_cli(&["produce", "t"], lines.as_bytes()).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Takes records through L0 into an L1 file of several parts, has L0 collected, and restores the cluster with
/// records in both. `count` counts the objects in a tier. The broker has its store, and has not been started.
async fn main_job(broker: &mut Broker, count: impl AsyncFn(&str) -> usize) {
    let mut lines =
        String::from_iter((0..7000).map(|number| format!("{number:010}").repeat(1000) + "\n"));
    let report = broker.doctor(&[]).await;
    assert!(report.values().all(|it| !it.starts_with("failed")), "{report:#?}");
    broker.settings.push(UNHURRIED.to_owned());
    broker.start().await;
    produce(broker, &lines).await;
    broker.kill();
    assert!(count("l0").await > 0 && count("l1").await == 0);

    broker.settings.extend(FAST.iter().map(ToString::to_string));
    broker.start().await;
    eventually("L0 is empty", async || count("l0").await == 0).await;
    broker.stop().await;
    broker.settings.push(UNHURRIED.to_owned());
    broker.start().await;
    produce(broker, "last\n").await;
    lines += "last\n";
    assert!(broker.cli("consume t").await == lines);

    broker.kill();
    std::fs::remove_dir_all(broker.data_dir()).unwrap();
    broker.settings.extend(FAST.iter().chain(&["restore=1"]).map(ToString::to_string));
    broker.start().await;
    assert!(broker.cli("consume t").await == lines);
    assert!(broker.cli("storage verify").await.contains("0 problems"));
}
