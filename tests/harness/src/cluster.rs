//! Broker processes that share a store.

use futures::future::join_all;
use tempfile::TempDir;

use crate::{Broker, Links, Minio, Port, Relays};

pub struct Cluster {
    /// Broker `n` has node id `n`.
    pub brokers: Vec<Broker>,
    /// The store, unless that is MinIO.
    pub bucket: TempDir,
    relays: Option<(Relays, Vec<Port>)>,
}

impl Cluster {
    /// Not started yet. The store is a shared folder.
    pub fn new(size: usize, settings: &[&str]) -> Self {
        let mut cluster =
            Self { brokers: Vec::new(), bucket: TempDir::new().unwrap(), relays: None };
        cluster.brokers.extend((0..size).map(|_| Broker::new(settings)));
        let store = cluster.bucket.path().display().to_string();
        let ports: Vec<_> =
            cluster.brokers.iter().map(|broker| broker.peer_port.to_string()).collect();
        for (node, broker) in cluster.brokers.iter_mut().enumerate() {
            broker.settings.extend([
                format!("node.id={node}"),
                format!("store={store}"),
                seeds(&ports),
            ]);
        }
        cluster
    }

    pub async fn started(size: usize, settings: &[&str]) -> Self {
        let mut cluster = Self::new(size, settings);
        cluster.start().await;
        cluster
    }

    /// `endpoint` is MinIO's port, or that of a proxy in front of it.
    pub fn on_s3(mut self, endpoint: &Port, prefix: &str) -> Self {
        self.brokers.iter_mut().for_each(|broker| Minio::attach(broker, endpoint, prefix));
        self
    }

    pub fn in_default_mode(mut self) -> Self {
        self.brokers.iter_mut().for_each(|broker| broker.mode = None);
        self
    }

    /// Broker `n` is in `zone-n`.
    pub fn in_zones(mut self) -> Self {
        (0..)
            .zip(&mut self.brokers)
            .for_each(|(node, it)| it.settings.push(format!("rack=zone-{node}")));
        self
    }

    /// Sends the brokers' links through relays, so that they can be cut.
    pub async fn with_relays(mut self) -> Self {
        let (relays, mut ports) = (Relays::default(), Vec::new());
        for (node, broker) in self.brokers.iter().enumerate() {
            ports.push(relays.relay(node, broker.peer_port.to_string()).await);
        }
        let addresses: Vec<_> = ports.iter().map(ToString::to_string).collect();
        self.brokers.iter_mut().for_each(|broker| broker.settings.push(seeds(&addresses)));
        self.relays = Some((relays, ports));
        self
    }

    /// Drops all traffic between `node` and the other brokers; `None` mends that.
    pub fn cut_off(&self, node: Option<usize>) {
        let pairs = node
            .into_iter()
            .flat_map(|node| (0..self.brokers.len()).map(move |other| (node, other)));
        self.cut(pairs);
    }

    /// Drops all traffic between the brokers of each pair, and mends every other link.
    pub fn cut(&self, pairs: impl IntoIterator<Item = (usize, usize)>) {
        let cut =
            pairs.into_iter().flat_map(|(node, other)| [(node, other), (other, node)]).collect();
        self.relays
            .as_ref()
            .expect("the cluster has relays")
            .0
            .set(Links { cut, ..Default::default() });
    }

    pub async fn start(&mut self) {
        self.brokers.iter_mut().for_each(Broker::spawn);
        join_all(self.brokers.iter_mut().map(Broker::ready)).await;
        self.healthy().await;
    }

    /// Another broker with the next id, not started yet, that names only broker 0 as its seed.
    pub fn add(&mut self) -> &mut Broker {
        let (mut broker, first) = (Broker::new(&[]), &self.brokers[0]);
        (broker.settings, broker.environment) = (first.settings.clone(), first.environment.clone());
        broker.mode = first.mode;
        broker.settings.extend([
            format!("node.id={}", self.brokers.len()),
            seeds(&[first.peer_port.to_string()]),
        ]);
        self.brokers.push(broker);
        self.brokers.last_mut().unwrap()
    }

    pub fn bootstrap(&self) -> String {
        self.brokers.iter().map(Broker::address).collect::<Vec<_>>().join(",")
    }

    /// Waits, asking broker 0, until any one broker may be taken down.
    pub async fn healthy(&self) {
        self.brokers[0].cli("cluster health --wait --timeout 120").await;
    }
}

fn seeds(addresses: &[String]) -> String {
    let seeds: Vec<_> =
        addresses.iter().enumerate().map(|(node, address)| format!("{node}@{address}")).collect();
    format!("seeds={}", seeds.join(","))
}
