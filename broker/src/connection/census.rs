//! Counts connections, and refuses those past a limit.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use metrics::{counter, gauge};

use crate::Broker;

#[derive(Default)]
pub(crate) struct Census {
    total: usize,
    by_ip: BTreeMap<IpAddr, usize>,
}

/// A connection's place in the count, until this is dropped.
pub(super) struct Place(Arc<Broker>, IpAddr);

impl Place {
    pub fn take(broker: &Arc<Broker>, client: SocketAddr) -> Option<Self> {
        let (settings, ip) = (&broker.services.settings, client.ip().to_canonical());
        let mut census = broker.census.lock();
        let limit = if census.total >= settings.connection_limit() {
            "max.connections"
        } else if census.by_ip.get(&ip) >= Some(&settings.max_connections_per_ip) {
            "max.connections.per.ip"
        } else {
            census.total += 1;
            *census.by_ip.entry(ip).or_default() += 1;
            gauge!("alluvion_connections").increment(1);
            return Some(Self(broker.clone(), ip));
        };
        counter!("alluvion_refused_connections_total").increment(1);
        if broker.security.may_log() {
            tracing::warn!(%client, limit, "refused a connection");
        }
        None
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut census = self.0.census.lock();
        census.total -= 1;
        if let Some(count @ 2..) = census.by_ip.remove(&self.1) {
            census.by_ip.insert(self.1, count - 1);
        }
        gauge!("alluvion_connections").decrement(1);
    }
}
