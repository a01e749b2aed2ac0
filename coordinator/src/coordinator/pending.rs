//! Offsets that were committed in a transaction, until that ends.

use std::collections::BTreeMap;

use alluvion_protocol::{ProducerId, TransactionNumber, transaction::Decision};

use crate::{
    Coordinator, World,
    records::{Key, Proposal, Value, Within},
    turn::Turn,
};

/// Far longer than a request can take from its check with the transaction's coordinator to here.
const FENCE_MS: i64 = 3_600_000;

/// The proposed offsets of each topic and partition, in the order written.
#[derive(Default)]
pub(crate) struct Pending(pub BTreeMap<(String, i32), Vec<Proposal>>);

impl Pending {
    pub fn has(&self, topic: &str, partition: i32) -> bool {
        !self.0.is_empty() && self.0.contains_key(&(topic.to_owned(), partition))
    }

    pub fn change(
        &mut self,
        turn: &mut Turn<'_>,
        topic: &str,
        partition: i32,
        change: impl FnOnce(&mut Vec<Proposal>),
    ) {
        let at = (topic.to_owned(), partition);
        let mut proposals = self.0.remove(&at).unwrap_or_default();
        let was_empty = proposals.is_empty();
        change(&mut proposals);
        if !proposals.is_empty() {
            turn.write(Key::Pending(at.0.clone(), at.1), Some(Value::Pending(proposals.clone())));
            self.0.insert(at, proposals);
        } else if !was_empty {
            turn.write(Key::Pending(at.0, at.1), None);
        }
    }

    pub fn places(&self, wanted: impl Fn(&Proposal) -> bool) -> Vec<(String, i32)> {
        let places = self.0.iter().filter(|(_, proposals)| proposals.iter().any(&wanted));
        places.map(|(at, _)| at.clone()).collect()
    }

    pub fn delete_where(&mut self, turn: &mut Turn<'_>, goes: impl Fn(&Proposal) -> bool) {
        for (topic, partition) in self.places(&goes) {
            self.change(turn, &topic, partition, |all| all.retain(|it| !goes(it)));
        }
    }
}

pub(crate) fn supersede(proposals: &mut [Proposal]) {
    proposals.iter_mut().for_each(|proposal| proposal.committed = None);
}

/// Each producer's last transaction that has ended here, and when. Offsets for it come too late.
#[derive(Default)]
pub(crate) struct Fences(pub BTreeMap<ProducerId, (TransactionNumber, i64)>);

impl Fences {
    pub fn has_ended(&self, (producer, number): Within) -> bool {
        self.0.get(&producer).is_some_and(|(ended, _)| number <= *ended)
    }
}

impl Coordinator {
    /// A transaction's marker, for one group.
    pub fn end_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        producer: ProducerId,
        decision: Decision,
    ) {
        let within = (producer, decision.number);
        if !self.fences.has_ended(within) {
            self.fences.0.insert(producer, (decision.number, world.wall_ms));
            let value = Value::Fence(decision.number, world.wall_ms);
            Turn { world, id: "", output: &mut self.output }
                .write(Key::Fence(producer), Some(value));
        }
        self.visit(group_id, world, |group, turn| {
            group.iter_mut().for_each(|it| it.offsets.resolve(turn, within, decision.commits()));
        });
    }

    pub(crate) fn expire_fences(&mut self, world: World<'_>) {
        let expired =
            self.fences.0.extract_if(.., |_, (_, at_ms)| *at_ms + FENCE_MS <= world.wall_ms);
        for (producer, _) in expired {
            Turn { world, id: "", output: &mut self.output }.write(Key::Fence(producer), None);
        }
    }
}
