//! What the L0 objects say of each partition, once their outcomes are matched with their batches.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::{
    LeaderEpoch, Offset, PartitionId, TopicId, batch::Summary, transaction::Marker,
};
use alluvion_storage::l0::{L0Object, Outcome, Sections, Span, TopicDescriptor, WriterId};

/// A batch that is not known to have been rejected.
#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub object: L0Object,
    pub position: u32,
    pub summary: Summary,
    pub leader_epoch: LeaderEpoch,
    pub written_at_ms: i64,
    pub follows_inline: bool,
    /// `None` if its outcome has not reached the bucket.
    pub offset: Option<Offset>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Marked {
    pub marker: Marker,
    /// Of its transaction, in this partition.
    pub batches: u32,
    pub written_at_ms: i64,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Tail {
    pub batches: Vec<Candidate>,
    pub markers: BTreeMap<Offset, Marked>,
}

#[derive(Default)]
pub(super) struct Objects {
    spans: Vec<(L0Object, i64, Span)>,
    decided: BTreeMap<(WriterId, u64, u32), Vec<Option<Offset>>>,
    abandoned: BTreeSet<(WriterId, u64)>,
    tails: BTreeMap<PartitionId, Tail>,
    /// The newest descriptor of each, with the controller's entry that its writer had reached.
    pub topics: BTreeMap<TopicId, (u64, TopicDescriptor)>,
}

impl Objects {
    pub fn add(&mut self, sections: Sections, size: u32) {
        let Sections { id, written_at_ms, spans, topics, topics_version, outcomes } = sections;
        self.spans
            .extend(spans.into_iter().map(|span| (L0Object { id, size }, written_at_ms, span)));
        for topic in topics {
            if self.topics.get(&topic.id).is_none_or(|(version, _)| *version < topics_version) {
                self.topics.insert(topic.id, (topics_version, topic));
            }
        }
        for outcome in outcomes {
            match outcome {
                Outcome::Decided { sequence, position, offsets } => {
                    self.decided.insert((id.writer, sequence, position), offsets);
                }
                Outcome::Abandoned { sequence } => _ = self.abandoned.insert((id.writer, sequence)),
                Outcome::Marked { partition, offset, marker, batches } => {
                    self.tails
                        .entry(partition)
                        .or_default()
                        .markers
                        .insert(offset, Marked { marker, batches, written_at_ms });
                }
                Outcome::Unknown { .. } => {}
            }
        }
    }

    /// Each partition's batches come by leader epoch, each writer's in their order, and otherwise by time.
    pub fn into_tails(mut self) -> BTreeMap<PartitionId, Tail> {
        self.spans.retain(|(object, ..)| {
            !self.abandoned.contains(&(object.id.writer, object.id.sequence))
        });
        self.spans.sort_by_key(|(object, ..)| (object.id.writer, object.id.sequence));
        let mut clocks = BTreeMap::new();
        for (object, written_at_ms, _) in &mut self.spans {
            let clock = clocks.entry(object.id.writer).or_insert(i64::MIN);
            *clock = i64::max(*clock, *written_at_ms);
            *written_at_ms = *clock;
        }
        self.spans.sort_by_key(|(_, written_at_ms, span)| (span.leader_epoch, *written_at_ms));
        for (
            object,
            written_at_ms,
            Span { partition, leader_epoch, mut position, batches, follows_inline },
        ) in self.spans
        {
            let offsets = self.decided.remove(&(object.id.writer, object.id.sequence, position));
            for (at, summary) in batches.into_iter().enumerate() {
                let offset = offsets.as_ref().and_then(|offsets| *offsets.get(at)?);
                if offset.is_some() || offsets.is_none() {
                    let candidate = Candidate {
                        object,
                        position,
                        summary,
                        leader_epoch,
                        written_at_ms,
                        follows_inline,
                        offset,
                    };
                    self.tails.entry(partition).or_default().batches.push(candidate);
                }
                position += summary.size;
            }
        }
        self.tails
    }
}
