//! The campaign of `make chaos`, cut to two minutes.

use std::time::Duration;

use alluvion_chaos::{Fault, Plan};
use alluvion_harness::PATIENCE;
use clap::ValueEnum;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and libfaketime"]
async fn two_minutes_of_faults_show_no_anomaly() {
    let faults = Fault::value_variants().iter().copied();
    let plan = Plan {
        seed: 1,
        length: Duration::from_secs(120),
        brokers: 3,
        records_per_second: 200,
        // Not every machine allows the user namespace that the first needs, and the second needs the last release.
        faults: faults.filter(|fault| ![Fault::FullDisk, Fault::Upgrade].contains(fault)).collect(),
        recovery: PATIENCE,
    };
    let anomalies = alluvion_chaos::run(plan).await;
    assert!(anomalies.is_empty(), "{:#?}", &anomalies[..anomalies.len().min(8)]);
}
