//! Binding a broker's ports, and turning clients away until it can serve them.

use alluvion_config::Settings;
use alluvion_security::settings::{NO_SECRET, objection_off_loopback};
use std::{net::IpAddr, sync::Arc};

use alluvion_protocol::Address;
use alluvion_runtime::{Listener, Network};
use anyhow::{Context, ensure};
use tokio::{sync::oneshot, time::sleep};

use super::POLL;
use crate::{Broker, connection};

/// An address to listen on, and the one that others are told.
pub(crate) struct Port<'a> {
    pub listen: &'a Address,
    pub advertise: Option<&'a Address>,
    /// The option that sets `advertise`.
    pub flag: &'static str,
    /// Why the port must be on loopback, if it must.
    pub objection: Option<String>,
}

impl<'a> Port<'a> {
    pub fn for_clients(settings: &Settings, listener: &'a alluvion_config::Listener) -> Self {
        let (listen, advertise) = (&listener.listen, listener.advertise.as_ref());
        let objection = objection_off_loopback(settings, listener);
        Self { listen, advertise, flag: "--advertise", objection }
    }

    pub fn for_peers(settings: &'a Settings, has_secret: bool) -> Self {
        let own_seed = settings.seeds.iter().find(|seed| seed.node == settings.node_id);
        let advertise = settings.peer_advertise.as_ref().or(own_seed.map(|seed| &seed.address));
        let objection = (!has_secret).then(|| NO_SECRET.to_owned());
        Self { listen: &settings.peer_listen, advertise, flag: "--peer-advertise", objection }
    }
}

/// Binds a port, and returns it with the address to tell others.
pub(super) async fn bind(
    network: &dyn Network,
    Port { listen, advertise, flag, objection }: Port<'_>,
) -> anyhow::Result<(Box<dyn Listener>, Address)> {
    let listener = network
        .bind(&listen.to_string())
        .await
        .with_context(|| format!("cannot listen on {listen}"))?;
    if let Some(objection) = objection {
        ensure!(listener.address()?.ip().to_canonical().is_loopback(), objection);
    }
    let bound = Address { port: listener.address()?.port(), ..listen.clone() };
    let address = advertise.cloned().unwrap_or(bound);
    let unspecified = address.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
    ensure!(
        !unspecified,
        "nobody can connect to {address}; give an address that they can with {flag}"
    );
    Ok((listener, address))
}

/// Until the broker can serve, it closes each connection at once. A client that was left waiting
/// would not try another broker before its own timeout.
pub(super) async fn listen(
    mut socket: Box<dyn Listener>,
    listener: alluvion_config::Listener,
    mut opened: oneshot::Receiver<Arc<Broker>>,
) {
    let broker = loop {
        tokio::select! {
            biased;
            broker = &mut opened => break broker,
            accepted = socket.accept() => if accepted.is_err() { sleep(POLL).await },
        }
    };
    if let Ok(broker) = broker {
        connection::accept(broker, socket, Arc::new(listener)).await;
    }
}
