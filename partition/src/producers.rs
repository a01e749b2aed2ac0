//! The producers that write to this broker, a connection each: whether they need relief from L0's wait, and
//! what they send. A new connection goes on from a closed one with the same name.

mod relief;
mod traffic;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use alluvion_cluster::Image;
use alluvion_protocol::{
    NodeId, PartitionId,
    admin::{Obstacle, ProducerStatus},
};
use metrics::counter;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Path;
use relief::Relief;
use traffic::Traffic;

/// Producers whose connections have closed are remembered, up to this many.
const MAX_CLOSED: usize = 10_000;
/// So many connections of one name are looked at for one that has closed.
const MAX_NAMESAKES: usize = 64;
const MAX_TOPICS: usize = 8;
/// A broker logs one producer that is held back in this long.
const LOG_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProducerName {
    pub user: String,
    pub client_id: String,
    pub host: IpAddr,
    /// What its library calls itself, if it has said.
    pub software: String,
}

struct State {
    relief: Relief,
    traffic: Traffic,
    /// One partition of each of the first few topics that it has written to.
    partitions: Vec<PartitionId>,
    /// What kept its last request in L0.
    obstacle: Option<Obstacle>,
    last_seen: Instant,
}

pub struct Producer {
    /// The hash of its name.
    pub client: u64,
    name: ProducerName,
    state: Mutex<State>,
}

#[derive(Default)]
struct Table {
    /// A producer that only this holds has lost its connection.
    producers: BTreeMap<(ProducerName, u64), Arc<Producer>>,
    next_number: u64,
    /// How many there were after the closed ones were last dropped.
    kept: usize,
}

#[derive(Default)]
pub struct Producers {
    table: Mutex<Table>,
    logged: Mutex<Option<Instant>>,
}

impl Producers {
    /// The producer of a connection that has sent its first batch.
    pub fn connect(&self, name: ProducerName) -> Arc<Producer> {
        let (mut table, now) = (self.table.lock(), Instant::now());
        let namesakes = table.producers.range((name.clone(), 0)..=(name.clone(), u64::MAX));
        if let Some((_, old)) =
            namesakes.rev().take(MAX_NAMESAKES).find(|(_, it)| Arc::strong_count(it) == 1)
        {
            old.state.lock().relief.in_flight = 0;
            return old.clone();
        }
        if table.producers.len() >= table.kept + MAX_CLOSED {
            let closed = table.producers.values().filter(|it| Arc::strong_count(it) == 1);
            let mut times = Vec::from_iter(closed.map(|it| it.state.lock().last_seen));
            times.sort_unstable();
            let oldest_kept = times.get(times.len().saturating_sub(MAX_CLOSED / 2)).copied();
            table.producers.retain(|_, it| {
                Arc::strong_count(it) > 1 || Some(it.state.lock().last_seen) > oldest_kept
            });
            table.kept = table.producers.len();
        }
        let (relief, traffic) = (Relief::new(now), Traffic::new(now));
        let state =
            State { relief, traffic, partitions: Vec::new(), obstacle: None, last_seen: now };
        let client = BuildHasherDefault::<DefaultHasher>::default().hash_one(&name);
        let producer = Arc::new(Producer { client, name: name.clone(), state: Mutex::new(state) });
        let number = table.next_number;
        table.next_number += 1;
        table.producers.insert((name, number), producer.clone());
        producer
    }

