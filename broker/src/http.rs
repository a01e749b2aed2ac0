//! The admin port: `/healthz`, `/readyz` and `/metrics`. A store outage fails neither probe, since
//! restarting brokers would not end it. Nobody logs in here, so nothing else may be added.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use alluvion_config::{ClientAuth, Settings};
use alluvion_runtime::{Listener, Network, Runtime, Tcp};
use alluvion_security::{files::Watched, tls::Acceptor};
use anyhow::{Context, ensure};
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{Broker, security, status};

const BUCKETS_SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.5, 10.0, 60.0];
const BUCKETS_BYTES: [f64; 4] = [4096.0, 65_536.0, 1_048_576.0, 16_777_216.0];
/// Histograms keep their samples until this has run.
const UPKEEP_EVERY: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: usize = 256;
/// A connection makes one request, and has this long for it.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// `broker` is set once it has started.
pub(crate) async fn start(
    settings: &Settings,
    broker: Arc<OnceLock<Arc<Broker>>>,
    runtime: &Runtime,
) -> anyhow::Result<()> {
    let (address, clients) = (&settings.admin_listen, settings.admin_client_auth);
    ensure!(
        settings.admin_tls || clients == ClientAuth::None,
        "admin.ssl.client.auth needs admin.ssl=true"
    );
    let tls = settings.admin_tls.then(|| security::acceptor(settings, clients, runtime));
    let tls = tls.transpose().context("admin.ssl")?;
    let listener = Tcp
        .bind(&address.to_string())
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let recorder = PrometheusBuilder::new().set_buckets(&BUCKETS_SECONDS)?;
    let recorder = recorder
        .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), &BUCKETS_BYTES)?
        .install_recorder()?;
    let (upkeep, probed) = (recorder.clone(), broker.clone());
    runtime.spawn(async move {
        loop {
            sleep(UPKEEP_EVERY).await;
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
    runtime.spawn(accept(listener, tls, routes, runtime.clone()));
    Ok(())
}

async fn accept(
    mut listener: Box<dyn Listener>,
    tls: Option<Arc<Watched<Acceptor>>>,
    routes: Router,
    runtime: Runtime,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(place) = places.clone().try_acquire_owned() else { continue };
        let (tls, service) = (tls.clone(), TowerToHyperService::new(routes.clone()));
        let answer = async move {
            if let Some(tls) = tls {
                stream = tls.get().accept(stream).await?.0;
            }
            let mut http = http1::Builder::new();
            http.keep_alive(false).max_buf_size(16 << 10);
            anyhow::Ok(http.serve_connection(TokioIo::new(stream), service).await?)
        };
        runtime.spawn(async move { drop((timeout(ANSWER_WITHIN, answer).await, place)) });
    }
}
