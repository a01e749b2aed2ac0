//! Puts one partition's tail back in order.
//!
//! Batches and markers whose offsets are known are anchors. A batch without an outcome may have been
//! acknowledged, so it is left out only where it cannot have been: if the anchors leave no room, if a
//! retry of it was appended, or if its producer's sequence rules it out.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use alluvion_metadata::partition::{Command, Log, Open};
use alluvion_protocol::{
    Offset, ProducerId, TransactionNumber,
    transaction::{Decision, Holder, Marker},
};
use alluvion_storage::l0::L0Id;

use super::objects::{Candidate, Tail};

type Within = (ProducerId, TransactionNumber);

/// All that the bucket says of how transactions ended.
#[derive(Default)]
pub(super) struct Decisions(pub BTreeSet<(ProducerId, Decision)>);

impl Decisions {
    pub fn of(&self, (producer, number): Within) -> Option<Decision> {
        let from = Decision { number, last_aborted: TransactionNumber(0) };
        let (_, next) =
            self.0.range((producer, from)..).next().filter(|(id, _)| *id == producer)?;
        next.says_of(number).map(|_| Decision { number, ..*next })
    }
}

/// Where the log differs from the one that was lost, or may.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Doubts {
    /// The first offset whose record now lies further on.
    pub moved_from: Option<Offset>,
    pub gaps: Vec<Range<Offset>>,
    /// The producers of the transactions that were aborted for want of a commit.
    pub aborted: BTreeSet<ProducerId>,
}

struct Replay<'a> {
    log: &'a mut Log,
    decisions: &'a Decisions,
    markers: BTreeMap<Offset, (Marker, i64)>,
    /// How many batches of each transaction are still to come.
    ahead: BTreeMap<Within, usize>,
    now_ms: i64,
    doubts: Doubts,
}

fn within(batch: &Candidate) -> Option<Within> {
    Some((batch.summary.producer?.id, batch.summary.transaction?))
}

fn sequence(batch: &Candidate) -> Option<(ProducerId, i16, i32)> {
    batch.summary.producer.map(|it| (it.id, it.epoch, it.base_sequence))
}

/// `log` ends where L1 does, and `sources` are the last objects whose batches are in that.
pub(super) fn replay(
    log: &mut Log,
    Tail { mut batches, mut markers }: Tail,
    sources: &[L0Id],
    (decisions, producer_expiration_ms): (&Decisions, i64),
    now_ms: i64,
) -> Doubts {
    let appended: BTreeSet<_> =
        batches.iter().filter(|it| it.offset.is_some()).filter_map(sequence).collect();
    batches.retain(|batch| match (batch.offset, batch.object.id) {
        (Some(offset), _) => offset >= log.end_offset,
        (None, id) => {
            batch.leader_epoch >= log.leader_epoch()
                && !sources
                    .iter()
                    .any(|last| last.writer == id.writer && last.sequence >= id.sequence)
                && sequence(batch).is_none_or(|sequence| !appended.contains(&sequence))
        }
    });
    let markers = markers.split_off(&log.end_offset);
    let (mut ahead, marked) = (BTreeMap::new(), BTreeSet::from_iter(markers.keys().copied()));
    batches.iter().filter_map(within).for_each(|within| *ahead.entry(within).or_default() += 1);
    let mut known_end = log.end_offset;
    let mut replay = Replay { log, decisions, markers, ahead, now_ms, doubts: Doubts::default() };
    for stretch in batches.split_inclusive(|batch| batch.offset.is_some()) {
        let anchor = stretch[stretch.len() - 1].offset;
        let has_room = anchor.is_none_or(|at| {
            at.0 - known_end.0 > marked.range(known_end..at.max(known_end)).count() as i64
        });
        for (at, batch) in stretch.iter().enumerate() {
            if let Some(offset) = batch.offset {
                replay.anchor(batch, offset);
                known_end = offset + batch.summary.offsets;
            } else if has_room && !replay.overtakes(batch, &stretch[at + 1..]) {
                replay.try_undecided(batch, producer_expiration_ms);
            }
            if let Some(within) = within(batch) {
                *replay.ahead.entry(within).or_default() -= 1;
            }
        }
    }
    replay.place_markers_before(Offset(i64::MAX));
    for (holder, open) in Vec::from_iter(replay.log.producers.all_open()) {
        replay.close(holder, open);
    }
    replay.doubts
}

