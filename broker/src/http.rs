//! The admin port: `/healthz`, `/readyz`, `/metrics` and the console. A store outage fails neither
//! probe, since restarting brokers would not end it. Only the console asks who is calling.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use alluvion_config::Settings;
use alluvion_runtime::{Listener, Network, Runtime, Tcp};
use alluvion_security::{files::Watched, tls::Acceptor};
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

use crate::{Broker, console, security, telemetry};

const MAX_CONNECTIONS: usize = 256;
/// A connection makes one request, and has this long for it.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// Set once the broker has started.
pub(crate) type Started = Arc<OnceLock<Arc<Broker>>>;

/// The other end of a request's connection.
#[derive(Clone)]
pub(crate) struct Remote {
    pub host: IpAddr,
    /// Of its certificate.
    pub subject: Option<String>,
}

pub(crate) async fn start(
    settings: &Settings,
    broker: Started,
    runtime: &Runtime,
) -> anyhow::Result<()> {
    let (address, tls) = (&settings.admin_listen, security::admin_tls(settings, runtime)?);
    let listener = Tcp
        .bind(&address.to_string())
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let (exporter, probed) = (telemetry::start(broker.clone(), runtime)?, broker.clone());
    let ready = async move || match probed.get().is_some_and(|broker| broker.is_ready()) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    let metrics =
        async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], exporter.render().await);
    let mut routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if settings.console {
        routes = routes.merge(console::routes(settings, broker)?);
    }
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
