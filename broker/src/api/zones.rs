//! Keeps a client's records within its zone, by sending it to the replicas that are there.

use alluvion_metadata::controller::Cluster;
use alluvion_protocol::NodeId;
use alluvion_replication::Leader;
use metrics::counter;

use super::Context;

/// The rack that follows `az=` in a client id. Frameworks put suffixes on the id that they are given.
fn named_in<'a>(client_id: &str, racks: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let is_apart = |letter: Option<char>| letter.is_none_or(|letter| !letter.is_alphanumeric());
    let (at, _) = client_id
        .match_indices("az=")
        .find(|(at, _)| is_apart(client_id[..*at].chars().next_back()))?;
    let named = racks.filter(|rack| {
        client_id[at + 3..].strip_prefix(rack).is_some_and(|rest| is_apart(rest.chars().next()))
    });
    named.max_by_key(|rack| rack.len())
}

/// The replica in `zone` that has caught up, or else the leader.
pub(super) fn nearest(cluster: &Cluster, leader: &Leader, zone: Option<&str>) -> NodeId {
    let is_there = |node: &NodeId| {
        zone.is_some()
            && cluster.members.get(node).is_some_and(|it| it.broker.rack.as_deref() == zone)
    };
    let mut nodes = [leader.node].into_iter().chain(leader.in_sync.iter().copied());
    nodes.find(is_there).unwrap_or(leader.node)
}

impl Context {
    /// The client's zone, going by its id or else by its listener.
    pub(super) fn zone(&self) -> Option<String> {
        let broker = &self.broker;
        let by_id = self.client_id.as_deref().filter(|id| id.contains("az=")).and_then(|id| {
            let cluster = broker.controller.image();
            named_in(id, cluster.members.values().filter_map(|it| it.broker.rack.as_deref()))
                .map(str::to_owned)
        });
        let mut zones = broker.settings.listener_zones.iter().flatten();
        by_id.or_else(|| {
            Some(zones.find(|(name, _)| *name == self.session.listener.name)?.1.clone())
        })
    }

    pub(super) fn is_in(&self, zone: Option<&str>) -> bool {
        zone.is_some() && self.broker.settings.rack.as_deref() == zone
    }

    /// A client that names no zone is not counted.
    pub(super) fn count_crossing(&self, zone: Option<&str>, traffic: &'static str, bytes: usize) {
        if zone.is_some() && !self.is_in(zone) {
            counter!("alluvion_cross_zone_bytes_total", "traffic" => traffic)
                .increment(bytes as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_zone_is_found_among_other_text() {
        for (id, zone) in [
            ("az=eu-1", Some("eu-1")),
            ("app,az=eu-1-b,x=y", Some("eu-1-b")),
            ("app_az=eu-1-StreamThread-1-consumer", Some("eu-1")),
            ("é az=eu-12", None),
            ("topaz=eu-1", None),
        ] {
            assert_eq!(super::named_in(id, ["eu-1", "eu-1-b"].into_iter()), zone, "{id}");
        }
    }
}
