//! The controller as a checkpoint holds it: what a restore needs, and nothing about brokers.

use std::collections::BTreeMap;

use alluvion_protocol::envelope::encode;
use bytes::Bytes;

use super::Cluster;

impl Cluster {
    pub fn records(&self) -> BTreeMap<Bytes, Bytes> {
        let mut records = BTreeMap::from([
            ("cluster".into(), encode(&(self.version, self.shards.len() as u32))),
            ("epochs".into(), encode(&(self.epochs.current, self.epochs.fenced))),
            ("defaults".into(), encode(&self.defaults.get(&None))),
            ("offsets-partitions".into(), encode(&(self.offsets.len() as u32))),
            ("producer-ids".into(), encode(&self.next_producer_id)),
        ]);
        let topics = self.topics.iter().filter(|(_, topic)| !topic.is_internal());
        records.extend(
            topics.map(|(id, topic)| (format!("topic/{id}").into(), encode(&topic.descriptor))),
        );
        // Until the metastore has its own record of these, an L0 object could bring them back.
        records
            .extend(self.deleted.keys().map(|id| (format!("deleted/{id}").into(), Bytes::new())));
        records
    }
}
