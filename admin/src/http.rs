//! The admin port: `/healthz`, `/readyz`, `/metrics`, the console, the schema registry and the tables' catalog. A store
//! outage fails neither probe, since restarting brokers would not end it. Only the last three ask who is calling.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use alluvion_config::Settings;
use alluvion_runtime::{Listener, Network, Runtime, Tcp};
use alluvion_security::{files::Watched, settings::admin_tls, tls::Acceptor};
use anyhow::Context;
use axum::{
    Extension, Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    Backend, Gauges,
    console::{Console, Remote},
    telemetry,
};

const MAX_CONNECTIONS: usize = 256;
/// A connection makes one request, and has this long for it.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// It answers from before the broker has started, and shows more once it has been opened.
pub struct AdminPort {
    pub exporter: Arc<telemetry::Exporter>,
    console: Arc<OnceLock<Arc<Backend>>>,
    gauges: Arc<OnceLock<Arc<Gauges>>>,
}

impl AdminPort {
    pub fn open(&self, console: Arc<Backend>, gauges: Arc<Gauges>) {
        let _ = (self.console.set(console), self.gauges.set(gauges));
    }

    pub async fn start(settings: &Settings, runtime: &Runtime) -> anyhow::Result<Self> {
        let gauges = Arc::<OnceLock<_>>::default();
        // First, so that it has what is measured while certificates are loaded.
        let exporter = telemetry::start(gauges.clone(), settings.console, runtime)?;
        let port = Self { exporter: exporter.clone(), console: Arc::default(), gauges };
        let (tls, console) =
            (admin_tls(settings, runtime)?, Console::new(settings, port.console.clone())?);
        let bind = async |address: String| {
            Tcp.bind(&address).await.with_context(|| format!("cannot listen on {address}"))
        };
        let listener = bind(settings.admin_listen.to_string()).await?;
        if let Some(address) = &settings.registry_listen {
            runtime.spawn(accept(
                bind(address.to_string()).await?,
                tls.clone(),
                console.registry(),
                runtime.clone(),
            ));
        }

        let probed = port.gauges.clone();
        let ready = async move || match probed.get().is_some_and(|it| it.status.passes_probe()) {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        };
        let metrics =
            async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], exporter.render().await);
        let mut routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .nest_service("/registry", console.registry())
            .nest_service("/iceberg", console.catalog());
        if settings.console {
            routes = routes.merge(console.pages());
        }
        runtime.spawn(accept(listener, tls, routes, runtime.clone()));
        Ok(port)
    }
}

async fn accept(
    mut listener: Box<dyn Listener>,
    tls: Option<Arc<Watched<Acceptor>>>,
    routes: Router,
    runtime: Runtime,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(place) = places.clone().try_acquire_owned() else { continue };
        let (tls, routes) = (tls.clone(), routes.clone());
        let answer = async move {
            let (stream, subject) = match tls {
                Some(tls) => tls.get().accept(stream).await?,
                None => (stream, None),
            };
            let remote = Remote { host: client.ip().to_canonical(), subject };
            let service = TowerToHyperService::new(routes.layer(Extension(remote)));
            let mut http = http1::Builder::new();
            http.keep_alive(false).max_buf_size(16 << 10);
            anyhow::Ok(http.serve_connection(TokioIo::new(stream), service).await?)
        };
        runtime.spawn(async move { drop((timeout(ANSWER_WITHIN, answer).await, place)) });
    }
}
