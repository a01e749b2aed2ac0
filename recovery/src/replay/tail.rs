//! Puts one partition's tail back in order.
//!
//! Batches and markers whose offsets are known are anchors. A batch without an outcome may have been
//! acknowledged, so it is left out only where it cannot have been: if the anchors leave no room, if a
//! retry of it was appended, or if its producer's sequence rules it out.

mod markers;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use alluvion_metadata::partition::{Log, Source, Verdict};
use alluvion_protocol::{Offset, ProducerId};
use alluvion_storage::l0::{L0Id, WriterId};

use super::objects::{Candidate, Marked, Tail, Within};
pub(crate) use markers::Decisions;

/// Where the log differs from the one that was lost, or may.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Doubts {
    /// The first offset whose record now lies further on.
    pub moved_from: Option<Offset>,
    pub gaps: Vec<Range<Offset>>,
    /// The producers of the transactions that were aborted for want of a commit.
    pub aborted: BTreeSet<ProducerId>,
    /// Those of them for which there is a commit, which may or may not be of that transaction.
    pub unnumbered: BTreeSet<ProducerId>,
    /// The transactions that committed with more batches than have been found.
    pub incomplete: BTreeSet<Within>,
}

struct Undecided {
    batch: Candidate,
    /// Whether there has been a gap that it could lie in.
    had_room: bool,
}

struct Replay<'a> {
    log: &'a mut Log,
    decisions: &'a Decisions,
    markers: BTreeMap<Offset, Marked>,
    unnumbered: BTreeSet<Within>,
    undecided: Vec<Undecided>,
    /// How many batches of each transaction are still to come.
    ahead: BTreeMap<Within, usize>,
    expiration_ms: i64,
    now_ms: i64,
    doubts: Doubts,
}

impl Candidate {
    pub(crate) fn within(&self) -> Option<Within> {
        Some((self.info.producer?.id, self.info.transaction?))
    }

    fn sequence(&self) -> Option<(ProducerId, i16, i32)> {
        self.info.producer.map(|it| (it.id, it.epoch, it.base_sequence))
    }

    fn writer(&self) -> WriterId {
        self.object.id.writer
    }

    /// Its place among its writer's batches.
    fn turn(&self) -> (u64, u32) {
        (self.object.id.sequence, self.position)
    }

    fn was_sent_before(&self, other: &Self) -> bool {
        self.sequence()
            .zip(other.sequence())
            .is_some_and(|(ours, theirs)| ours.0 == theirs.0 && ours < theirs)
    }

    /// Whether it can only have been appended before `other`.
    fn precedes(&self, other: &Self) -> bool {
        self.leader_epoch < other.leader_epoch
            || (self.writer() == other.writer()
                && !self.is_copy
                && !other.is_copy
                && self.turn() < other.turn())
            || self.was_sent_before(other)
    }
}

/// `log` ends where L1 does, and `sources` are the last objects whose batches are in that.
pub(crate) fn replay(
    log: &mut Log,
    Tail { batches, mut markers, unnumbered }: Tail,
    sources: &[L0Id],
    decisions: &Decisions,
    expiration_ms: i64,
    now_ms: i64,
) -> Doubts {
    let (mut anchors, mut undecided): (Vec<_>, Vec<_>) =
        batches.into_iter().partition(|it| it.offset.is_some());
    let appended: BTreeSet<_> = anchors.iter().filter_map(Candidate::sequence).collect();
    undecided.retain(|batch| {
        let has_passed =
            |last: &L0Id| last.writer == batch.writer() && last.sequence >= batch.turn().0;
        batch.leader_epoch >= log.leader_epoch()
            && (batch.is_copy || !sources.iter().any(has_passed))
            && batch.sequence().is_none_or(|sequence| !appended.contains(&sequence))
    });
    anchors.retain(|anchor| anchor.offset >= Some(log.end_offset));
    anchors.sort_by_key(|anchor| anchor.offset);
    let (mut ahead, mut turns) = (BTreeMap::new(), BTreeMap::<_, VecDeque<_>>::new());
    for within in anchors.iter().chain(&undecided).filter_map(Candidate::within) {
        *ahead.entry(within).or_default() += 1;
    }
    for anchor in anchors.iter().filter(|anchor| !anchor.is_copy) {
        turns.entry(anchor.writer()).or_default().push_back(anchor.turn());
    }

    let (markers, mut known_end) = (markers.split_off(&log.end_offset), log.end_offset);
    let marked = BTreeSet::from_iter(markers.keys().copied());
    let undecided =
        undecided.into_iter().map(|batch| Undecided { batch, had_room: false }).collect();
    let doubts = Doubts::default();
    let mut replay = Replay {
        log,
        decisions,
        markers,
        unnumbered,
        undecided,
        ahead,
        expiration_ms,
        now_ms,
        doubts,
    };
    for (anchor, offset) in anchors.iter().filter_map(|anchor| Some((anchor, anchor.offset?))) {
        if offset.0 - known_end.0 > marked.range(known_end..offset.max(known_end)).count() as i64 {
            let may_precede = |batch: &Candidate| {
                let next_of_writer = turns.get(&batch.writer()).and_then(VecDeque::front);
                // A rebuild begins a new leader epoch, and may have moved the batch to a lower offset.
                let is_earlier = batch.leader_epoch < anchor.leader_epoch;
                (is_earlier
                    || (batch.leader_epoch == anchor.leader_epoch && batch.not_before < offset))
                    && next_of_writer.is_none_or(|next| batch.turn() < *next)
            };
            replay.undecided.iter_mut().for_each(|it| it.had_room |= may_precede(&it.batch));
        }
        replay.reach(anchor, offset);
        turns.entry(anchor.writer()).or_default().pop_front_if(|_| !anchor.is_copy);
        known_end = offset + anchor.info.offsets;
    }
    replay.settle(|_| true);
    replay.end_all();
    replay.doubts
}

