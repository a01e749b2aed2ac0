//! Ends the transactions in a tail: with the markers that reached the bucket, or with new ones.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_metadata::partition::{Command, Open};
use alluvion_protocol::{
    Offset, ProducerId, TransactionNumber,
    transaction::{Decision, Marker, ProducerIdAndEpoch},
};

use super::{Marked, Replay, Within};

/// All that the bucket says of how transactions ended.
#[derive(Default)]
pub(crate) struct Decisions {
    pub known: BTreeSet<(ProducerId, Decision)>,
    /// The transactions that must be aborted, whatever was decided.
    pub vetoed: BTreeSet<Within>,
    /// Whether each committed, of those whose markers are in L1 files that no checkpoint has.
    pub in_l1: BTreeMap<Within, bool>,
    /// Where the coordinators have survived: each producer's last transaction that has ended. One after
    /// that is left open.
    pub last_ended: BTreeMap<ProducerId, TransactionNumber>,
}

fn abort(number: TransactionNumber) -> Decision {
    Decision { number, last_aborted: number }
}

fn within(marker: &Marker) -> Within {
    (marker.producer.id, marker.decision.number)
}

impl Decisions {
    pub fn of(&self, (producer, number): Within) -> Option<Decision> {
        if self.vetoed.contains(&(producer, number)) {
            return Some(abort(number));
        }
        if let Some(commits) = self.in_l1.get(&(producer, number)) {
            return Some(Decision::only(number, *commits));
        }
        let from = Decision { number, last_aborted: TransactionNumber(0) };
        let (_, next) =
            self.known.range((producer, from)..).next().filter(|(id, _)| *id == producer)?;
        next.says_of(number).map(|_| Decision { number, ..*next })
    }
}

impl Replay<'_> {
    fn has_ahead(&self, within: Within) -> bool {
        self.ahead.get(&within).is_some_and(|count| *count > 0)
    }

    /// A commit waits for its batches, should one that was never appended have taken their place.
    pub(super) fn place_due_markers(&mut self) {
        while let Some((offset, Marked { marker, .. })) = self.markers.first_key_value()
            && *offset <= self.log.end_offset
            && !(marker.decision.commits() && self.has_ahead(within(marker)))
        {
            self.place_markers_before(*offset + 1);
        }
    }

    pub(super) fn place_markers_before(&mut self, before: Offset) {
        while let Some((offset, Marked { mut marker, batches, written_at_ms })) =
            self.markers.first_entry().filter(|it| *it.key() < before).map(|it| it.remove_entry())
        {
            let within = within(&marker);
            self.fill_to(offset, Some(within));
            self.close_earlier(within);
            self.note_place(offset);
            let open = self.log.producers.open_of(within.0).filter(|(_, it)| it.number == within.1);
            let found = open.map_or(0, |(_, open)| open.batches);
            self.doubts
                .incomplete
                .extend((marker.decision.commits() && found < batches).then_some(within));
            if self.decisions.vetoed.contains(&within) {
                marker.decision = abort(within.1);
            }
            self.log.apply(Command::Mark { marker, now_ms: written_at_ms });
        }
    }

    fn known_marker(&self, of: Within) -> Option<Offset> {
        self.markers.iter().find(|(_, it)| within(&it.marker) == of).map(|(at, _)| *at)
    }

    /// Ends the producer's transactions before `next`, also those of which no batch has been found.
    pub(super) fn end_earlier(&mut self, next: Option<Within>) {
        let Some((id, number)) = next else { return };
        let is_earlier =
            |it: &Marked| it.marker.producer.id == id && it.marker.decision.number < number;
        if let Some((last, _)) = self.markers.iter().rfind(|(_, it)| is_earlier(it)) {
            self.place_markers_before(*last + 1);
        }
        self.close_earlier((id, number));
    }

    pub(super) fn close_earlier(&mut self, (id, number): Within) {
        if let Some((holder, open)) =
            self.log.producers.open_of(id).filter(|(_, it)| it.number < number)
        {
            self.close(holder, open);
        }
    }

    pub(super) fn commits_before(&self, offset: Offset) -> BTreeSet<Within> {
        let markers = self.markers.range(..offset).map(|(_, it)| &it.marker);
        markers.filter(|marker| marker.decision.commits()).map(within).collect()
    }

    pub(super) fn end_all(&mut self) {
        self.place_markers_before(Offset(i64::MAX));
        for (holder, open) in Vec::from_iter(self.log.producers.all_open()) {
            if self.decisions.last_ended.get(&holder.id).is_none_or(|last| open.number <= *last) {
                self.close(holder, open);
            }
        }
    }

    /// Writes a marker in the place of one that has not reached the bucket, or was never written.
    fn close(&mut self, producer: ProducerIdAndEpoch, Open { number, .. }: Open) {
        let (within, mut known) = ((producer.id, number), self.decisions.of((producer.id, number)));
        if known.take_if(|it| it.commits() && self.unnumbered.contains(&within)).is_some() {
            self.doubts.unnumbered.insert(producer.id);
        }
        let decision = known.unwrap_or_else(|| {
            self.doubts.aborted.insert(producer.id);
            abort(number)
        });
        let marker = Marker { producer, decision, coordinator_epoch: 0 };
        self.log.apply(Command::Mark { marker, now_ms: self.now_ms });
    }

    /// Offsets that nothing accounts for may have been those of markers. A transaction that has no
    /// more batches to come can be closed there, first of all one that another follows.
    pub(super) fn fill_to(&mut self, offset: Offset, coming: Option<Within>) {
        while self.log.end_offset < offset {
            let closable = self.log.producers.all_open().filter(|(holder, open)| {
                let within = (holder.id, open.number);
                Some(within) != coming
                    && !self.has_ahead(within)
                    && self.known_marker(within).is_none()
            });
            let is_followed = |(holder, _): &(ProducerIdAndEpoch, Open)| {
                let later =
                    self.ahead.iter().filter(|(_, count)| **count > 0).map(|(within, _)| *within);
                later.chain(coming).any(|(id, _)| id == holder.id)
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
