//! What the L0 objects say of each partition, once their outcomes are matched with their batches.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use alluvion_protocol::{
    LeaderEpoch, Offset, PartitionId, TopicId,
    batch::{Batch, BatchInfo},
    envelope::FormatError,
    transaction::Marker,
};
use alluvion_runtime::Runtime;
use alluvion_storage::{
    Bucket, StoreError,
    l0::{L0Id, L0Object, Outcome, Sections, Span, TopicDescriptor, WriterId},
    l1::Extent,
};
use futures::{StreamExt, stream};

const FETCHES_AT_ONCE: usize = 16;

/// A batch that is not known to have been rejected.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate {
    pub object: L0Object,
    pub position: u32,
    pub info: BatchInfo,
    pub crc: u32,
    pub leader_epoch: LeaderEpoch,
    pub written_at_ms: i64,
    pub follows_inline: bool,
    /// Whether it came inline, and was written to the object after it had been appended.
    pub is_copy: bool,
    /// Where its partition is known to have ended before it was appended.
    pub not_before: Offset,
    /// `None` if its outcome has not reached the bucket.
    pub offset: Option<Offset>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Marked {
    pub marker: Marker,
    /// How many batches its transaction has in this partition.
    pub batches: u32,
    pub written_at_ms: i64,
}

pub(crate) type Within = (alluvion_protocol::ProducerId, alluvion_protocol::TransactionNumber);

#[derive(Debug, Default, Clone)]
pub(crate) struct Tail {
    pub batches: Vec<Candidate>,
    pub markers: BTreeMap<Offset, Marked>,
    /// The transactions that are open where L1 ends, and whose numbers nothing tells. Each has the least that
    /// it can be, so a commit of that number may be of an earlier transaction.
    pub unnumbered: BTreeSet<Within>,
}

impl Tail {
    /// A batch may have been copied more than once: after a failed upload, or by a new leader. The newest
    /// copy is the last to be collected.
    pub(super) fn drop_older_copies(&mut self) {
        let mut newest = BTreeMap::new();
        for copy in self.batches.iter().filter(|it| it.is_copy) {
            let object = newest.entry((copy.leader_epoch, copy.offset)).or_insert(copy.object.id);
            *object = copy.object.id.max(*object);
        }
        self.batches
            .retain(|it| !it.is_copy || newest[&(it.leader_epoch, it.offset)] == it.object.id);
    }

    /// Whether it surely has every one of these offsets.
    pub fn has_all(&self, offsets: Range<Offset>) -> bool {
        let batches =
            self.batches.iter().filter_map(|it| Some(it.offset?..it.offset? + it.info.offsets));
        let mut known = Vec::from_iter(batches.chain(self.markers.keys().map(|at| *at..*at + 1)));
        known.sort_by_key(|it| it.start);
        let reach =
            |end: Offset, it: &Range<Offset>| if it.start <= end { end.max(it.end) } else { end };
        known.iter().fold(offsets.start, reach) >= offsets.end
    }

    /// How many of these offsets it may have.
    pub fn count_in(&self, offsets: Range<Offset>) -> i64 {
        let batches =
            self.batches.iter().filter(|it| it.offset.is_none_or(|at| offsets.contains(&at)));
        batches.map(|it| i64::from(it.info.offsets)).sum::<i64>()
            + self.markers.range(offsets).count() as i64
    }

    /// Whether L0 may have the records of a hole in L1, which `next` follows.
    pub fn may_fill(&self, hole: &Range<Offset>, next: &Extent) -> bool {
        self.batches.iter().any(|batch| match batch.offset {
            Some(offset) => offset < hole.end,
            None => batch.written_at_ms <= next.appended_ms.0,
        })
    }
}

#[derive(Default)]
pub(crate) struct Objects {
    /// Each with when it was written, and the CRC of each of its batches.
    spans: Vec<(L0Object, i64, Span, Vec<u32>)>,
    /// The objects that could not be read.
    pub damaged: Vec<StoreError>,
    decided: BTreeMap<(WriterId, u64, u32), Vec<Option<Offset>>>,
    abandoned: BTreeSet<(WriterId, u64)>,
    /// The first offset of each span that is a copy of inline batches.
    copies: BTreeMap<(L0Id, u32), Offset>,
    not_before: BTreeMap<(L0Id, u32), Offset>,
    tails: BTreeMap<PartitionId, Tail>,
    /// The newest descriptor of each, with the controller's entry that its writer had reached.
    pub topics: BTreeMap<TopicId, (u64, TopicDescriptor)>,
}

