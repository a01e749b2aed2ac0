//! What clients write to each topic and read from it, through this broker.

use std::{cmp::Reverse, collections::BTreeMap};

use alluvion_metadata::controller::Cluster;
use alluvion_protocol::TopicId;
use parking_lot::Mutex;

use super::catalog::heading;

#[derive(Default, Clone, Copy)]
struct Counts {
    produced_bytes: u64,
    produced_records: u64,
    fetched_bytes: u64,
}

#[derive(Default)]
pub struct TopicTraffic(Mutex<BTreeMap<TopicId, Counts>>);

impl TopicTraffic {
    pub fn count_produced(&self, topic: TopicId, bytes: u64, records: u64) {
        let mut topics = self.0.lock();
        let counts = topics.entry(topic).or_default();
        counts.produced_bytes += bytes;
        counts.produced_records += records;
    }

    pub fn count_fetched(&self, topic: TopicId, bytes: usize) {
        if bytes > 0 {
            self.0.lock().entry(topic).or_default().fetched_bytes += bytes as u64;
        }
    }

    pub(super) fn forget_deleted(&self, cluster: &Cluster) {
        self.0.lock().retain(|topic, _| cluster.topics.contains_key(topic));
    }

    /// The topics with the most bytes since the broker started.
    pub(super) fn render(&self, cluster: &Cluster, max_topics: usize) -> String {
        let named = |(id, counts)| Some((&cluster.topics.get(&id)?.descriptor.name, counts));
        let mut topics = Vec::from_iter(self.0.lock().clone().into_iter().filter_map(named));
        topics.sort_by_key(|(_, it): &(_, Counts)| Reverse(it.produced_bytes + it.fetched_bytes));
        topics.truncate(max_topics);
        let metric = |name: &str, value: fn(&Counts) -> u64| {
            // A topic's name has no character that needs escaping.
            let line =
                |(topic, it): &(_, _)| format!("{name}{{topic=\"{topic}\"}} {}\n", value(it));
            heading(name) + &topics.iter().map(line).collect::<String>()
        };
        metric("alluvion_topic_produced_bytes_total", |it| it.produced_bytes)
            + &metric("alluvion_topic_produced_records_total", |it| it.produced_records)
            + &metric("alluvion_topic_fetched_bytes_total", |it| it.fetched_bytes)
    }
}
