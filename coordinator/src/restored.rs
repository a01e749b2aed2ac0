//! What a restore takes from the coordinators' checkpoints: offsets, and how transactions ended.
//! Members join again, and producers get new ids.

use std::collections::BTreeMap;

use alluvion_protocol::{
    PartitionId, ProducerId,
    envelope::{self, FormatError},
    transaction::Decision,
};
use bytes::Bytes;

use crate::{
    Committed,
    deliveries::Saved,
    embedded::CONSUMER,
    partition_of,
    records::{Key, Proposal, Stored, Value, Within, share::Kept},
    transaction::Phase,
};

type Place = (String, String, i32);

#[derive(Default)]
pub struct RestoredOffsets {
    /// The committed offset of each group, topic and partition.
    pub offsets: BTreeMap<Place, Committed>,
    /// How far each share group had come in each partition.
    pub shares: BTreeMap<(String, PartitionId), Saved>,
    pending: Vec<(Place, Proposal)>,
    /// Each producer's transactional id, and its last decision.
    pub producers: BTreeMap<ProducerId, (String, Decision)>,
}

impl RestoredOffsets {
    pub fn add(&mut self, records: &BTreeMap<Bytes, Bytes>) -> Result<(), FormatError> {
        for (key, value) in records {
            match (envelope::decode(key)?, envelope::decode(value)?) {
                ((group, Key::Offset(topic, index)), Value::Offset(committed)) => {
                    self.offsets.insert((group, topic, index), committed);
                }
                ((group, Key::Pending(topic, index)), Value::Pending(proposals)) => {
                    let place: Place = (group, topic, index);
                    self.pending.extend(proposals.into_iter().map(|it| (place.clone(), it)));
                }
                ((group, Key::Deliveries((topic, index))), Value::Deliveries(kept)) => {
                    self.shares
                        .extend(kept.saved.map(|it| ((group, PartitionId { topic, index }), it)));
                }
                ((id, _), Value::Transaction(stored)) => {
                    let holder = match stored.phase {
                        Phase::Ending(holder) => holder,
                        _ => stored.holder,
                    };
                    self.producers.insert(holder.id, (id, stored.decided));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes in the offsets of the transactions that have committed, and drops the others'.
    pub fn resolve(&mut self, has_committed: impl Fn(Within) -> bool) {
        for (place, proposal) in self.pending.drain(..).filter(|(_, it)| has_committed(it.within)) {
            self.offsets.extend(proposal.committed.map(|committed| (place, committed)));
        }
    }

    /// The records of each of the offsets topic's partitions, in their order.
    pub fn records(&self, partitions: usize, now_ms: i64) -> Vec<BTreeMap<Bytes, Bytes>> {
        let mut records = vec![BTreeMap::new(); partitions];
        let protocol_type = Some(CONSUMER.to_owned());
        let empty = Stored { protocol_type, written_ms: now_ms, ..Default::default() };
        let empty = envelope::encode(&Value::Classic(empty));
        for ((group, topic, index), committed) in &self.offsets {
            let key = |key| envelope::encode(&(group, key));
            let records = &mut records[partition_of(group, partitions)];
            records.insert(key(Key::Group), empty.clone());
            let offset = envelope::encode(&Value::Offset(committed.clone()));
            records.insert(key(Key::Offset(topic.clone(), *index)), offset);
        }
        for ((group, PartitionId { topic, index }), saved) in &self.shares {
            let kept = Kept { saved: Some(saved.clone()), ..Kept::default() };
            let both = [
                (Key::Group, Value::Share(Default::default())),
                (Key::Deliveries((*topic, *index)), Value::Deliveries(kept)),
            ];
            let both = both
                .map(|(key, value)| (envelope::encode(&(group, key)), envelope::encode(&value)));
            records[partition_of(group, partitions)].extend(both);
        }
        records
    }

    /// The names of the groups that have anything to restore.
    pub fn groups(&self) -> std::collections::BTreeSet<&String> {
        let with_offsets = self.offsets.keys().map(|(group, ..)| group);
        with_offsets.chain(self.shares.keys().map(|(group, _)| group)).collect()
    }
}
