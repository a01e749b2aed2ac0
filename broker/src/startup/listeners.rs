//! Binding a broker's ports, and turning clients away until it can serve them.

use std::{net::IpAddr, sync::Arc};

use alluvion_protocol::Address;
use alluvion_runtime::{Listener, Network};
use anyhow::{Context, ensure};
use tokio::{sync::oneshot, time::sleep};

use super::POLL;
use crate::{Broker, connection};

/// Binds `listen`, and works out what to tell others. With an `objection`, it must be on loopback.
pub(super) async fn bind(
    network: &dyn Network,
    (listen, objection): (&Address, Option<String>),
    (advertise, flag): (Option<&Address>, &str),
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
