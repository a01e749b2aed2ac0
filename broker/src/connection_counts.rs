//! Counts connections, and refuses those past a limit.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use alluvion_config::Settings;
use metrics::gauge;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct ConnectionCounts {
    total: usize,
    by_ip: BTreeMap<IpAddr, usize>,
}

/// A connection's place in the counts, until this is dropped.
pub(crate) struct Counted(Arc<Mutex<ConnectionCounts>>, IpAddr);

impl Counted {
    /// An error names the setting whose limit has been reached.
    pub fn new(
        all: &Arc<Mutex<ConnectionCounts>>,
        settings: &Settings,
        client: SocketAddr,
    ) -> Result<Self, &'static str> {
        let (mut counts, ip) = (all.lock(), client.ip().to_canonical());
        if counts.total >= settings.connection_limit() {
            return Err("max.connections");
        }
        if counts.by_ip.get(&ip) >= Some(&settings.max_connections_per_ip) {
            return Err("max.connections.per.ip");
        }
        counts.total += 1;
        *counts.by_ip.entry(ip).or_default() += 1;
        gauge!("alluvion_connections").increment(1);
        Ok(Self(all.clone(), ip))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        counts.total -= 1;
        if let Some(count @ 2..) = counts.by_ip.remove(&self.1) {
            counts.by_ip.insert(self.1, count - 1);
        }
        gauge!("alluvion_connections").decrement(1);
    }
}
