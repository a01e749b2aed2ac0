//! The admin port: `/healthz`, `/readyz` and `/metrics`. A store outage fails neither probe, since
//! restarting brokers would not end it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use alluvion_protocol::Address;
use alluvion_runtime::Runtime;
use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use tokio::net::TcpListener;

use crate::{Broker, status};

const BUCKETS_SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.5, 10.0, 60.0];
const BUCKETS_BYTES: [f64; 4] = [4096.0, 65_536.0, 1_048_576.0, 16_777_216.0];
/// Histograms keep their samples until this has run.
const UPKEEP_EVERY: Duration = Duration::from_secs(2);

/// `broker` is set once it has started.
pub(crate) async fn start(
    address: &Address,
    broker: Arc<OnceLock<Arc<Broker>>>,
    runtime: &Runtime,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address.to_string())
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let recorder = PrometheusBuilder::new().set_buckets(&BUCKETS_SECONDS)?;
    let recorder = recorder
        .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), &BUCKETS_BYTES)?
        .install_recorder()?;
    let (upkeep, probed) = (recorder.clone(), broker.clone());
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            upkeep.run_upkeep();
        }
    });
    let ready = async move || match probed.get().is_some_and(|broker| broker.is_ready()) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    let metrics = async move || {
        broker.get().inspect(|broker| status::set_gauges(broker));
        let lags = broker.get().map(|broker| status::collection_lag_series(broker));
        (
            [(CONTENT_TYPE, "text/plain; version=0.0.4")],
            recorder.render() + &lags.unwrap_or_default(),
        )
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    runtime.spawn(async move { drop(axum::serve(listener, routes).await) });
    Ok(())
}
