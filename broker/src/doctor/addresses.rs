//! Whether the addresses that a broker gives out lead to the ports that it listens on.

use crate::startup::Port;
use std::{io, net::SocketAddr, time::Duration};

use alluvion_config::Settings;
use alluvion_protocol::Address;
use anyhow::{Context, bail, ensure};
use tokio::{
    net::{TcpListener, TcpStream, lookup_host},
    time::timeout,
};

use super::{Finding, Report, ok, warning};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);

pub(super) async fn examine(settings: &Settings, report: &mut Report<'_>) {
    for listener in settings.listeners().unwrap_or_default() {
        let finding = check(Port::for_clients(settings, &listener)).await;
        report.add(&format!("listener {}", listener.name), finding);
    }

    let has_secret = settings.cluster_secret.is_some() || settings.cluster_secret_file.is_some();
    report.add("peer port", check(Port::for_peers(settings, has_secret)).await);
    for seed in settings.seeds.iter().filter(|seed| seed.node != settings.node_id) {
        let finding = match connect(&seed.address).await {
            Ok(()) => ok(format!("{} takes connections", seed.address)),
            Err(error) => warning(format!("{}: {error}; is that broker running?", seed.address)),
        };
        report.add(&format!("seed {}", seed.node), finding);
    }
}

async fn connect(address: &Address) -> io::Result<()> {
    timeout(CONNECT_WITHIN, TcpStream::connect(address.to_string())).await?.map(drop)
}

async fn resolve(address: &Address) -> anyhow::Result<SocketAddr> {
    let found = lookup_host(address.to_string()).await.ok().and_then(|mut all| all.next());
    found.with_context(|| format!("{} does not resolve here", address.host))
}

/// A port that is free is listened on for the moment.
async fn check(Port { listen, advertise, flag, objection }: Port<'_>) -> Finding {
    let is_local = resolve(listen).await?.ip().to_canonical().is_loopback();
    if let Some(objection) = objection.filter(|_| !is_local) {
        bail!(objection);
    }
    let advertised = advertise.unwrap_or(listen);
    let target = resolve(advertised).await?.ip().to_canonical();
    ensure!(
        !target.is_unspecified(),
        "nobody can connect to {advertised}; give an address that they can with {flag}"
    );
    let own = match TcpListener::bind(listen.to_string()).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => None,
        bound => Some(bound.with_context(|| format!("cannot listen on {listen}"))?),
    };
    // Only a warning, since a load balancer or a mapped port may work from outside alone.
    if let Err(error) = connect(advertised).await {
        return warning(format!(
            "{advertised} does not lead to {listen} from here ({error}); check {flag}"
        ));
    }
    match own {
        Some(own) if timeout(CONNECT_WITHIN, own.accept()).await.is_err() => {
            warning(format!("{advertised} leads to another server than {listen}; check {flag}"))
        }
        _ if target.is_loopback() && !is_local => {
            warning(format!("only this machine can connect to {advertised}; check {flag}"))
        }
        Some(_) => ok(format!("{advertised} leads to {listen}")),
        None => ok(format!(
            "{advertised} takes connections; {listen} is in use, as by a running broker"
        )),
    }
}