impl Replay<'_> {
    fn has_ahead(&self, within: Within) -> bool {
        self.ahead.get(&within).is_some_and(|count| *count > 0)
    }

    fn note_place(&mut self, original: Offset) {
        if self.log.end_offset > original {
            self.doubts.moved_from.get_or_insert(original);
        }
    }

    /// A partition takes any sequence from a producer that it does not know. So a first batch counts
    /// only if none from earlier in the sequence is sent after it, without having been sent before.
    fn overtakes(&self, batch: &Candidate, later: &[Candidate]) -> bool {
        let Some((id, epoch, first)) =
            sequence(batch).filter(|(id, ..)| !self.log.producers.knows(*id))
        else {
            return false;
        };
        later
            .iter()
            .filter_map(sequence)
            .any(|other| (other.0, other.1) == (id, epoch) && other.2 < first)
    }

    fn anchor(&mut self, batch: &Candidate, offset: Offset) {
        self.place_markers_before(offset);
        self.fill_to(offset);
        self.end_earlier(within(batch));
        self.note_place(offset);
        self.put_back(batch);
    }

    fn try_undecided(&mut self, batch: &Candidate, expiration_ms: i64) {
        // A commit waits for its batches, should one that was never appended have taken their place.
        while let Some((offset, (marker, _))) = self.markers.first_key_value()
            && *offset <= self.log.end_offset
            && !(marker.decision.commits()
                && self.has_ahead((marker.producer.id, marker.decision.number)))
        {
            self.place_markers_before(*offset + 1);
        }
        self.end_earlier(within(batch));
        if self.log.producers.judge(&batch.summary, batch.written_at_ms - expiration_ms).is_none() {
            self.put_back(batch);
        }
    }

    fn put_back(&mut self, batch: &Candidate) {
        self.log.put_back(
            (batch.object, batch.position),
            batch.summary,
            (batch.leader_epoch, batch.written_at_ms),
        );
    }

    fn place_markers_before(&mut self, before: Offset) {
        while let Some((offset, (marker, now_ms))) =
            self.markers.first_entry().filter(|it| *it.key() < before).map(|it| it.remove_entry())
        {
            self.fill_to_except(offset, Some(marker));
            self.end_earlier(Some((marker.producer.id, marker.decision.number)));
            self.note_place(offset);
            self.log.apply(Command::Mark { marker, now_ms });
        }
    }

    fn known_marker(&self, (producer, number): Within) -> Option<Offset> {
        let mut markers = self.markers.iter();
        markers
            .find(|(_, (it, _))| (it.producer.id, it.decision.number) == (producer, number))
            .map(|(at, _)| *at)
    }

    /// Ends the producer's open transaction, if `next` is a later one.
    fn end_earlier(&mut self, next: Option<Within>) {
        let open = next.and_then(|(id, number)| {
            self.log.producers.open_of(id).filter(|(_, it)| it.number < number)
        });
        let Some((holder, open)) = open else { return };
        match self.known_marker((holder.id, open.number)) {
            Some(offset) => self.place_markers_before(offset + 1),
            None => self.close(holder, open),
        }
    }

    /// Writes a marker in the place of one that has not reached the bucket, or was never written.
    fn close(&mut self, producer: Holder, Open { number, .. }: Open) {
        let decision = self.decisions.of((producer.id, number)).unwrap_or_else(|| {
            self.doubts.aborted.insert(producer.id);
            Decision { number, last_aborted: number }
        });
        let marker = Marker { producer, decision, coordinator_epoch: 0 };
        self.log.apply(Command::Mark { marker, now_ms: self.now_ms });
    }

    fn fill_to(&mut self, offset: Offset) {
        self.fill_to_except(offset, None);
    }

    /// Offsets that nothing accounts for were most likely those of markers. A transaction that has
    /// no more batches to come can be closed there, first of all one that another follows.
    fn fill_to_except(&mut self, offset: Offset, coming: Option<Marker>) {
        let coming = coming.map(|marker| (marker.producer.id, marker.decision.number));
        while self.log.end_offset < offset {
            let closable = self.log.producers.all_open().filter(|(holder, open)| {
                let within = (holder.id, open.number);
                Some(within) != coming
                    && !self.has_ahead(within)
                    && self.known_marker(within).is_none()
            });
            let is_followed = |(holder, _): &(Holder, Open)| {
                let mut later = self
                    .ahead
                    .iter()
                    .filter(|(_, count)| **count > 0)
                    .map(|(within, _)| *within)
                    .chain(coming);
                later.any(|(id, _)| id == holder.id)
            };
            match closable.max_by_key(is_followed) {
                Some((holder, open)) => self.close(holder, open),
                None => {
                    self.doubts.gaps.push(self.log.end_offset..offset);
                    self.log.skip_to(offset, self.now_ms);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