/// An object's sections, and the CRCs of each span's batches.
fn open(object: &[u8]) -> Result<(Sections, Vec<Vec<u32>>), FormatError> {
    let sections = Sections::open(object)?;
    let crcs = sections.spans.iter().map(|span| {
        let batches = Batch::all(object.get(span.position as usize..).unwrap_or_default());
        let crcs = Vec::from_iter(batches.take(span.batches.len()).map(|batch| batch.crc()));
        (crcs.len() == span.batches.len()).then_some(crcs).ok_or(FormatError::Malformed)
    });
    let crcs = crcs.collect::<Result<_, _>>()?;
    Ok((sections, crcs))
}

impl Objects {
    /// The keys have been listed, so an object that is missing is an error.
    pub async fn read(
        bucket: &Bucket,
        keys: Vec<String>,
        runtime: &Runtime,
    ) -> Result<Self, StoreError> {
        let read = |key: String| async move {
            let bytes = bucket.get(&key).await?;
            let (size, opened) = (bytes.len() as u32, runtime.blocking(move || open(&bytes)).await);
            opened.map(|opened| (opened, size)).map_err(|reason| StoreError::damaged(key, reason))
        };
        let (mut objects, mut reads) =
            (Self::default(), stream::iter(keys).map(read).buffered(FETCHES_AT_ONCE));
        while let Some(read) = reads.next().await {
            match read {
                Ok(((sections, crcs), size)) => objects.add(sections, crcs, size),
                Err(error @ StoreError::Damaged { .. }) => objects.damaged.push(error),
                Err(error) => return Err(error),
            }
        }
        Ok(objects)
    }

    fn add(&mut self, sections: Sections, crcs: Vec<Vec<u32>>, size: u32) {
        let Sections { id, written_at_ms, spans, topics, topics_version, outcomes, .. } = sections;
        let in_object = |(position, offset)| ((id, position), offset);
        self.copies.extend(sections.copies.into_iter().map(in_object));
        self.not_before.extend(sections.not_before.into_iter().map(in_object));
        let spans = spans.into_iter().zip(crcs);
        self.spans
            .extend(spans.map(|(span, crcs)| (L0Object { id, size }, written_at_ms, span, crcs)));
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
                    let markers = &mut self.tails.entry(partition).or_default().markers;
                    markers.insert(offset, Marked { marker, batches, written_at_ms });
                }
                Outcome::Unknown { .. } => {}
            }
        }
    }

    /// Each partition's batches come by leader epoch, each writer's in their order, and otherwise by time.
    pub fn into_tails(mut self) -> BTreeMap<PartitionId, Tail> {
        self.spans.retain(|(object, _, span, _)| {
            self.copies.contains_key(&(object.id, span.position))
                || !self.abandoned.contains(&(object.id.writer, object.id.sequence))
        });
        self.spans.sort_by_key(|(object, ..)| (object.id.writer, object.id.sequence));
        let mut clocks = BTreeMap::new();
        for (object, written_at_ms, ..) in &mut self.spans {
            let clock = clocks.entry(object.id.writer).or_insert(i64::MIN);
            *clock = i64::max(*clock, *written_at_ms);
            *written_at_ms = *clock;
        }
        self.spans.sort_by_key(|(_, written_at_ms, span, _)| (span.leader_epoch, *written_at_ms));

        for (object, written_at_ms, span, crcs) in self.spans {
            let Span { partition, leader_epoch, mut position, batches, follows_inline } = span;
            let first = self.copies.get(&(object.id, position));
            let not_before =
                self.not_before.get(&(object.id, position)).map_or(Offset(0), |at| *at);
            let next = |next: &mut Offset, info: &BatchInfo| {
                Some(Some(std::mem::replace(next, *next + info.offsets)))
            };
            let offsets = match first {
                Some(first) => Some(batches.iter().scan(*first, next).collect()),
                None => self.decided.remove(&(object.id.writer, object.id.sequence, position)),
            };
            for (at, info) in batches.into_iter().enumerate() {
                let offset = offsets.as_ref().and_then(|offsets| *offsets.get(at)?);
                if offset.is_some() || offsets.is_none() {
                    let candidate = Candidate {
                        object,
                        position,
                        info,
                        crc: crcs[at],
                        leader_epoch,
                        written_at_ms,
                        follows_inline,
                        is_copy: first.is_some(),
                        not_before,
                        offset,
                    };
                    self.tails.entry(partition).or_default().batches.push(candidate);
                }
                position += info.size;
            }
        }
        self.tails.values_mut().for_each(Tail::drop_older_copies);
        self.tails
    }
}