    /// Notes the answer to a request of `bytes`, which took `path` and came `began`.
    pub fn answered(&self, producer: &Producer, bytes: usize, path: Path, began: Instant) {
        let (mut state, now) = (producer.state.lock(), Instant::now());
        state.relief.answered(path, now - began, now);
        let sums = state.traffic.current(now);
        (sums.requests, sums.bytes) = (sums.requests + 1, sums.bytes + bytes as u64);
        sums.inline_bytes += if path == Path::Inline { bytes as u64 } else { 0 };
        sums.waited += now - began;
        state.obstacle = if let Path::Window(obstacle) = path { obstacle } else { None };
        if let Some(obstacle) = state.obstacle.filter(|_| state.relief.is_held(now))
            && let mut logged = self.logged.lock()
            && logged.is_none_or(|at| now - at >= LOG_EVERY)
        {
            *logged = Some(now);
            let ProducerName { user, client_id, host, .. } = &producer.name;
            let advice = "see `alluvion producer list`";
            tracing::warn!(client_id, user, %host, why = %obstacle, "the wait for L0 holds a producer back; {advice}");
        }
    }

    /// Those that have sent something in the last few seconds, busiest first.
    pub fn statuses(&self, cluster: &Image, node: NodeId) -> Vec<ProducerStatus> {
        let producers = Vec::from_iter(self.table.lock().producers.values().cloned());
        let mut statuses =
            Vec::from_iter(producers.iter().filter_map(|it| it.status(cluster, node)));
        statuses.sort_by_key(|status| std::cmp::Reverse(status.bytes_per_second));
        statuses
    }

    /// The first 1,000 of them. Those that are held back send little, and come first so as not to be left out for it.
    pub fn listed(&self, cluster: &Image, node: NodeId) -> Vec<ProducerStatus> {
        let mut statuses = self.statuses(cluster, node);
        statuses.sort_by_key(|status| status.held_by.is_none());
        statuses.truncate(1000);
        statuses
    }
}

impl Producer {
    /// Notes a request to these partitions, and says whether it should go inline where it may.
    pub fn sent(
        &self,
        bytes: usize,
        is_transactional: bool,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.relief.is_transactional = is_transactional;
        for id in partitions {
            if state.partitions.len() < MAX_TOPICS
                && state.partitions.iter().all(|it| it.topic != id.topic)
            {
                state.partitions.push(id);
            }
        }
        let (was_relieved, is_relieved) =
            (state.relief.is_relieved(), state.relief.sent(bytes, now));
        if was_relieved != is_relieved {
            let to = if is_relieved { "inline" } else { "l0" };
            counter!("alluvion_producer_switches_total", "to" => to).increment(1);
        }
        let (in_flight, sums) = (state.relief.in_flight, state.traffic.current(now));
        sums.most_in_flight = sums.most_in_flight.max(in_flight);
        state.last_seen = now;
        is_relieved
    }

    fn status(&self, cluster: &Image, node: NodeId) -> Option<ProducerStatus> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let (sums, seconds) =
            Some(state.traffic.recent(now)).filter(|(sums, _)| sums.requests > 0)?;
        let rack = |node: NodeId| cluster.members.get(&node).map(|member| &member.broker.rack);
        let placements = state
            .partitions
            .iter()
            .filter_map(|id| cluster.placements.get(&cluster.partition_group(*id)?));
        let crossings = placements
            .map(|it| it.nodes().into_iter().filter(|other| rack(*other) != rack(node)).count());
        let topics = state.partitions.iter().filter_map(|id| cluster.topics.get(&id.topic));
        let ProducerName { user, client_id, host, software } = self.name.clone();
        Some(ProducerStatus {
            broker: node,
            client_id,
            user,
            host: host.to_string(),
            software,
            topics: BTreeSet::from_iter(topics.map(|topic| topic.descriptor.name.clone())),
            bytes_per_second: (sums.bytes as f64 / seconds) as u64,
            inline_bytes_per_second: (sums.inline_bytes as f64 / seconds) as u64,
            request_bytes: sums.bytes / sums.requests,
            in_flight: sums.most_in_flight,
            ack_ms: sums.waited.as_secs_f64() * 1000.0 / sums.requests as f64,
            held_by: state.obstacle.filter(|_| state.relief.is_held(now)),
            zone_crossings: crossings.max().unwrap_or(0),
        })
    }
}
