//! Changes to a log that only a restore, a repair or a mirror makes.

use std::sync::Arc;

use alluvion_protocol::{LeaderEpoch, Offset, batch::BatchInfo, builder, transaction::Marker};
use alluvion_storage::l0::L0Id;

use super::{Command, Log, Placed, Run, Source, Verdict};

/// The most offsets that one batch can span.
const MAX_GAP: i64 = i32::MAX as i64;

impl Log {
    pub(crate) fn reach_epoch(&mut self, epoch: LeaderEpoch) {
        if epoch > self.leader_epoch() {
            self.begin_epoch(epoch);
        }
    }

    /// Appends a batch without judging it.
    pub fn put_back(
        &mut self,
        source: Source,
        position: u32,
        info: BatchInfo,
        leader_epoch: LeaderEpoch,
        appended_at_ms: i64,
    ) {
        self.reach_epoch(leader_epoch);
        let placed = Placed { base_offset: self.end_offset, position, info };
        self.producers.record(&placed, appended_at_ms);
        let same = |run: &mut Arc<Run>| run.source == source && run.leader_epoch == leader_epoch;
        let mut batches = Vec::new();
        if let Some(run) = self.runs.pop_back_if(same) {
            self.discount(&run);
            batches =
                Arc::into_inner(run).expect("nobody reads a log that is being restored").batches;
        }
        batches.push(placed);
        self.push(Run { source, leader_epoch, appended_at_ms, batches });
    }

    /// Appends a run of another replica, which begins where this log ends.
    pub fn put_back_run(&mut self, run: &Run) {
        self.reach_epoch(run.leader_epoch);
        self.push(Run { source: run.source.clone(), batches: run.batches.clone(), ..*run });
        match run.source {
            Source::Marker(marker, _) => {
                _ = self.end_transaction(marker, run.base_offset(), run.appended_at_ms)
            }
            _ => self.producers.record_run(run),
        }
    }

    /// Takes note of a batch that is in L1, with its marker if it is one.
    pub fn pass(&mut self, batch: Placed, marker: Option<Marker>, epoch: LeaderEpoch, at_ms: i64) {
        self.end_offset = batch.base_offset;
        self.reach_epoch(epoch);
        self.end_offset = batch.end_offset();
        match marker {
            Some(marker) => _ = self.end_transaction(marker, batch.base_offset, at_ms),
            None => self.producers.record(&batch, at_ms),
        }
    }

    /// Leaves the offsets up to `end` without records.
    pub fn skip_to(&mut self, end: Offset, now_ms: i64) {
        while self.end_offset < end {
            let offsets = (end.0 - self.end_offset.0).min(MAX_GAP) as u32;
            self.push_inline(Source::Gap, &builder::gap(offsets), now_ms);
        }
    }

    /// Only a log that has never been written to takes the restored one's place.
    pub(super) fn install(&mut self, restored: Self) -> Verdict {
        if self.end_offset.0 == 0 {
            let epoch = self.leader_epoch();
            *self = restored;
            self.reach_epoch(epoch);
        }
        Verdict::Appended(self.end_offset)
    }

    /// It does nothing to a log that has come further, so it does no harm if it comes after a promotion.
    pub(super) fn reach(&mut self, mut log: Self) {
        if self.runs.is_empty() && log.end_offset >= self.end_offset {
            let (epoch, start) = (self.leader_epoch(), self.start_offset.max(log.start_offset));
            log.producers.keep_open();
            log.aborted.clear();
            *self = Self {
                reconciled_offset: log.end_offset,
                start_offset: Offset(0),
                ticket: self.ticket,
                floor: self.floor,
                ..log
            };
            self.reach_epoch(epoch);
            self.apply(Command::Start(start));
        }
    }

    pub(super) fn lose(&mut self, object: L0Id) {
        for run in std::mem::take(&mut self.runs) {
            self.discount(&run);
            if run.object().is_none_or(|it| it.id != object) {
                self.count(run);
                continue;
            }
            let (mut base_offset, end) = (run.base_offset(), run.end_offset());
            while base_offset < end {
                let offsets = (end.0 - base_offset.0).min(MAX_GAP) as u32;
                let batches = vec![Placed::inline(base_offset, &builder::gap(offsets))];
                self.count(Arc::new(Run { source: Source::Gap, batches, ..*run }));
                base_offset = base_offset + offsets;
            }
        }
    }
}