impl Replay<'_> {
    fn reach(&mut self, anchor: &Candidate, offset: Offset) {
        let committed = self.commits_before(offset);
        let is_due = |it: &Undecided| {
            it.batch.precedes(anchor) || it.batch.within().is_some_and(|it| committed.contains(&it))
        };
        self.settle(|it| it.had_room && is_due(it));
        while let Some(at) = self.undecided.iter().position(is_due) {
            self.dismiss(at, false);
        }
        // Other writers' batches may fill what is left, each writer's in their order.
        let mut too_large = BTreeSet::new();
        self.place_in_sequence(|replay, it| {
            let markers = replay.markers.range(..offset).count() as u32;
            if it.had_room && replay.log.end_offset + markers + it.batch.info.offsets > offset {
                too_large.insert(it.batch.writer());
            }
            it.had_room && !too_large.contains(&it.batch.writer())
        });
        self.place_markers_before(offset);
        self.fill_to(offset, None);
        anchor.within().inspect(|within| self.close_earlier(*within));
        self.note_place(offset);
        self.put_back(anchor);
        self.count_off(anchor);
    }

    fn note_place(&mut self, original: Offset) {
        if self.log.end_offset > original {
            self.doubts.moved_from.get_or_insert(original);
        }
    }

    fn put_back(&mut self, batch: &Candidate) {
        let Candidate { object, position, info, leader_epoch, written_at_ms, .. } = *batch;
        let source = if batch.is_copy { Source::Copied(object) } else { Source::L0(object) };
        self.log.put_back(source, position, info, leader_epoch, written_at_ms);
    }

    fn count_off(&mut self, batch: &Candidate) {
        batch.within().inspect(|within| *self.ahead.entry(*within).or_default() -= 1);
    }

    fn judge(&mut self, at: usize) -> Option<Verdict> {
        let batch = self.undecided[at].batch;
        self.place_due_markers();
        self.log.producers.judge(&batch.info, batch.written_at_ms - self.expiration_ms)
    }

    fn dismiss(&mut self, at: usize, appends: bool) {
        let batch = self.undecided.remove(at).batch;
        if appends {
            self.end_earlier(batch.within());
            self.put_back(&batch);
        }
        self.count_off(&batch);
    }

    /// A partition takes any sequence from a producer that it does not know, and 0 in any later epoch.
    /// Then the batches that such a one would overtake go first.
    fn would_overtake(&self, batch: &Candidate) -> bool {
        let Some((id, epoch, _)) = batch.sequence() else { return false };
        let mut earlier = self.undecided.iter().filter(|it| it.batch.was_sent_before(batch));
        earlier.any(|it| {
            !self.log.producers.knows(id) || it.batch.sequence().is_some_and(|it| it.1 < epoch)
        })
    }

    /// Deals with those of the `chosen` that are next for their producers, for as long as any is.
    fn place_in_sequence(&mut self, mut chosen: impl FnMut(&Self, &Undecided) -> bool) {
        loop {
            let (before, mut at) = (self.undecided.len(), 0);
            while let Some(next) = self.undecided.get(at) {
                let is_next = chosen(self, next) && !self.would_overtake(&next.batch);
                match is_next.then(|| self.judge(at)) {
                    None | Some(Some(Verdict::OutOfOrder)) => at += 1,
                    Some(verdict) => self.dismiss(at, verdict.is_none()),
                }
            }
            if self.undecided.len() == before {
                return;
            }
        }
    }

    /// Deals with all of the `chosen`. A sequence may skip the batches that went inline, and are lost.
    fn settle(&mut self, chosen: impl Fn(&Undecided) -> bool) {
        loop {
            self.place_in_sequence(|_, it| chosen(it));
            let left = self.undecided.iter().enumerate().filter(|(_, it)| chosen(it));
            let Some((at, first)) = left.min_by_key(|(_, it)| it.batch.sequence()) else { return };
            let may_skip =
                first.batch.follows_inline && self.log.producers.is_ahead(&first.batch.info);
            let verdict = self.judge(at);
            self.dismiss(
                at,
                verdict.is_none_or(|verdict| verdict == Verdict::OutOfOrder && may_skip),
            );
        }
    }
}

#[cfg(test)]
mod tests;
